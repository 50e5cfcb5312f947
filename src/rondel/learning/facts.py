"""Places a message's facts among those that are known of its person."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from rondel.core.calls.question import Ask
from rondel.learning.judge import judge
from rondel.learning.quoting import names
from rondel.memory.adding.learning import Fact
from rondel.memory.items import Item
from rondel.turn.words import plain

_IN_ONE_CALL = 10

Related = Callable[[Sequence[str]], Awaitable[Sequence[Item]]]
"""The known facts that these texts may repeat or contradict."""


async def placed(
    ask: Ask, message: str, facts: Sequence[Fact], related: Related, profile: Mapping[str, str]
) -> list[Fact]:
    """The facts that hold, each marked with those that it repeats or replaces. Raises Unanswered."""
    repeats, judged = [], []
    for start in range(0, len(facts), _IN_ONE_CALL):
        some, new = facts[start : start + _IN_ONE_CALL], []
        known = await related([fact.text for fact in some])
        for fact in some:
            if same := next((one for one in known if _repeats(fact, one, profile)), None):
                repeats.append(replace(fact, same_as=same.id))
            else:
                new.append(fact)
        judged += await judge(ask, message, new, known) if new else []
    # "I still swim, and I run too": what the message itself repeats is not out of date.
    repeated = {fact.same_as for fact in (*repeats, *judged)}
    judged = [replace(one, replaces=tuple(id for id in one.replaces if id not in repeated)) for one in judged]
    order = {fact.text: place for place, fact in enumerate(facts)}
    return sorted([*repeats, *judged], key=lambda fact: order[fact.text])


def _repeats(fact: Fact, known: Item, profile: Mapping[str, str]) -> bool:
    """The same text, or the value that the card already has from that fact."""
    if plain(known.text) == plain(fact.text):
        return True
    if not (fact.attribute and fact.value) or known.attribute != fact.attribute:
        return False
    return plain(profile.get(fact.attribute, "")) == plain(fact.value) and names(known.text, fact.value)
