"""Step 10: an answer becomes an output only if it fits its schema."""

import re
from itertools import islice
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from rondel.core import jsontext
from rondel.core.agent import Agent
from rondel.core.messages import Pin, Reply
from rondel.core.schema import explain, summarize, validator
from rondel.guard.outgoing import Guard
from rondel.tools.results import describe_error

_FENCE = re.compile(r"^```(?:json)?[ \t\r]*$", re.MULTILINE | re.IGNORECASE)


class Valid(NamedTuple):
    output: Any
    source: Any = None


class Malformed(NamedTuple):
    problem: str


def validate(reply: Reply, pin: Pin, agent: Agent, guard: Guard) -> Valid | Malformed:
    """Guarded first, so that what is committed is what was validated."""
    text = reply.answer if pin.schema is not None else guard.text(reply.answer)
    if reply.stop == "cut_off" and (pin.schema is not None or not text.strip()):
        return Malformed("The answer was cut off at the output limit.")
    if not text.strip():
        return Malformed("The answer was empty.")
    if pin.schema is None:
        return Valid(text)
    try:
        value = guard.json(_json_in(text))
    except ValueError as error:
        return Malformed(f"The answer is not valid JSON: {error}.")
    # If the agent's type has changed in mid-run, the run is held to the schema that its model was given.
    if agent.output_model is not None and agent.pin.schema == pin.schema:
        return _as_model(value, agent)
    errors = islice(validator(pin.schema).iter_errors(value), 100)
    problems = [(error.absolute_path, error.message) for error in errors]
    return _mismatch(summarize(problems)) if problems else Valid(value)


def _json_in(text: str) -> Any:
    try:
        return jsontext.parse(text.strip())
    except ValueError:
        # Models like to fence their JSON. One fenced block is unambiguous.
        pieces = _FENCE.split(text)
        if len(pieces) != 3:
            raise
        return jsontext.parse(pieces[1].strip())


def _as_model(value: Any, agent: Agent) -> Valid | Malformed:
    assert agent.output_model is not None
    try:
        instance: BaseModel = agent.output_model.model_validate_json(jsontext.wire(value))
        output = jsontext.parse(instance.model_dump_json(by_alias=True))
        return Valid(output, None if agent.load_output(output) == instance else value)
    except ValidationError as error:
        return _mismatch(explain(error))
    except Exception as error:  # From a validator of the user's own.
        return _mismatch(describe_error(error))


def _mismatch(problems: str) -> Malformed:
    return Malformed(f"The answer does not match the schema: {problems}.")
