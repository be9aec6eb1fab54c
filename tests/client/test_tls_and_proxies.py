"""HTTPS with a certificate that the test makes, directly and through a proxy that the test runs."""

import asyncio
import datetime
import os
import ssl
import subprocess
import sys
from base64 import b64encode
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support.scripted import MODERN, Scripted

from mcpgen import Client, ConnectError

NAME = "mcp.test"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def certificate(tmp_path):
    """A file with a self-signed certificate for `localhost` and `NAME`, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, NAME)]), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.DNSName(NAME)])
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    signed, pem = builder.add_extension(names, critical=False).sign(key, hashes.SHA256()), serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (path := tmp_path / "certificate.pem").write_bytes(signed.public_bytes(pem) + secret)
    return path


@asynccontextmanager
async def serving(certificate=None, revision=MODERN):
    context = certificate and ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    if context:
        context.load_cert_chain(certificate)
    server = Scripted(revision, {})
    runner = web.ServerRunner(web.Server(server.handle), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    server.port = runner.addresses[0][1]
    try:
        yield server
    finally:
        await runner.cleanup()


@asynccontextmanager
async def proxy_to(server, status=200):
    """Takes every request to the one server. Yields its address, and the head of each connection."""
    heads = []

    async def pipe(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def serve(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        heads.append(head.decode())
        if head.startswith(b"CONNECT"):
            head = b""
            writer.write(b"HTTP/1.1 %d Whatever\r\nContent-Length: 0\r\n\r\n" % status)
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server.port)
        to_server.write(head)
        await asyncio.gather(pipe(reader, to_server), pipe(from_server, writer))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as proxy:
        yield f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}", heads


async def call(url, trusted=None):
    context = trusted and ssl.create_default_context(cafile=trusted)
    async with Client(url, ssl=context, token="secret") as client:
        return (await client.call_tool("work")).content[0].text


@pytest.mark.parametrize("revision", ["2025-06-18", MODERN])
async def test_a_trusted_certificate(certificate, revision):
    async with serving(certificate, revision) as server:
        assert await call(f"https://localhost:{server.port}/mcp", certificate) == "done"


@pytest.mark.parametrize(
    ("host", "is_trusted", "why"), [("localhost", False, "self.signed"), ("127.0.0.1", True, "mismatch")]
)
async def test_nothing_is_sent_past_a_bad_certificate(certificate, host, is_trusted, why):
    async with serving(certificate) as server:
        with pytest.raises(ConnectError, match=why):
            await call(f"https://{host}:{server.port}/mcp", certificate if is_trusted else None)
    assert server.seen == []


async def test_https_to_a_plain_port_fails_to_connect(certificate):
    async with serving() as server:
        with pytest.raises(ConnectError, match="SSL"):
            await call(f"https://localhost:{server.port}/mcp", certificate)


async def test_the_commands_trust_what_the_environment_names(certificate):
    async with serving(certificate) as server:
        command = [Path(sys.executable).with_name("mcpgen"), "call", "work", f"https://localhost:{server.port}/mcp"]
        environment = {**os.environ, "SSL_CERT_FILE": str(certificate)}
        assert await asyncio.to_thread(subprocess.check_output, command, env=environment) == b"done\n"


@pytest.mark.parametrize("prefix", ["http://", ""])
async def test_a_proxy_tunnels_https_and_each_side_sees_only_its_own_credentials(certificate, monkeypatch, prefix):
    async with serving(certificate) as server, proxy_to(server) as (address, heads):
        monkeypatch.setenv("HTTPS_PROXY", f"{prefix}ada:hush@{address}")
        assert await call(f"https://{NAME}/mcp", certificate) == "done"
    assert heads[0].startswith(f"CONNECT {NAME}:443 ") and b64encode(b"ada:hush").decode() in heads[0]
    assert "secret" not in str(heads) and not any("Proxy-Authorization" in seen.headers for seen in server.seen)


async def test_a_proxy_carries_plain_http_but_not_to_loopback(monkeypatch):
    async with serving() as server, proxy_to(server) as (address, heads):
        monkeypatch.setenv("HTTP_PROXY", f"http://{address}")
        assert (await call(f"http://127.0.0.1:{server.port}/mcp"), heads) == ("done", [])
        assert await call(f"http://{NAME}/mcp") == "done"
    assert heads[0].startswith(f"POST http://{NAME}/mcp ")


@pytest.mark.parametrize("status", [407, 502])
async def test_a_proxy_that_refuses_is_named_and_its_password_is_not(certificate, monkeypatch, status):
    async with serving(certificate) as server, proxy_to(server, status) as (address, _):
        monkeypatch.setenv("HTTPS_PROXY", f"http://ada:hush@{address}")
        with pytest.raises(ConnectError, match=f"the proxy answered HTTP {status}") as caught:
            await call(f"https://{NAME}/mcp", certificate)
    assert "hush" not in str(caught.value)
