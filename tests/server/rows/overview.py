from helpers.route_table import ACTORS, OWNER, PRIVATE, Row


async def a_rating(live):
    run = await live.runtime.run("a", "Hello", **OWNER)
    return {"url": f"/v1/runs/{run.id}/feedback", "json": {"rating": "down", "comment": PRIVATE}}


ROWS = [Row("POST /v1/runs/{id}/feedback", ACTORS, a_rating, by_id=True, shows=PRIVATE)]
