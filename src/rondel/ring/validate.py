"""Step 10: an answer becomes an output only if it fits its schema."""

import copy
import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from rondel.common import jsontext
from rondel.core.calls.messages import Preamble, Reply
from rondel.core.state import RunState
from rondel.core.waits.reminder import is_scheduled, says_nothing
from rondel.guard.outgoing import Guard
from rondel.settings.agent import AgentSettings
from rondel.settings.tools.schema import explain, summarize, validator
from rondel.settings.values.output import type_digest, without_validators
from rondel.tools.errors import for_the_model

_MOST_ERRORS = 100
_FENCE = re.compile(r"^```(?:json)?[ \t\r]*$", re.MULTILINE | re.IGNORECASE)


class Valid(NamedTuple):
    output: Any
    source: Any = None
    rebuilds: Sequence[str] = ()
    instance: BaseModel | None = None

    def for_validators(self) -> Any:
        """Never the value that is stored, so that no validator can edit an output."""
        return copy.deepcopy(self.output) if self.instance is None else self.instance


class Malformed(NamedTuple):
    problem: str


def is_silence(reply: Reply, state: RunState, preamble: Preamble) -> bool:
    """A scheduled run may choose to say nothing. Outside a check, an empty answer is a fault."""
    if preamble.schema is not None or reply.stop == "cut_off" or not is_scheduled(state.trigger):
        return False
    return says_nothing(reply.answer) or (state.is_check and not reply.answer.strip())


def validate(
    reply: Reply,
    preamble: Preamble,
    agent: AgentSettings,
    guard: Guard,
    asked: Mapping[str, Any] | None = None,
) -> Valid | Malformed:
    """The answer is held to the agent's type of today, even if its model was given an earlier one.

    It is also held to the schema that the run's sender `asked` for. An agent with no type still gives text.
    """
    schema = asked if agent.preamble.schema is None else agent.preamble.schema
    text = reply.answer if schema is not None else guard.text(reply.answer)
    if reply.stop == "cut_off" and (schema is not None or not text.strip()):
        return Malformed("The answer was cut off at the output limit.")
    if not text.strip():
        return Malformed("The answer was empty.")
    if schema is None:
        return Valid(text)
    verdict = _typed(text, schema, agent, guard)
    if isinstance(verdict, Malformed) and schema != preamble.schema:
        changed = "The output's type changed during this run. It is now JSON of this schema:"
        return Malformed(f"{verdict.problem} {changed} {jsontext.dumps(schema)}")
    if isinstance(verdict, Malformed) or asked is None:
        return verdict
    if agent.preamble.schema is None:
        return Valid(jsontext.dumps(verdict.output))
    return _misfit(verdict.output, asked) or verdict


def _typed(text: str, schema: Mapping[str, Any], agent: AgentSettings, guard: Guard) -> Valid | Malformed:
    try:
        value = _json_in(text)
    except ValueError as error:
        return Malformed(f"The answer is not valid JSON: {error}.")
    # The guard comes first, because a schema's errors repeat the values that they are about.
    if objections := list(islice(guard.objections(value), _MOST_ERRORS)):
        return Malformed(f"The answer holds what may not be sent: {summarize(objections)}.")
    if agent.output_model is not None:
        return _as_model(value, agent)
    return _misfit(value, schema) or Valid(value)


def _misfit(value: Any, schema: Mapping[str, Any]) -> Malformed | None:
    errors = islice(validator(schema).iter_errors(value), _MOST_ERRORS)
    problems = [(error.absolute_path, error.message) for error in errors]
    return _mismatch(summarize(problems)) if problems else None


def _json_in(text: str) -> Any:
    try:
        return jsontext.parse(text.strip())
    except ValueError:
        # Models like to fence their JSON. One fenced block is unambiguous.
        pieces = _FENCE.split(text)
        if len(pieces) != 3:
            raise
        return jsontext.parse(pieces[1].strip())


def _as_model(value: Any, agent: AgentSettings) -> Valid | Malformed:
    assert agent.output_model is not None
    try:
        instance: BaseModel = agent.output_model.model_validate_json(jsontext.wire(value))
        output = jsontext.parse(instance.model_dump_json(by_alias=True))
        forms = [name for name, one in (("output", output), ("source", value)) if _reads_back(one, instance)]
        rebuilds = [type_digest(agent.output_model), forms[0]] if forms else ()
        return Valid(output, None if len(forms) == 2 else value, rebuilds, instance)
    except ValidationError as error:
        return _mismatch(explain(error))
    except Exception as error:  # From a validator of the user's own.
        return _mismatch(for_the_model(error))


def _reads_back(output: Any, instance: BaseModel) -> bool:
    """Whether the instance can be rebuilt from this JSON without its validators."""
    try:
        again = without_validators(type(instance)).validate_json(jsontext.wire(output))
        return bool(again == instance and repr(again) == repr(instance))
    except Exception:  # The type's own code may raise anything.
        return False


def _mismatch(problems: str) -> Malformed:
    return Malformed(f"The answer does not match the schema: {problems}.")
