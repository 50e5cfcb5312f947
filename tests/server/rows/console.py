from rondel.service.operating import sign_ins

from helpers.route_table import EVERYONE, OWNER, PRIVATE, PUBLIC, Row


def of_a_run(url):
    async def ask(live):
        run = await live.runtime.run("a", PRIVATE, **OWNER)
        request = next(one for one in await live.runtime.journal(run.id) if one.type == "model.requested")
        return {"url": url.format(id=run.id, event_id=request.id)}

    return ask


async def with_a_link(live):
    link = await sign_ins.new_link(live.runtime, live.url)
    return {"url": "/console/session", "json": {"token": link.rpartition("token=")[2]}}


async def a_script(live):
    return {"url": "/console/static/app.js"}


CHART, PROMPT = "/v1/runs/{id}/chart", "/v1/runs/{id}/prompts/{event_id}"

ROWS = [
    Row("GET /console/{version}/{name}", PUBLIC, a_script),
    Row("POST /console/session", PUBLIC, with_a_link),
    Row("DELETE /console/session", EVERYONE, status=204),
    Row(f"GET {CHART}", EVERYONE, of_a_run(CHART), by_id=True, shows=PRIVATE),
    Row(f"GET {PROMPT}", ("admin",), of_a_run(PROMPT), by_id=True, shows=PRIVATE),
]
