"""What a forget and a correction reach in the store, and what they leave."""

import pytest

from rondel.memory.adding.learning import Fact
from rondel.memory.removing.correcting import corrected_value
from rondel.memory.removing.subject import Subject
from rondel.memory.tools import tools_of
from rondel.settings.tools.tool import ToolContext
from rondel.store.transaction import pack

AUSTIN = Fact("I live in Austin", "city", "Austin")
DENVER = Fact("I live in Denver", "city", "Denver")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("I drive a toyota", "I drive a Toyota."),
        ("живу в москве", "Живу в Москве!"),
        ("猫が好き", "犬が好き"),
    ],
)
async def test_deleting_the_row_that_was_corrected_leaves_the_correction(memory, learn, texts, old, new):
    [id] = (await learn(f"Oh, {old}", Fact(old)))["added"]
    await memory.correct(id, new, user="ana")
    present = await texts()
    await memory.forget(id, user="ana")
    assert new in present and await texts() == present
    assert await texts(kind="fact", history=True) == [new]


@pytest.mark.slow
async def test_deleting_a_former_city_or_its_message_leaves_the_present(memory, learn, texts):
    first = await learn("I live in Austin, and I row", AUSTIN, Fact("I row"))
    second = await learn("Now Denver", DENVER)
    await learn("Back in Austin", AUSTIN)
    for id in (first["episode"], *second["added"]):
        await memory.forget(id, user="ana")
        assert await texts() == ["Back in Austin", AUSTIN.text, "I row"]
    assert await texts(history=True) == await texts()
    assert await memory.profile(user="ana") == {"city": "Austin"}


async def test_a_forgotten_facts_history_does_not_take_a_current_fact_in_the_same_words(memory, texts):
    [id] = await memory.add([{"text": "Plays chess."}], user="ana")
    new = await memory.correct(id, "Plays poker.", user="ana")
    await memory.add([{"text": "Plays chess."}], user="ana")
    await memory.forget(new.id, user="ana")
    assert await texts(history=True) == ["Plays chess."]


@pytest.mark.parametrize(
    ("old", "value", "new", "expected"),
    [
        ("I live in Austin", "Austin", "I live in Denver.", "Denver"),
        ("I live in Austin", "Austin", "I moved to San Diego", "San Diego"),
        ("I live in York", "York", "I live in New York", "New York"),
        ("i live in austin", "austin", "I live in Austin.", "Austin"),
        ("Call me Bob", "Bob", "Call me Bobby", "Bobby"),
        ("Keep replies brief", "brief", "Keep replies very detailed", "very detailed"),
        ("Eu moro em Lisboa", "Lisboa", "Eu moro em Rio de Janeiro", "Rio de Janeiro"),
        ("Eu moro em Lisboa", "Lisboa", "Eu moro no Porto", "Porto"),
        ("Я живу в Москве", "Москва", "Я живу в Казани", "Казани"),
        ("我住在北京", "北京", "我住在南京。", "南京"),
        ("東京に住んでいます", "東京", "大阪に住んでいます", "大阪"),
        ("서울에 살아요", "서울", "부산에 살아요", "부산"),
        ("Ik woon in Utrecht", "Utrecht", "Ik woon niet in Utrecht", "Ik woon niet in Utrecht"),
        ("I live in Austin", "Austin", "I live in Denver, not Austin", "I live in Denver, not Austin"),
    ],
)
def test_the_value_is_what_took_the_old_ones_place(old, value, new, expected):
    assert corrected_value(old, value, new) == expected


async def test_saving_a_fact_unchanged_changes_nothing(memory, learn):
    [id] = (await learn("Call me Bobby", Fact("Call me Bobby", "name", "Bobby")))["added"]
    before = await memory.export(user="ana")
    assert (await memory.correct(id, "Call me Bobby", user="ana")).id == id
    assert await memory.export(user="ana") == before


