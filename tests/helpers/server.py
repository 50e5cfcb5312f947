"""A live server on loopback: in the test's own loop, or as a real `rondel serve`."""

import asyncio
import contextlib
import json

import httpx2

from rondel import Runtime, Server
from rondel.server.listener import HttpListener, bind
from rondel.service.operating import keys


def http(url, key=None):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx2.AsyncClient(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False)


class Live:
    def __init__(self, runtime, app, listener, stack):
        self.runtime, self.app, self.listener, self._stack = runtime, app, listener, stack
        self.api, self.url = app.state.api, listener.url

    def using(self, key=None):
        """A client that sends this key or token, or none. It is closed with the server."""
        client = http(self.url, key)
        self._stack.push_async_callback(client.aclose)
        return client

    async def client(self, role="service", **whose):
        """A client with a new key, which it carries as `key` and `key_id`."""
        record, key = await keys.create(self.runtime, role, **whose)
        client = self.using(key)
        client.key, client.key_id = key, record.id
        return client


@contextlib.asynccontextmanager
async def live(agents, *, server=None, db=":memory:", **options):
    """`server` is a dict of its settings, and `options` are the runtime's."""
    async with contextlib.AsyncExitStack() as stack:
        runtime = Runtime(agents, db=db, server=Server(**server or {}), **{"drain_seconds": 0} | options)
        app = runtime.asgi()
        await stack.enter_async_context(runtime)
        listener = HttpListener(app, stack.enter_context(bind("127.0.0.1", 0)))
        stack.push_async_callback(listener.close)
        await listener.start()
        yield Live(runtime, app, listener, stack)


async def serve(project, *arguments):
    """Starts `rondel serve` on a free port. Gives the process and its address. The log is `serve.log`."""
    with (project.folder / "serve.log").open("a") as log:
        process = project.start("serve", "--port=0", *arguments, stderr=log)
    line = await asyncio.to_thread(process.stdout.readline)
    assert line.startswith("Listening on "), (project.folder / "serve.log").read_text()
    return process, line.split()[-1]


async def events(response):
    """The events of an open stream, as they come."""
    assert response.status_code == 200, await response.aread()
    async for line in response.aiter_lines():
        if line.startswith("data: "):
            yield json.loads(line.removeprefix("data: "))


def events_in(response):
    """The events of a stream that has ended."""
    assert response.status_code == 200, response.text
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")]
