"""What a step gives its function: how that is put in the journal, and how it is taken out again.

A step's entry has a text, which is short and holds no secret, and is all that any view shows. Its `value` is
for the function alone: `is` what it returned, `raised` an error, and `run` how its sub-agent ended.
"""

import contextlib
import functools
import json
import operator
import re
import types
from collections.abc import Callable, Iterator
from typing import Any, Union, get_args, get_origin

from pydantic import TypeAdapter

from rondel.common import jsontext
from rondel.common.errors import OutcomeUnknown, RondelError, ToolError
from rondel.common.secrets import Secrets
from rondel.core.costs.usage import Usage
from rondel.core.entries import Json, LegFinished
from rondel.core.files import Output
from rondel.core.legs import Leg
from rondel.core.state import RunState
from rondel.core.waits.pauses import Deferred
from rondel.ring.legs.steps import Step
from rondel.ring.user_code import WITHHELD
from rondel.settings.tools.tool import Tool
from rondel.tools.plain import NoPlainForm
from rondel.tools.results import in_part, rendered
from rondel.workflows import values
from rondel.workflows.values import Classes

_SECRET_STR = re.compile(r'\{"\$":"SecretStr","is":("(?:[^"\\]|\\.)*")')
_SHOWN_CHARS = 2_000
_OF_A_RUN = (
    *("created_at", "status", "reason", "error", "flags", "output"),
    *("source", "rebuilds", "citations", "changes", "outputs"),
)


def renderer(
    classes: Classes, standing_in_for: Tool[..., Any] | None = None
) -> Callable[[Any, Callable[[], bool]], Output]:
    def render(returned: Any, wanted: Callable[[], bool]) -> Output:
        output = returned if isinstance(returned, Output) else Output(returned)
        # An eval's file holds JSON.
        if standing_in_for and type(output.value) in (dict, list, str, int, float):
            with contextlib.suppress(TypeError):
                output = output._replace(value=as_returned(output.value, standing_in_for))
        if isinstance(output.value, Iterator):
            raise NoPlainForm("an iterator can be read only once. Return a list")
        stored = {"is": values.write(output.value, classes.name_of)}
        if type(returned) in values.AS_JSON:
            return Output(returned if type(returned) is str else jsontext.dumps(returned), stored=stored)
        # A file that a step returns is its value. No model looks at it, and the person is not handed it.
        return output._replace(value=rendered(Output(output.value), wanted).value, images=(), stored=stored)

    return render


def of_error(error: BaseException, step: Step) -> Json:
    return {"raised": values.write_error(error, Classes(step.tool and step.tool.function))}


def of_child(child: RunState) -> Json:
    who = {"id": child.identity.id, "thread": child.identity.thread, "by": child.shown.agent}
    return {"run": {name: getattr(child, name) for name in _OF_A_RUN} | who | child.usage.to_json()}


def complete(entry: LegFinished, leg: Leg, step: Step, secrets: Secrets) -> None:
    """For a result that is about to be journaled, however it came."""
    resolution = leg.resolution if leg.pause and leg.pause.then == "result" else None
    if entry.text.startswith(WITHHELD) and entry.rewritten:
        entry.value = of_error(RondelError(entry.text), step)
    elif entry.value is not None:
        pass
    elif entry.outcome == "ok":  # The text is a hook's, or the result came from outside.
        given = resolution.answer if resolution and not entry.rewritten else entry.text
        classes = Classes(step.tool and step.tool.function)
        entry.value = {"is": values.write(as_returned(given, step.tool), classes.name_of)}
    elif resolution and resolution.status == "expired" and entry.outcome != "unknown":
        entry.value = of_error(TimeoutError(entry.text), step)
    # The tool is not called again after a restart, so nothing else would say that these are secrets.
    if entry.value:
        text = jsontext.dumps(entry.value)
        for declared in map(json.loads, _SECRET_STR.findall(text)):
            secrets.add(declared)
        if held := [form for form in secrets.forms if jsontext.dumps(form)[1:-1] in text]:
            entry.value |= {"secrets": held}
    entry.text = in_part(secrets.redact(entry.text), _SHOWN_CHARS)


def without_secrets(value: Json) -> Json:
    """For a fixture. Only text is edited, so that the value keeps its shape."""
    secrets = Secrets()
    secrets.forms = tuple(value.get("secrets", ()))

    def cleaned(part: Any) -> Any:
        if isinstance(part, dict):
            return {secrets.redact(key): cleaned(one) for key, one in part.items()}
        if isinstance(part, list):
            return [*map(cleaned, part)]
        return secrets.redact(part) if isinstance(part, str) else part

    return cleaned(value) if secrets.forms else value


def as_returned(given: Any, tool: Tool[..., Any] | None) -> Any:
    """Text or JSON that stands in for a tool's value, as the tool's return type if it fits that."""
    returns = _without_deferred(values.returned_by(tool.function)) if tool else Any
    for text in (jsontext.dumps(given), given) if returns is not Any else ():
        with contextlib.suppress(Exception):  # The type's own validators may raise anything.
            return _adapter(returns).validate_json(text)
    return given


def _without_deferred(returns: Any) -> Any:
    """A result that comes later is of the other types that its tool may return."""
    members = get_args(returns) if get_origin(returns) in (Union, types.UnionType) else (returns,)
    others = [one for one in members if one is not Deferred]
    return functools.reduce(operator.or_, others) if others else Any


@functools.lru_cache(256)
def _adapter(returns: Any) -> TypeAdapter[Any]:
    return TypeAdapter(returns)


def error_of(leg: Leg, classes: Classes) -> Exception | None:
    """Raises Unreadable."""
    if leg.value and "raised" in leg.value:
        return values.read_error(leg.value["raised"], classes)
    if leg.outcome == "ok":
        return None
    kinds: dict[Any, type[Exception]] = {"unknown": OutcomeUnknown, "interrupted": TimeoutError}
    is_in_doubt = leg.outcome == "error" and leg.effect == "write"
    kind = kinds.get(leg.outcome, RondelError if is_in_doubt else ToolError)
    return kind(f"{leg.call.name}, step {leg.id}: {leg.text}")


def child_of(leg: Leg, parent: RunState) -> RunState:
    assert leg.value
    stored = leg.value["run"]
    child = RunState(parent.identity._replace(id=stored["id"], agent=leg.call.name, thread=stored["thread"]))
    for name in _OF_A_RUN:
        setattr(child, name, values.read(values.write(stored[name], str), Classes()))
    child.usage = Usage.from_json({name: stored[name] for name in Usage().to_json()})
    child.bill = leg.child_bill or child.bill
    child.input, child.parent = leg.arguments.get("input"), parent.identity.id
    child.shown.agent = stored["by"]
    return child