async def test_a_key_is_one_key_in_any_case_even_if_it_was_stored_twice(memory, store):
    twice = [("default", "ana", key, pack(value)) for key, value in (("City", "Graz"), ("city", "Linz"))]
    await store.write(lambda tx: tx.execute_many("INSERT INTO profiles VALUES (?, ?, ?, ?)", twice))
    assert await memory.profile(user="ana") == {"city": "Linz"}
    assert await memory.set_profile({"CITY": "Wien"}, user="ana") == {"city": "Wien"}
    values = {"City": None, "Город": "a", "город": "b", "C#": "c", "C++": "d", "Segment": "e"}
    assert await memory.set_profile(values, user="ana") == {
        "Город": "b",
        "C#": "c",
        "C++": "d",
        "segment": "e",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fact", "related", "unrelated"),
    [
        ("I have diabetes", "Which desserts suit a diabetic?", "I have a question about trains"),
        ("I really love hiking", "Which boots for hiking?", "Is the invoice really due on Monday?"),
        ("I was diagnosed with diabetes", "Is cake safe with diabetes?", "My printer is offline"),
        ("Tengo diabetes", "¿Qué postres van bien con mi diabetes?", "Tengo un perro"),
        ("Ich habe Asthma", "Darf ich mit asthma joggen?", "Ich habe Hunger"),
        ("Болею диабетом", "Что можно есть при диабете?", "Что можно есть на ужин?"),
        ("我有糖尿病", "哪些甜点适合糖尿病人", "我有一只猫"),
        ("私は糖尿病です", "糖尿病でも食べられるお菓子", "私は学生です"),
        ("당뇨병이 있어요", "당뇨병에 좋은 디저트", "오늘 날씨 어때요"),
        ("मुझे मधुमेह है", "मधुमेह में क्या खाएँ", "मुझे चाय पसंद है"),
    ],
)
async def test_related_episodes_are_named_first_and_then_go(memory, learn, texts, fact, related, unrelated):
    [id] = (await learn(None, Fact(fact)))["added"]
    await memory.add([{"text": text, "thread": "t"} for text in (related, unrelated)], user="ana")
    named = await memory.forget(id, user="ana", dry_run=True)
    assert ([item.text for item in named], len(await texts())) == ([fact, related], 3)
    assert await memory.forget(id, user="ana") == named
    assert await texts(history=True) == [unrelated]


def test_a_word_that_other_facts_share_tells_nothing():
    subject = Subject()
    subject.add("Tengo asma", others="Tengo un perro")
    assert subject.is_in("¿Puedo correr con ASMA?") and not subject.is_in("Tengo hambre")


async def test_the_tool_names_related_episodes_and_only_sets_them_aside(memory, learn, texts):
    [id] = (await learn(None, Fact("I have diabetes")))["added"]
    await learn(question := "Which desserts are safe with my diabetes?")
    ctx = ToolContext(user="ana", tenant="default", run_id="run_x", idempotency_key="k", deps=None)
    recall, forget = tools_of(memory._recall)
    assert question in await forget(id, ctx)
    assert "diabetes" not in await recall("desserts", ctx)
    assert (await texts(), await texts(history=True)) == ([], [question])


async def test_a_fact_is_not_found_by_the_words_of_history_that_was_deleted(memory, learn):
    async def by_words(query):
        return [hit.text for hit in await memory.search(query, user="ana") if hit.why.get("words")]

    [first] = (await learn(None, Fact("I work at Google")))["added"]
    [second] = (await learn(None, Fact("I joined Intel", replaces=[first])))["added"]
    await learn(None, Fact("I am at Bosch", replaces=[second]))
    assert await by_words("Google") == ["I am at Bosch"]
    await memory.forget(first, user="ana")
    assert await by_words("Google") == []
    assert await by_words("Intel") == await by_words("Bosch") == ["I am at Bosch"]


@pytest.mark.slow
async def test_a_mention_in_another_language_is_not_judged_by_the_english_model(memory, learn, texts):
    [id] = (await learn(None, Fact("I am taking lithium tablets")))["added"]
    said = "Можно ли мне пить кофе, если я каждый вечер принимаю lithium?"
    await memory.add([{"text": said, "thread": "t"}], user="ana")
    await memory.forget(id, user="ana")
    assert await texts(history=True) == []


async def test_the_tool_keeps_every_word_of_a_description(memory, learn, texts):
    await learn(None, Fact("I am pleased with my weight loss"))
    ctx = ToolContext(user="ana", tenant="default", run_id="run_x", idempotency_key="k", deps=None)
    _, forget = tools_of(memory._recall)
    assert "Nothing was removed" in await forget("memory loss", ctx)
    assert len(await texts()) == 1
