"""What a server on its own port does for each connection, and how it starts and stops."""

import asyncio
import json
import signal
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack, closing, suppress

import psutil
import pytest
from support import crowd, greed
from support.crowd import Line, Visitor
from support.processes import serving
from support.raw_clients import LEGACY, MODERN, Speaker

OFFER = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
BODY = json.dumps(Speaker(LEGACY, {}).hello()).encode()


def head(extra=b"", host=b"localhost"):
    return b"POST /mcp HTTP/1.1\r\nHost: %b\r\n%bContent-Length: %d\r\n\r\n" % (host, extra, len(BODY))


def crowd_server(before="pass"):
    script = f"import runpy; {before}; runpy.run_path({str(crowd.SERVER)!r}, run_name='__main__')"
    return serving([sys.executable, "-c", script, "--http", "{port}"])


@pytest.fixture(scope="module")
def running():
    with crowd_server() as running:
        yield running
        assert running.log.read_text().count("\n") == 1


async def status_after(line, *parts):
    for part in parts:
        await line.write(part)
        await asyncio.sleep(0.005)
    await line.head()
    async for _ in line.body():
        pass
    return line.status


async def test_an_offer_of_http2_is_declined_however_it_arrives(running):
    request = head(OFFER) + BODY
    with closing(Line(running.port)) as line:
        assert await status_after(line, head() + BODY) == 200
        for cut in (1, request.index(b"grade: h2c"), len(head(OFFER)) - 1, len(head(OFFER)), len(request) - 1):
            assert await status_after(line, request[:cut], request[cut:]) == 200
        # A refusal comes before the body, which then shares a packet with the next request.
        assert await status_after(line, head(OFFER, host=b"other.example")) == 403
        assert await status_after(line, BODY + request) == 200


async def test_half_a_head_in_a_pipeline_does_not_hold_up_the_request_before_it(running):
    request = head() + BODY
    with closing(Line(running.port)) as line:
        assert await status_after(line, request + request[:30]) == 200
        assert await status_after(line, request[30:]) == 200


async def test_a_large_head_is_served_and_a_flood_of_pipelined_requests_is_cut_short(running):
    with closing(Line(running.port)) as line:
        assert await status_after(line, head(b"Cookie: %b\r\n" % (b"a" * 1_000_000)) + BODY) == 200
    with closing(Line(running.port)) as line:
        await line.write(b"GET /absent HTTP/1.1\r\nHost: localhost\r\n\r\n" * 500)
        assert 1 <= (await line.reader.read()).count(b"HTTP/1.1 404") < 500


def test_a_small_response_comes_in_one_packet(running):
    with socket.create_connection(("127.0.0.1", running.port)) as client:
        for _ in range(200):
            client.sendall(head() + BODY)
            assert client.recv(65536).endswith(b"}}")


@pytest.mark.parametrize(
    ("count", "start"),
    [(300, head(b"A: %b\r\n" % (b"a" * 1_000_000))[:-2]), (100, head(b"a:b\r\n" * 20_000))],
    ids=["half-sent", "of many lines, with no body"],
)
async def test_heads_that_stall_take_bounded_memory_and_give_way(count, start):
    with crowd_server() as running, ExitStack() as stack:
        for _ in range(count):
            with suppress(OSError):
                await (line := stack.enter_context(closing(Line(running.port)))).write(start)
                await line.writer.drain()
        await asyncio.sleep(0.6)
        with closing(Line(running.port)) as line:
            assert await status_after(line, head(b"Cookie: %b\r\n" % (b"a" * 1_000_000)) + BODY) == 200
        assert psutil.Process(running.process.pid).memory_info().rss < 150 * 1024 * 1024


async def test_a_connection_that_is_reset_is_forgotten_on_any_loop():
    script = f"import asyncio, runpy, sys; server = runpy.run_path({str(crowd.SERVER)!r})['server']; "
    script += "asyncio.run(server.serve(http=int(sys.argv[1])))"
    with serving([sys.executable, "-c", script, "{port}"]) as running:

        async def blocks_after(resets):
            for _ in range(resets):
                with closing(Visitor(running.port, MODERN)) as visitor:
                    await (await visitor.open()).visit("echo")
                    line = visitor.line.writer.get_extra_info("socket")
                    line.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            with closing(await Visitor(running.port, MODERN).open()) as visitor:
                return (await visitor.call("blocks"))["structuredContent"]

        before = await blocks_after(50)
        assert await blocks_after(300) - before < 3000


async def test_a_reply_that_gives_way_is_one_quiet_line():
    with crowd_server("import logging; logging.basicConfig(level='INFO')") as running:
        held = await greed.unread_replies(running.port, 5, size=45_000_000)
        with closing(await Visitor(running.port, MODERN).open()) as visitor:
            while "broken off" not in running.log.read_text():
                await asyncio.sleep(0.6)
                with suppress(crowd.CallFailedError):  # There is no room until a reply has stalled.
                    await visitor.call("inflate", {"size": 45_000_000})
        for visitor in held:
            visitor.close()
        lines = running.log.read_text().splitlines()[1:]
        assert set(lines) == {"INFO:mcpgen:A response to 127.0.0.1 was broken off, as it was not being read"}


async def test_a_stopping_server_closes_its_port_first_and_says_which_response_is_the_last():
    patient = "from mcpgen.runtime.server.transports.http import serving; serving.LINGER = 3"
    with crowd_server(patient) as running, closing(Line(running.port)) as line, closing(Line(running.port)) as idle:
        for each in (line, idle):
            assert await status_after(each, head() + BODY) == 200
        running.process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionError):
            while True:
                socket.create_connection(("127.0.0.1", running.port)).close()
                await asyncio.sleep(0.002)
        await line.write(head() + BODY)
        response = await line.reader.read()
        assert response.startswith(b"HTTP/1.1 200") and b"connection: close" in response
        assert await idle.reader.read() == b"" and running.process.wait(10) == 0


async def test_a_second_interrupt_does_not_wait_for_the_calls():
    with crowd_server() as running, closing(await Visitor(running.port, MODERN).open()) as visitor:
        call = visitor.message("tools/call", {"progressToken": 1}, name="work", arguments={"text": "", "seconds": 99})
        await visitor.post(call, visitor.line)
        running.process.send_signal(signal.SIGINT)
        with pytest.raises(subprocess.TimeoutExpired):
            running.process.wait(1)
        running.process.send_signal(signal.SIGINT)
        assert running.process.wait(15) == 0 and "Traceback" not in running.log.read_text()


def test_a_server_that_cannot_start_exits_with_one(running):
    script = "import mcpgen; server = mcpgen.Server('broken'); server.on('startup')(lambda: 1 / 0); server.main()"
    for port, reason in ((running.port, "error: cannot listen"), (0, "ZeroDivisionError")):
        run = subprocess.run([sys.executable, "-c", script, "--http", str(port)], capture_output=True, text=True)
        assert run.returncode == 1 and reason in run.stderr
