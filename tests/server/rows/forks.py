from helpers.route_table import OWNER, PRIVATE, Row


async def a_fork(live):
    run = await live.runtime.run("a", PRIVATE, **OWNER)
    return {"url": f"/v1/runs/{run.id}/fork", "json": {"at": 1}}


ROWS = [Row("POST /v1/runs/{id}/fork", ("admin",), a_fork, 202, by_id=True, shows=PRIVATE)]
