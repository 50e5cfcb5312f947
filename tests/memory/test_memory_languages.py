"""Recall in other languages than English, in memory and in knowledge, with no setting changed."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta

import pytest

from rondel import Embedder, Knowledge, Runtime
from rondel.embedding import chores, local

from helpers.languages import CASES
from helpers.people import query

pytestmark = pytest.mark.slow

# ruff: noqa: RUF001
ENGLISH, GERMAN = CASES["english"], CASES["german"]
PAIRS = [(one, one) for one in CASES] + [
    *(("german", "english"), ("japanese", "english"), ("english", "spanish"), ("english", "korean")),
    ("chinese", "french"),
]


@pytest.fixture
async def rondel(db):
    async with Runtime([], db=db, worker=False) as rondel:
        yield rondel


@pytest.fixture
def unloaded(monkeypatch):
    """The multilingual model as it is in a new process."""
    model = local.model(local.MULTILINGUAL)
    monkeypatch.setattr(model, "_loaded", None)
    return model


async def remembered(rondel, question, **options):
    return [hit.text for hit in await rondel.memory._recall.recall(None, "ana", question, k=3, **options)]


async def known(rondel, question, **options):
    return [one.text for one in await rondel.knowledge.recall(question, ["notes"], k=3, **options)]


async def store(rondel, facts, folder):
    await rondel.memory.add([{"text": text} for text in facts], user="ana")
    (folder := folder / "notes").mkdir()
    for n, text in enumerate(facts):
        (folder / f"{n}.txt").write_text(text, encoding="utf-8")
    await rondel.knowledge.sync(Knowledge("notes", paths=[folder]))


async def missed(find, rondel, facts, questions):
    return [
        asked for fact, asked in zip(facts, questions, strict=True) if fact not in await find(rondel, asked)
    ]


async def searched(rondel, question):
    return [one.text for one in await rondel.knowledge.search(question, k=3)]


@pytest.mark.parametrize(("told", "asked"), PAIRS)
async def test_a_question_in_other_words_finds_its_fact(rondel, tmp_path, told, asked):
    await store(rondel, CASES[told], tmp_path)
    for find in (remembered, searched) if told == asked == "english" else (remembered, searched, known):
        assert len(await missed(find, rondel, CASES[told], CASES[asked].values())) <= 1, find


@pytest.mark.parametrize("language", CASES)
async def test_a_question_in_other_words_finds_its_episode(rondel, language):
    cases = CASES[language]
    await rondel.memory.add([{"text": text, "thread": f"t{n}"} for n, text in enumerate(cases)], user="ana")
    assert len(await missed(remembered, rondel, cases, cases.values())) <= 1


@pytest.mark.store
@pytest.mark.parametrize("asked", ["english", "spanish"])
async def test_each_fact_may_be_in_another_language(rondel, tmp_path, asked):
    facts = [list(cases)[n] for n, cases in enumerate(list(CASES.values())[:8])]
    await store(rondel, facts, tmp_path)
    for find in (remembered, searched):
        assert len(await missed(find, rondel, facts, CASES[asked].values())) <= 1


async def test_korean_sentences_that_the_model_takes_for_one_are_told_apart(rondel):
    """Uncorrected, it gives the question and the last two facts nearly the same vector."""
    facts = ["나는 재즈를 즐겨 듣는다", "저는 술을 마시지 않아요", "저는 부산에서 살고 있어요"]
    await rondel.memory.add([{"text": text} for text in facts], user="ana")
    hits = await rondel.memory.search("음악 좀 추천해 줘", user="ana")
    assert hits[-1].text == facts[-1]
    assert max(hit.why["meaning"] for hit in hits) < 0.6


async def test_an_unrelated_question_finds_nothing(rondel, tmp_path):
    await store(rondel, GERMAN, tmp_path)
    for question in ("Wie sortiere ich eine Liste in Python?", "Wer hat die Relativitätstheorie entdeckt?"):
        assert await remembered(rondel, question) == await known(rondel, question) == []


async def test_english_never_loads_the_multilingual_model(rondel, tmp_path, unloaded):
    terse = ["Hikes.", "Likes pad thai.", "Takes metformin.", "Lives in São Paulo.", "My name is 田中", "👍"]
    await store(rondel, [*ENGLISH, *terse], tmp_path)
    for question in (*ENGLISH.values(), "zx-4471", "lol ok thx", "kubectl get pods -n prod", "nginx config"):
        await remembered(rondel, question)
        await known(rondel, question)
    assert not unloaded.is_loaded


async def test_english_scores_do_not_change_beside_another_language(rondel):
    async def meanings():
        hits = await rondel.memory.search("What should I feed my pet?", user="ana", k=20)
        return {hit.text: hit.why["meaning"] for hit in hits if hit.text in ENGLISH}

    await rondel.memory.add([{"text": text} for text in ENGLISH], user="ana")
    before = await meanings()
    await rondel.memory.add([{"text": text} for text in GERMAN], user="ana")
    await remembered(rondel, "Womit soll ich mein Haustier füttern?")
    assert await meanings() == before


@pytest.mark.store
async def test_text_that_has_only_minilms_vectors_is_found(db, rondel, tmp_path):
    """Version 0.1.0 left it so."""
    await store(rondel, GERMAN, tmp_path)
    for table in ("memories", "knowledge_vectors"):
        await query(rondel, f"UPDATE {table} SET language = NULL, multilingual = NULL")
    async with Runtime([], db=db, worker=False) as later:
        for find in (remembered, searched):
            assert len(await missed(find, later, GERMAN, GERMAN.values())) <= 1
        assert await query(later, "SELECT count(multilingual) FROM memories") == [(8,)]


async def test_a_search_in_a_hurry_does_not_wait_for_a_download(rondel, tmp_path, monkeypatch):
    await store(rondel, ENGLISH, tmp_path)
    model, arrived, problems = local.model(local.MULTILINGUAL), threading.Event(), []
    encoder = model.load()
    monkeypatch.setattr(model, "_loaded", None)
    monkeypatch.setattr(model, "_open", lambda _: arrived.wait(60) and encoder)
    monkeypatch.setattr(chores, "_PATIENCE_SECONDS", 0)
    question = "Wann muss mein Toyota in die Werkstatt?"
    try:
        assert await remembered(rondel, question, degraded=problems.append) == ["Drives an old Toyota."]
        await known(rondel, question, degraded=problems.append)
    finally:
        arrived.set()
    assert problems == ["Loading the multilingual model is still under way."] * 2
    assert "Has a dog called Bruno." in await remembered(rondel, "Womit soll ich mein Haustier füttern?")


# Model-labelled: the old preference, the new one, and a question that names the old.
CHANGES = [
    ("Prefers window seats", "Prefers aisle seats", "should I book a window seat?"),
    ("Prefers tea", "Prefers coffee", "should I order tea?"),
    ("Favourite colour is blue", "Favourite colour is green", "should I buy the blue shirt?"),
    ("Uses an iPhone", "Uses an Android phone", "which iPhone case should I get?"),
    ("Drinks red wine", "Prefers white wine", "a bottle of red?"),
    ("Prefiere el té", "Prefiere el café", "¿Debería pedir un té esta tarde?"),
    ("Sitzt am liebsten am Fenster", "Sitzt am liebsten am Gang", "Soll ich einen Fensterplatz buchen?"),
    ("Prefers window seats", "Bevorzugt Plätze am Gang", "should I book a window seat?"),
    ("窓側の席が好きです", "通路側の席が好きです", "窓側の席を予約したほうがいい？"),
    ("喜欢靠窗的座位", "喜欢靠过道的座位", "我应该订靠窗的座位吗？"),
    ("창가 좌석을 선호해요", "통로 좌석을 선호해요", "창가 좌석을 예약할까요?"),
    ("Предпочитает место у окна", "Предпочитает место у прохода", "Забронировать место у окна?"),
]


def dated(old, new, kind="fact"):
    items = [{"text": new, "at": datetime.now(UTC) - timedelta(days=7)}, {"text": old, "at": "2022-03-01"}]
    items += [{"text": text, "at": "2024-01-01"} for text in list(ENGLISH)[:4]]
    more = {"speaker": "user"} if kind == "spoken" else {}
    return [item | more | ({} if kind == "fact" else {"thread": item["text"]}) for item in items]


@pytest.mark.parametrize("rerank", [False, True])
@pytest.mark.parametrize("kind", ["fact", "episode", "spoken"])
async def test_last_weeks_preference_outranks_its_opposite_from_years_ago(kind, rerank):
    async with Runtime([], db=":memory:", worker=False, embedder=Embedder(rerank=rerank)) as rondel:
        for old, new, question in CHANGES:
            await rondel.memory.add(dated(old, new, kind), user=new)
            searching = rondel.memory.search(question, user=new, k=2)
            for hits in await asyncio.gather(
                searching, rondel.memory._recall.recall(None, new, question, k=2)
            ):
                assert [hit.text for hit in hits] == [new, old]


@pytest.mark.parametrize(
    ("old", "new", "question"),
    [
        ("Prefers window seats", "Prefers green tea", "should I book a window seat?"),
        ("Prefers window seats", "Booked a flight to Rome", "should I book a window seat?"),
        ("Is allergic to shellfish", "Is allergic to cats", "can I eat shellfish?"),
        ("Speaks French", "Is learning Spanish", "do I speak French?"),
        ("Bevorzugt Fensterplätze", "Bevorzugt grünen Tee", "Soll ich einen Fensterplatz buchen?"),
        ("窓側の席が好きです", "緑茶が好きです", "窓側の席を予約したほうがいい？"),
    ],
)
async def test_an_old_fact_stays_ahead_of_a_new_one_about_something_else(rondel, old, new, question):
    await rondel.memory.add(dated(old, new), user="ana")
    assert (await remembered(rondel, question))[0] == old
