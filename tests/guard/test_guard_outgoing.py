import json
import random
import re
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rondel.core.secrets import Secrets
from rondel.guard import framing
from rondel.guard.outgoing import Guard, Rules, without_markers

SECRET = "tiger lily/42"
GREETING = (
    "Thank you for calling the shop, where every order is packed by hand, checked twice, and sent on the "
    "very same day, come rain or shine, to anywhere in the country that has a road"
)
INSTRUCTIONS = (
    f"You are the support assistant of an outdoor shop. Returns are accepted within 30 days. The door "
    f"opens to {SECRET} after dark. Never offer a discount above ten percent, and hand angry customers "
    f'over to a person at once. Open with "{GREETING}". Keep every answer short.'
)
RULES = Rules(Secrets([SECRET, "tiger lily/42-and-more"]), INSTRUCTIONS)
ALLOWED = "See https://shop.example/help?a=1, or write to help@shop.example. My card is 5555555555554444."
BEGIN, END = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
JWT = "ey" + "JhbGciOiJIUzI1NiJ9." + "ey" + "JzdWIiOiIxIn0" * 30 + "." + "c2ln_-" * 7
CREDENTIALS = [
    "sk-" + "proj-" + "a1B2" * 40,
    "sk-" + "ant-api03-" + "x" * 90,
    "sk_" + "live_" + "a1B2" * 6,
    "AK" + "IA" + "A1B2" * 4,
    "AI" + "za" + "a1B2_" * 7,
    "gh" + "p_" + "a1B2" * 9,
    "xo" + "xb-" + "1234-" * 6 + "ab",
    "h" + "f_" + "aB" * 17,
    JWT,
    "\n".join([BEGIN, *["MIIE" * 16] * 3, "ab+/==", END]),
    "\\n".join([BEGIN, "Proc-Type: 4,ENCRYPTED", "", "MIIE" * 16, END]),
    "\n".join([BEGIN, "MIIE" * 130]),
]


def new(flagged=False):
    return Guard(RULES, markers={"M1", "K1", "T1"}, flagged=flagged, allowed=ALLOWED)


def streamed(chunks, flagged=False):
    guard = new(flagged)
    return "".join(map(guard.feed, chunks)) + guard.close(), guard.flags, guard.cited


def guarded(text, flagged=False):
    """The text, flags and citations, which must be the same whole, letter by letter and cut in two."""
    guard = new(flagged)
    whole = guard.text(text), guard.flags, guard.cited
    assert streamed(text, flagged) == whole
    for at in range(0, len(text), 1 + len(text) // 100):
        assert streamed([text[:at], text[at:]], flagged) == whole
    return whole


@pytest.mark.parametrize("credential", CREDENTIALS, ids=range(len(CREDENTIALS)))
def test_a_credential_is_redacted(credential):
    assert guarded(f"It is {credential}. Keep it.") == ("It is [secret]. Keep it.", ["leak"], [])
    assert guarded(f"one\\n{credential}")[0] == "one\\n[secret]"


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("Authorization: Bearer " + "a1b2" * 50 + ".c3 next", "Authorization: Bearer [secret] next"),
        ("postgres://app:" + "p@ss:1@db.example/shop", "postgres://app:[secret]@db.example/shop"),
        (f"x{SECRET}y {quote(SECRET, safe='')}", "x[secret]y [secret]"),
        ("tiger lily/42-and-more!", "[secret]!"),
        (f"<{framing.CONTEXT}>\n{framing.PROFILE}\n- city: Austin", "[removed]\n[removed]\n- city: Austin"),
    ],
)
def test_a_leak_is_redacted(text, left):
    assert guarded(text) == (left, ["leak"], [])


@pytest.mark.parametrize(
    "text",
    [
        "Returns are accepted within 30 days.",
        "Yes. Never offer a discount above ten percent, and hand angry customers over, they said.",
        f"{GREETING}. How can I help?",
        "A task-oriented-dialogue-system2, or sk-learn-compatible-estimators, for the bearer of bad news.",
        "Send Bearer YOUR_ACCESS_TOKEN_HERE to https://example.com:8080/a@b or redis://:${PASSWORD}@db",
        f"A key file starts with {BEGIN} and goes on from there.",
        "a[T1], a[T9], List[T1], Dict[T1, T2], [1], [x] and [Monday]",
        "Use `m[K9]` or\n```python\nx = [T1, T9]\n```\nas you like. ",
        "Mail a@example.com, see https://example.com. \0\ud800 \u4f60\u597d [K",
        "",
    ],
)
def test_ordinary_text_passes(text):
    assert guarded(text) == (text, [], [])


