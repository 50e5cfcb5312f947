from helpers.route_table import ACTORS, OPERATORS, OWNER, PRIVATE, Row


async def a_rating(live):
    run = await live.runtime.run("a", "Hello", **OWNER)
    return {"url": f"/v1/runs/{run.id}/feedback", "json": {"rating": "down", "comment": PRIVATE}}


def of_a_disliked_run(url):
    async def ask(live):
        run = await live.runtime.run("a", "Hello", **OWNER)
        await live.runtime.feedback(run.id, "down", comment=PRIVATE)
        return {"url": url.format(id=run.id)}

    return ask


ROWS = [
    Row("POST /v1/runs/{id}/feedback", ACTORS, a_rating, by_id=True, shows=PRIVATE),
    Row(
        "GET /v1/runs/{id}/case",
        OPERATORS,
        of_a_disliked_run("/v1/runs/{id}/case"),
        by_id=True,
        shows=PRIVATE,
    ),
    Row("GET /v1/overview", OPERATORS, of_a_disliked_run("/v1/overview"), shows=PRIVATE),
]
