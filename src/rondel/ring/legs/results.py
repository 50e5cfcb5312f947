"""Step 8: results, errors and time-outs, made into data for the journal and the model."""

import logging

from rondel.common import limits
from rondel.common.errors import OutcomeUnknown, Refuse, Retry, ToolError
from rondel.common.ids import new_id
from rondel.common.secrets import Secrets
from rondel.core.ending import Finished, finished, interruption
from rondel.core.entries import LegFinished
from rondel.core.files import File, Output, image_type
from rondel.core.journal import Journal
from rondel.core.legs import Leg
from rondel.guard.incoming import suspicious
from rondel.ring.legs import outputs
from rondel.ring.policy import Policy
from rondel.tools.errors import for_the_model, traceback_of
from rondel.tools.execute import Ending, NotRendered, Raised, Returned, TimedOut
from rondel.tools.plain import NoPlainForm
from rondel.tools.results import in_part

log = logging.getLogger("rondel")


def result_of(leg: Leg, ending: Ending, secrets: Secrets) -> Finished:
    if isinstance(ending, Returned):
        return _returned(leg, ending.value)
    result = _failed(leg, ending, secrets)
    if ending.had_files:  # They may be half of the work, so the person does not get them.
        result.entry.flags = [*result.entry.flags, "files_dropped"]
    return result


def _failed(leg: Leg, ending: Raised | TimedOut, secrets: Secrets) -> Finished:
    if isinstance(ending, TimedOut):
        return interruption(leg, f"the time-out of {ending.seconds:g} seconds passed")
    if isinstance(ending.error, NotRendered):
        return _with_traceback(_not_rendered(leg, ending.error.cause), ending.error.cause, secrets)
    if isinstance(ending.error, OutcomeUnknown):
        return interruption(leg, str(ending.error).rstrip(".") or "the connection broke")
    if isinstance(ending.error, ToolError):
        return finished(leg, "declined", for_the_model(ending.error))
    if isinstance(ending.error, Retry | Refuse):
        return finished(leg, "declined", str(ending.error) or "The tool refused this call.")
    if log.isEnabledFor(logging.DEBUG):
        log.debug("%s", traceback_of(ending.error, secrets))
    return _with_traceback(
        finished(leg, "error", for_the_model(ending.error, leg.call.arguments)), ending.error, secrets
    )


def _with_traceback(result: Finished, error: BaseException, secrets: Secrets) -> Finished:
    result.entry.traceback = traceback_of(error, secrets)
    return result


def _not_rendered(leg: Leg, cause: BaseException) -> Finished:
    """As an error, it also makes a repeat of a `write` call wait for approval."""
    why = str(cause) if isinstance(cause, NoPlainForm) else for_the_model(cause, leg.call.arguments)
    advice = "Have it return text, plain data, a table or a record, read before its session closes."
    # Another library's message may quote a person's data, so the log gets only its type.
    logged = why if isinstance(cause, NoPlainForm) else type(cause).__name__
    log.warning("The result of the tool %s cannot be shown to a model: %s. %s", leg.call.name, logged, advice)
    return finished(
        leg,
        "error",
        f"The tool ran, and any effect that it had stands, so do not repeat the call. "
        f"Its result cannot be shown: {why.rstrip('.')}. For the tool's author: {advice}",
    )


def _returned(leg: Leg, output: Output) -> Finished:
    lines = [output.value]
    images: dict[str, File] = {}
    for file in output.images:
        kind = image_type(file.data)
        if kind and len(file.data) <= limits.IMAGE_BYTES and len(images) < limits.IMAGES_PER_RESULT:
            images[new_id("file")] = File(file.data, kind, name=file.name)
        else:
            lines.append(f"[A file is left out: {file.media_type[:100]}, {len(file.data):,} bytes.]")
    entry = LegFinished(
        leg=leg.id,
        outcome="ok",
        text="\n".join(filter(None, lines)),
        value=output.stored,
        images=list(images),
        untrusted=output.untrusted,
        flags=["images_dropped"] * (len(images) < len(output.images)),
        changes=[list(change) for change in output.changes],
    )
    return Finished(entry, images, attached=output.files)


def most_shown(leg: Leg, policy: Policy, window: int | None) -> int:
    """A group's results share a window's worth of characters, which is about a third of its tokens."""
    most = policy.agent.max_result_chars
    if policy.agent.skills and leg.call.name == "read_skill":  # Instructions are no use without their middle.
        most = max(most, limits.SKILL_CHARS)
    return max(100, min(most, window // len(leg.group))) if window else most


def finish(journal: Journal, result: Finished, policy: Policy, window: int | None) -> None:
    """Journals a result without secrets, within the limit, and marked if only part of it is shown."""
    entry, leg = result.entry, journal.state.legs[result.entry.leg]
    entry.text = policy.secrets.redact(entry.text)
    if len(entry.text) > limits.RESULT_CHARS:
        entry.text = f"{entry.text[: limits.RESULT_CHARS]}\n[Cut at {limits.RESULT_CHARS:,} characters.]"
    shown = len(entry.text) if entry.rereads else most_shown(leg, policy, window)
    if len(entry.text) > shown:
        entry.shown, entry.window = shown, window  # A replay has no model to ask for its window.
        entry.flags = [*entry.flags, "context_dropped"]
    if leg.effect and "injection" not in entry.flags and suspicious(in_part(entry.text, shown)):
        entry.flags = [*entry.flags, "injection"]
    if entry.rewritten:  # They may hold what the hook took out.
        entry.answered, entry.answers = False, ()
    if leg.reads_untrusted:
        entry.untrusted = [f"tool:{leg.call.name}"]
    files = outputs.admit(result, journal.state, policy.secrets)
    journal.add(entry)
    journal.keep(files={**result.images, **files})
