"""Counts and dollars, as messages, the terminal and the charts all say them."""

from decimal import Decimal


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def dollars(usd: Decimal | int | str | None) -> str:
    if usd is None:
        return "price unknown"
    whole, _, cents = f"{Decimal(usd):,.8f}".rstrip("0").partition(".")
    return f"${whole}.{cents:0<2}" if cents else f"${whole}"
