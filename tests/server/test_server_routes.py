import asyncio
import base64
import math
import time

import httpx2
import pytest
from fastapi import FastAPI

from rondel import Agent, Runtime
from rondel.service.operating import keys
from rondel.store.journals.listing import lists
from rondel.testing import ScriptedModel, call

from helpers.provider import error
from helpers.server import events_in

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


async def ask(client, input, **fields):
    answer = await client.post("/v1/runs", json={"agent": "a", "input": input, "wait": True} | fields)
    assert answer.status_code == 200, answer.text
    return answer.json()


async def every(client, url, **params):
    items = []
    while True:
        page = (await client.get(url, params=params)).raise_for_status().json()
        items += page["items"]
        if page["next"] is None:
            return items
        params["cursor"] = page["next"]


async def test_a_run_is_accepted_at_once_and_a_key_gives_it_again(start):
    live = await start()
    client, key = await live.client(tenant="acme"), {"Idempotency-Key": "k"}
    first = await client.post("/v1/runs", json={"input": "Hi", "user": "ana"}, headers=key)
    again = await client.post("/v1/runs", json={"input": "Hi", "user": "ana", "wait": True}, headers=key)
    other = await client.post("/v1/runs", json={"input": "Bye", "user": "ana"}, headers=key)
    assert (first.status_code, again.status_code, other.status_code) == (202, 200, 409)
    assert again.json() == (await client.get(first.headers["location"])).json()
    assert [again.json()[name] for name in ("tenant", "user", "output")] == ["acme", "ana", "Echo Hi"]


@pytest.mark.parametrize(
    ("fields", "status", "says"),
    [
        ({"context": {"vip": True}}, 403, "context"),
        ({"delay": 5}, 403, "delay"),
        ({"user": "bob"}, 403, "one user"),
        ({"tenant": "globex"}, 422, "body.tenant"),
        ({"agent": "A"}, 422, "Did you mean 'a'?"),
        ({"input": " "}, 422, "empty"),
        ({"input": 7}, 422, "body.input"),
        ({"thread": ""}, 422, "thread must be"),
        ({"files": [{"data": "not base64!"}]}, 422, "file 1 is not base64"),
    ],
)
async def test_a_wrong_submission_is_a_problem_that_names_the_cause(start, fields, status, says):
    live = await start()
    answer = await (await live.client("user", user="ana")).post("/v1/runs", json={"input": "Hi"} | fields)
    assert (answer.status_code, answer.headers["content-type"]) == (status, "application/problem+json")
    assert answer.json()["status"] == status and says in answer.json()["detail"]
    assert await live.runtime.runs() == []


async def test_awkward_text_goes_through(start):
    client = await (await start()).client()
    body = rb'{"input": "a\u0000b\ud800c\u2028d", "user": "\u0000\udc00", "thread": "x\\y/z", "stream": true}'
    told = await client.post("/v1/runs", content=body, headers={"content-type": "application/json"})
    assert events_in(told)[-1]["run"]["input"] == "a\0b\ufffdc\u2028d"
    assert [one["thread"] for one in await every(client, "/v1/threads")] == ["x\\y/z"]
    assert (await client.get("/v1/runs/%00%ff")).status_code == 404


async def test_runs_are_filtered_searched_and_paged(start, monkeypatch):
    client = await (await start()).client()
    texts = ["Straße 1", "other", "100% sure", "call refund", "STRASSE 2", "other"]
    runs = [await ask(client, text, user="ana" if n % 2 else "bob") for n, text in enumerate(texts)]

    async def found(**params):
        return [run["input"] for run in await every(client, "/v1/runs", limit=2, **params)]

    assert await found() == texts[::-1]
    assert await found(user="bob") == texts[::2][::-1]
    assert await found(status="waiting") == ["call refund"]
    assert await found(thread=runs[1]["thread"]) == ["other"]
    assert await found(since=runs[2]["created_at"], until=runs[4]["created_at"]) == texts[2:4][::-1]
    assert await found(q="%") == ["100% sure"]
    monkeypatch.setattr(lists, "SEARCHED_RUNS", 1)
    monkeypatch.setattr("rondel.service.lists._READS_PER_PAGE", 1)
    assert (await client.get("/v1/runs?q=strasse")).json() == {"items": [], "next": runs[-1]["id"]}
    assert await found(q="strasse") == ["STRASSE 2", "Straße 1"]
    monkeypatch.setattr(lists, "PAGE_BYTES", 1)
    for url in ("/v1/runs", "/v1/threads"):
        assert len((await client.get(url)).json()["items"]) == 1
        assert len(await every(client, url)) == len(texts)


