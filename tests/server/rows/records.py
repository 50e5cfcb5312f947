from helpers.route_table import ACTORS, OPERATORS, OWNER, PRIVATE, Row

ANA = {"user": OWNER["user"]}


def of_ana(url, **params):
    async def ask(live):
        await live.runtime.run("a", PRIVATE, **OWNER, thread="t/1")
        return {"url": url, "params": ANA | params}

    return ask


async def an_erasure(live):
    # Not of the owner, whose key the next caller needs.
    return {"url": "/v1/erase", "params": {"user": "cy"}}


async def an_audited_export(live):
    await live.runtime.records.export(**OWNER, role="approver")
    return {"url": "/v1/audit", "params": {"action": "export"}}


ROWS = [
    Row("POST /v1/erase", OPERATORS, an_erasure),
    Row("DELETE /v1/threads/{thread}", OPERATORS, of_ana("/v1/threads/t/1"), by_id=True),
    Row("GET /v1/export", ACTORS, of_ana("/v1/export"), shows=PRIVATE),
    Row("GET /v1/audit", ("admin",), an_audited_export, shows='"approver"'),
]
