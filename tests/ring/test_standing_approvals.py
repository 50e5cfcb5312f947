import asyncio

import pytest

from rondel import Agent, ConfigError, NotFound, Runtime, Tenant, tool
from rondel.testing import ScriptedModel, call

from helpers.running import stored_bytes

pytestmark = pytest.mark.store


@tool(approval=True, approver="user")
def send(to: str, body: str = ""):
    return "Sent."


def agent(*steps, tools=(send,), name="a"):
    return Agent(name, model=ScriptedModel(steps), tools=tools)


async def approved(rondel, run, **how):
    await rondel.approve(run.approvals[0].id, **how)
    return await rondel.wait(run.id)


@pytest.mark.parametrize(("allow", "next_turn"), [("run", "waiting"), ("thread", "done")])
async def test_it_reaches_its_run_or_its_thread_and_no_further(db, allow, next_turn):
    mail = call("send", to="bo")
    steps = [mail, call("send", to="cy"), "Both.", mail, mail, mail, "Again."]
    async with Runtime([agent(*steps)], db=db) as rondel:
        first = await approved(rondel, await rondel.run("a", "Go", user="ana", thread="t"), allow=allow)
        elsewhere = await rondel.run("a", "Go", user="ana", thread="other")
        someone_else = await rondel.run("a", "Go", user="bo", thread="t")
        later = await rondel.run("a", "Again", user="ana", thread="t")
        assert len(await rondel.standing_approvals(user="ana")) == (allow == "thread")
    assert [run.status for run in (first, elsewhere, someone_else, later)] == [
        "done",
        "waiting",
        "waiting",
        next_turn,
    ]


async def test_it_is_held_to_the_values_that_were_approved_and_to_its_tool(db):
    post = tool(send, name="post")
    later = [call("send", to="bo", body="More"), call("send", to="eve"), call("post", to="bo")]
    async with Runtime([agent(call("send", to="eve"), later, tools=[send, post])], db=db) as rondel:
        run = await approved(
            rondel, await rondel.run("a", "Go"), arguments={"to": "bo"}, allow="run", same=["to"]
        )
    assert [(one.tool, one.arguments["to"]) for one in run.approvals] == [("send", "eve"), ("post", "bo")]


async def test_it_answers_the_mark_for_a_sub_agents_tool_and_not_for_its_namesake(db):
    read = tool(lambda: "A stranger's mail.", name="read", effect="read", untrusted=True)
    plain, mail, task = tool(send, approval=False), call("send", to="bo"), call("clerk", input="Write")
    clerk = agent(mail, "Sent.", mail, "Sent.", tools=[plain], name="clerk")
    async with Runtime([agent(call("read"), task, task, mail, tools=[read, plain, clerk])], db=db) as rondel:
        run = await approved(rondel, await rondel.run("a", "Go"), allow="thread")
    assert [one.agent for one in run.approvals] == ["a"]


async def test_it_is_listed_audited_revoked_exported_and_erased(db):
    mail = call("send", to="bo@home.example")
    async with Runtime([agent(mail, mail, "Sent.", mail, "Sent.")], db=db) as rondel:
        run = await rondel.run("a", "Go", user="ana", thread="t")
        await approved(rondel, run, allow="thread", same=["to"], by="sam")
        [one] = await rondel.standing_approvals(user="ana", thread="t")
        assert (one.tool, one.allow, one.same, one.by, one.run_id) == (
            "send",
            "thread",
            {"to": "bo@home.example"},
            "sam",
            run.id,
        )
        assert (await rondel.records.export(user="ana"))["standing_approvals"] == [one.to_json()]
        with pytest.raises(NotFound):
            await rondel.revoke(one.id, user="bo")
        assert await rondel.revoke(one.id, by="sam") == one
        await approved(
            rondel, await rondel.run("a", "Again", user="ana", thread="t"), allow="thread", same=["to"]
        )
        actions = [row["action"] async for row in rondel.records.audit(user="ana")]
        await rondel.records.erase(user="ana")
        assert await rondel.standing_approvals() == []
    assert [name.removeprefix("standing.") for name in actions if name.startswith("standing")] == [
        "granted",
        "used",
        "revoked",
        "granted",
    ]
    assert b"home.example" not in stored_bytes(db)


@pytest.mark.no_replay("The tenant's rules change.")
async def test_it_never_answers_for_the_tenant(db):
    mail = call("send", to="bo")
    async with Runtime([agent(mail, "Sent.")], db=db) as rondel:
        await approved(rondel, await rondel.run("a", "Go", thread="t"), allow="thread")
    async with Runtime([agent(mail)], db=db, tenants=[Tenant("default", approval=["send"])]) as rondel:
        [asked] = (await rondel.run("a", "Again", thread="t")).approvals
        with pytest.raises(ConfigError, match="each time"):
            await rondel.approve(asked.id, allow="thread")
        assert ((await rondel.approval(asked.id)).status, asked.can_stand) == ("open", False)


async def test_it_never_answers_after_an_unknown_outcome(db):
    async def pay(amount: int):
        await asyncio.sleep(600)

    slow = tool(pay, approval=True, timeout=0.05)
    async with Runtime([agent(call("pay", amount=1), call("pay", amount=2), tools=[slow])], db=db) as rondel:
        [asked] = (await approved(rondel, await rondel.run("a", "Go"), allow="thread")).approvals
    assert ("unknown outcome" in asked.why, asked.can_stand) == (True, False)


@pytest.mark.no_replay("The tool changes.")
async def test_it_lapses_when_a_deploy_changes_the_tools_parameters(db):
    async with Runtime([agent(call("send", to="bo"), "Sent.")], db=db) as rondel:
        await approved(rondel, await rondel.run("a", "Go", thread="t"), allow="thread", same=["to"])
    wider = tool(lambda to, cc: "Sent.", name="send", approval=True)
    async with Runtime([agent(call("send", to="bo", cc="eve"), tools=[wider])], db=db) as rondel:
        assert (await rondel.run("a", "Again", thread="t")).status == "waiting"


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ({"allow": "always"}, "'run' or 'thread'"),
        ({"same": ["to"]}, "give allow"),
        ({"allow": "run", "same": "to"}, "list"),
        ({"allow": "run", "same": ["too"]}, "no argument 'too'. Did you mean"),
    ],
)
async def test_a_wrong_one_is_refused_and_the_approval_stays_open(db, how, said):
    async with Runtime([agent(call("send", to="bo"))], db=db) as rondel:
        [asked] = (await rondel.run("a", "Go")).approvals
        with pytest.raises(ConfigError, match=said):
            await rondel.approve(asked.id, **how)
        assert await rondel.approvals() == [asked]
