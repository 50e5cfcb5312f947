from helpers.route_table import OPERATORS, OWNER, Row


def of_runs(action):
    async def ask(live):
        run = await live.runtime.submit("a", "Hello", delay=3_600, **OWNER)
        if action == "retry":
            await live.runtime.cancel(run.id)
        return {
            "url": f"/v1/runs/{action}",
            "params": {"status": "cancelled" if action == "retry" else "queued"},
        }

    return ask


def at(url):
    async def ask(live):
        return {"url": url}

    return ask


async def of_a_pause(live):
    await live.runtime.pause("billed", tenant=OWNER["tenant"])
    return {"url": "/v1/pauses"}


ROWS = [
    Row("GET /v1/pauses", OPERATORS, of_a_pause, shows="billed"),
    Row("POST /v1/agents/{name}/pause", OPERATORS, at("/v1/agents/a/pause")),
    Row("POST /v1/agents/{name}/resume", OPERATORS, at("/v1/agents/a/resume")),
    Row("POST /v1/runs/cancel", OPERATORS, of_runs("cancel"), shows="run_"),
    Row("POST /v1/runs/retry", OPERATORS, of_runs("retry"), shows="run_"),
]
