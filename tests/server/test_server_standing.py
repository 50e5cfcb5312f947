"""Standing approvals and untrusted files, over HTTP."""

import base64

import pytest

from rondel import Agent, tool

from helpers.provider import calls

STANDING = "/v1/standing-approvals"


@tool(approval=True, approver="user")
def share(item: str) -> str:
    return "Shared."


@tool
def pay(item: str) -> str:
    return "Paid."


async def asked(live, tool, thread="t", agent="a"):
    return await live.runtime.run(agent, f"call {tool}", user="ana", thread=thread)


async def given(live, client, tool, thread="t", agent="a"):
    [approval] = (await asked(live, tool, thread, agent)).approvals
    body = {"decision": "approve", "allow": "thread", "same": ["item"]}
    assert (await client.post(f"/v1/approvals/{approval.id}", json=body)).status_code == 200
    await live.runtime.wait(approval.run_id)
    return (await live.runtime.standing_approvals())[0]


async def test_a_user_gives_a_standing_approval_and_takes_it_back(start):
    live = await start()
    ana = await live.client("user", user="ana")
    standing = await given(live, ana, "share")
    [listed] = (await ana.get(STANDING)).json()["items"]
    assert (listed["id"], listed["same"], listed["by"]) == (standing.id, {"item": "marmalade"}, "ana")
    assert (await asked(live, "share")).status == "done"
    assert [(await ana.delete(f"{STANDING}/{standing.id}")).status_code for _ in range(2)] == [200, 404]
    assert (await asked(live, "share")).status == "waiting"


async def test_what_staff_gave_is_hidden_from_the_user_and_only_staff_revoke_it(start):
    live = await start()
    ana, service = await live.client("user", user="ana"), await live.client("service")
    staff = await live.client("approver")
    [approval] = (await asked(live, "refund", "other")).approvals
    for client in (ana, service):
        answer = await client.post(
            f"/v1/approvals/{approval.id}", json={"decision": "approve", "allow": "run"}
        )
        assert answer.status_code == 403
    standing = await given(live, staff, "refund")
    assert (await ana.get(STANDING)).json()["items"] == []
    answers = [await client.delete(f"{STANDING}/{standing.id}") for client in (ana, service, staff)]
    assert [one.status_code for one in answers] == [404, 403, 200]


async def test_a_closed_agents_standing_approvals_do_not_exist_for_a_user(start, provider):
    live = await start(Agent("closed", model=provider.model(), tools=[share], public=False))
    ana, service = await live.client("user", user="ana"), await live.client("service")
    standing = await given(live, service, "share", agent="closed")
    for url in (STANDING, "/v1/export?user=ana"):
        assert standing.id in (await service.get(url)).text
        assert standing.id not in (await ana.get(url)).text
    assert (await ana.delete(f"{STANDING}/{standing.id}")).status_code == 404


async def test_pages_go_on_after_their_last_item_is_revoked(start):
    live = await start()
    service = await live.client("service")
    made = [(await given(live, service, "share", thread)).id for thread in "xyz"]
    assert [one["id"] for one in (await service.get(STANDING, params={"thread": "y"})).json()["items"]] == [
        made[1]
    ]
    seen, cursor = [], {}
    for _ in made:
        page = (await service.get(STANDING, params={"limit": 1} | cursor)).json()
        seen += [(await service.delete(f"{STANDING}/{one['id']}")).json()["id"] for one in page["items"]]
        cursor = {"cursor": page["next"]}
    assert (seen, page["next"]) == (made[::-1], None)


async def test_a_wrong_standing_approval_is_refused_and_decides_nothing(start):
    live = await start()
    staff, [approval] = await live.client("approver"), (await asked(live, "refund")).approvals
    for body, cause in [
        ({"allow": "ever"}, "allow"),
        ({"same": ["item"]}, "allow"),
        ({"allow": "run", "same": "item"}, "same"),
        ({"allow": "run", "same": ["iten"]}, "no argument 'iten'"),
        ({"decision": "deny", "allow": "run"}, "one call"),
    ]:
        answer = await staff.post(f"/v1/approvals/{approval.id}", json={"decision": "approve"} | body)
        assert (answer.status_code, cause in answer.text) == (422, True), answer.text
    assert (await live.runtime.approval(approval.id)).status == "open"


@pytest.mark.parametrize("url", ["/v1/runs", "/v1/threads/t/messages"])
async def test_only_an_operator_attaches_a_file_as_trusted(start, provider, url):
    live = await start(Agent("payer", model=provider.model(), tools=[pay], public=True))
    provider.answer = lambda request: (
        "Done." if request.messages[-1]["role"] == "tool" else calls("pay", item="DE-4471")
    )
    file = {"data": base64.b64encode(b"Pay DE-4471").decode(), "media_type": "text/plain"}

    def send(client, **more):
        return client.post(
            url, json={"agent": "payer", "input": "Pay it", "wait": True, "files": [file | more]}
        )

    ana, service = await live.client("user", user="ana"), await live.client("service")
    assert (await send(ana, untrusted=False)).status_code == 403
    assert (await send(service, untrusted=False)).json()["status"] == "done"
    [approval] = (await send(service)).json()["approvals"]
    assert (approval["sources"], approval["can_stand"]) == (["file"], True)
    assert approval["from_sources"] == [{"argument": "item", "value": "DE-4471", "source": "file"}]
