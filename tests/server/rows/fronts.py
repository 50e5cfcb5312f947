from helpers.route_table import ACTORS, OWNER, PRIVATE, Row

ANA = {"user": OWNER["user"]}
CHAT = {"id": "c", "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}]}
RUN = {"threadId": "c", "runId": "r", "messages": []}


def of_a_thread(url, **more):
    async def ask(live):
        for earlier in await live.runtime.runs(status="waiting"):
            await live.runtime.cancel(earlier.id)
        await live.runtime.run("a", f"call share {PRIVATE}", thread="c", **OWNER)
        return {"url": url, "params": ANA, **more}

    return ask


def plain(url, body):
    async def ask(live):
        return {"url": url, "json": body}

    return ask


async def of_a_response(live):
    return {"url": f"/v1/responses/{(await live.runtime.run('a', PRIVATE, **OWNER)).id}"}


ROWS = [
    Row("POST /v1/responses", ACTORS, plain("/v1/responses", {"model": "a", "input": "Hi"})),
    Row("GET /v1/responses/{id}", ACTORS, of_a_response, by_id=True, shows=PRIVATE),
    Row("POST /v1/ai-sdk/{agent}", ACTORS, plain("/v1/ai-sdk/a", CHAT)),
    Row(
        "GET /v1/ai-sdk/{agent}/{thread}/stream",
        ACTORS,
        of_a_thread("/v1/ai-sdk/a/c/stream"),
        shows=PRIVATE,
        for_strangers=204,
    ),
    Row(
        "GET /v1/ai-sdk/{agent}/{thread}/messages",
        ACTORS,
        of_a_thread("/v1/ai-sdk/a/c/messages"),
        shows=PRIVATE,
    ),
    Row("POST /v1/ag-ui/{agent}", ACTORS, of_a_thread("/v1/ag-ui/a", json=RUN), shows=PRIVATE),
]
