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


def ratings(run):
    return [(one.by, one.rating, one.comment) for one in run.feedback]


async def test_the_latest_rating_wins_and_can_be_taken_back(db):
    async with Runtime([agent()], db=db, secrets=[SECRET]) as rondel:
        run = await rondel.run("a", "Hello", user="ana")
        assert run.feedback == [] == run.to_json()["feedback"]
        odd = "Wrong \x00 \ud800 <b>"
        assert ratings(await rondel.feedback(run.id, "down", comment=odd)) == [("staff", "down", odd)]
        await rondel.feedback(run.id, "up")
        for seen in (await rondel.get(run.id), await rondel.wait(run.id), *await rondel.runs()):
            assert ratings(seen) == [("staff", "up", None)]

        rated = await asyncio.to_thread(
            lambda: Client(db).feedback(run.id, "down", comment=f"It said {SECRET}")
        )
        assert rated.feedback[0].rating == "down"
        assert SECRET not in (await rondel.get(run.id)).feedback[0].comment
        await rondel.feedback(run.id, "down", comment=f"It said {SECRET}")
        assert SECRET not in (await rondel.get(run.id, role="admin")).feedback[0].comment
        assert (await rondel.feedback(run.id, None)).feedback == []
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
        assert ratings(await rondel.get(run.id)) == [("staff", "up", None)]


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
        [shown] = (await ana.get(f"/v1/runs/{run.id}")).json()["feedback"]
        assert (shown["rating"], shown["comment"]) == ("down", "Too slow")


async def test_a_user_is_not_shown_what_staff_note_about_their_run(db):
    async with live([agent()], db=db) as server:
        run = await server.runtime.run("a", "Hello", user="ana")
        await server.runtime.feedback(run.id, "down", comment="She may be a fraud.")
        ana, staff = await server.client("user", user="ana"), await server.client()
        for url in (f"/v1/runs/{run.id}", "/v1/runs", f"/v1/runs/{run.id}/events"):
            assert "fraud" not in (await ana.get(url)).raise_for_status().text
        assert "fraud" in (await staff.get(f"/v1/runs/{run.id}")).text
        assert (await ana.get(f"/v1/runs/{run.id}")).json()["feedback"] == []
        assert (await ana.get("/v1/runs?rating=down")).json()["items"] == []
        assert await server.runtime.runs(rating="down", user="ana", role="user") == []


async def test_a_users_rating_and_staffs_are_kept_apart_whichever_way_they_come(db):
    async with live([agent()], db=db) as server:
        rondel, run = server.runtime, await server.runtime.run("a", "Hello", user="ana")
        ana, app = await server.client("user", user="ana"), await server.client("service")
        url, client = f"/v1/runs/{run.id}/feedback", await asyncio.to_thread(Client, db)
        await rondel.feedback(run.id, "down", comment="It is wrong.")
        for number, give in enumerate(
            [
                lambda text: ana.post(url, json={"rating": "down", "comment": text}),
                lambda text: app.post(url, json={"rating": "down", "comment": text, "user": "ana"}),
                lambda text: rondel.feedback(run.id, "down", comment=text, user="ana"),
                lambda text: asyncio.to_thread(client.feedback, run.id, "down", comment=text, user="ana"),
            ]
        ):
            await give(text := f"Said {number}")
            hers = ("user", "down", text)
            assert ratings(await rondel.get(run.id)) == [hers, ("staff", "down", "It is wrong.")]
        overview = await rondel.overview()
        assert (overview["ratings"], len(overview["disliked"])) == ({"up": 0, "down": 1}, 1)
        assert len((await ana.get("/v1/runs?rating=down")).json()["items"]) == 1

        for who, status in ((app, 404), (ana, 403)):
            assert (await who.post(url, json={"rating": None, "user": "bob"})).status_code == status
        await app.post(url, json={"rating": "up"})
        for rating in ("up", "down"):
            [found] = await rondel.runs(rating=rating)
            assert ratings(found) == [hers, ("staff", "up", None)]
        await app.post(url, json={"rating": None})
        assert ratings(await rondel.get(run.id)) == [hers]


@pytest.mark.slow
async def test_the_command_rates_as_staff_even_where_it_names_the_user(project, provider):
    provider.play("Hi.")
    project.write()
    id = project.json("run", "Hello", "--user", "ana")["id"]
    await asyncio.to_thread(lambda: Client(project.db).feedback(id, "up", comment="Thanks", user="ana"))
    project.rondel("runs", "feedback", id, "down", "--comment", "Too generous", "--user", "ana")
    shown = project.rondel("runs", "show", id).stdout
    assert "Liked by its user: Thanks\nDisliked by staff: Too generous" in shown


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
        assert (await rondel.records.export(**ana))["runs"][0]["feedback"][0]["comment"] == "marmalade"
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
