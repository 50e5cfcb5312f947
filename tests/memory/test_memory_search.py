import asyncio
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rondel import Runtime, ToolContext
from rondel.common.errors import ConfigError, Conflict, NotFound
from rondel.embedding import minilm
from rondel.embedding.vectors import Vectors
from rondel.memory import card, rows
from rondel.memory.adding import learning
from rondel.memory.adding.learning import Fact, Lesson
from rondel.memory.people import Memory
from rondel.memory.search import indexes
from rondel.memory.tools import tools_of
from rondel.settings.embedder import Embedder
from rondel.store.database import Database

FACTS = ["Loves hiking.", "Is allergic to peanuts.", "Plays the cello.", "Drives a Honda.", "Is vegetarian."]
TRAILS = "any good trails near me this weekend?"


def ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).isoformat()


def said(hits):
    return [hit.text for hit in hits]


@pytest.fixture
def words_only(monkeypatch):
    """An embedder that is not downloaded and may not be."""
    monkeypatch.setattr(minilm, "is_ready", lambda: False)
    return Vectors(Embedder(), {}, download=False)


async def test_search_through_a_runtime():
    async with Runtime([], db=":memory:") as rondel:
        await rondel.memory.add([{"text": text} for text in FACTS], user="ana")
        hits = await rondel.memory.search(TRAILS, user="ana", k=3)
    assert (len(hits), hits[0].text, hits[0].kind) == (3, "Loves hiking.", "fact")
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert sum(hits[0].why.values()) == pytest.approx(hits[0].score)
    assert datetime.fromisoformat(hits[0].to_json()["at"]).tzinfo == UTC


async def test_recall_leaves_out_weak_matches(memory):
    await memory.add([{"text": text} for text in FACTS], user="ana")
    assert said(await memory._recall.recall("default", "ana", TRAILS, k=3)) == ["Loves hiking."]
    assert await memory._recall.recall("default", "ana", "how do I sort a list in Python?", k=3) == []


async def test_recall_leaves_out_episodes_that_add_nothing(memory, learn):
    await learn("I really love hiking", Fact("Loves hiking."))
    await learn("The canyon trail was muddy", run="run_shown")
    await learn("My hiking boots are worn out")
    await learn("My hiking boots are worn out")
    hits = await memory._recall.recall("default", "ana", TRAILS, k=5, skip_runs=["run_shown", "run_1"])
    assert said(hits) == ["Loves hiking.", "My hiking boots are worn out"]
    assert "I really love hiking" not in said(await memory._recall.recall("default", "ana", "hiking", k=5))


async def test_earlier_questions_do_not_crowd_out_a_fact(memory, learn):
    await learn(None, Fact("Loves hiking."), at=time.time() - 86_400 * 90)
    for question in (
        TRAILS,
        "any good trails near me today?",
        "good trails for this weekend?",
        "any trails?",
    ):
        await learn(question)
    assert "Loves hiking." in said(await memory._recall.recall("default", "ana", TRAILS, k=3))


async def test_neighbours_are_current_facts_the_closest_first(memory, learn):
    await learn("I live near Austin", Fact("Lives near Austin."), Fact("Plays the cello."))
    assert said(await memory._recall.neighbours("default", "ana", "Lives in Denver.", k=5)) == [
        "Lives near Austin.",
        "Plays the cello.",
    ]


@pytest.mark.parametrize("thread", [None, "t"])
@pytest.mark.parametrize("order", [1, -1])
async def test_last_weeks_preference_beats_its_opposite_from_years_ago(memory, order, thread):
    old, new = ["I love spicy food.", "I can't stand spicy food any more."][::order]
    items = [{"text": new, "at": ago(7)}, {"text": old, "at": ago(1100)}]
    await memory.add([item | {"thread": thread and item["at"]} for item in items], user="ana")
    assert said(await memory.search("Do I love spicy food?", user="ana", k=1)) == [new]


async def test_an_old_fact_still_beats_a_new_one_on_another_subject(memory):
    await memory.add([{"text": FACTS[1], "at": ago(2000)}, {"text": FACTS[4]}], user="ana")
    assert said(await memory.search("what allergies do I have?", user="ana", k=1)) == [FACTS[1]]


async def test_a_reply_is_found_by_its_question_within_its_own_thread(memory):
    lines = [
        ("a", "What is your dog called?"),
        ("b", "Fine weather today."),
        ("a", "Biscuit."),
        ("c", "Bye."),
    ]
    await memory.add([{"thread": thread, "text": text} for thread, text in lines], user="ana")
    hits = {hit.text: hit for hit in await memory.search("the dog's name", user="ana")}
    assert hits["Biscuit."].why["neighbours"] > 0
    assert "neighbours" not in hits["Fine weather today."].why


