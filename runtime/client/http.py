"""The two HTTP transports.

aiohttp carries the requests, at under a third of the CPU time that httpx2 takes. httpx2 reads event streams, and its
`Auth` flows are run here.
"""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

from .errors import ConnectError, HttpError, InvalidResponseError, OutcomeUnknownError
from .transport import Endpoint, Lost, Receive, Transport

EVENT_STREAM = "text/event-stream"
_POST = {"Content-Type": "application/json", "Accept": f"application/json, {EVENT_STREAM}"}
_STREAM_HEADERS = httpx2.Headers({"Content-Type": f"{EVENT_STREAM}; charset=utf-8-sig"})
_STREAM_REQUEST = httpx2.Request("GET", "/")
_REDIRECTS = (301, 302, 307, 308)
_ENDPOINT_WAIT = 3.0
"""A Streamable HTTP server may hold a GET stream open too, and never names an endpoint on it."""
_KEEP_ALIVE = 4.0
"""Below the five seconds after which uvicorn and Node drop a connection, so that no POST races with that."""


class Reply:
    """An HTTP response. Its `body` has been read, unless it `is_stream`: then read `events()`, and `close()` it."""

    def __init__(self, response: aiohttp.ClientResponse, limit: int) -> None:
        self._response = response
        self._limit = limit
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers
        """Looked up without regard to case."""
        self.is_stream = self.status == 200 and self.headers.get("Content-Type", "").lower().startswith(EVENT_STREAM)
        self.body = b""

    async def events(self) -> AsyncGenerator[httpx2.ServerSentEvent, None]:
        """Raises `OutcomeUnknownError` where the stream breaks."""
        chunks = self._response.content.iter_any()
        response = httpx2.Response(200, headers=_STREAM_HEADERS, content=chunks, request=_STREAM_REQUEST)
        try:
            async for event in httpx2.EventSource(response, self._limit):
                yield event
        except httpx2.SSEError as error:
            raise self._too_large() from error
        except (aiohttp.ClientError, OSError) as error:
            raise _broken(error) from error

    def error(self) -> HttpError:
        return HttpError(self.status, self.headers, self.body)

    def close(self) -> None:
        """Let go of the response. Its connection is used again if the response had ended."""
        self._response.release()

    async def read(self) -> None:
        content, parts, size = self._response.content, [], 0
        try:
            while not content.at_eof():
                parts.append(await content.readany())
                if (size := size + len(parts[-1])) > self._limit:
                    raise self._too_large()
        finally:
            self.close()
        self.body = b"".join(parts)

    def _too_large(self) -> InvalidResponseError:
        return InvalidResponseError(f"The server sent a message larger than the limit of {self._limit} bytes")


