import json
import time

import pytest

from rondel.common.errors import Conflict, NotFound, ToolError
from rondel.memory import card, rows
from rondel.memory.adding import learning
from rondel.memory.adding.learning import Fact
from rondel.memory.tools import tools_of
from rondel.settings.tools.tool import ToolContext

AUSTIN = Fact("Lives near Austin.", "city", "Austin")
DENVER = Fact("Lives in Denver.", "City", "Denver")
HIKING = Fact("Loves hiking.")


async def found(memory, query):
    return {hit.text for hit in await memory.search(query, user="ana", k=50)}


async def test_a_lesson_stores_facts_an_episode_and_the_card_and_reports_no_text(memory, learn):
    report = await learn("I live near Austin and love hiking", AUSTIN, HIKING)
    assert (len(report["added"]), report["profile"], report["skipped"]) == (2, ["city"], None)
    assert "Austin" not in json.dumps(report)
    assert await memory.profile(user="ana") == {"city": "Austin"}
    assert [item.runs for item in await memory.list(user="ana")] == [("run_1",)] * 3


async def test_a_lesson_is_applied_once(learn, texts):
    await learn("I love hiking", HIKING, run="run_a")
    assert (await learn("I love hiking", Fact("Hikes."), run="run_a"))["skipped"] == "already_applied"
    assert await texts() == ["I love hiking", "Loves hiking."]


async def test_repeats_leave_one_fact_linked_to_every_turn(memory, learn):
    [id] = (await learn("I love hiking", HIKING, HIKING))["added"]
    assert (await learn("I love hiking", Fact(" loves  HIKING")))["dropped"] == [id]
    assert (await learn("Hiking is the best", Fact("Likes to hike.", same_as=id)))["dropped"] == [id]
    [fact] = await memory.list(user="ana", kind="fact")
    assert fact.runs == ("run_1", "run_2", "run_3")


async def test_a_contradiction_that_nobody_judged_is_kept_beside_the_other(learn, texts):
    await learn(None, Fact("Is allergic to peanuts."))
    await learn(None, Fact("Is not allergic to peanuts."))
    assert len(await texts()) == 2


@pytest.mark.parametrize("judged", ["by attribute", "replaces", "wrongly the same"])
async def test_a_replaced_fact_and_its_episodes_leave_the_search(memory, learn, texts, judged):
    [old, _] = (await learn("I live near Austin and love hiking", AUSTIN, HIKING))["added"]
    await learn("Austin is home", Fact("Austin is home.", same_as=old))
    assert "Austin is home" in await found(memory, "Austin")
    moved = {
        "by attribute": DENVER,
        "replaces": Fact(DENVER.text, replaces=[old, "mem_unknown"]),
        "wrongly the same": Fact(DENVER.text, "city", "Denver", same_as=old),
    }[judged]
    report = await learn("I moved to Denver", moved)
    assert (report["replaced"], report["profile"]) == ([old], ["city"])
    assert await found(memory, "Austin") == {"I moved to Denver", "Lives in Denver.", "Loves hiking."}
    assert await memory.profile(user="ana") == ({} if judged == "replaces" else {"city": "Denver"})
    assert AUSTIN.text in await texts(history=True)


async def test_moving_back_makes_a_new_fact(memory, learn, texts):
    for fact in (AUSTIN, DENVER, AUSTIN):
        await learn(None, fact)
    assert await texts() == [AUSTIN.text]
    assert await memory.profile(user="ana") == {"city": "Austin"}


@pytest.mark.parametrize("late", [AUSTIN, Fact("Lives in Boston.", "city", "Boston")])
async def test_a_late_write_back_does_not_undo_a_newer_one(memory, learn, texts, late):
    await learn(None, AUSTIN, at=100)
    await learn("I moved to Denver", DENVER, at=300)
    await learn("Guess where I live", late, at=200)
    assert await texts() == ["I moved to Denver", DENVER.text]
    assert await memory.profile(user="ana") == {"city": "Denver"}


async def test_no_fact_sets_the_segment_or_what_the_application_set(memory, learn):
    await memory.set_profile({"City": "Paris"}, user="ana")
    report = await learn(None, AUSTIN, Fact("Is a VIP.", " Ｓegment", "vip"))  # noqa: RUF001
    assert report["profile"] == []
    assert await memory.profile(user="ana") == {"City": "Paris"}
    assert await memory.set_profile({"City": None}, user="ana") == {}
    await learn(None, DENVER)
    assert await memory.profile(user="ana") == {"city": "Denver"}


async def test_hot_preferences_are_the_newest_few(store, learn):
    for n in range(5):
        await learn(None, Fact(f"Wants style {n}.", preference=True), Fact(f"Owns {n} cats."))
    _, hot = await store.read(card.read, rows.person(None, "ana"))
    assert [item.text for item in hot] == ["Wants style 4.", "Wants style 3.", "Wants style 2."]


