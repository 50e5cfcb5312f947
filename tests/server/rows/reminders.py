from helpers.route_table import ACTORS, EVERYONE, OPERATORS, OWNER, PRIVATE, Row


def of_a_reminder(url):
    async def ask(live):
        for earlier in await live.runtime.schedules():
            await live.runtime.unschedule(earlier.id)
        made = await live.runtime.schedule("a", PRIVATE, cron="@yearly", **OWNER)
        return {"url": url.format(id=made.id)}

    return ask


async def a_new_one(live):
    return {"url": "/v1/schedules", "json": {"agent": "a", "input": "Stretch", "cron": "@yearly"}}


ROWS = [
    Row("POST /v1/schedules", OPERATORS, a_new_one, 201),
    Row("GET /v1/schedules", EVERYONE, of_a_reminder("/v1/schedules"), shows=PRIVATE),
    Row("DELETE /v1/schedules/{id}", ACTORS, of_a_reminder("/v1/schedules/{id}"), 204, by_id=True),
]
