"""Events in words, for the chart and the terminal."""

from collections.abc import Iterator
from itertools import chain, repeat

from rondel.core.entries import Json

_LEFT_OUT = {
    "slots": "Left out: better matches took all of the agent's {kind}_slots.",
    "tokens": "Left out: it did not fit in the agent's pack_tokens.",
}


def fork_in_words(event: Json) -> str:
    """From the event `run.queued` of a fork."""
    fork, legs = event["fork"], event.get("edited_legs", [])
    changes = [f"the model {fork['model']}"] if "model" in fork else []
    changes += ["other instructions"] * event.get("has_other_instructions", False)
    if legs:
        changes.append(f"{'edited results' if legs[1:] else 'an edited result'} for {', '.join(legs)}")
    if event.get("parent"):
        return f"It works for a fork of {fork['of']}."
    return f"A fork of {fork['of']} from pass {fork['at']}{', with ' * bool(changes)}{' and '.join(changes)}."


def result_not_from_tool(event: Json) -> tuple[str, str] | None:
    """A word and a sentence for a `leg.finished` whose result this run did not get by calling the tool."""
    if event.get("edited"):
        return "edited", "Whoever made the fork wrote this result. The tool did not return it."
    if event.get("reused"):
        return "reused", "The original run made the same call, so its result is reused and nothing is done."
    if event.get("copied"):
        return "kept", "The earlier run's result is kept."
    return None


def pack_items(event: Json) -> Iterator[Json]:
    """What the searches of a `turn.packed` found, with the text of each item and what became of it."""
    for marker, item in event["items"].items():
        fate = "In the pack, shortened to fit." if item.get("shortened") else "In the pack."
        yield item | event["sources"].get(marker, {}) | {"marker": marker, "fate": fate}
    # The texts are missing where they were erased, and the reasons too in runs of earlier releases.
    texts = chain(event.get("left_out_sources", ()), repeat(Json()))
    for item, said in zip(event["left_out"], texts, strict=False):
        fate = _LEFT_OUT.get(item.get("reason"), "Left out.").format(kind=item["kind"])
        yield item | said | {"marker": None, "fate": fate}


def compaction_in_words(event: Json) -> str:
    what = ["earlier turns"] * bool(event.get("first_turn") or event.get("given"))
    if passes := event.get("passes"):
        what.append(f"the first {passes:,} passes" if passes > 1 else "the first pass")
    how = "summarised" if event["summarised"] else "not all of it summarised"
    return f"Out of the window, and {how}: {' and '.join(what)}."


def tools_in_words(event: Json) -> str:
    said = []
    if tools := event.get("tools"):
        said.append(f"Loaded: {', '.join(tools)}.")
    elif "finder" in event:
        why = ", since they do not all fit" * bool(event.get("for_room"))
        said.append(f"Tools are loaded by {event['finder']}{why}.")
    return " ".join(said + [f"Results can be read again with {event.get('reader')}."] * ("reader" in event))
