import asyncio

import pytest

from rondel import Agent, Client, ConfigError, Conflict, NotFound, Runtime, Tenant, ToolError, tool
from rondel.testing import ScriptedModel, call

from helpers.running import sql, stored_bytes
from helpers.server import live

pytestmark = pytest.mark.store

SECRET = "hunter2-hunter2-0001"


def agent(*steps, **settings):
    return Agent("a", model=ScriptedModel(steps or ["Hi."] * 5), **settings)


async def test_the_latest_rating_wins_and_can_be_taken_back(db):
    async with Runtime([agent()], db=db, secrets=[SECRET]) as rondel:
        run = await rondel.run("a", "Hello", user="ana")
        assert run.feedback is None and run.to_json()["feedback"] is None
        odd = "Wrong \x00 \ud800 <b>"
        assert (await rondel.feedback(run.id, "down", comment=odd)).feedback.comment == odd
        await rondel.feedback(run.id, "up", user="ana")
        for seen in (await rondel.get(run.id), await rondel.wait(run.id), *await rondel.runs()):
            assert (seen.feedback.rating, seen.feedback.comment) == ("up", None)

        rated = await asyncio.to_thread(
            lambda: Client(db).feedback(run.id, "down", comment=f"It said {SECRET}")
        )
        assert rated.feedback.rating == "down"
        assert SECRET not in (await rondel.get(run.id)).feedback.comment
        await rondel.feedback(run.id, "down", comment=f"It said {SECRET}")
        assert SECRET not in (await rondel.get(run.id, role="admin")).feedback.comment
        assert (await rondel.feedback(run.id, None)).feedback is None
    assert sql(db, "SELECT * FROM feedback") == []


async def test_wrong_feedback_is_refused_and_changes_nothing(db):
    helper = Agent("helper", model=ScriptedModel(["Done."]))
    async with Runtime([agent(call("helper", input="Go"), "Hi.", tools=[helper])], db=db) as rondel:
        run = await rondel.run("a", "Hello", user="ana")
        [child] = await rondel.runs(agent="helper")
        await rondel.feedback(run.id, "up")
        for error, why, id, rating, more in [
            (ConfigError, "rating", run.id, "meh", {}),
            (ConfigError, "longer than 10,000", run.id, "down", {"comment": "x" * 10_001}),
            (ConfigError, "needs a rating", run.id, None, {"comment": "Hm."}),
            (NotFound, "no run", run.id, "down", {"user": "bob"}),
            (NotFound, "no run", run.id, "down", {"tenant": "other"}),
            (NotFound, "no run", child.id, "down", {"user": "ana", "role": "user"}),
            (Conflict, run.id, child.id, "down", {}),
        ]:
            with pytest.raises(error, match=why):
                await rondel.feedback(id, rating, **more)
        assert (await rondel.get(run.id)).feedback.rating == "up"


async def test_the_route_takes_a_users_rating_and_refuses_what_is_malformed(db):
    async with live([agent()], db=db) as server:
        run = await server.runtime.run("a", "Hello", user="ana")
        ana, url = await server.client("user", user="ana"), f"/v1/runs/{run.id}/feedback"
        for body in (
            {},
            {"rating": 1},
            {"rating": "up", "stars": 5},
            {"rating": "up", "comment": "x" * 10_001},
        ):
            assert (await ana.post(url, json=body)).status_code == 422
        await ana.post(url, json={"rating": "down", "comment": "Too slow"})
        shown = (await ana.get(f"/v1/runs/{run.id}")).json()["feedback"]
        assert (shown["rating"], shown["comment"]) == ("down", "Too slow")


async def test_a_user_is_not_shown_what_staff_note_about_their_run(db):
    async with live([agent()], db=db) as server:
        run = await server.runtime.run("a", "Hello", user="ana")
        await server.runtime.feedback(run.id, "down", comment="She may be a fraud.")
        ana, staff = await server.client("user", user="ana"), await server.client()
        for url in (f"/v1/runs/{run.id}", "/v1/runs", f"/v1/runs/{run.id}/events"):
            assert "fraud" not in (await ana.get(url)).raise_for_status().text
        assert "fraud" in (await staff.get(f"/v1/runs/{run.id}")).text


@pytest.mark.no_replay
@pytest.mark.parametrize("how", ["erasure", "thread", "retention"])
async def test_a_comment_is_exported_and_goes_with_its_run(db, how):
    @tool
    def fails() -> str:
        raise ToolError("No.")

    tenants, ana = [Tenant("t", retention={"runs": "30d"})], {"user": "ana", "tenant": "t"}
    async with Runtime([agent(call("fails"), "Hi.", "Hi.", tools=[fails])], db=db, tenants=tenants) as rondel:
        run = await rondel.run("a", "Hello", thread="chat", **ana)
        other = await rondel.run("a", "Hello", user="bob", tenant="t")
        await rondel.feedback(run.id, "down", comment="marmalade")
        await rondel.feedback(other.id, "up")
        assert (await rondel.records.export(**ana))["runs"][0]["feedback"]["comment"] == "marmalade"
        if how == "erasure":
            await rondel.records.erase(**ana)
        elif how == "thread":
            await rondel.records.delete_thread("chat", **ana)
        else:
            sql(db, "UPDATE runs SET ended_at = 1 WHERE id = ?", run.id)
            await rondel.records.sweep()
        with pytest.raises(NotFound):
            await rondel.feedback(run.id, "down", comment="marmalade")
    assert sql(db, "SELECT rating FROM feedback") == [("up",)]
    assert how != "erasure" or b"marmalade" not in stored_bytes(db)
