"""Finding by a shared word where words are not set apart by spaces, with the default embedder."""

import zlib

import pytest

from rondel import Knowledge, Runtime
from rondel.memory import rows

from helpers.people import query

pytestmark = pytest.mark.slow

# ruff: noqa: RUF001
# Model-labelled: eight facts, and for each a question that shares one word with it.
CASES = {
    "chinese": {
        "我对花生严重过敏": "这个蛋糕里有花生，我可以吃吗？",
        "我住在上海浦东": "上海这个周末有什么好玩的活动？",
        "我养了一只猫，叫小白": "出差的时候谁来照顾猫比较好？",
        "我在一家银行做会计": "会计需要考哪些证书？",
        "我每天早上去公园跑步": "推荐一双适合跑步的鞋子",
        "我的女儿今年六岁": "给女儿买什么生日礼物好呢？",
        "我正在学习弹钢琴": "有没有简单一点的钢琴曲子？",
        "我不喝咖啡，只喝绿茶": "附近哪里可以买到好的绿茶？",
    },
    "japanese": {
        "私はそばアレルギーがあります": "アレルギーがあっても食べられるお店はどこですか？",
        "私は大阪に住んでいます": "週末に大阪で何かイベントはありますか？",
        "私は犬を二匹飼っています": "犬と一緒に泊まれるホテルを探しています",
        "私は病院で看護師をしています": "看護師におすすめの靴を教えてください",
        "毎朝ヨガをしています": "新しいヨガのマットが欲しいです",
        "娘は今年小学生になりました": "娘の誕生日に何をあげたらいいですか？",
        "ピアノを習っています": "初心者向けのピアノの曲はありますか？",
        "コーヒーは飲みません": "コーヒーの代わりになるものは何ですか？",
    },
    "korean": {
        "저는 땅콩에 알레르기가 있어요": "이 케이크에 땅콩이 들어 있는데 먹어도 될까요?",
        "저는 부산에서 살고 있어요": "이번 주말에 부산은 날씨가 어때요?",
        "저는 개를 두 마리 키워요": "개와 함께 갈 수 있는 호텔을 찾아 주세요",
        "저는 은행에서 일해요": "은행은 몇 시에 문을 닫나요?",
        "매일 아침 수영을 해요": "수영에 좋은 안경을 추천해 주세요",
        "제 딸은 여섯 살이에요": "딸에게 어떤 선물을 주면 좋을까요?",
        "요즘 피아노를 배우고 있어요": "피아노로 치기 쉬운 곡이 있나요?",
        "저는 술을 마시지 않아요": "술이 없는 모임을 찾고 싶어요",
    },
    "thai": {
        "ฉันแพ้ถั่วลิสงอย่างรุนแรง": "เค้กนี้มีถั่วลิสงกินได้ไหม",
        "ฉันอาศัยอยู่ที่เชียงใหม่": "สุดสัปดาห์นี้เชียงใหม่มีงานอะไรบ้าง",
        "ฉันเลี้ยงแมวสองตัว": "ควรซื้ออาหารอะไรให้แมวดี",
        "ฉันทำงานเป็นพยาบาล": "แนะนำรองเท้าสำหรับพยาบาลหน่อย",
        "ฉันว่ายน้ำทุกเช้า": "แว่นตาว่ายน้ำยี่ห้อไหนดี",
        "ลูกสาวของฉันอายุหกขวบ": "วันเกิดลูกสาวควรให้อะไรดี",
        "ฉันกำลังเรียนเปียโน": "มีเพลงเปียโนง่ายๆไหม",
        "ฉันไม่ดื่มกาแฟ": "มีอะไรใช้แทนกาแฟได้บ้าง",
    },
}


@pytest.fixture
async def rondel():
    async with Runtime([], db=":memory:") as rondel:
        yield rondel


async def recalled(rondel, question):
    return [hit.text for hit in await rondel.memory._recall.recall(None, "ana", question, k=3)]


def assert_found(facts, found):
    assert all(fact in texts for fact, texts in zip(facts, found, strict=True))
    assert sum(texts[0] == fact for fact, texts in zip(facts, found, strict=True)) >= 7


@pytest.mark.parametrize("language", CASES)
@pytest.mark.parametrize("episodes", [False, True])
async def test_a_shared_word_finds_its_memory(rondel, language, episodes):
    cases = CASES[language]
    items = [
        {"text": text, "at": f"2024-01-0{n}"} | ({"thread": f"t{n}"} if episodes else {})
        for n, text in enumerate(cases, 1)
    ]
    await rondel.memory.add(items, user="ana")
    assert_found(cases, [await recalled(rondel, question) for question in cases.values()])


@pytest.mark.parametrize("language", CASES)
async def test_a_shared_word_finds_its_passage(rondel, language, tmp_path):
    cases = CASES[language]
    for n, text in enumerate(cases):
        (tmp_path / f"{n}.txt").write_text(text, encoding="utf-8")
    await rondel.knowledge.sync(Knowledge("notes", paths=[tmp_path]))
    found = [await rondel.knowledge.recall(question, ["notes"], k=3) for question in cases.values()]
    assert_found(cases, [[passage.text for passage in passages] for passages in found])


async def test_korean_that_was_stored_as_pairs_alone_is_still_found(rondel):
    cases = CASES["korean"]
    for id, text in zip(
        await rondel.memory.add([{"text": one} for one in cases], user="ana"), cases, strict=True
    ):
        pairs = [word[at : at + 2] for word in text.split() for at in range(max(1, len(word) - 1))]
        stored = b"".join(zlib.crc32(pair.encode()).to_bytes(4, "little") for pair in pairs)
        await query(rondel, "UPDATE memories SET terms = ? WHERE id = ?", stored, id)
    for fact, question in cases.items():
        if any(word in fact for word in ("땅콩", "부산", "은행", "수영", "피아노")):
            assert fact in await recalled(rondel, question)


async def test_the_newer_of_two_on_one_subject_comes_first(rondel):
    said = {"2022-01-01": "我住在上海", "2022-02-01": "我现在住在北京", "2022-03-01": "他们喜欢喝绿茶"}
    await rondel.memory.add([{"text": text, "at": at} for at, text in said.items()], user="ana")
    assert (await recalled(rondel, "我住在哪里？"))[:2] == ["我现在住在北京", "我住在上海"]


async def test_a_description_fits_only_the_memory_that_has_its_words(rondel):
    await rondel.memory.add([{"text": text} for text in CASES["thai"]], user="ana")
    recall = rondel.memory._recall
    who = rows.person(None, "ana")
    assert [hit.text for hit in await recall.described(who, "กาแฟ", 9)] == ["ฉันไม่ดื่มกาแฟ"]
    assert await recall.described(who, "รถยนต์", 9) == []
