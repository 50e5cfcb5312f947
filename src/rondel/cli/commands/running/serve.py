"""`rondel serve`, `rondel console` and `rondel worker`."""

import asyncio
import contextlib
import gc
import logging
from typing import Annotated

import typer

from rondel.cli.command import command
from rondel.cli.opening import reader
from rondel.cli.options import AgentName, ModelName
from rondel.cli.signals import Interrupted, interruptible
from rondel.cli.terminal import Terminal
from rondel.common.errors import ConfigError
from rondel.common.network import is_loopback
from rondel.config import Config
from rondel.runtime import Runtime
from rondel.server import logs
from rondel.service.base import parts_of
from rondel.service.operating import databases, keys, sign_ins
from rondel.service.runs import Reach
from rondel.settings.server import check_port
from rondel.settings.values.web import check_url

app = typer.Typer()
log = logging.getLogger("rondel")

_STOPPING = "Stopping. Calls in flight get a moment to finish, and their runs are handed on."


@command(app, json=False)
async def serve(
    terminal: Terminal,
    config: Config,
    host: Annotated[
        str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[int | None, typer.Option(help="0 takes any free port.", show_default="8000")] = None,
    no_worker: Annotated[
        bool, typer.Option("--no-worker", help="Leave runs, ticks and the inbox to `rondel worker`.")
    ] = False,
    region: Annotated[str | None, typer.Option(help="Serve this region's tenants, and no others.")] = None,
    model: ModelName = None,
) -> None:
    """Serve the HTTP API and the console, with the triggers and a worker."""
    from rondel.server.app import build
    from rondel.server.listener import HttpListener, bind

    arguments = config.runtime_arguments({"model": model, "worker": not no_worker, "region": region})
    runtime, settings = Runtime(**arguments), arguments["server"]
    server, host = build(runtime, settings), host or settings.host
    # The port is taken first, so that a second server starts no work before it fails.
    with (
        bind(host, settings.port if port is None else check_port(port)) as bound,
        logs.structured(parts_of(runtime).secrets),
    ):
        _allow_many_connections()
        async with contextlib.AsyncExitStack() as stack:
            listener = HttpListener(server, bound)
            stack.push_async_callback(listener.close)
            signals = await stack.enter_async_context(interruptible(runtime))
            await listener.start()
            _freeze_loaded_objects()
            log.info("Serving %s on %s.", ", ".join(runtime.agents), listener.url)
            if closed := [name for name in runtime.agents if name not in server.state.api.public]:
                log.info("Closed to users: %s. `public = true` opens an agent.", ", ".join(closed))
            if not is_loopback(bound.getsockname()[0]):
                log.warning("Listening on %s without TLS. Put a proxy that adds it in front.", host)
            terminal.print(f"Listening on {listener.url}")
            # Anywhere but at a terminal, standard output is kept, and others read it.
            if terminal.out.isatty():
                terminal.print(f"Sign in to the console: {await sign_ins.new_link(runtime, listener.url)}")
            else:
                terminal.print(f"For a link into the console, run: rondel console --url {listener.url}")
            if all(key.revoked_at for key in await keys.every(runtime)):
                terminal.print("The API needs a key. Make one with: rondel keys create --role service")
            with contextlib.suppress(Interrupted):
                await signals.race(asyncio.Event().wait())
            log.info(_STOPPING)
            await listener.stop_accepting()


@command(app, json=False)
async def mcp(
    terminal: Terminal, config: Config, whose: Reach, agent: AgentName = None, model: ModelName = None
) -> None:
    """Serve the agents as MCP tools, over standard input and output."""
    from rondel.server.mcp.stdio import StdioServer

    runtime = Runtime(**config.runtime_arguments({"model": model, "worker": "own"}, only=agent))
    with logs.structured(parts_of(runtime).secrets):
        async with interruptible(runtime) as signals:
            try:
                await signals.race(StdioServer(runtime, config.server(), agent, **whose).serve(terminal.out))
                await signals.race(runtime.idle())
            except Interrupted:
                log.info(_STOPPING)


@command(app)
async def console(
    terminal: Terminal,
    config: Config,
    url: Annotated[
        str | None, typer.Option(help="Where your browser finds the server.", show_default="from [server]")
    ] = None,
    region: Annotated[str | None, typer.Option(help="For the server of this region.")] = None,
    revoke: Annotated[
        bool, typer.Option("--revoke", help="Instead, void all links and sign out whoever used one.")
    ] = False,
) -> None:
    """Print a link that signs one browser in to a running server's console, as an admin."""
    from rondel.server.listener import url_of

    if url is None:
        settings = config.server()
        url = url_of(settings.host, settings.port)
    url = check_url("--url", url).rstrip("/")
    if not databases.exists(config.db):
        raise ConfigError(
            f"There is no database {config.db}. Start `rondel serve` first, and run this with its settings."
        )
    async with reader(config) as runtime:
        if revoke:
            ended = await sign_ins.revoke_links(runtime)
            return terminal.result({"signed_out": ended}, f"All links are void. Sessions ended: {ended}.")
        link = await sign_ins.new_link(runtime, url)
    terminal.result({"link": link}, link, "It signs one browser in as an admin, within an hour.")


@command(app, json=False)
async def worker(
    terminal: Terminal,
    config: Config,
    until_idle: Annotated[
        bool, typer.Option("--until-idle", help="Exit once nothing is due, or held under any lease.")
    ] = False,
    region: Annotated[str | None, typer.Option(help="Serve this region's tenants, on its database.")] = None,
    model: ModelName = None,
) -> None:
    """Work on queued runs, and take over those of workers that have died."""
    runtime = Runtime(**config.runtime_arguments({"model": model}))
    with logs.structured(parts_of(runtime).secrets):
        async with interruptible(runtime) as signals:
            _freeze_loaded_objects()
            log.info("Working for %s on %s.", ", ".join(runtime.agents), databases.shown(config.db))
            try:
                await signals.race(runtime.idle() if until_idle else asyncio.Event().wait())
            except Interrupted:
                log.info(_STOPPING)


def _freeze_loaded_objects() -> None:
    """Keeps the garbage collector off all that is loaded by now.

    Searching it would stall every run, again and again.
    """
    gc.freeze()


def _allow_many_connections() -> None:
    """Raises the soft limit on open files, whose usual 1,024 would allow only about a thousand streams."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
