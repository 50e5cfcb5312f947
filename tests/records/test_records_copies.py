"""What a deletion must reach beyond the rows that it names."""

import asyncio
import json

import pytest

from rondel import Conflict, tool
from rondel.common.signatures import on_behalf
from rondel.replay import fork
from rondel.service.operating import keys

from helpers.people import ANA, audit, query, tables_with
from helpers.provider import calls, hang
from helpers.running import until
from helpers.small import last

pytestmark = pytest.mark.store

MARK = "zebrafig"
SECRET = f"Which desserts go with {MARK} syrup?\nAsking for Sunday's {MARK} party."
QUESTION = "Which desserts go with syrup?"


async def told(opened, shop, **settings):
    rondel = await opened(agent=shop.agent(memory=True, **settings))
    await rondel.run("a", SECRET, **ANA, thread="secret")
    await until(lambda: rondel.memory.list(**ANA, kind="episode"))
    return rondel


async def assert_gone(rondel):
    assert await tables_with(rondel, MARK) == set()
    assert MARK not in json.dumps(await rondel.records.export(**ANA, role="admin"))


@pytest.mark.parametrize("forgotten", [False, True])
async def test_a_deleted_thread_leaves_the_packs_results_and_answers_that_recalled_it(
    opened, shop, forgotten
):
    rondel = await told(opened, shop)
    [episode] = await rondel.memory.list(**ANA, kind="episode")
    await rondel.memory.add([{"text": "Likes desserts with syrup."}], **ANA)
    shop.ring = f"You asked: {SECRET} [M1] [M2]"
    packed = await rondel.run("a", QUESTION, **ANA, thread="packed")
    shop.ring = lambda request: "Found [T1]" if request.results else calls("recall", query=QUESTION)
    recalled = await rondel.run("a", "Look it up", **ANA, thread="recalled")
    assert all(MARK in str(run.citations) for run in (packed, recalled))
    if forgotten:
        shop.ring = lambda request: "Done" if request.results else calls("forget", what=episode.id)
        await rondel.run("a", "Drop that", **ANA, thread="forgot")
    await rondel.idle()

    await rondel.records.delete_thread("secret", **ANA)
    await assert_gone(rondel)
    kept = await rondel.get(packed.id)
    assert kept.output.startswith("You asked: [removed]")
    assert {one.text for one in kept.citations} == {"[removed]", "Likes desserts with syrup."}
    shop.ring = "Fine"
    assert (await rondel.run("a", "And then?", **ANA, thread="packed")).output == "Fine"


async def test_a_webhook_that_is_still_to_be_sent_loses_the_message_too(opened, shop):
    # The stand-in provider refuses whatever is posted to this path.
    refusing = {"url": f"{shop.provider.url}/hook", "secret": "whsec_" + "A" * 32}
    rondel = await told(opened, shop, deliver=[refusing])
    shop.ring = f"You asked: {SECRET} [M1]"
    await rondel.run("a", QUESTION, **ANA, thread="other")
    await until(lambda: query(rondel, "SELECT 1 FROM deliveries GROUP BY tenant HAVING count(*) = 2"))
    await rondel.records.delete_thread("secret", **ANA)
    await assert_gone(rondel)
    [(body,)] = await query(rondel, "SELECT body FROM deliveries")
    assert json.loads(body)["output"] == "You asked: [removed] [M1]"


async def test_a_run_that_is_working_with_a_deleted_message_is_cancelled(opened, shop):
    rondel = await told(opened, shop)
    shop.ring = lambda _: hang()
    run = await rondel.submit("a", QUESTION, **ANA, thread="other")
    await until(lambda: len(shop.asked()) == 2)
    assert MARK in last(shop.asked()[-1])
    assert (await rondel.records.delete_thread("secret", **ANA))["cancelled"] == 1
    assert (await rondel.wait(run.id)).status == "cancelled"
    await assert_gone(rondel)


