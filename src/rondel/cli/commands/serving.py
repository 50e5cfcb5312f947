"""The processes that stay up: `rondel worker` and `rondel serve`."""

import asyncio
import contextlib
import gc
import logging
from typing import Any

from rondel.cli.options import reader
from rondel.cli.signals import Interrupted, interruptible
from rondel.cli.terminal import Terminal
from rondel.common.errors import ConfigError
from rondel.config import Config
from rondel.runtime import Runtime
from rondel.server import logs
from rondel.service import databases, keys, sign_ins
from rondel.service.base import parts_of
from rondel.settings.server import check_port, is_loopback
from rondel.settings.web import check_url

log = logging.getLogger("rondel")

_STOPPING = "Stopping. Calls in flight get a moment to finish, and their runs are handed on."


async def work(terminal: Terminal, config: Config, model: str | None, until_idle: bool) -> int:
    runtime = Runtime(**config.runtime_arguments({"model": model}))
    with logs.structured(parts_of(runtime).secrets):
        async with interruptible(runtime) as signals:
            _settle_in()
            log.info("Working for %s on %s.", ", ".join(runtime.agents), databases.shown(config.db))
            try:
                await signals.race(runtime.idle() if until_idle else asyncio.Event().wait())
            except Interrupted:
                log.info(_STOPPING)
    return 0


async def serve(
    terminal: Terminal, config: Config, overrides: dict[str, Any], host: str | None, port: int | None
) -> int:
    from rondel.server.app import build
    from rondel.server.listener import HttpListener, bind

    arguments = config.runtime_arguments(overrides)
    runtime, settings = Runtime(**arguments), arguments["server"]
    app, host = build(runtime, settings), host or settings.host
    # The port is taken first, so that a second server starts no work before it fails.
    with (
        bind(host, settings.port if port is None else check_port(port)) as bound,
        logs.structured(parts_of(runtime).secrets),
    ):
        _allow_many_connections()
        async with contextlib.AsyncExitStack() as stack:
            listener = HttpListener(app, bound)
            stack.push_async_callback(listener.close)
            signals = await stack.enter_async_context(interruptible(runtime))
            await listener.start()
            _settle_in()
            log.info("Serving %s on %s.", ", ".join(runtime.agents), listener.url)
            if closed := [name for name in runtime.agents if name not in app.state.api.public]:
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
    return 0


async def console_link(terminal: Terminal, config: Config, url: str | None) -> int:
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
        link = await sign_ins.new_link(runtime, url)
    if terminal.as_json:
        terminal.json({"link": link})
    else:
        terminal.print(link)
        terminal.note("It signs one browser in as an admin, within an hour.")
    return 0


def _settle_in() -> None:
    """What has been loaded by now stays. Searching it for garbage would stall every run, again and again."""
    gc.freeze()


def _allow_many_connections() -> None:
    """The usual soft limit of 1,024 open files would end at about a thousand streams."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
