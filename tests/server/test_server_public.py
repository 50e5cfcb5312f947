"""What a user can learn of a closed agent, and what counts as a thread."""

import pytest

from rondel import Agent, Client, Conflict, Knowledge, Runtime, tool
from rondel.replay import fork
from rondel.server.auth.public import public_agents
from rondel.testing import ScriptedModel

from helpers.provider import calls


@tool(approval=True, approver="user")
def share(item: str) -> str:
    """Tell a friend."""
    return f"Shared {item}"


@pytest.mark.parametrize(
    ("agents", "public"),
    [
        ({"a": {}}, ["a"]),
        ({"a": {"public": False}}, []),
        ({"a": {}, "b": {}}, []),
        ({"a": {}, "b": {"public": False}}, []),
        ({"a": {}, "b": {"public": True}}, ["b"]),
        ({"a": {"tools": ["agent:a"]}}, ["a"]),
        ({"a": {"tools": ["agent:b"]}, "b": {}}, ["a"]),
        ({"a": {"tools": ["agent:b"]}, "b": {"tools": ["agent:a"]}}, []),
        ({"a": {"tools": [Agent("c", tools=["agent:b"])]}, "b": {}}, ["a"]),
    ],
)
def test_only_the_sole_agent_that_no_other_calls_is_public_by_default(agents, public):
    runtime = Runtime([Agent(name, **settings) for name, settings in agents.items()], worker=False)
    assert list(public_agents(runtime)) == public


async def test_a_closed_agent_does_not_exist_for_a_user(start, provider):
    live = await start(Agent("payroll", model=provider.model(), tools=[share]))
    ana, app = await live.client("user", user="ana"), await live.client()
    run = await live.runtime.run("payroll", "call share", user="ana", thread="t")
    own = (await ana.post("/v1/runs", json={"input": "Hi", "wait": True})).json()
    assert own["agent"] == "a"

    for url in ("agents", "models", "runs", "threads", "approvals?status=all", "spend", "export?user=ana"):
        assert "payroll" in (await app.get(f"/v1/{url}")).text, url
        seen = await ana.get(f"/v1/{url}")
        assert seen.status_code == 200 and "payroll" not in seen.text and run.id not in seen.text, url
    for url in ("runs", "threads", "spend"):
        assert (await ana.get(f"/v1/{url}?agent=payroll")).json()["items"] == []
    assert (await ana.get("/v1/runs?limit=1")).json()["next"] is None

    approval = f"/v1/approvals/{run.approvals[0].id}"
    refused = [await ana.get(f"/v1/runs/{run.id}{part}") for part in ("", "/journal", "/events", "/chart")]
    refused += [
        await ana.post(f"/v1/runs/{run.id}/cancel"),
        await ana.post(f"/v1/runs/{run.id}/retry"),
        await ana.get(approval),
        await ana.post(approval, json={"decision": "approve"}),
        await ana.get("/v1/threads/t/turns?agent=payroll"),
    ]
    assert [(one.status_code, "payroll" in one.text) for one in refused] == [(404, False)] * len(refused)
    assert (await live.runtime.get(run.id)).status == "waiting"

    async def named(agent):
        message = {"agent": agent, "input": "Hi"}
        chat = {"model": agent, "messages": [{"role": "user", "content": "Hi"}]}
        answers = [
            await ana.post("/v1/runs", json=message),
            await ana.post("/v1/threads/t/messages", json=message),
            await ana.post("/v1/chat/completions", json=chat),
            await ana.get(f"/v1/models/{agent}"),
        ]
        return [(one.status_code, one.text.replace(f"'{agent}'", "NAME", 1)) for one in answers]

    assert await named("payroll") == await named("payrol") == await named("nothing")
    assert len(await live.runtime.runs()) == 2


async def test_a_user_consents_for_a_closed_sub_agent_of_a_public_one(start, provider):
    inner = Agent("inner", model=provider.model(), tools=[share])
    live = await start(Agent("front", model=provider.model(), tools=[inner], public=True), inner)
    ana = await live.client("user", user="ana")
    provider.play(calls("inner", input="Tell Bo"), calls("share", item="jam"), "Told.", "Bo knows.")
    run = (await ana.post("/v1/runs", json={"agent": "front", "input": "Go", "wait": True})).json()
    assert run["status"] == "waiting", run
    [asked] = (await ana.get("/v1/approvals")).json()["items"]
    assert (await ana.post(f"/v1/approvals/{asked['id']}", json={"decision": "approve"})).status_code == 200
    assert (await live.runtime.wait(run["id"])).status == "done"

    [below] = await live.runtime.runs(agent="inner")
    with pytest.raises(Conflict, match="takes no messages"):
        await live.runtime.submit("inner", "Hi", user="ana", thread=below.thread)


async def test_a_closed_agents_knowledge_is_closed(start, tmp_path):
    (tmp_path / "pay.md").write_text("# Pay\n\nSalaries rise in May.")
    pay = Knowledge("pay", paths=[tmp_path / "pay.md"])
    live = await start(Agent("payroll", model=ScriptedModel([]), knowledge=[pay]))
    [passage] = await live.runtime.knowledge.search("salaries", k=1)
    callers = [await live.client("user", user="ana"), await live.client()]
    answers = [await one.get(f"/v1/knowledge/passages/{passage.id}") for one in callers]
    assert [one.status_code for one in answers] == [404, 200]


async def test_a_fork_is_no_thread(start, db):
    live = await start()
    run = await live.runtime.run("a", "Hi", user="ana", thread="t")
    trial = await live.runtime.wait((await fork(live.runtime, run.id, at=1)).id)
    admin, whose = await live.client("admin"), {"agent": "a", "user": "ana"}

    assert [one["thread"] for one in (await admin.get("/v1/threads")).json()["items"]] == ["t"]
    assert [one["thread"] for one in (await admin.get("/v1/export?user=ana")).json()["threads"]] == ["t"]
    assert (await admin.get(f"/v1/threads/{trial.thread}/turns", params=whose)).status_code == 404
    assert trial.id in (await admin.get("/v1/runs")).text

    written = await admin.post(f"/v1/threads/{trial.thread}/messages", json={"input": "Pay", **whose})
    assert written.status_code == 409
    for submit in (Client(db).submit, live.runtime.submit):
        with pytest.raises(Conflict, match="holds a fork"):
            await submit("a", "Pay", user="ana", thread=trial.thread)
    assert len(await live.runtime.runs()) == 2
