import hmac
import uuid

from rondel import File, Knowledge

from helpers.route_table import ACTORS, EVERYONE, OPERATORS, OWNER, PRIVATE, PUBLIC, Row

ANA = {"user": OWNER["user"]}
MESSAGE = {"agent": "a", "input": "Hello", **ANA}


async def run_of(live, input=PRIVATE, **options):
    return await live.runtime.run("a", input, **OWNER, **options)


def of_a_run(url, **more):
    async def ask(live):
        run = await run_of(live, thread="t/1", files=[File(PRIVATE.encode(), "text/plain", name="a.txt")])
        return {"url": url.format(id=run.id, file_id=run.files[0]["id"]), **more}

    return ask


def of_an_approval(tool, url, **more):
    async def ask(live):
        return {"url": url.format(id=(await run_of(live, f"call {tool}")).approvals[0].id), **more}

    return ask


def of_a_standing_approval(tool, url):
    async def ask(live):
        [asked] = (await run_of(live, f"call {tool}")).approvals
        await live.runtime.approve(asked.id, allow="thread", same=["item"])
        [standing] = await live.runtime.standing_approvals(thread=asked.thread)
        return {"url": url.format(id=standing.id)}

    return ask


def of_a_memory(url, params=None, **more):
    async def ask(live):
        [id] = await live.runtime.memory.add([{"text": f"Likes {PRIVATE} {uuid.uuid4()}."}], **OWNER)
        await live.runtime.memory.set_profile({"food": PRIVATE}, **OWNER)
        return {"url": url.format(id=id), "params": ANA | (params or {}), **more}

    return ask


def plain(url, **more):
    async def ask(live):
        return {"url": url, **more}

    return ask


def signed(body):
    signature = "sha256=" + hmac.new(b"the-hook-secret", body, "sha256").hexdigest()
    return {"X-Hub-Signature-256": signature, "X-GitHub-Event": "issues"}


async def a_webhook(live):
    body = f'{{"text": "{uuid.uuid4()}"}}'.encode()
    return {"url": "/hooks/acme-hook", "content": body, "headers": signed(body)}


async def a_rejected_event(live):
    await live.runtime.triggers.receive("acme-hook", signed(PRIVATE.encode()), PRIVATE.encode())
    return {"url": "/v1/triggers/rejected"}


async def a_refused_request(live):
    await live.runtime.triggers.receive("acme-hook", {}, b"{}")
    return {"url": "/v1/triggers/refused"}


async def a_passage(live):
    (live.folder / "returns.md").write_text("# Returns\n\nShoes can be sent back within 30 days.")
    await live.runtime.knowledge.sync(Knowledge("policies", paths=[live.folder / "returns.md"]))
    [passage] = await live.runtime.knowledge.search("shoes", k=1)
    return {"url": f"/v1/knowledge/passages/{passage.id}"}


async def a_cancelled_run(live):
    run = await live.runtime.submit("a", PRIVATE, **OWNER, delay=3600)
    await live.runtime.cancel(run.id)
    return {"url": f"/v1/runs/{run.id}/retry"}


async def some_spend(live):
    await live.runtime.run("billed", "Hello", **OWNER)
    return {"url": "/v1/spend"}


def owned(route, roles, ask):
    return Row(route, roles, ask, by_id=True, shows=PRIVATE)


APPROVAL, APPROVE = "/v1/approvals/{id}", {"decision": "approve"}
STANDING = "/v1/standing-approvals"
CHAT = {"model": "a", "messages": [{"role": "user", "content": "Hello"}]}