async def test_adding_again_stores_nothing_twice_and_overwrites_nothing(memory, texts):
    line = {"text": "ok", "thread": "t", "at": "2026-03-09"}
    items = [{"text": "Hikes.", "id": 7}, {"text": "Swims."}, {"text": "swims"}, line, line]
    ids = await memory.add(items, user="ana")
    assert (ids[0], ids[1]) == ("7", ids[2])
    await memory.add(items, user="ana")
    with pytest.raises(Conflict, match="'7'"):
        await memory.add([{"text": "Runs."}, {"text": "Sails.", "id": "7"}], user="ana")
    assert await texts() == ["Hikes.", "Swims.", "ok", "ok"]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ({"text": " "}, "Item 2: text is missing"),
        ({"txt": "a"}, "Did you mean 'text'"),
        ({"text": "a", "at": "yesterday"}, "ISO 8601"),
        ({"text": "a", "at": "0001-01-01T00:00+05:00"}, "ISO 8601"),
        ({"text": "a" * 100_001}, "longer than"),
        ("a", "Item 2 must be like"),
    ],
)
async def test_one_bad_item_stores_none(memory, texts, item, cause):
    with pytest.raises(ConfigError, match=cause):
        await memory.add([{"text": "Fine."}, item], user="ana")
    assert await texts() == []


@pytest.mark.parametrize("user", ["", None, 7])
async def test_there_is_no_memory_without_a_user(memory, user):
    with pytest.raises(ConfigError, match="user"):
        await memory.search("x", user=user)


async def test_awkward_text_comes_back_as_it_was(memory):
    odd = "a\x00b \ud800 \\u0000 '; --"
    await memory.add([dict.fromkeys(("text", "id", "speaker", "thread"), odd)], user=odd, tenant=odd)
    [hit] = await memory.search(odd, user=odd, tenant=odd)
    assert (hit.text, hit.id, hit.speaker, hit.thread) == (odd,) * 4
    assert await memory.set_profile({odd: odd}, user=odd, tenant=odd) == {odd: odd}
    assert len(await memory.forget(odd, user=odd, tenant=odd)) == 1


async def test_a_cache_follows_what_another_connection_does(memory, db):
    elsewhere = Database(str(db))
    other = Memory(elsewhere, Vectors(Embedder(), {}))
    try:
        assert await memory.search(TRAILS, user="ana") == []
        for text in ("Plays the cello.", "Loves hiking."):
            [id] = await other.add([{"text": text}], user="ana")
            assert said(await memory.search(TRAILS, user="ana", k=1)) == [text]
        await other.forget(id, user="ana")
        assert said(await memory.search(TRAILS, user="ana", k=1)) == ["Plays the cello."]
        # An erasure, and as many new memories as there were before.
        await elsewhere.write(
            lambda tx: [tx.execute(f"DELETE FROM {name}") for name in ("people", "memories")]
        )
        await other.add([{"text": "Swims."}, {"text": "Hikes."}], user="ana")
        assert said(await memory.search(TRAILS, user="ana")) == ["Hikes.", "Swims."]
    finally:
        elsewhere.close()


async def test_the_cache_is_bounded(memory, monkeypatch):
    monkeypatch.setattr("rondel.memory.search.indexes._CACHE_BYTES", 20_000)
    for user in "abcdef":
        await memory.add([{"text": user}], user=user)
        assert said(await memory.search("x", user=user)) == [user]
    assert [who.user for who in memory._indexes._cache] == ["e", "f"]


async def test_words_rank_until_there_is_an_embedder(store, memory, words_only):
    plain = Memory(store, words_only)
    await plain.add([{"text": text} for text in FACTS], user="ana")
    assert said(await plain._recall.recall("default", "ana", "a hike", k=3)) == ["Loves hiking."]
    assert await plain.search(TRAILS, user="ana") == []
    assert await store.read(lambda tx: tx.execute("SELECT count(vector) FROM memories")) == [(0,)]
    seen = []
    searches = [
        memory.search(TRAILS, user="ana", k=1, progress=lambda *at: seen.append(at)) for _ in range(3)
    ]
    assert [said(hits) for hits in await asyncio.gather(*searches)] == [["Loves hiking."]] * 3
    assert seen == [(5, 5)]


EMBEDDED = {}


class Remembering(Vectors):
    """The real embedder, asked once for each text."""

    async def embed(self, texts, **_):
        new = [text for text in texts if text not in EMBEDDED]
        EMBEDDED.update(zip(new, await super().embed(new), strict=True))
        return np.array([EMBEDDED[text] for text in texts])

    async def query(self, text):
        return (await self.embed([text]))[0]


