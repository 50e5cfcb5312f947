"""A small shop for the console to show. Everything is real but the model, which follows the rules below."""

import json
import re
import threading
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from rondel import Agent, Knowledge, Trigger, tool
from rondel.builtin import Files

from helpers.provider import Raw, Says, calls, chunk, error, sse
from helpers.small import Small, last

POLICY = """# Returns

## Damaged goods

Goods that arrive damaged are refunded in full within 30 days of delivery. A photo is enough, and the
customer need not send the goods back.
"""
ORDER = {"order_id": "1042", "item": "Stoneware teapot", "total": 80, "status": "delivered"}
ANSWER = """Order **1042** was delivered on Tuesday [T1]. Goods that arrive damaged are refunded in full \
within 30 days [K1], so you have two choices:

- a **refund** to the card that you paid with, or
- a **replacement**, which ships tomorrow.

| Item | Paid | Refundable |
|---|--:|--:|
| Stoneware teapot | $68.00 | $68.00 |
| Shipping | $12.00 | $12.00 |
"""


class Address(BaseModel):
    street: str
    floor: int | None = None


class Shop:
    def __init__(self, provider, folder):
        self.done = []  # The arguments of each call that had an effect.
        self.go_on = threading.Event()  # Lets a slow answer finish.
        self.model = Small(provider, ring=self._reply)
        self.script = []  # Replies that go before the rules.
        (folder / "returns.md").write_text(POLICY)
        self.workspace = folder / "workspace"
        self.workspace.mkdir()
        (self.workspace / "notes.md").write_text(
            "# Opening hours\n\nMonday to Friday\n9 to 17\nClosed at noon\n"
        )

        @tool(effect="read")
        def find_order(order_id: str) -> dict:
            """Look up an order."""
            return ORDER | {"order_id": order_id}

        @tool(approval=True)
        def refund(
            order_id: str,
            amount: Annotated[float, Field(gt=0, le=500, description="In dollars.")],
            method: Literal["card", "store credit"] = "card",
            note: str | None = None,
        ) -> str:
            """Send money back."""
            self.done.append({"order_id": order_id, "amount": amount, "method": method, "note": note})
            return f"Refunded ${amount:.2f}."

        @tool(approval=True, approver="user")
        def ship(parcel: int, to: Address, labels: list[str], letter: str, express: bool = False) -> str:
            """Send a parcel."""
            self.done.append(
                {
                    "parcel": parcel,
                    "to": to.model_dump(),
                    "labels": labels,
                    "letter": letter,
                    "express": express,
                }
            )
            return "Shipped."

        self.agents = [
            Agent(
                "support",
                model=provider.model(),
                description="Answers questions about orders, and refunds them once a person agrees.",
                tools=[find_order, refund, ship, Files(workspace=self.workspace, shared=True)],
                knowledge=[Knowledge("policies", paths=[folder / "returns.md"])],
                memory=True,
                public=True,
            ),
            Agent("triage", model=provider.model(), public=True),
            Agent(
                "desk",
                model=provider.model(),
                tools=["agent:support"],
                output={"type": "object"},
                public=True,
            ),
        ]
        self.triggers = [
            Trigger("new-year", agent="triage", cron="0 3 1 1 *", timezone="Europe/Berlin", input="Review."),
            Trigger(
                "issues", agent="triage", webhook="github", secret="hook-secret", events=["issues.opened"]
            ),
        ]

    def _reply(self, request):
        if self.script:
            return self.script.pop(0)
        said = json.dumps(last(request)).lower()
        if request.messages[-1]["role"] == "tool":
            if "denied" in said and (most := re.search(r"at most (\d+)", said)):
                return calls("refund", order_id="1042", amount=int(most[1]))
            return Says(ANSWER, usage=(1840, 96)) if "teapot" in said else f"That is settled. {last(request)}"
        if "please refund" in said:
            return calls("refund", order_id="1042", amount=80)
        if "order 1042" in said:
            return Says(calls=[("find_order", {"order_id": "1042"})], usage=(1620, 24))
        if "opening hours" in said:
            return calls(
                "edit_file", path="notes.md", old_text="9 to 17", new_text="8 to 18\nSaturday 10 to 14"
            )
        if "slowly" in said:
            first, rest = (
                chunk(content="The first half, and then "),
                chunk("stop", content="the second half."),
            )
            return Raw([sse(first), self.go_on, sse(rest, "[DONE]")])
        return error(400, "The model is switched off.") if "break down" in said else "Noted."
