import asyncio
from datetime import UTC, datetime, timedelta, timezone

import pytest

from rondel import Agent, Client, File, Runtime, tool
from rondel.common import moments
from rondel.common.errors import ConfigError
from rondel.store.journals.listing import lists, newest

from helpers.provider import Says, calls
from helpers.running import sql

pytestmark = pytest.mark.store


@tool(effect="read")
def weigh() -> str:
    """Weigh a parcel."""
    raise RuntimeError("The scales are broken.")


async def found(client, **params):
    inputs, cursor = [], {}
    while True:
        answer = await client.get("/v1/runs", params=params | cursor | {"limit": 2})
        assert answer.status_code == 200, answer.text
        inputs += [run["input"] for run in answer.json()["items"]]
        if not answer.json()["next"]:
            return inputs
        cursor = {"cursor": answer.json()["next"]}


@pytest.mark.parametrize("few", [2_000, 0], ids=["from the subset", "from the newest"])
async def test_runs_are_found_by_flag_tool_error_rating_and_id(start, provider, first, db, monkeypatch, few):
    monkeypatch.setattr(newest, "_FEW_RUNS", few)
    scales = Agent("scales", model=provider.model(), tools=[weigh])
    live = await start(Agent("post", model=provider.model(), tools=[scales]))
    rondel, client = live.runtime, await live.client()
    first(calls("scales", input="Weigh it"), calls("weigh"), "No idea.", "Sorry.")
    broken = await rondel.run("post", "How heavy is it?", user="ana")
    liked, disliked = [await rondel.run("a", text, user="bob") for text in ("Good", "Bad")]
    await rondel.feedback(liked.id, "up")
    await rondel.feedback(disliked.id, "down")
    note = [File(b"Hello", "text/plain", name="note.txt")]
    await rondel.run("a", "Read this", files=note)
    await rondel.submit("a", "Read this later", files=note, delay=3_600)
    await rondel.run("a", "Theirs", files=note, tenant="acme")
    await asyncio.to_thread(Client(db).submit, "retired", "Nobody takes this")

    assert await found(client, flag="untrusted") == ["Read this later", "Read this"]
    assert await found(client, flag="untrusted", status="done") == ["Read this"]
    assert await found(client, tool_error="weigh") == await found(client, tool_error="*") == [broken.input]
    assert await found(client, rating="down") == ["Bad"]
    assert await found(client, rating="up", user="bob", sort="cost") == ["Good"]
    assert await found(client, unclaimed=True) == ["Nobody takes this"]
    assert await found(client, q="THIS  read") == ["Read this later", "Read this"]
    assert await found(client, q=f" {liked.id[:-4]} ") == await found(client, q=liked.id) == ["Good"]
    [child] = await rondel.runs(agent="scales")
    assert await found(client, q=child.id) == ["Weigh it"]
    for none in ({"flag": "injection"}, {"tool_error": "refund"}, {"rating": "up", "user": "ana"}):
        assert await found(client, **none) == []
    assert {run for (run,) in sql(db, "SELECT run FROM run_flags")} == {5, 6, 7}

    ana = await live.client("user", user="ana")
    assert await found(ana, q=liked.id) == await found(ana, q=child.id) == await found(ana, rating="up") == []
    assert (await ana.get("/v1/runs?tool_error=*")).status_code == 403
    assert "Did you mean 'injection'?" in (await client.get("/v1/runs?flag=injecton")).json()["detail"]
    assert len(await found(client, since="yesterday")) == 6
    assert await found(client, until="1h") == await found(client, until="1700000000") == []


async def test_the_costliest_come_first_on_every_page_also_if_they_have_not_ended(start, first):
    live = await start()
    rondel, client = live.runtime, await live.client()
    for text, tokens in {"b": 300, "e": 100, "a": 900, "d": 100, "f": 10}.items():
        first(Says("Done.", usage=(tokens, 1)))
        await rondel.run("a", text)
    first(Says(calls=[("refund", {"item": "x"})], usage=(200, 1)))
    waiting = await rondel.run("a", "c")
    assert waiting.status == "waiting"
    assert await found(client, sort="cost") == [*"abcdef"]
    assert [run.input for run in await rondel.runs(sort="cost", before=waiting.id)] == [*"def"]
    assert await found(client, sort="cost", q="e") == ["e"]
    assert (await client.get("/v1/runs?sort=cost&cursor=1.x")).status_code == 422


async def test_a_search_from_python_goes_on_until_it_has_its_page(db, monkeypatch):
    monkeypatch.setattr(lists, "SEARCHED_RUNS", 1)
    async with Runtime([Agent("a")], db=db, worker=False) as rondel:
        for text in ("The teapot is cracked", *["Hello"] * 12):
            await rondel.submit("a", text)
        assert [run.input for run in await rondel.runs(search="cracked teapot")] == ["The teapot is cracked"]
        with pytest.raises(ConfigError, match="Did you mean 'status'"):
            await rondel.runs(stauts="failed")


def test_times_are_read_as_people_type_them():
    tokyo = timezone(timedelta(hours=9))
    for text, hours in {"24h": 24, "90 min": 1.5, "2 days ago": 48, "1w": 168, "now": 0}.items():
        before = datetime.now(UTC)
        assert before <= moments.parse("since", text) + timedelta(hours=hours) <= datetime.now(UTC)
    midnight = moments.parse("since", "Yesterday", tokyo)
    assert (midnight.hour, midnight.tzinfo, (datetime.now(UTC) - midnight).days) == (0, tokyo, 1)
    assert moments.parse("since", "2026-03-01", tokyo) == datetime(2026, 3, 1, tzinfo=tokyo)
    assert moments.parse("since", "2026-03-01t09:30z", tokyo) == datetime(2026, 3, 1, 9, 30, tzinfo=UTC)
    for bad in ("", "soon", "3 months", "999999999w", "24", 24):
        with pytest.raises(ConfigError, match="since must be like 24h"):
            moments.parse("since", bad)
