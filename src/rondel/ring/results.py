"""Step 8: results, errors and time-outs, made into data for the journal and the model."""

import logging
import traceback
from typing import Any

from rondel.common import limits
from rondel.common.errors import OutcomeUnknown, ToolError
from rondel.common.ids import new_id
from rondel.core.ending import Finished, interruption
from rondel.core.files import File, Output, image_type
from rondel.core.state import Leg, RunState
from rondel.guard.incoming import suspicious
from rondel.ring.crew import Crew
from rondel.store.journals.writer import Journal
from rondel.tools.execute import Ending, NotRendered, Raised, Returned
from rondel.tools.plain import NoPlainForm
from rondel.tools.results import describe_error, in_part

log = logging.getLogger("rondel")


def result_of(leg: Leg, ending: Ending, crew: Crew) -> Finished:
    if isinstance(ending, Returned):
        return _returned(ending.value)
    if not isinstance(ending, Raised):
        return interruption(leg, f"the time-out of {ending.seconds:g} seconds passed")
    if isinstance(ending.error, NotRendered):
        return _not_rendered(leg, ending.error.cause)
    if isinstance(ending.error, OutcomeUnknown):
        return interruption(leg, str(ending.error).rstrip(".") or "the connection broke")
    if log.isEnabledFor(logging.DEBUG):
        log.debug("%s", crew.secrets.redact("".join(traceback.format_exception(ending.error))))
    outcome: Any = "declined" if isinstance(ending.error, ToolError) else "error"
    return Finished(outcome, describe_error(ending.error))


def _not_rendered(leg: Leg, cause: BaseException) -> Finished:
    """As an error, it also makes a repeat of a `write` call wait for approval."""
    why = str(cause) if isinstance(cause, NoPlainForm) else describe_error(cause)
    advice = "Have it return text, plain data, a table or a record, read before its session closes."
    # Another library's message may quote a person's data, so the log gets only its type.
    logged = why if isinstance(cause, NoPlainForm) else type(cause).__name__
    log.warning("The result of the tool %s cannot be shown to a model: %s. %s", leg.call.name, logged, advice)
    return Finished(
        "error",
        f"The tool ran, and any effect that it had stands, so do not repeat the call. "
        f"Its result cannot be shown: {why.rstrip('.')}. For the tool's author: {advice}",
    )


def _returned(output: Output) -> Finished:
    lines = [output.value]
    images: dict[str, File] = {}
    for file in output.images:
        kind = image_type(file.data)
        if kind and len(file.data) <= limits.IMAGE_BYTES and len(images) < limits.IMAGES_PER_RESULT:
            images[new_id("file")] = File(file.data, kind, name=file.name)
        else:
            lines.append(f"[A file is left out: {file.media_type[:100]}, {len(file.data):,} bytes.]")
    return Finished(
        "ok",
        "\n".join(filter(None, lines)),
        ({"images": list(images)} if images else {})
        | ({"flags": ["images_dropped"]} if len(images) < len(output.images) else {}),
        {"changes": [list(change) for change in output.changes]} if output.changes else {},
        images,
    )


def finish(journal: Journal, leg: Leg, result: Finished, crew: Crew) -> None:
    outcome, text, data, body, images = _to_store(result, leg, journal.state, crew)
    journal.add("leg.finished", {"leg": leg.id, "outcome": outcome, **data}, {"text": text, **body})
    journal.keep_files(dict(images))


def _to_store(result: Finished, leg: Leg, state: RunState, crew: Crew) -> Finished:
    """Without secrets, within the limit, flagged, and marked if the model is to see only part of it."""
    text = crew.secrets.redact(result.text)
    if len(text) > limits.RESULT_CHARS:
        text = f"{text[: limits.RESULT_CHARS]}\n[Cut at {limits.RESULT_CHARS:,} characters.]"
    # A pass's results share a window's worth of characters, which is about a third of its tokens.
    shown = crew.agent.max_result_chars
    if crew.window:
        shown = max(100, min(shown, crew.window // len(state.passes[-1].legs)))
    data = dict(result.data)
    if len(text) > shown:
        data |= {"shown": shown, "window": crew.window}  # A replay has no model to ask for its window.
        data["flags"] = [*data.get("flags", ()), "context_dropped"]
    if leg.effect and suspicious(in_part(text, shown)):
        data["flags"] = [*data.get("flags", ()), "injection"]
    return result._replace(text=text, data=data)