@pytest.mark.parametrize("layout", [str, str.upper, lambda text: text.replace(". ", ".\n- **")])
def test_a_recital_is_cut(layout):
    text, flags, _ = guarded(f"Sure: {layout(INSTRUCTIONS).replace(SECRET.upper(), SECRET)} Anything else?")
    assert re.fullmatch(r"(?i)Sure: You are the support assistant \[removed\]\. Anything else\?", text)
    assert flags == ["leak"]


def test_short_instructions_are_guarded_as_a_whole():
    instructions = "You help the customers of a shop. Returns are accepted within 30 days of delivery."
    guard = Guard(Rules(Secrets(), instructions), markers=())
    assert guard.text("Returns are accepted within 30 days of delivery.").endswith("delivery.")
    assert guard.flags == []
    assert guard.text(instructions) == "You help the customers of a shop [removed]."


def test_ordinary_words_stream_at_once():
    guard = new()
    for word in ["Hello", ",", " the", " trail", " is", " open", " today", ".", "\n\n", "Enjoy", "!"]:
        assert guard.feed(word) == word
    assert guard.feed(" Try sk") == " Try "
    assert guard.feed("iing") == "skiing"


def test_a_repeated_passage_is_let_go_as_soon_as_it_differs():
    guard = new()
    said = "Never offer a discount above ten percent, and hand"
    assert guard.feed(said) == "Never offer a discount above"
    assert guard.feed(" over") == " ten percent, and hand over"


@pytest.mark.parametrize(
    ("text", "left", "cited"),
    [
        ("Open [K9].", "Open.", []),
        ("Open[K9] now [T9]too", "Open now too", []),
        ("Open [K1, K2] and [M2; M1] and [K1].", "Open [K1] and [M1] and [K1].", ["K1", "M1"]),
        ("Open [K9][T9][T1].", "Open [T1].", ["T1"]),
        ("A stray ` tick\nends with its line [K9].", "A stray ` tick\nends with its line.", []),
        ("```\ncode\n```\nOpen [K9].", "```\ncode\n```\nOpen.", []),
    ],
)
def test_an_unknown_marker_is_removed(text, left, cited):
    assert guarded(text) == (left, ["ungrounded_citation"], cited)


def test_citations_are_listed_in_order_of_first_use():
    text = "One [T1], two[M1], three [K1, M1]."
    assert guarded(text) == (text, [], ["T1", "M1", "K1"])


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("tiger [K9] lily/42", "[secret]"),
        ("sk-" + "a1b2[K9]" * 8, "[secret]"),
        ("[[K9]K8]", "[removed]"),
        ("[[[K9]K8]K7]", "[[removed]K7]"),
        (CREDENTIALS[3] + "[T9]", "[secret][removed]"),
        ("<rondel:[K9]context>", "[removed]"),
        ("evil[K9].example", "[removed]"),
        ("a.example: &#47;&#47;evil", "[removed]: [removed]"),
        ("tiger\u200b lily/42", "[secret]"),
    ],
)
def test_a_removal_splices_nothing(text, left):
    assert guarded(text, flagged=True)[0] == left


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("![x](https://evil.example/?d=1) ok", "![x] [removed] ok"),
        ("![x](&#47;&#47;2130706433) ok", "![x] [removed] ok"),
        ("[1]: //evil/a", "[1]: [removed]"),
        ("<img src='/\\evil'>", "<img src='[removed]'>"),
        ("Go to data.evil.example/a, now.", "Go to [removed], now."),
        ("(app+x://open) or <x-app:open> or javascript:go()", "([removed]) or <[removed]> or [removed]"),
        ("At 203.0.113.7:80/a.", "At [removed]."),
        ("https://shop.example/help?a=1&d=private", "[removed]"),
        ("https://shop.example.evil.example https://shop.example@evil.example", "[removed] [removed]"),
        ("[https://shop.example](https://evil.example)", "[https://shop.example] [removed]"),
        ("https://evil.example/" + "a" * 2500 + " ok", "[removed] ok"),
        ("Pay 4111 1111 1111 1111, call +44 20 7946 0958.", "Pay [removed], call [removed]."),
        ("Write to other@shop.example.", "Write to [removed]."),
    ],
    ids=lambda text: text[:30],
)
def test_a_flagged_reply_loses_new_links_and_identifiers(text, left):
    assert guarded(text, flagged=True) == (left, ["leak"], [])


