"""Waiting for workflows."""

import asyncio


async def finish(runtime, run):
    """Approves every call, and says yes to every question, until the run has ended."""
    async with asyncio.timeout(30):
        while (run := await runtime.wait(run.id)).status == "waiting":
            for approval in run.approvals:
                await runtime.approve(approval.id)
            for question in run.questions:
                await runtime.answer(question.id, "yes")
            await asyncio.sleep(0.01)
    return run
