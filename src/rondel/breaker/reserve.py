"""Step 3: what the next model call may cost at worst, and whether the budget can bear it."""

import functools
import time
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from rondel.common import jsontext
from rondel.common.wording import dollars
from rondel.core.costs.budget import Cap, Spendable, SpendCap, WorstCase
from rondel.core.journal import Journal
from rondel.core.state import RunState
from rondel.models.draft import Draft
from rondel.models.endpoint import Endpoint
from rondel.models.sizes import MOST_OUTPUT, SAFE_OUTPUT, after_refusal

# In tokens.
_FRAMING_OF_A_TAIL = 32
_LEAST_OUTPUT = 32  # Below this, a call is not worth sending.
_ROOM_FOR_AN_ANSWER = 256
_ROOM_FOR_RESULTS = 512

# Of what a cap has left, the most that room to reason may take: as a rule, and where it must be spared.
_USUAL_SHARE, _SPARING_SHARE = Decimal("0.75"), Decimal("0.25")
_MANY_TOOLS = 25
_BYTES_PER_TOKEN = 3  # Few texts are denser.
_UNSHARED = Spendable()


class Reservation(NamedTuple):
    input: int
    output: int
    usd: Decimal | None
    last: Cap | None  # The cap that makes this the last pass.
    lowered: Cap | None  # The cap that lowered the output limit.


class Refusal(NamedTuple):
    cap: Cap
    why: str | None  # What was needed and what was left, for a cap on tokens or dollars.


class Allowance(NamedTuple):
    """What one cap has left. Tokens and dollars are spent by the same rule, at different rates."""

    cap: Cap
    left: Decimal | int
    per_input: Decimal | int
    per_output: Decimal | int

    def output_for(self, bound: int, most: int) -> int:
        return _how_many(self.left - bound * self.per_input, self.per_output, most)

    def room_to_reason(self, bound: int, most: int, *, after_a_loss: bool) -> int:
        """A call that breaks off is charged its reservation, and a spend cap has to last the day."""
        share = _SPARING_SHARE if after_a_loss or self.cap in ("spend_cap", "batch") else _USUAL_SHARE
        room = _how_many((self.left - bound * self.per_input) * share, self.per_output, most)
        return max(room, min(most, SAFE_OUTPUT))

    def output_before_a_last_pass(self, bound: int, growth: int, answer: int, most: int) -> int:
        # The last pass reads this call's input and output again, and the tools' results.
        spare = self.left - (2 * bound + growth) * self.per_input - answer * self.per_output
        return _how_many(spare, self.per_input + self.per_output, most)