NAMES = st.sampled_from(["a", "A", "a ", "a\x00", "a\\u0000", "%", "default", "a:a", "\ud800", "\ufffd"])
STEPS = st.tuples(st.sampled_from(["add", "learn", "forget", "correct", "set"]), st.integers(0, 2))


@pytest.mark.slow
@settings(max_examples=15)
@given(
    st.lists(st.tuples(NAMES, NAMES), min_size=3, max_size=3, unique=True),
    st.lists(STEPS, min_size=4, max_size=12),
)
def test_no_operation_returns_or_changes_another_namespaces_rows(people, steps):
    async def everything(memory, n):
        tenant, user = people[n]
        return await memory.export(user=user, tenant=tenant)

    async def act(memory, store, verb, n, number):
        tenant, user = people[n]
        who = {"user": user, "tenant": tenant}
        text = f"owner{n} hikes {number}"
        # Ids are tried whoever holds them, and everyone uses the same run ids, threads and attribute.
        ids = [item["id"] for other in range(3) for item in (await everything(memory, other))["items"]]
        if verb == "add":
            await memory.add([{"text": f"owner{n}", "id": "same"}, {"text": text, "thread": "t"}], **who)
        elif verb == "learn":
            facts = [Fact(text, "city", text, True, replaces=ids), Fact(f"{text}!?", same_as=[*ids, None][0])]
            lesson = Lesson(tenant, user, f"run_{number % 2}", "t", time.time(), text, facts)
            await store.write(learning.apply, await memory._recall.prepare(lesson))
        elif verb == "set":
            await memory.set_profile({"city": None, "plan": text}, **who)
        else:
            for id in ids[number % 2 :: 2]:
                try:
                    done = await (
                        memory.forget(id, **who) if verb == "forget" else memory.correct(id, text, **who)
                    )
                except (NotFound, Conflict):
                    continue
                assert_only(n, done)

    def assert_only(n, result):
        assert not any(f"owner{other}" in repr(result) for other in range(3) if other != n)

    async def main(store):
        memory = Memory(store, Remembering(Embedder(), {}))
        for number, (verb, n) in enumerate([("add", 0), ("learn", 1), *steps]):
            before = [await everything(memory, other) for other in range(3) if other != n]
            await act(memory, store, verb, n, number)
            assert [await everything(memory, other) for other in range(3) if other != n] == before
            tenant, user = people[n]
            hits = await memory.search("hikes", user=user, tenant=tenant, k=99)
            assert {hit.id for hit in hits} == {
                item.id for item in await memory.list(user=user, tenant=tenant)
            }
        for n, (tenant, user) in enumerate(people):
            assert_only(n, await everything(memory, n))
            assert_only(n, await store.read(card.read, rows.person(tenant, user)))
            assert_only(n, await memory.search("hikes", user=user, tenant=tenant, k=99))
            assert_only(n, await memory._recall.recall(tenant, user, "owner hikes", k=99))
            assert_only(n, await memory._recall.neighbours(tenant, user, "owner hikes", k=99))

    store = Database(":memory:")
    try:
        asyncio.run(main(store))
    finally:
        store.close()


async def test_searches_at_once_share_one_load_and_let_others_read_between_its_pages(memory, monkeypatch):
    await memory.add([{"text": f"Keeps bolt {n} in a drawer."} for n in range(40)], user="ana")
    await memory.add([{"text": "Swims."}], user="ben")
    pages, page, reached = [], indexes._page, asyncio.Event()
    loop = asyncio.get_running_loop()

    def noted(tx, who, *rest):
        pages.append((who.user, len(found := page(tx, who, *rest))))
        loop.call_soon_threadsafe(reached.set)
        return found

    async def later():
        await reached.wait()
        return await memory.search("swimming", user="ben")

    monkeypatch.setattr(indexes, "_PAGE", 1)
    monkeypatch.setattr(indexes, "_page", noted)
    *found, _ = await asyncio.gather(*(memory.search("bolt 39", user="ana", k=1) for _ in range(12)), later())
    assert [said(hits) for hits in found] == [["Keeps bolt 39 in a drawer."]] * 12
    assert sorted(pages) == [("ana", 1)] * 40 + [("ben", 1)]
    assert pages[-1] == ("ana", 1)


async def test_the_recall_tool_gives_the_persons_own_date(memory):
    await memory.add([{"text": "Loves hiking.", "at": "2026-03-07T22:00:00Z"}], user="ana")
    recall, _ = tools_of(memory._recall, ZoneInfo("Pacific/Auckland"))
    ctx = ToolContext(user="ana", tenant="default", run_id="run_x", idempotency_key="k", deps=None)
    assert "(2026-03-08," in await recall(TRAILS, ctx)
    await memory.set_profile({"timezone": "America/Lima"}, user="ana")
    assert "(2026-03-07," in await recall(TRAILS, ctx)
