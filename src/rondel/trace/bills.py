"""A bill in words, for a terminal or a chart. What a provider reported is never added to a worst case."""

from rondel.common.wording import counted, dollars
from rondel.core.costs.bill import Bill, Tally
from rondel.core.costs.money import usd_to_json
from rondel.core.entries import LegFinished


def in_words(bill: Bill) -> str:
    known = bill.reported
    cached = f" ({known.cached_tokens / known.input_tokens:.0%} cached)" if known.cached_tokens else ""
    tokens = f"{known.input_tokens:,} tokens in{cached}, {known.output_tokens:,} out"
    return " · ".join([counted(known.calls, "model call"), tokens, *_cost(bill)])


def in_brief(bill: Bill) -> str:
    """For a column of dollars."""
    known, unknown = bill
    if bill.calls and known.unpriced + unknown.unpriced == bill.calls:
        return "?"
    more = f" +≤{usd_to_json(unknown.usd)}" if unknown.usd else ""
    return f"{usd_to_json(known.usd)}{more}" + " +?" * bool(known.unpriced + unknown.unpriced)


def figures(bill: Bill) -> list[str]:
    """The tokens and the dollars of a run's totals."""
    return [counted(bill.reported.tokens, "token"), *_cost(bill)]


def facts(bill: Bill) -> dict[str, object]:
    known, unknown = bill
    return {
        "Model calls": known.calls,
        "Tokens": f"{known.input_tokens:,} in, {known.output_tokens:,} out",
        "Cost": _dollars(known),
        "No usage reported": unknown.calls and _worst_case(unknown),
    }


def of_sub_agent(entry: LegFinished) -> dict[str, object]:
    if entry.usage is None:
        return {}
    return {"Passes": entry.usage.passes} | facts(entry.bill or Bill.implied_by(entry.usage))


def _cost(bill: Bill) -> list[str]:
    known, unknown = bill
    return [_dollars(known), *([f"no usage reported for {_worst_case(unknown)}"] if unknown.calls else [])]


def _dollars(calls: Tally) -> str:
    if not calls.unpriced:
        return dollars(calls.usd)
    unpriced = counted(calls.unpriced, "unpriced call")
    return dollars(None) if calls.unpriced == calls.calls else f"{dollars(calls.usd)} and {unpriced}"


def _worst_case(calls: Tally) -> str:
    most = _dollars(calls) if calls.usd else counted(calls.tokens, "token")
    return f"{counted(calls.calls, 'call')}, at most {most} more"
