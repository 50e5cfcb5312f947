"""A bill as a chart shows it. What a provider reported is never added to a worst case."""

from rondel.core.costs.bill import Bill, Tally
from rondel.core.entries import LegFinished
from rondel.trace.chart import words


def figures(bill: Bill) -> list[str]:
    """The tokens and the dollars of a run's totals."""
    known, unknown = bill
    unreported = [f"no usage reported for {_worst_case(unknown)}"] if unknown.calls else []
    return [words.count(known.tokens, "token"), _dollars(known), *unreported]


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


def _dollars(calls: Tally) -> str:
    if not calls.unpriced:
        return words.dollars(calls.usd)
    unpriced = words.count(calls.unpriced, "unpriced call")
    return (
        words.dollars(None) if calls.unpriced == calls.calls else f"{words.dollars(calls.usd)} and {unpriced}"
    )


def _worst_case(calls: Tally) -> str:
    most = _dollars(calls) if calls.usd else words.count(calls.tokens, "token")
    return f"{words.count(calls.calls, 'call')}, at most {most} more"
