"""Reads an invoice with a model, checks it in code, and pays it."""

import contextlib
import sqlite3
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel, Field

from rondel import Flow, Refuse, ToolError, tool, workflow

LEDGER = Path(__file__).with_name("ledger.db")
APPROVAL_ABOVE = Decimal(1000)
# Money goes only to an account on file, whatever an invoice says.
ACCOUNTS = {"acme supplies": "GB00 ACME 0000 0001", "birch & co": "GB00 BRCH 0000 0002"}


class Line(BaseModel):
    description: str
    amount: Decimal


class Invoice(BaseModel):
    vendor: str
    number: str
    lines: list[Line] = Field(description="Every charge, tax too.")
    total: Decimal


class Payment(BaseModel):
    vendor: str
    number: str
    amount: Decimal
    receipt: int


@tool(effect="read")
def account_of(vendor: str) -> str | None:
    return ACCOUNTS.get(vendor.strip().casefold())


@tool(approval=lambda amount: amount > APPROVAL_ABOVE)
def pay(vendor: str, account: str, number: str, amount: Decimal) -> Payment:
    """Put your bank's call here. This one only writes to a ledger."""
    with contextlib.closing(sqlite3.connect(LEDGER)) as ledger, ledger:
        ledger.execute(
            "CREATE TABLE IF NOT EXISTS payments (account, number, amount, UNIQUE (account, number))"
        )
        try:
            row = ledger.execute("INSERT INTO payments VALUES (?, ?, ?)", (account, number, str(amount)))
        except sqlite3.IntegrityError:
            raise ToolError(f"The invoice {number} is already paid.") from None
    return Payment(vendor=vendor, number=number, amount=amount, receipt=row.lastrowid or 0)


# After a wait or a crash this runs again from the top, and each finished step gives the value that it gave.
@workflow
async def invoice(flow: Flow, input: str) -> Payment:
    """Pay the invoice that is attached, or written out in the input."""
    run = await flow.run("extractor", input or "Read the attached invoice.", files=flow.files)
    found: Invoice = run.output

    charged = sum(line.amount for line in found.lines)
    if found.total <= 0 or found.total != charged:
        raise Refuse(f"The lines of {found.number} add up to {charged}, and its total is {found.total}.")
    account = await flow.step(account_of, vendor=found.vendor)
    if account is None:
        raise Refuse(f"There is no account on file for {found.vendor}.")
    return await flow.step(pay, vendor=found.vendor, account=account, number=found.number, amount=found.total)
