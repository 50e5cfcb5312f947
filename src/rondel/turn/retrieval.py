"""Stages 4 and 5: personal and general retrieval. Their scores are never compared."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import tzinfo
from typing import TYPE_CHECKING, NamedTuple

from rondel.core.entries import Identity
from rondel.guard.framing import SENTENCE_OPENS
from rondel.settings.agent import AgentSettings
from rondel.settings.tenant import Tenant
from rondel.turn.pack import Item
from rondel.turn.words import words

if TYPE_CHECKING:
    from rondel.embedding.tool_search import ToolSearch
    from rondel.knowledge.library import Library
    from rondel.memory.adding.unlearned import UnlearnedMessage
    from rondel.memory.items import Hit
    from rondel.memory.recall import Recall


class Sources(NamedTuple):
    """What a runtime's turns can draw on. A store is None where no agent needs it."""

    memory: "Recall | None"
    library: "Library | None"
    tones: Mapping[str, str]
    knowledge: Sequence[str] = ()  # The names that one agent, for one tenant, may search.
    untrusted: Collection[str] = ()  # The names of the knowledge that is a stranger's text.
    zone: tzinfo | None = None  # For a person whose profile names none. None is the machine's.
    tool_search: "Callable[[], ToolSearch] | None" = None  # It is opened when a run first needs it.

    def of(self, agent: AgentSettings, tenant: Tenant) -> "Sources":
        knowledge = [one.name for one in (*agent.knowledge, *tenant.knowledge)]
        return self._replace(tones={**self.tones, **tenant.tones}, knowledge=knowledge)


async def personal(
    memory: "Recall",
    agent: AgentSettings,
    who: Identity,
    query: str,
    *,
    hot: Collection[str],
    shown: Collection[str],
    degraded: Callable[[str], object],
) -> list[Item]:
    """Leaves out what the prompt has already: the `hot` preferences, and the turns that are `shown`."""
    assert who.user
    hits = await memory.recall(
        who.tenant, who.user, query, k=agent.memory_slots + len(hot), skip_runs=shown, degraded=degraded
    )
    return [
        Item(
            "memory",
            hit.id,
            _told(hit),
            hit.score,
            hit.at.timestamp(),
            why=hit.why,
        )
        for hit in hits
        if hit.id not in hot
    ]


def _told(hit: "Hit") -> str:
    if hit.kind == "episode":
        return f"{hit.speaker or 'They'} said: {hit.text}"
    # A fact is a small model's reading. Beside the sentence, a misreading can be seen for what it is.
    if hit.sentence and words(hit.sentence) != words(hit.text):
        return f"{hit.text}{SENTENCE_OPENS}{hit.sentence})"
    return hit.text


def unlearned(messages: Sequence["UnlearnedMessage"]) -> list[Item]:
    """The person's messages that no write-back has learned from yet."""
    return [
        Item("memory", one.run_id, f"They said lately, which outranks the profile: {one.text}", 1, one.at)
        for one in messages
    ]


async def general(
    library: "Library",
    names: Sequence[str],
    query: str,
    slots: int,
    untrusted: Collection[str],
    degraded: Callable[[str], object],
) -> list[Item]:
    passages = await library.recall(query, names, k=slots, degraded=degraded)
    return [
        Item(
            "knowledge",
            one.id,
            one.text,
            one.score,
            None,
            ", ".join(filter(None, (one.source, one.place))),
            one.why,
            f"knowledge:{one.knowledge}" if one.knowledge in untrusted else None,
        )
        for one in passages
    ]
