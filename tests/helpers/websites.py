"""Web servers on loopback that record what reaches them, and a short way to call a toolset's tools."""

import asyncio
import contextlib
import datetime
import ssl
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from rondel import ToolContext
from rondel.settings.tools.toolset import Site


class Seen(NamedTuple):
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes


class Website:
    """A page is HTML, or an async function of the request."""

    def __init__(self):
        self.pages = {}
        self.seen = []
        self.connections = 0

    def answer(self, path, **response):
        async def page(request):
            return web.Response(**response)

        self.pages[path] = page
        return self.url + path

    def redirect(self, path, to, status=302):
        return self.answer(path, status=status, headers={"Location": to})

    def serve(self, path, page):
        self.pages[path] = page
        return self.url + path

    def requests(self, path):
        return [seen for seen in self.seen if seen.path == path]

    async def handle(self, request):
        body = await request.read()
        self.seen.append(Seen(request.method, request.path, dict(request.query), request.headers, body))
        page = self.pages.get(request.path)
        if callable(page):
            return await page(request)
        return web.Response(text=page or "Not here", status=200 if page else 404, content_type="text/html")


@contextlib.asynccontextmanager
async def website(tls=None):
    site = Website()
    server = web.Server(site.handle, access_log=None, handler_cancellation=True)

    def connected():
        site.connections += 1
        return server()

    listener = await asyncio.get_running_loop().create_server(connected, "127.0.0.1", 0, ssl=tls)
    site.port = listener.sockets[0].getsockname()[1]
    site.host = f"127.0.0.1:{site.port}"
    site.url = f"{'https' if tls else 'http'}://{site.host}"
    try:
        yield site
    finally:
        listener.close()
        server.pre_shutdown()
        await server.shutdown(0.1)
        await asyncio.sleep(0)


def self_signed(file):
    """TLS for a server on loopback. A client must trust `file`."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    file.write_bytes(
        certificate.public_bytes(pem) + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(file)
    return tls


async def hang_up(request):
    request.transport.abort()
    return web.Response()


async def never_answer(request):
    await asyncio.Event().wait()


class Caller:
    """Calls tools as the ring does once the gate has let them through."""

    def __init__(self, tools, **identity):
        self.tools = tools
        self._identity = {"user": "ana", "tenant": "default", "thread": "one"} | identity
        self.ctx = ToolContext(run_id="run_1", idempotency_key="key", deps=None, **self._identity)

    def but(self, **identity):
        return Caller(self.tools, **self._identity | identity)

    async def __call__(self, name, /, **arguments):
        tool = self.tools[name]
        return await tool.signature.bind(tool.function, tool.signature.validate(arguments), self.ctx)()


@contextlib.asynccontextmanager
async def opened(toolset):
    async with toolset.open(Site(Path.cwd())) as catalog:
        yield Caller({tool.name: tool for tool in await catalog()})
