"""The built-in `recall` and `forget`. Whose memory they touch comes from the run, never from the model."""

import re
from collections.abc import Sequence
from datetime import date, datetime, tzinfo
from typing import Any, NamedTuple

from rondel.common.errors import ToolError
from rondel.common.ids import digest
from rondel.common.times import zones
from rondel.memory import rows
from rondel.memory.items import Item
from rondel.memory.recall import Recall
from rondel.memory.removing import forgetting
from rondel.memory.rows import PersonKey
from rondel.settings.tools.tool import Tool, ToolContext
from rondel.store.transaction import Transaction, escape

_SHOWN = 5
_SHOWN_CHARS = 1_000
_MOST_ECHOES = 50
_MINTED_ID = re.compile(r"mem_[0-9a-f]{27}")
# Models call the person by the name of their role in the chat, which no memory of theirs has.
_ROLE = re.compile(r"\buser(?:['\u2019]s)?\b", re.IGNORECASE)


def tools_of(memory: Recall, zone: tzinfo | None = None) -> list[Tool[..., Any]]:
    """`zone` is for a person whose profile names none. None is the machine's."""
    tools = _MemoryTools(memory, zone)
    return [Tool(tools.recall, effect="read"), Tool(tools.forget, effect="idempotent")]


class _Choice(NamedTuple):
    """What a call of `forget` is taken to mean."""

    chosen: Sequence[Item] = ()  # These are deleted,
    echoes: Sequence[Item] = ()  # with these episodes, which say the same.
    likely: Sequence[Item] = ()  # These are offered to the model if nothing is deleted.
    description: str = ""  # It is empty where an id was given.


class _MemoryTools:
    def __init__(self, memory: Recall, zone: tzinfo | None) -> None:
        self._memory, self._default_zone = memory, zone

    async def recall(self, query: str, ctx: ToolContext) -> str:
        """Search what you remember about this person from earlier conversations.

        Args:
            query: What to look for, in a few words.
        """
        problems: list[str] = []
        hits = await self._memory.recall(ctx.tenant, _user(ctx), query, k=_SHOWN, degraded=problems.append)
        found = _lines(hits, await self._zone(ctx)) or "Nothing is remembered about that."
        return found + "\nA search model is not ready, so this may be incomplete." * bool(problems)

    async def forget(self, what: str, ctx: ToolContext) -> str:
        """Delete one thing from your memory of this person for good. Use it only when they ask you to.

        Args:
            what: The thing in a few words, or its id.
        """
        who = rows.person(ctx.tenant, _user(ctx))
        if not (what := what.strip()):
            raise ToolError("Say what to forget.")
        choice = await self._choose(who, what, ctx)
        gone = await self._memory.db.write(_remove, who, ctx.run_id, what, choice)
        if gone is None:
            return "This call was already made in this turn, and nothing more was removed."
        if gone.linked:
            return _report(gone.linked) + _set_aside(gone.related, await self._zone(ctx))
        done = "Nothing was removed"
        if gone.unlearned:
            done = "Forgotten: what they said of it lately, before it was stored. Nothing else was removed"
        if left := [one for one in choice.likely if gone.unlearned.isdisjoint(one.runs)]:
            lines = _lines(left, await self._zone(ctx))
            return f"{done}. If one of these is meant, call forget with its id:\n{lines}"
        return f"{done}, because nothing like that is remembered."

    async def _choose(self, who: PersonKey, what: str, ctx: ToolContext) -> _Choice:
        ids = _MINTED_ID.findall(what)
        named = await self._memory.db.read(rows.by_id, who, [*map(escape, ids or [what])])
        if named or ids:
            return _Choice(named)
        description = " ".join(_ROLE.sub(" ", what).split())
        matches = await self._memory.described(who, description, _MOST_ECHOES)
        likely = [hit for hit in matches if hit.kind == "fact"] or matches
        # Deleting cannot be undone, so a description must fit one thing only.
        if len({hit.text.casefold() for hit in likely}) == 1:
            return _Choice(likely, [hit for hit in matches if hit.kind == "episode"], likely, description)
        likely = likely or await self._memory.recall(ctx.tenant, _user(ctx), description, k=_SHOWN)
        return _Choice(likely=likely, description=description)

    async def _zone(self, ctx: ToolContext) -> tzinfo | None:
        return zones.of_profile(await self._memory.profile(ctx.tenant, _user(ctx))) or self._default_zone


def _remove(
    tx: Transaction, who: PersonKey, run_id: str, what: str, choice: _Choice
) -> forgetting.Affected | None:
    # An erasure cancels the run, and this must not bring the person's row back after it.
    if tx.execute("SELECT 1 FROM runs WHERE id = ? AND status <> 'running'", (run_id,)):
        raise ToolError("The run has ended.")
    # A sub-agent acts on a message to the run that it works under.
    root = tx.execute("SELECT id FROM runs WHERE n = (SELECT root FROM runs WHERE id = ?)", (run_id,))
    return forgetting.forget_once(
        tx,
        who,
        # Run again after a crash, the same description would find the next best thing.
        digest("forget", run_id, what),
        [one.id for one in choice.chosen],
        [one.id for one in choice.echoes],
        description=choice.description,
        asked_in=root[0][0] if root else run_id,
    )


def _user(ctx: ToolContext) -> str:
    if not ctx.user:
        raise ToolError("This conversation has no user, so nothing is remembered.")
    return ctx.user


def _lines(items: Sequence[Item], zone: tzinfo | None) -> str:
    return "\n".join(f"- {_quoted(item)} ({_day(item.at, zone)}, id {item.id})" for item in items[:_SHOWN])


def _day(at: datetime, zone: tzinfo | None) -> date:
    try:
        return at.astimezone(zone).date()
    except (OverflowError, OSError, ValueError):  # At the very ends of the calendar.
        return at.date()


def _quoted(item: Item) -> str:
    """On one line, so that a memory cannot pass for several."""
    text = " ".join(item.text[:_SHOWN_CHARS].split()) + ("…" if len(item.text) > _SHOWN_CHARS else "")
    return text if item.kind == "fact" else f'{item.speaker or "They"} said: "{text}"'


def _set_aside(related: Sequence[Item], zone: tzinfo | None) -> str:
    if not related:
        return ""
    return (
        f"\nMessages that seem to mention it: {len(related)}. You will not be shown them again. Name them "
        f"to the person, who can delete them from their memory's history:\n{_lines(related, zone)}"
    )


def _report(gone: Sequence[Item]) -> str:
    named = [item for item in gone if item.kind == "fact" and item.current] or gone[:1]
    rest = len(gone) - len(named)
    more = f"\nAlso removed: {rest} earlier message{'s' * (rest > 1)} or version{'s' * (rest > 1)} of it."
    return "Forgotten:\n" + "\n".join(f"- {_quoted(item)}" for item in named) + (more if rest else "")