ROWS = [
    Row("POST /v1/runs", ACTORS, plain("/v1/runs", json=MESSAGE), 202),
    Row("GET /v1/runs", EVERYONE, of_a_run("/v1/runs"), shows=PRIVATE),
    Row(
        "GET /v1/runs", EVERYONE, of_a_run("/v1/runs", params={"q": PRIVATE, **ANA}), shows=PRIVATE, note="q"
    ),
    owned("GET /v1/runs/{id}", EVERYONE, of_a_run("/v1/runs/{id}")),
    owned("POST /v1/runs/{id}/cancel", ACTORS, of_a_run("/v1/runs/{id}/cancel")),
    Row("POST /v1/runs/{id}/retry", ACTORS, a_cancelled_run, 202, by_id=True, shows=PRIVATE),
    owned("GET /v1/runs/{id}/journal", EVERYONE, of_a_run("/v1/runs/{id}/journal")),
    owned("GET /v1/runs/{id}/events", EVERYONE, of_a_run("/v1/runs/{id}/events")),
    owned("GET /v1/runs/{id}/files/{file_id}", EVERYONE, of_a_run("/v1/runs/{id}/files/{file_id}")),
    Row("GET /v1/threads", EVERYONE, of_a_run("/v1/threads"), shows=PRIVATE),
    owned(
        "GET /v1/threads/{thread}/turns",
        EVERYONE,
        of_a_run("/v1/threads/t%2F1/turns", params={"agent": "a", **ANA}),
    ),
    Row("POST /v1/threads/{thread}/messages", ACTORS, plain("/v1/threads/t2/messages", json=MESSAGE), 202),
    Row("GET /v1/approvals", EVERYONE, of_an_approval("refund", "/v1/approvals"), shows=PRIVATE),
    owned("GET /v1/approvals/{id}", EVERYONE, of_an_approval("refund", APPROVAL)),
    Row(
        f"GET {APPROVAL}/context",
        EVERYONE,
        of_an_approval("refund", f"{APPROVAL}/context"),
        by_id=True,
        shows="call refund",
    ),
    owned("POST /v1/approvals/{id}", ("admin", "approver"), of_an_approval("refund", APPROVAL, json=APPROVE)),
    Row(
        "POST /v1/approvals/{id}",
        ACTORS,
        of_an_approval("share", APPROVAL, json=APPROVE | ANA),
        by_id=True,
        note="consent",
    ),
    Row(f"GET {STANDING}", EVERYONE, of_a_standing_approval("share", STANDING), shows=PRIVATE),
    owned(f"DELETE {STANDING}/{{id}}", ACTORS, of_a_standing_approval("share", STANDING + "/{id}")),
    Row("POST /v1/chat/completions", ACTORS, plain("/v1/chat/completions", json=CHAT)),
    Row("GET /v1/models", ACTORS),
    Row("GET /v1/models/{model}", ACTORS, plain("/v1/models/a")),
    Row("GET /v1/memory", ACTORS, of_a_memory("/v1/memory"), shows=PRIVATE),
    Row("GET /v1/memory/search", ACTORS, of_a_memory("/v1/memory/search", {"q": PRIVATE}), shows=PRIVATE),
    Row("GET /v1/memory/export", ACTORS, of_a_memory("/v1/memory/export"), shows=PRIVATE),
    Row(
        "POST /v1/memory", ACTORS, plain("/v1/memory", params=ANA, json={"items": [{"text": "Hikes."}]}), 201
    ),
    Row("PATCH /v1/memory/{id}", ACTORS, of_a_memory("/v1/memory/{id}", json={"text": "Jam."}), by_id=True),
    owned("DELETE /v1/memory/{id}", ACTORS, of_a_memory("/v1/memory/{id}")),
    Row("GET /v1/profile", ACTORS, of_a_memory("/v1/profile"), shows=PRIVATE),
    Row(
        "PATCH /v1/profile", OPERATORS, of_a_memory("/v1/profile", json={"values": {"a": "b"}}), shows=PRIVATE
    ),
    Row("GET /v1/knowledge/passages/{id}", EVERYONE, a_passage),
    Row("GET /v1/spend", ACTORS, some_spend, shows="billed"),
    Row("POST /hooks/{trigger}", PUBLIC, a_webhook, 202),
    Row("GET /v1/triggers", OPERATORS, shows="acme-hook", whose="tenant"),
    Row("GET /v1/triggers/refused", OPERATORS, a_refused_request, shows="acme-hook", whose="tenant"),
    Row("GET /v1/triggers/rejected", ("admin",), a_rejected_event, shows="acme-hook", whose="tenant"),
    Row("GET /v1/agents", EVERYONE),
    Row("GET /v1/me", EVERYONE),
    Row("GET /openapi.json", EVERYONE),
    Row("GET /metrics", OPERATORS),
    Row("GET /healthz", PUBLIC),
    Row("GET /", PUBLIC),
]