class StreamableHttp(Transport):
    kind = "streamable-http"

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._url = URL(endpoint.target)
        self._moved: dict[URL, URL] = {}
        self._proxies = getproxies()
        self._proxy = self._proxy_for(self._url)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE, ssl=endpoint.ssl or True),
            timeout=aiohttp.ClientTimeout(sock_connect=30),
            max_field_size=64 * 1024,
        )

    async def send(self, data: bytes, headers: Mapping[str, str] | None = None) -> Reply:
        return await self.request("POST", {**_POST, **headers} if headers else _POST, data)

    async def request(self, verb: str, headers: Mapping[str, str], data: bytes | None = None) -> Reply:
        """Send any HTTP request to the endpoint, with the user's headers and credentials."""
        if self._endpoint.headers:
            given = {name.lower() for name in headers}
            headers = {**{k: v for k, v in self._endpoint.headers.items() if k.lower() not in given}, **headers}
        if self._endpoint.auth is None:
            return await self._exchange(verb, self._url, headers, data)
        return await self._authorized(
            self._endpoint.auth, httpx2.Request(verb, str(self._url), headers=headers, content=data)
        )

    async def close(self, patience: float = 2.0) -> None:
        await self._session.close()

    async def _authorized(self, auth: httpx2.Auth, first: httpx2.Request) -> Reply:
        async with aclosing(auth.async_auth_flow(first)) as flow:
            request = await anext(flow)
            while True:
                url = self._url if request.url == first.url else URL(str(request.url), encoded=True)
                headers = {name: value for name, value in request.headers.items() if name != "host"}
                try:
                    reply = await self._exchange(request.method, url, headers, await request.aread() or None)
                except OutcomeUnknownError as error:
                    if url is self._url:
                        raise
                    raise ConnectError(f"Could not reach {_shown(url)}: {error.__cause__}") from error
                decoded = [pair for pair in reply.headers.items() if pair[0].lower() != "content-encoding"]
                raw = [(name.encode(), value.encode(errors="surrogateescape")) for name, value in decoded]
                try:
                    request = await flow.asend(
                        httpx2.Response(reply.status, headers=raw, content=reply.body, request=request)
                    )
                except StopAsyncIteration:
                    return reply
                except BaseException:
                    reply.close()
                    raise
                reply.close()

    async def _exchange(self, verb: str, url: URL, headers: Mapping[str, str], data: bytes | None) -> Reply:
        is_endpoint = url is self._url
        proxy = self._proxy if is_endpoint else self._proxy_for(url)
        place = self._moved.get(url, url)
        try:
            for _ in range(5):
                response = await self._session.request(
                    verb, place, data=data, headers=headers, proxy=proxy, allow_redirects=False
                )
                reply = Reply(response, self._endpoint.limits.message_size)
                if not reply.is_stream:
                    await reply.read()
                if not (
                    is_endpoint
                    and reply.status in _REDIRECTS
                    and (moved := _within(place, reply.headers.get("Location")))
                ):
                    break
                place = self._moved[url] = moved
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
            self._moved.clear()
            raise ConnectError(f"Could not reach {_shown(url)}: {getattr(error, 'os_error', error)}") from error
        except aiohttp.ClientHttpProxyError as error:
            # Its own text has the proxy's URL, with the password.
            raise ConnectError(f"Could not reach {_shown(url)}: the proxy answered HTTP {error.status}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise _broken(error) from error
        return reply

    def _proxy_for(self, url: URL) -> str | None:
        proxy = self._proxies.get(url.scheme)
        if not proxy or url.host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.host or ""):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


class HttpSse(StreamableHttp):
    """The first HTTP transport: one GET stream brings all messages, and names the URL to POST to."""

    kind = "http+sse"
    _reader: asyncio.Task[None] | None = None

    async def open(self, receive: Receive, lost: Lost) -> None:
        reply = await self.request("GET", {"Accept": EVENT_STREAM})
        if not reply.is_stream:
            raise reply.error()
        events = reply.events()
        with suppress(TimeoutError):
            async with asyncio.timeout(_ENDPOINT_WAIT):
                async for event in events:
                    if event.event == "endpoint":
                        if (url := _within(self._moved.get(self._url, self._url), event.data.strip())) is None:
                            raise ConnectError(f"The server named an endpoint on another origin: {event.data}")
                        self._url = url
                        self._reader = asyncio.create_task(self._read(events, receive, lost))
                        return
        raise InvalidResponseError("The server's event stream named no endpoint")

    async def close(self, patience: float = 2.0) -> None:
        if self._reader:
            self._reader.cancel()
        await super().close()

    async def _read(self, events: AsyncGenerator[httpx2.ServerSentEvent, None], receive: Receive, lost: Lost) -> None:
        try:
            async for event in events:
                if data := message_in(event):
                    receive(data)
        except InvalidResponseError:
            receive(None)
        except OutcomeUnknownError:
            pass
        lost("the server's event stream ended")


def message_in(event: httpx2.ServerSentEvent) -> bytes:
    """The message that an event carries; empty for one that only primes a stream or keeps it alive."""
    return event.data.strip().encode() if event.event == "message" else b""


def _within(base: URL, reference: str | None) -> URL | None:
    """A URL that the server named, unless it would take the user's credentials to another origin."""
    with suppress(ValueError):
        url = base.join(URL(reference or ""))
        if reference and (url.scheme, url.host, url.port) == (base.scheme, base.host, base.port):
            return url
    return None


def _shown(url: URL) -> URL:
    return url.with_query(None).with_user(None) if url.absolute else url


def _broken(error: Exception) -> OutcomeUnknownError:
    return OutcomeUnknownError(f"The connection broke before the server answered: {error or type(error).__name__}")
