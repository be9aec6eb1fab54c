"""The store that several workers share."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError

from ..errors import BusyError, InternalError
from ..jsonrpc import decode, encode
from ..tables import Json
from .store import Condition, Receiver

log = logging.getLogger("mcpgen")

FORMAT = b"1"
TIMEOUT = 5.0
PRESENCE = 20
"""The seconds after which a worker whose machine vanished, so that no connection was closed, counts as dead."""
GRACE = 1.5
"""How long the other workers get to come back after Redis did."""
LARGE = 256 * 1024
"""Redis drops a subscriber that has much to read, so a larger message travels as a key."""

_UNREACHABLE = "The server cannot reach its store; try again shortly"
_PUT = """
local present = redis.call('EXISTS', KEYS[1]) == 1
if ARGV[1] == (present and 'new' or 'present') then return 0 end
for i = 3, #ARGV, 2 do
  if ARGV[i + 1] == 'null' then redis.call('HDEL', KEYS[1], ARGV[i])
  else redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
end
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return 1
"""
_GET = """
if ARGV[1] ~= '0' then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
return redis.call('HGETALL', KEYS[1])
"""
_ADD = """
redis.call('HSETNX', KEYS[1], 'format', ARGV[1])
for i = 2, #ARGV, 2 do redis.call('HINCRBY', KEYS[1], ARGV[i], ARGV[i + 1]) end
return redis.call('HGETALL', KEYS[1])
"""


class RedisStore:
    """Each record is a hash of JSON values with a `format` field, under a prefix made from the server's name."""

    def __init__(self, url: str, name: str) -> None:
        pool = BlockingConnectionPool.from_url(
            url,
            max_connections=32,
            timeout=TIMEOUT,
            socket_timeout=TIMEOUT,
            socket_connect_timeout=TIMEOUT,
            socket_keepalive=True,
            # One more try replaces a connection that a restart of Redis has closed.
            retry=Retry(NoBackoff(), 1, (RedisConnectionError,)),
        )
        self._redis: Any = Redis.from_pool(pool)
        self._prefix = f"mcpgen:{name}:"
        # Channels, unlike keys, are shared between the databases of one Redis.
        self._channel = f"{self._prefix}{pool.connection_kwargs.get('db', 0)}:{FORMAT.decode()}:"
        self._put, self._get, self._add = (self._redis.register_script(script) for script in (_PUT, _GET, _ADD))
        self._channels: list[str] = []
        self._listening: asyncio.Task[None] | None = None
        self._subscribed = asyncio.Event()
        self._unsettled = 0.0
        self._reachable = True

    async def open(self, channels: Sequence[str], receive: Receiver) -> None:
        self._channels = [self._channel + channel for channel in channels]
        try:
            await self._redis.ping()
        except (RedisError, OSError) as error:
            await self._redis.aclose()
            raise BusyError(f"The store cannot be reached: {error}") from None
        self._listening = asyncio.create_task(self._listen(receive))
        await self._ask(asyncio.wait_for(self._subscribed.wait(), TIMEOUT))
        await self.tend()

    async def close(self, receive: Receiver) -> None:
        if self._listening:
            self._listening.cancel()
            await asyncio.wait([self._listening])
        await self._redis.aclose()

    async def get(self, key: str, life: float | None = None) -> Json | None:
        return _record(key, await self._ask(self._get([self._prefix + key], [_milliseconds(life) if life else 0])))

    async def put(self, key: str, fields: Json, life: float, only: Condition = None) -> bool:
        pairs = [part for name, value in fields.items() for part in (name, encode(value))]
        arguments = [only or "any", _milliseconds(life), "format", FORMAT, *pairs]
        return bool(await self._ask(self._put([self._prefix + key], arguments)))

    async def delete(self, key: str) -> None:
        await self._ask(self._redis.delete(self._prefix + key))

    async def add(self, key: str, amounts: Mapping[str, int]) -> Mapping[str, int]:
        pairs = [part for pair in amounts.items() for part in pair]
        return _record(key, await self._ask(self._add([self._prefix + key], [FORMAT, *pairs]))) or {}

    async def publish(self, channel: str, message: bytes) -> None:
        # Redis keeps nothing for a worker that has yet to subscribe again.
        while (wait := self._unsettled - monotonic()) > 0:
            await asyncio.sleep(wait)
            if not self._subscribed.is_set():
                raise BusyError(_UNREACHABLE)
        if len(message) > LARGE:
            key = f"{self._channel}message:{os.urandom(16).hex()}"
            await self._ask(self._redis.set(key, message, ex=PRESENCE))
            message = key.encode()
        await self._ask(self._redis.publish(self._channel + channel, message))

    async def is_heard(self, channel: str) -> bool:
        name = self._channel + channel
        while True:
            [(_, listeners)] = await self._ask(self._redis.pubsub_numsub(name))
            if listeners and await self._ask(self._redis.exists(name)):
                return True
            if monotonic() > self._unsettled:
                return False
            await asyncio.sleep(0.1)

    async def tend(self) -> None:
        for name in self._channels:
            await self._ask(self._redis.set(name, FORMAT, ex=PRESENCE))

    async def _listen(self, receive: Receiver) -> None:
        is_first = True
        while True:
            with suppress(RedisError, OSError):
                async with self._redis.pubsub() as subscription:
                    await subscription.subscribe(*self._channels)
                    while True:
                        message = await subscription.get_message(timeout=TIMEOUT)
                        if message is None:
                            await subscription.ping()
                        elif message["type"] == "subscribe" and message["data"] == len(self._channels):
                            self._unsettled, is_first = 0 if is_first else monotonic() + GRACE, False
                            self._subscribed.set()
                        elif message["type"] == "message":
                            data = message["data"]
                            if data.startswith(self._channel.encode()):
                                data = await self._redis.get(data)
                            if data:
                                receive(data)
            self._subscribed.clear()
            self._unsettled = monotonic() + GRACE
            await asyncio.sleep(0.2)

    async def _ask(self, command: Awaitable[Any]) -> Any:
        try:
            answer = await command
        except (RedisError, OSError) as error:
            if self._reachable:
                log.error("The store cannot be reached: %s", error)
            self._reachable = False
            raise BusyError(_UNREACHABLE) from None
        self._reachable = True
        return answer


def _milliseconds(life: float) -> int:
    return max(1, int(life * 1000))


def _record(key: str, pairs: list[bytes]) -> Json | None:
    if not pairs:
        return None
    fields = dict(zip(pairs[::2], pairs[1::2], strict=True))
    if (found := fields.pop(b"format", b"none")) != FORMAT:
        kind = key.partition(":")[0]
        raise InternalError(f"A stored {kind} has format {found.decode()}; this server reads {FORMAT.decode()}")
    return {name.decode(): decode(value) for name, value in fields.items()}
