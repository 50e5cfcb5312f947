import pytest
from hypothesis import given
from hypothesis import strategies as st

from rondel.core.calls.question import Unanswered
from rondel.learning.summary import summarise
from rondel.turn.excerpts import line

TURNS = [("Book the Casa Azul.", "Booked, with reference K82.")]


async def test_the_earlier_summary_and_the_turns_are_folded_together(script):
    ask = script("The user is going to Lisbon, and booked the Casa Azul (K82).\n")
    summary = await summarise(ask, "The user is going to Lisbon.", TURNS, most_chars=500)
    assert summary == ("The user is going to Lisbon, and booked the Casa Azul (K82).", True)
    assert all(part in ask.questions[0].text for part in ("going to Lisbon", *TURNS[0]))


@pytest.mark.slow
async def test_it_stays_bounded_with_a_model_that_never_shortens():
    sizes = []

    async def echo(question):
        sizes.append(len(question.text))
        return question.text

    summary = "old " * 10_000
    for fold in range(30):
        summary, _ = await summarise(echo, summary, [("word " * 5000, f"answer {fold}")] * 10, most_chars=400)
        assert 0 < len(summary) <= 400
    assert max(sizes) < 4600


async def test_every_turn_is_read_once_and_each_call_builds_on_the_last(script):
    turns = [(f"question{n:02} " + "padding " * 80, "padding " * 80) for n in range(9)]
    ask = script("padding question00", "padding question03", "padding question06")
    assert await summarise(ask, None, turns, most_chars=300) == ("padding question06", True)
    read = "".join(question.text for question in ask.questions)
    assert [read.count(f"User: question{n:02}") for n in range(9)] == [1] * 9
    assert "so far: padding question03" in ask.questions[2].text


@pytest.mark.parametrize("reply", ["", "The boiler shows error F22, and refilling did not help."])
async def test_after_a_useless_reply_the_person_is_quoted_and_the_loss_is_reported(script, reply):
    summary = await summarise(script(reply), "Going to Lisbon.", TURNS, most_chars=200)
    assert summary == ("Going to Lisbon. The user said: Book the Casa Azul.", False)


async def test_no_turns_need_no_call(script):
    assert await summarise(script(), "As it was.", [], most_chars=100) == ("As it was.", True)


async def test_a_failure_is_the_callers_to_handle(script):
    with pytest.raises(Unanswered):
        await summarise(script(Unanswered("down")), None, TURNS, most_chars=100)


@given(st.text(st.characters() | st.sampled_from(" \n\0\ud800"), max_size=200), st.integers(0, 100))
def test_an_excerpt_fits_on_one_line(text, most_chars):
    excerpt = line(text, most_chars)
    assert len(excerpt) <= most_chars
    if len(text) <= most_chars:
        assert [*filter(str.isalnum, excerpt)] == [*filter(str.isalnum, text)]
    assert not {*b"\n\0"} & set(excerpt.encode())


@pytest.mark.slow
@given(st.lists(st.text("abé1", min_size=1, max_size=8), min_size=1, max_size=40), st.integers(40, 100))
def test_an_excerpt_keeps_what_fits_or_else_the_start_and_the_end(words, most_chars):
    whole, excerpt = " ".join(words), line("\n".join(words), most_chars)
    if len(whole) <= most_chars:
        assert excerpt == whole
    else:
        start, end = excerpt.split(" … ")
        assert whole.startswith(start) and whole.endswith(end)
        assert start and end and len(excerpt) > most_chars / 3
