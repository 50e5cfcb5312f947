"""The chaos benchmark's agents. Their tools and deliveries write what they did to files, for the checker."""

import asyncio
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from fleet_parts import PRICE

from rondel import (
    Agent,
    Budget,
    Deferred,
    Embedder,
    Fleet,
    Flow,
    Model,
    Runtime,
    Tenant,
    ToolContext,
    tool,
    workflow,
)
from rondel.builtin import Ask

PASSES = 3
USER_CAP = Decimal("0.03")  # Every eighth user has enough threads to reach it.


class Site(NamedTuple):
    """What the benchmark and its workers must agree on."""

    db: str
    provider: str
    folder: str
    runs: int
    temporal: str | None
    valkey: str | None

    @property
    def lease(self):
        """Temporal's development server cannot keep up with heartbeats that are much more frequent."""
        return 6 if self.temporal else 2

    @property
    def tenant_caps(self):
        """Each is for the day and for the month. Only the second is meant to be reached."""
        return {"t1": Decimal(self.runs) / 100, "t2": Decimal(self.runs) * Decimal("0.00025")}

    def runtime(self, **settings):
        tenants = [
            Tenant(name, spend={"usd_per_user_per_day": USER_CAP, "usd_per_day": cap, "usd_per_month": cap})
            for name, cap in {"t0": None, **self.tenant_caps}.items()
        ]
        return Runtime(
            _agents(self),
            db=self.db,
            tenants=tenants,
            embedder=Embedder("openai:stand-in", base_url=self.provider, price=0),
            fleet=Fleet(temporal=self.temporal, valkey=self.valkey),
            **settings,
        )


def _agents(site):
    async def record(file, line):
        await asyncio.sleep(0.02)
        with Path(site.folder, file).open("a") as lines:
            lines.write(line + "\n")
        await asyncio.sleep(0.02)
        return "Done."

    async def pay(ref: str) -> str:
        return await record("effects", f"pay {ref}")

    @tool(approval=True)
    async def refund(ref: str) -> str:
        return await record("effects", f"refund {ref}")

    async def render(ref: str, ctx: ToolContext) -> Deferred:
        await record("effects", f"render {ref} {ctx.handle}")
        return Deferred(seconds=3600)

    async def lapse(ref: str) -> Deferred:
        """Its result never comes, so only a timer ends the wait."""
        await record("effects", f"lapse {ref}")
        return Deferred(seconds=1)

    async def deliver(run, ctx):
        await record("deliveries", f"{run.id} {ctx.idempotency_key}")

    model = Model(
        "openai-chat:stand-in", base_url=site.provider, price=PRICE, max_output_tokens=64, concurrency=32
    )
    common = {"model": model, "budget": Budget(passes=PASSES)}
    clerk = Agent("clerk", **common)

    @workflow(agents=[clerk], deliver=[deliver])
    async def payroll(flow: Flow, input: str) -> str:
        """Two equal payments, which are two. One that a fault cuts short has an unknown outcome."""
        ref = input.split()[-1]
        await flow.gather(flow.step(pay, ref=ref), flow.run(clerk, input), return_exceptions=True)
        await flow.sleep(0.5)
        await flow.gather(flow.step(pay, ref=ref), return_exceptions=True)
        return "Paid."

    return [
        Agent("till", tools=[pay, refund, render, lapse, Ask()], **common),
        Agent("diary", tools=[pay], memory=True, deliver=[deliver], **common),
        payroll,
    ]
