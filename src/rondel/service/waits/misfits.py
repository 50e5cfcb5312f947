"""For `rondel check`: the waiting runs that today's code no longer fits."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rondel.core.calls.messages import Preamble
from rondel.settings.agent import MEMORY_TOOLS, AgentSettings
from rondel.settings.tools.schema import same_shape
from rondel.settings.tools.tool import Tool
from rondel.store import address
from rondel.store.journals import journal, runs
from rondel.store.sqlite import connection as sqlite
from rondel.store.transaction import Transaction
from rondel.tools.site import site_of

_MOST_NAMED = 20


class _Waiting(NamedTuple):
    id: str
    agent: str
    tools: list[str]  # Those that its unfinished legs call.
    preamble: Preamble


class Misfits(NamedTuple):
    stranded: list[str]  # A sentence for each agent that has gone while its runs wait.
    warnings: list[str]


async def misfits(db: str, agents: Sequence[AgentSettings], names: Sequence[str]) -> Misfits:
    """Each change, with the runs that it affects. `names` includes agents that did not load."""
    waiting, queued = await asyncio.to_thread(_read, db)
    gone: dict[str, list[str]] = {}
    affected: dict[str, list[str]] = {}
    for run in waiting:
        if run.agent not in names:
            gone.setdefault(run.agent, []).append(run.id)
    for agent in agents:
        own = [run for run in waiting if run.agent == agent.name]
        tools = await _tools(agent, db, {name for run in own for name in run.tools})
        for run in own:
            for change in _changes(run, agent, tools):
                affected.setdefault(change, []).append(run.id)
    advice = "Bring it back, or cancel its runs"
    return Misfits(
        [f"The agent {name} has gone. {advice}. Waiting: {_named(ids)}" for name, ids in gone.items()],
        [f"{change}. Waiting: {_named(ids)}" for change, ids in affected.items()]
        # Another program's agents may share the database, so this fails no check.
        + [
            f"There is no agent {name!r} here, but it has queued runs: {count:,}."
            for name, count in queued
            if name not in names
        ],
    )


def _changes(run: _Waiting, agent: AgentSettings, tools: dict[str, Tool[..., Any]]) -> list[str]:
    changes = []
    for was in run.preamble.tools:
        name = was["name"]
        if name not in run.tools:
            continue
        if name in tools and not same_shape(was["parameters"], tools[name].signature.schema):
            changes.append(f"The tool {name} of {agent.name} has changed")
        elif any(toolset.may_offer(name) for toolset in agent.toolsets):
            continue
        elif name not in tools and not (agent.memory and name in MEMORY_TOOLS):
            changes.append(f"The tool {name} of {agent.name} has gone")
    if not same_shape(run.preamble.schema, agent.preamble.schema):
        changes.append(f"The output type of {agent.name} has {'changed' if agent.output else 'gone'}")
    return changes


async def _tools(agent: AgentSettings, db: str, wanted: set[str]) -> dict[str, Tool[..., Any]]:
    tools = dict(agent.tools)
    for toolset in agent.toolsets:
        if wanted - tools.keys():  # Opening a toolset may start a server.
            with site_of(db) as site:
                async with toolset.open(site) as catalog:
                    tools = {tool.name: tool for tool in await catalog()} | tools
    return tools


def _named(ids: list[str]) -> str:
    more = len(ids) - _MOST_NAMED
    return ", ".join(ids[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _read(db: str) -> tuple[list[_Waiting], list[tuple[str, int]]]:
    """Reads the waiting runs and those that have not begun, without making or migrating a database."""

    def read(tx: Transaction, has_runs: object) -> tuple[list[_Waiting], list[tuple[str, int]]]:
        return (_waiting(tx), _not_begun(tx)) if has_runs else ([], [])

    if address.is_postgres(db):
        from rondel.store.postgres import connection as postgres

        server = postgres.Connector(db)
        exists = "SELECT 1 FROM pg_tables WHERE tablename = 'runs' AND schemaname = ?"
        with contextlib.closing(postgres.ThreadSession(server)) as session:
            return session.run(lambda tx: read(tx, tx.execute(exists, [server.url.schema])), write=False)
    if db == sqlite.MEMORY or not Path(db).exists():
        return [], []
    with contextlib.closing(sqlite.connect(db, migrate=False)) as tx, tx.transaction(write=False):
        return read(tx, tx.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'"))


def _not_begun(tx: Transaction) -> list[tuple[str, int]]:
    """How many runs each agent has. A `Client` cannot know that it has mistyped a name."""
    sql = (
        "SELECT agent, count(*) FROM runs WHERE ended_at IS NULL AND status = 'queued' AND epoch = 0 "
        "GROUP BY agent ORDER BY agent"
    )
    return [(agent, count) for agent, count in tx.execute(sql)]


def _waiting(tx: Transaction) -> list[_Waiting]:
    # A run whose approvals are all decided is queued again until a worker takes it.
    rows = tx.execute(
        f"SELECT {runs.REF_COLUMNS} FROM {runs.WITH_THREADS} "
        "WHERE status = 'waiting' OR (status = 'queued' AND epoch > 0) ORDER BY runs.n"
    )
    found, preambles = [], dict[str, Preamble]()
    for run in map(runs.ref, rows):
        state = journal.fold(tx, run)
        if state.shown.preamble:
            if state.shown.preamble not in preambles:
                preambles[state.shown.preamble] = journal.read_preamble(tx, run, state.shown.preamble)
            tools = [leg.call.name for leg in state.open_legs]
            found.append(_Waiting(run.identity.id, state.shown.agent, tools, preambles[state.shown.preamble]))
    return found