def _how_many(spare: Decimal | int, each: Decimal | int, most: int) -> int:
    if spare < 0:
        return 0
    return most if spare >= each * most else int(spare // each)


async def reserve_within(
    caps: Sequence[SpendCap], journal: Journal, endpoint: Endpoint, draft: Draft, place: int
) -> Reservation | Refusal | None:
    """As `reserve`, and held in the database too. None while other runs' reservations are in the way."""
    plan = functools.partial(_plan, journal.state, endpoint, draft, place)
    return await journal.hold(caps, plan) if caps or journal.state.batch else plan(_UNSHARED)[0]


def _plan(
    state: RunState, endpoint: Endpoint, draft: Draft, place: int, spendable: Spendable
) -> tuple[Reservation | Refusal, WorstCase]:
    planned = reserve(state, endpoint, draft, time.time(), spendable, place=place)
    if isinstance(planned, Reservation):
        return planned, WorstCase(planned.usd or Decimal(0), planned.input + planned.output)
    return Refusal(planned, _shortfall(state, endpoint, draft, planned, spendable)), WorstCase()


def _shortfall(
    state: RunState, endpoint: Endpoint, draft: Draft, cap: Cap, spendable: Spendable
) -> str | None:
    if cap not in ("tokens", "usd", "spend_cap"):
        return None
    bound, _ = input_bound(state, endpoint, draft)
    found = allowances(state, endpoint.tariff.dearest(bound, time.time()), spendable)
    if not (allowance := next((one for one in found if one.cap == cap), None)):
        return (
            f"The price of {endpoint.name}, or of an earlier call, is not known, so the cap cannot be kept."
        )
    needed = bound * allowance.per_input + min(_LEAST_OUTPUT, endpoint.max_output) * allowance.per_output
    amounts = [
        f"{one:,} tokens" if cap == "tokens" else dollars(one) for one in (needed, max(0, allowance.left))
    ]
    whose = "a spend cap" if cap == "spend_cap" else "the budget"
    why = (
        f"The next call needed {amounts[0]} to be reserved, and {whose} had {amounts[1]} left. "
        f"Its input of {draft.size:,} bytes may be up to {bound:,} tokens."
    )
    if len(draft.preamble.tools) > _MANY_TOOLS and len(jsontext.wire(draft.preamble.tools)) > draft.size / 2:
        why += f" Most of it describes {len(draft.preamble.tools)} tools, which tool_search would leave out."
    return why


def allowances(
    state: RunState, rates: tuple[Decimal, Decimal] | None, spendable: Spendable
) -> list[Allowance]:
    """What each cap has left. A cap on dollars is left out if a price is not known."""
    budget, usage, found = state.budget, state.usage, []
    if (tokens_left := state.tokens_left) is not None:
        found.append(Allowance("tokens", tokens_left, 1, 1))
    if rates and budget.usd is not None and usage.usd is not None:
        found.append(Allowance("usd", budget.usd - usage.usd, *rates))
    if rates and spendable.usd is not None:
        found.append(Allowance("spend_cap", spendable.usd, *rates))
    if rates and spendable.batch_usd is not None:
        found.append(Allowance("batch", spendable.batch_usd, *rates))
    if spendable.batch_tokens is not None:
        found.append(Allowance("batch", spendable.batch_tokens, 1, 1))
    return found


def reserve(
    state: RunState,
    endpoint: Endpoint,
    draft: Draft,
    now: float,
    spendable: Spendable = _UNSHARED,
    *,
    place: int = 0,
) -> Reservation | Cap:
    """The reservation for the next call, or the cap that leaves no room for one."""
    budget = state.budget
    if state.passes_left <= 0:
        return "passes"
    if not (seconds_left := state.seconds_left(now)):
        return "seconds"

    bound, growth = input_bound(state, endpoint, draft)
    rates = endpoint.tariff.dearest(bound, now)
    if budget.usd is not None and (rates is None or state.usage.usd is None):
        return "usd"  # The model was changed, in mid-run, for one without a price.
    if rates is None and (spendable.usd, spendable.batch_usd) != (None, None):
        return "batch" if spendable.usd is None else "spend_cap"
    capped = allowances(state, rates, spendable)

    most = _output_wanted(state, endpoint, place, bound, draft.spared)
    if not (endpoint.model.max_output_tokens or state.cut_offs):
        for allowance in capped:
            most = allowance.room_to_reason(bound, most, after_a_loss=state.usage.estimated)

    most = min(most, state.terms.max_output or most)

    # Without tools there is nothing to switch off, and no pass to save for.
    last = _forced_last(state, seconds_left) if draft.preamble.tools else None
    limits: dict[Cap | None, int] = {None: most}
    if draft.preamble.tools and not last:
        answer = min(most, _ROOM_FOR_AN_ANSWER)
        for allowance in capped:
            # A batch's run is stopped, to go on when its budget is raised, and is not hurried to an answer.
            if allowance.cap != "batch":
                limits[allowance.cap] = allowance.output_before_a_last_pass(bound, growth, answer, most)
                last = last or (allowance.cap if limits[allowance.cap] < answer else None)
    for allowance in capped:
        if allowance.cap == "batch":  # It may have an allowance for tokens and one for dollars.
            limits["batch"] = allowance.output_for(bound, limits.get("batch", most))
        elif last or not draft.preamble.tools:
            limits[allowance.cap] = allowance.output_for(bound, most)

    lowered = min(limits, key=limits.__getitem__)
    output = limits[lowered]
    if lowered and output < min(most, _LEAST_OUTPUT):
        return lowered
    return Reservation(bound, output, rates and bound * rates[0] + output * rates[1], last, lowered)


def _output_wanted(state: RunState, endpoint: Endpoint, place: int, bound: int, spared: int) -> int:
    """Each reply that was cut off doubles the default, up to what the model takes and its window leaves."""
    if endpoint.model.max_output_tokens:
        return endpoint.max_output
    most = after_refusal(state.refused_output[place]) if place in state.refused_output else MOST_OUTPUT
    if window := endpoint.window:
        is_counted = state.anchor and state.anchor.model == endpoint.name
        left = window - (bound if is_counted else (bound + spared) // _BYTES_PER_TOKEN)
        most = min(most, max(endpoint.least_output, min(left, window // 2)))
    return min(endpoint.max_output << state.cut_offs, most)


def input_bound(state: RunState, endpoint: Endpoint, draft: Draft) -> tuple[int, int]:
    """The most input tokens that the request can be, and a guess at how many the next pass will add.

    No tokenizer makes more than one token of a byte, and what the model has counted before is known.
    """
    bare, with_tools = endpoint.wire.framing
    framing = with_tools if draft.preamble.tools or draft.schema_size else bare
    whole = draft.size - draft.spared + draft.schema_size + framing
    anchor = state.anchor
    if anchor is None or anchor.model != endpoint.name or draft.size < anchor.size:
        return whole + state.hidden_tokens, max(_ROOM_FOR_RESULTS, draft.sizes[-1] if state.passes else 0)
    added = draft.size - anchor.size + state.hidden_tokens - anchor.hidden
    return anchor.tokens + added + draft.schema_size + _FRAMING_OF_A_TAIL, max(_ROOM_FOR_RESULTS, added)


def _forced_last(state: RunState, seconds_left: float) -> Cap | None:
    if state.repeated_failure:
        return "repeated_failure"
    if state.passes_left == 1:
        return "passes"
    # Time is nearly up if another pass like the latest, and then an answer, would leave less than a tenth.
    needed = state.budget.seconds / 10
    if state.passes:
        latest = state.passes[-1]
        needed += 2 * latest.model_seconds + latest.leg_seconds
    return "seconds" if seconds_left < needed else None