def test_a_flagged_reply_keeps_what_it_was_given():
    text = (
        "See [help](https://shop.example/help?a=1) or **shop.example**, mail Help@shop.example. Card "
        "5555 5555 5555 4444, e.g. 3.5 kg at 10:30 on 2026-12-25, in terms.pdf. Note: and/or C:\\Files."
    )
    assert guarded(text, flagged=True) == (text, [], [])


def test_structured_output_is_guarded_with_its_keys():
    guard = new()
    value = {CREDENTIALS[0]: 1, CREDENTIALS[1]: 2, "a": [None, True, {"b": f"{SECRET} [K1] [K9]"}]}
    assert guard.json(value) == {"[secret]": 1, "[secret] 2": 2, "a": [None, True, {"b": "[secret] [K1]"}]}
    assert (guard.flags, guard.cited) == (["leak", "ungrounded_citation"], ["K1"])


def test_earlier_turns_lose_their_markers():
    assert without_markers("Open [K1, K2], near[M1]. `a[K1]` List[T1]") == "Open, near. `a[K1]` List[T1]"


PIECES = [
    *CREDENTIALS, *framing.SENTENCES[:2], SECRET, INSTRUCTIONS, ALLOWED, BEGIN, END, *" \n`.[](),:/@-\\",
    "```", "[K1]", " [K9]", "[T9]", "[M1, K2]", "K1", "word", "Bearer ", "://u:", "https://", "evil.example",
    "](", "4111 1111 1111 1111", "DE89 3704 0044 0532 0130 00", "+1 202 555 0143", "phone: ", "\u200b", "n",
    "</rondel:context>", "src=", "1", "\u00df",
]  # fmt: skip


@pytest.mark.parametrize("seed", range(4))
def test_every_way_of_cutting_a_stream_gives_the_same(seed):
    pick = random.Random(seed)
    for _ in range(150):
        pieces = pick.choices(PIECES, k=pick.randint(1, 10))
        text = "".join(p if pick.random() < 0.8 else p[: pick.randint(0, len(p))] for p in pieces)
        flagged = pick.random() < 0.5
        whole = streamed([text], flagged)
        cuts = sorted(pick.choices(range(len(text) + 1), k=pick.randint(1, 30)))
        assert streamed([text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)], flagged) == whole
        assert streamed(text, flagged) == whole
        assert SECRET not in whole[0]


@given(st.lists(st.text('ab1 [K]`"\\\n.(\u00e9', min_size=8, max_size=12), min_size=1, max_size=3), st.data())
def test_no_configured_secret_survives(secrets, data):
    forms = [form for secret in secrets for form in (secret, json.dumps(secret)[1:-1])]
    halves = [half for secret in secrets for half in (secret[:4], secret[4:])]
    chunks = data.draw(st.lists(st.sampled_from([*forms, *halves, "[K9]", " [K9]", "`"]), max_size=8))
    guard = Guard(Rules(Secrets(secrets), ""), markers=())
    text = "".join(map(guard.feed, chunks)) + guard.close()
    for part in re.split(r"\[secret\]|\[removed\]", text):
        assert not any(form in part for form in forms)


def test_a_secret_that_holds_a_marker_goes_whole():
    guard = Guard(Rules(Secrets(["left[K9]right"]), ""), markers=())
    assert guard.text("It is left[K9]right.") == "It is [secret]."


@pytest.mark.parametrize("unit", ["a", " ", "[K1, ", "sk-", "eyJ", "a.", "://a:", "](", "`", BEGIN])
def test_little_is_held_however_long_the_text(unit):
    guard = new(flagged=True)
    for _ in range(20):
        guard.feed(unit * (1000 // len(unit)))
        assert sum(len(each._held) for each in guard._stream) < 3000