async def test_a_time_that_was_rounded_up_for_show_still_finds_its_own_run(start, monkeypatch):
    client = await (await start(runtime={"worker": False})).client("admin")
    just_before = math.nextafter(float(int(time.time())), 0)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: just_before)
        run = (await client.post("/v1/runs", json={"input": "Hi"})).json()
    assert run["created_at"].endswith(".000Z")
    assert await every(client, "/v1/runs", since=run["created_at"]) == [run]
    assert await every(client, "/v1/runs", until=run["created_at"]) == []


async def test_messages_become_a_threads_turns(start, provider):
    ana = await (await start()).client("user", user="ana")
    later = await ana.post("/v1/threads/a%2Fb/messages", json={"input": "One"})
    await ask(ana, "Aside", thread="other")
    now = await ana.post("/v1/threads/a%2Fb/messages", json={"input": "Two", "wait": True})
    assert (later.status_code, now.json()["output"]) == (202, "Echo Two")
    assert [one["content"] for one in provider.requests[-1].messages[1:]] == ["One", "Echo One", "Two"]
    assert [run["input"] for run in await every(ana, "/v1/threads/a%2Fb/turns", limit=1)] == ["Two", "One"]
    threads = await every(ana, "/v1/threads", limit=1)
    assert [(one["thread"], one["title"], one["turns"]) for one in threads] == [
        ("a/b", "One", 2),
        ("other", "Aside", 1),
    ]


async def test_a_file_is_served_back_and_never_as_active_content(start):
    ana = await (await start()).client("user", user="ana")
    page = b"<html><script>alert(1)</script><p>Hello</p></html>"
    files = [
        {"data": base64.encodebytes(PNG).decode(), "media_type": "text/html", "name": "dot.png"},
        {"data": base64.b64encode(page).decode(), "media_type": "text/html", "name": 'a"\r\nb: ü.html'},
    ]
    run = await ask(ana, "Look", files=files)
    image, html = [await ana.get(f"/v1/runs/{run['id']}/files/{file['id']}") for file in run["files"]]
    assert (image.content, image.headers["content-type"]) == (PNG, "image/png")
    assert (html.content, html.headers["content-type"]) == (page, "application/octet-stream")
    assert html.headers["content-disposition"].startswith("attachment; filename*=UTF-8''a%22")
    assert "sandbox" in html.headers["content-security-policy"]
    assert html.headers["x-content-type-options"] == "nosniff"
    other = await ask(ana, "Hi")
    assert (await ana.get(f"/v1/runs/{other['id']}/files/{run['files'][0]['id']}")).status_code == 404


async def test_an_approval_is_edited_decided_once_and_signed(start):
    live = await start()
    ana, staff = await live.client("user", user="ana"), await live.client("approver", name="desk")
    run = await ask(ana, "call refund")
    url = f"/v1/approvals/{run['approvals'][0]['id']}"
    assert (
        await staff.post(url, json={"decision": "approve", "arguments": {"items": "jam"}})
    ).status_code == 422
    edit = {"decision": "approve", "arguments": {"item": "jam"}}
    answers = await asyncio.gather(*(staff.post(url, json=edit) for _ in range(4)))
    assert sorted(answer.status_code for answer in answers) == [200, 409, 409, 409]
    assert "Refunded jam" in (await staff.get(f"/v1/runs/{run['id']}/events")).text
    assert await every(staff, "/v1/approvals") == []
    [decided] = await every(staff, "/v1/approvals", status="all")
    assert (decided["by"], decided["edited"]) == (f"desk ({staff.key_id})", {"item": "jam"})


async def test_consent_is_the_users_own(start):
    live = await start()
    ana, app, admin = await live.client("user", user="ana"), await live.client(), await live.client("admin")
    first, second = [f"/v1/approvals/{(await ask(ana, 'call share'))['approvals'][0]['id']}" for _ in "12"]
    staff = await live.client("approver")
    for client, more in ((staff, {"user": "ana"}), (admin, {}), (app, {"user": "bob"})):
        assert (await client.post(first, json={"decision": "approve"} | more)).status_code == 403
    assert len(await every(ana, "/v1/approvals", approver="user", limit=1)) == 2
    assert (await ana.post(first, json={"decision": "approve"})).json()["by"] == "ana"
    denied = (await app.post(second, json={"decision": "deny", "reason": "No", "user": "ana"})).json()
    assert (denied["status"], denied["by"]) == ("denied", f"{app.key_id} for ana")


