"""Events about the window in a sentence, for the chart and the terminal."""

from rondel.core.entries import Json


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
