from helpers.route_table import ACTORS, OWNER, PUBLIC, Row


async def a_steering(live):
    run = await live.runtime.run("a", "call refund", **OWNER)
    return {"url": f"/v1/runs/{run.id}/steer", "json": {"input": "Only half of it."}}


def a_callback(suffix):
    async def ask(live):
        await live.runtime.run("a", "call render", **OWNER)
        return {"url": f"/callbacks/{live.handles[-1]}{suffix}", "content": "It is over."}

    return ask


ROWS = [
    Row("POST /v1/runs/{id}/steer", ACTORS, a_steering, 202, by_id=True),
    Row("POST /callbacks/{handle}", PUBLIC, a_callback(""), 204),
    Row("POST /callbacks/{handle}/error", PUBLIC, a_callback("/error"), 204),
]