async def test_forgetting_deletes_the_history_episodes_attribute_and_preference(memory, store, learn, texts):
    await learn("I live near Austin and love hiking", AUSTIN, HIKING)
    [id] = (await learn("I moved to Denver", Fact(DENVER.text, "city", "Denver", preference=True)))["added"]
    await learn("Denver, as I said", DENVER)
    await found(memory, "Denver")
    assert await store.read(learning.forgot_at, "default", "ana") == 0
    before = time.time()
    gone = await memory.forget(id, user="ana")
    assert (gone[0].id, len(gone)) == (id, 5)
    assert await texts(history=True) == [HIKING.text]
    assert await found(memory, "Denver") == {HIKING.text}
    assert await store.read(card.read, rows.person(None, "ana")) == ({}, [])
    assert await store.read(learning.forgot_at, "default", "ana") >= before
    assert await store.read(lambda tx: tx.execute("SELECT count(*) FROM memories")) == [(1,)]
    with pytest.raises(NotFound):
        await memory.forget(id, user="ana")


async def test_forgetting_an_episode_takes_its_facts(memory, learn, texts):
    report = await learn("I live near Austin and love hiking", AUSTIN, HIKING)
    await learn("I have a dog", Fact("Has a dog."))
    await memory.forget(report["episode"], user="ana")
    assert await texts(history=True) == ["Has a dog.", "I have a dog"]


async def test_a_write_back_from_before_a_forget_brings_nothing_back(memory, learn, texts):
    [id] = (await learn("I live near Austin", AUSTIN))["added"]
    said = time.time()
    await memory.forget(id, user="ana")
    assert (await learn("Austin is home", Fact("Austin is home."), at=said))["skipped"] == "forgotten"
    assert await texts(history=True) == []
    await learn(None, AUSTIN)
    assert await texts() == [AUSTIN.text]


async def test_correcting_keeps_history_and_carries_the_attribute_over(memory, learn, texts):
    report = await learn("I live near Austin", AUSTIN)
    new = await memory.correct(report["added"][0], "Lives near Boston.", user="ana")
    assert await found(memory, "where I live") == {new.text}
    assert await memory.profile(user="ana") == {"city": "Boston"}
    for id in (report["added"][0], report["episode"]):
        with pytest.raises(Conflict):
            await memory.correct(id, "x", user="ana")
    await learn(None, DENVER)
    assert await texts() == [DENVER.text]


@pytest.fixture
def call(memory):
    tools = {tool.name: tool for tool in tools_of(memory._recall)}

    def call(name, text, user="ana", run="run_x"):
        return tools[name](
            text, ToolContext(user=user, tenant="default", run_id=run, idempotency_key="k", deps=None)
        )

    return call


def test_the_tools_take_no_user(memory):
    shapes = [
        (t.name, t.effect, list(t.definition()["parameters"]["properties"])) for t in tools_of(memory._recall)
    ]
    assert shapes == [("recall", "read", ["query"]), ("forget", "idempotent", ["what"])]


@pytest.mark.parametrize("what", ["where I live", "my city", "The user lives in Austin", "Austin"])
async def test_forget_finds_a_fact_by_its_description(learn, texts, call, what):
    await learn("I live near Austin and love hiking", AUSTIN, HIKING)
    assert AUSTIN.text in await call("forget", what)
    assert await texts(history=True) == [HIKING.text]


@pytest.mark.parametrize("what", ["I love swimming", "lives in Boston", "everything", "dog", "[M1]"])
async def test_forget_removes_nothing_when_it_is_not_sure(learn, texts, call, what):
    await learn(None, AUSTIN, HIKING, Fact("Has a dog."), Fact("Walks the dog at six."))
    assert "Nothing was removed" in await call("forget", what)
    assert len(await texts()) == 4


async def test_forget_takes_an_id_that_recall_gave_but_not_for_another_person(learn, texts, call):
    [id] = (await learn(None, HIKING))["added"]
    assert id in await call("recall", "trails")
    assert "Nothing" in await call("recall", "trails", user="bo")
    assert "Nothing was removed" in await call("forget", id, user="bo")
    with pytest.raises(ToolError):
        await call("forget", id, user=None)
    assert HIKING.text in await call("forget", f"id {id}")
    assert await texts() == []


async def test_forget_run_twice_does_not_take_the_next_best(memory, texts, call):
    await memory.add([{"text": "Has a dog."}], user="ana")
    await call("forget", "dog")
    await memory.add([{"text": "Walks a friend's dog."}], user="ana")
    await call("forget", "dog")
    assert await texts() == ["Walks a friend's dog."]


async def test_forget_stops_a_write_back_that_is_still_due(learn, texts, call):
    said = time.time()
    await call("forget", "lives near Austin")
    await learn("I live near Austin", AUSTIN, at=said)
    assert await texts() == []
