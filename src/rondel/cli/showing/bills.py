"""What model calls cost, in words. What a provider reported is never added to a worst case."""

from rondel.cli.terminal import counted
from rondel.core.costs.bill import Bill, Tally
from rondel.core.costs.money import usd_to_json


def in_words(bill: Bill) -> str:
    known, unknown = bill
    cached = f" ({known.cached_tokens / known.input_tokens:.0%} cached)" if known.cached_tokens else ""
    words = (
        f"{counted(known.calls, 'model call')} · {known.input_tokens:,} tokens in{cached}, "
        f"{known.output_tokens:,} out · {_dollars(known)}"
    )
    if not unknown.calls:
        return words
    worst = _dollars(unknown) if unknown.usd else counted(unknown.tokens, "token")
    return f"{words} · {counted(unknown.calls, 'call')} with no usage reported, at most {worst} more"


def in_brief(bill: Bill) -> str:
    """For a column of dollars."""
    known, unknown = bill
    if bill.calls and known.unpriced + unknown.unpriced == bill.calls:
        return "?"
    more = f" +≤{usd_to_json(unknown.usd)}" if unknown.usd else ""
    return f"{usd_to_json(known.usd)}{more}" + " +?" * bool(known.unpriced + unknown.unpriced)


def _dollars(calls: Tally) -> str:
    if calls.unpriced and calls.unpriced == calls.calls:
        return "price unknown"
    return f"${usd_to_json(calls.usd)}" + f" and {counted(calls.unpriced, 'unpriced call')}" * bool(
        calls.unpriced
    )