async def test_a_deleted_thread_takes_its_forks_and_theirs_and_no_others(opened):
    rondel = await opened()
    run = await rondel.run("a", SECRET, **ANA, thread="secret")
    other = await rondel.run("a", "Hello", **ANA, thread="other")
    for _ in range(2):
        run = await rondel.wait((await fork(rondel, run.id, at=1)).id)
    kept = await rondel.wait((await fork(rondel, other.id, at=1)).id)
    assert (await rondel.records.delete_thread("secret", **ANA))["runs"] == 3
    await assert_gone(rondel)
    assert (await rondel.get(kept.id)).output == "Echo Hello"


async def test_an_import_in_flight_stores_nothing_after_an_erasure_in_another_runtime(opened, monkeypatch):
    rondel, eraser = await opened(), await opened(worker=False)
    embed, reached, erased = rondel.memory._recall.meanings.embedded, asyncio.Event(), asyncio.Event()

    async def slowly(*arguments):
        reached.set()
        await erased.wait()
        return await embed(*arguments)

    monkeypatch.setattr(rondel.memory._recall.meanings, "embedded", slowly)
    they = {"user": MARK, "tenant": "acme"}
    adding = [asyncio.create_task(rondel.memory.add([{"text": "Loves jam."}], **who)) for who in (ANA, they)]
    await reached.wait()
    while len(await query(eraser, "SELECT 1 FROM memory_receipts")) < 2:
        await asyncio.sleep(0.01)
    await eraser.records.erase(**they)
    erased.set()
    with pytest.raises(Conflict, match="erased"):
        await adding[1]
    assert len(await adding[0]) == 1
    assert await tables_with(rondel, MARK) == set()
    assert len(await rondel.memory.add([{"text": "Starts again."}], **they)) == 1
    assert await query(rondel, "SELECT 1 FROM memory_receipts") == []


@pytest.mark.parametrize("user", ["ana", "one for all", "a" * 995], ids=["short", "with for", "cut"])
@pytest.mark.parametrize("tied", [True, False], ids=["today", "as 0.1.0 stored it"])
async def test_no_name_that_holds_an_erased_users_leads_to_their_rows(opened, shop, user, tied):
    @tool(approval=True, approver="user")
    def share(input: str):
        return "Shared"

    rondel = await opened(agent=shop.agent(share))
    key, _ = await keys.create(rondel, role="service", tenant="acme", name="app")
    signature = "a console" if tied else f"app ({key.id})"
    names = {one: on_behalf(signature, one) for one in (user, "ben")}
    for one, by in names.items():
        run = await rondel.run("a", "share: it", user=one, tenant="acme", thread="t")
        await rondel.approve(run.approvals[0].id, by=by)
        await rondel.wait(run.id)
    await rondel.records.delete_thread("t", user=user, tenant="acme")
    if not tied:
        await query(rondel, "UPDATE pseudonyms SET salt = pseudonym")
    assert len(await audit(rondel, by=names[user])) == 1
    await rondel.records.erase(user=user, tenant="acme", by="dana")
    assert await audit(rondel, by=names[user]) == []
    assert [len(await audit(rondel, by=by)) for by in (names["ben"], "dana")] == [1, 1]


async def test_a_deleted_thread_takes_the_facts_that_only_it_taught(opened, shop):
    rondel = await opened(agent=shop.agent(memory=True))

    async def facts():
        return sorted(one.text for one in await rondel.memory.list(**ANA, kind="fact", history=True))

    await rondel.memory.add([{"text": "I keep bees"}], **ANA)
    for thread, said in [
        ("secret", f"I love {MARK} syrup. I keep bees. I play the cello."),
        ("other", "I play the cello. I like tea."),
        ("asking", "Which syrup do you think I love?"),
    ]:
        await rondel.run("a", said, **ANA, thread=thread)
        await rondel.idle()
    assert f"I love {MARK} syrup" in await facts() and MARK in last(shop.asked()[-1])
    assert MARK in last(shop.asked("judge")[-1])
    await rondel.records.delete_thread("secret", **ANA)
    await assert_gone(rondel)
    assert await facts() == ["I keep bees", "I like tea", "I play the cello"]
    await rondel.records.delete_thread("other", **ANA)
    assert await facts() == ["I keep bees"]