async def test_a_service_key_consents_for_any_user_and_never_for_staff(start):
    app = await (await start()).client()
    consent, staffs = [
        f"/v1/approvals/{(await ask(app, f'call {name}', user='ana'))['approvals'][0]['id']}"
        for name in ("share", "refund")
    ]
    assert (await app.post(consent, json={"decision": "approve"})).json()["by"] == f"{app.key_id} for ana"
    refused = await app.post(staffs, json={"decision": "approve"})
    assert refused.status_code == 403 and "--role approver" in refused.text


async def test_a_user_sees_no_tool_results_or_internal_errors(start, provider):
    live = await start()
    ana, app = await live.client("user", user="ana"), await live.client()
    looked = await ask(ana, "call look_up")
    provider.answer = lambda request: error(400, "Account acct_77 is closed.")
    failed = await ask(ana, "Hi")
    assert failed["status"] == "failed" and "acct_77" not in str(failed)
    for run, hidden in ((looked, "4 euros"), (failed, "acct_77")):
        for part in ("/events", "/journal"):
            assert hidden in (await app.get(f"/v1/runs/{run['id']}{part}")).text
            assert hidden not in (await ana.get(f"/v1/runs/{run['id']}{part}")).text
    assert "acct_77" not in (await ana.post(f"/v1/runs/{failed['id']}/cancel")).text
    assert "acct_77" not in (await ana.get("/v1/runs")).text


async def test_a_sub_agents_run_is_hidden_from_the_user(start):
    inner = Agent("inner", model=ScriptedModel(["Trade secret."]))
    live = await start(
        Agent("outer", public=True, model=ScriptedModel([call("inner", input="Go"), "Ok."]), tools=[inner])
    )
    ana, app = await live.client("user", user="ana"), await live.client()
    run = await ask(ana, "Hi", agent="outer")
    [child] = [one for one in await live.runtime.runs() if one.parent]
    assert [one["id"] for one in await every(ana, "/v1/runs")] == [run["id"]]
    assert len(await every(ana, "/v1/threads")) == 1
    for part in ("", "/events", "/journal"):
        assert (await app.get(f"/v1/runs/{child.id}{part}")).status_code == 200
        assert (await ana.get(f"/v1/runs/{child.id}{part}")).status_code == 404


async def test_a_person_manages_their_memory_and_only_invited_profile_keys(start):
    live = await start(user_profile_keys=["language"])
    ana, app = await live.client("user", user="ana"), await live.client()
    items = [{"text": "Loves hiking.", "id": "a/1"}, {"text": "Has a cat."}, {"text": "Lives in Porto."}]
    assert (await ana.post("/v1/memory", json={"items": items})).json()["ids"][0] == "a/1"
    assert (await ana.get("/v1/memory/search?q=pets")).json()["items"][0]["text"] == "Has a cat."
    new = (await ana.patch("/v1/memory/a%2F1", json={"text": "Loves rowing."})).json()
    assert len(await every(ana, "/v1/memory", limit=2, history=True)) == 4
    for query in ("?dry_run=true", ""):
        assert len((await ana.delete(f"/v1/memory/{new['id']}{query}")).json()["items"]) == 2
    assert (await app.get("/v1/memory")).status_code == 422
    assert (await ana.post("/v1/memory", json={"items": [{"text": "Hi."}] * 21})).status_code == 422

    await app.patch("/v1/profile?user=ana", json={"values": {"segment": "free", "plan": "basic"}})
    for values in ({"segment": "gold"}, {"plan": None}, {"language": "pt", "Segment": "gold"}):
        assert (await ana.patch("/v1/profile", json={"values": values})).status_code == 403
    await ana.patch("/v1/profile", json={"values": {"language": "pt"}})
    export = (await ana.get("/v1/memory/export")).json()
    assert export["profile"] == {"language": "pt", "plan": "basic", "segment": "free"}
    assert sorted(item["text"] for item in export["items"]) == ["Has a cat.", "Lives in Porto."]


async def test_it_is_mounted_under_a_prefix_before_the_runtime_opens():
    runtime, outer = Runtime([Agent("a", model=ScriptedModel(["Hello."]))], db=":memory:"), FastAPI()
    outer.mount("/agents", runtime.asgi())
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(outer), base_url="http://app") as client:
        assert (await client.get("/agents/healthz")).status_code == 503
        async with runtime:
            assert "error" in (await client.get("/agents/v1/models")).json()
            client.headers["Authorization"] = f"Bearer {(await keys.create(runtime, 'service'))[1]}"
            answer = await client.post("/agents/v1/runs", json={"input": "Hi"})
            assert (
                events_in(await client.get(f"{answer.headers['location']}/events"))[-1]["type"] == "run.ended"
            )
            assert (await client.get("/agents/openapi.json")).json()["servers"] == [{"url": "/agents"}]
            assert (await client.get("/agents/docs")).status_code == 404
