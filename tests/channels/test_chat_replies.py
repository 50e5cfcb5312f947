"""From a run to the messages in its chat."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel

from rondel import Agent, File, Refuse, ToolContext, tool
from rondel.builtin import Reminders
from rondel.channels import posting, words
from rondel.service.base import database_of, parts_of
from rondel.testing import ScriptedModel, call

from helpers.provider import Raw, Says, chunk, error, sse
from helpers.running import sql, until


@pytest.fixture
def quick_edits(monkeypatch):
    monkeypatch.setattr(posting, "_EDIT_SECONDS", 0.02)


def paused(first, gate, rest=None):
    end = [sse(chunk(content=rest), chunk("stop"), "[DONE]")] if rest else []
    return Raw([sse(chunk(content=first)), gate, *end], drop=not rest)


async def shows(chat, start):
    await until(lambda: "".join(chat.texts(chat.private(chat.ana))).startswith(start))


async def test_a_reply_streams_into_one_message(chat, bot, provider, quick_edits, db):
    provider.play(paused("It is on ", gate := threading.Event(), "its way."))
    async with bot(Agent("a", model=provider.model())) as runtime:
        await chat.say(chat.ana, "Where is it?")
        await shows(chat, "It is")
        gate.set()
        await runtime.idle()
    assert [one.text for one in chat.posts] == ["It is on its way."]
    assert len(chat.times_of(chat.SEND)) == 1
    assert sql(db, "SELECT * FROM chat_posts") == sql(db, "SELECT * FROM jobs") == []


@pytest.mark.store
async def test_each_message_that_a_pause_holds_up_gets_a_note_until_its_answer(chat, bot, provider, db):
    begun, go = asyncio.Event(), asyncio.Event()

    async def look() -> str:
        begun.set()
        await go.wait()
        return "Found."

    async def until_notes(count):
        await until(lambda: [one.text for one in chat.posts] == [words.PAUSED] * count, 100)

    provider.play(Says("", [("look", {})]), "One.", "Two.", "Three.")
    async with bot(Agent("a", model=provider.model(), tools=[tool(look)], memory=False)) as runtime:
        await chat.say(chat.ana, "Under way")
        await begun.wait()
        await chat.say(chat.ana, "Queued behind it")
        await runtime.pause("a")
        await until_notes(1)
        go.set()
        await until_notes(2)
        await chat.say(chat.ana, "Sent meanwhile")
        await until_notes(3)
        await runtime.pause("a")
        await runtime.resume("a")
        await until(lambda: [one.text for one in chat.posts] == ["One.", "Two.", "Three."], 100)
        await runtime.idle()
    assert sql(db, "SELECT * FROM chat_posts") == sql(db, "SELECT * FROM jobs") == []


@pytest.mark.store
async def test_a_run_whose_task_is_stopped_as_soon_as_it_is_parked_has_its_note(chat, bot, db, monkeypatch):
    dropped = []

    async def look() -> str:
        await runtime.pause("a")
        return "Found."

    async def drop_after(parking):
        await parking
        dropped.extend(sql(db, "SELECT paused_by FROM runs"))
        parts_of(runtime).work.wake()
        raise asyncio.CancelledError

    def write_then_drop(*arguments, **options):
        writing = write(*arguments, **options)
        return drop_after(writing) if "was_driven" in options else writing  # Only parking says that.

    async with bot(Agent("a", model=ScriptedModel([call("look"), "Done."]), tools=[tool(look)])) as runtime:
        write = database_of(runtime).write
        monkeypatch.setattr(database_of(runtime), "write", write_then_drop)
        await chat.say(chat.ana, "Go")
        await until(lambda: dropped and [one.text for one in chat.posts] == [words.PAUSED])
    assert dropped == [("a",)]


async def test_withdrawn_text_is_taken_back(chat, bot, provider, quick_edits, no_backoff):
    broken, retried = threading.Event(), threading.Event()
    provider.play(paused("Wrong words " * 600, broken), paused("", retried, "Right."))
    async with bot(Agent("a", model=provider.model())) as runtime:
        await chat.say(chat.ana, "Hi")
        await until(lambda: len(chat.posts) > 1)
        broken.set()
        await until(lambda: [one.text for one in chat.posts] == ["…"])
        retried.set()
        await runtime.idle()
    assert [one.text for one in chat.posts] == ["Right."]


async def test_an_answer_is_posted_anew_if_its_beginning_was_deleted(chat, bot, provider, quick_edits):
    provider.play(paused("It is on ", gate := threading.Event(), "its way."))
    async with bot(Agent("a", model=provider.model())) as runtime:
        await chat.say(chat.ana, "Where is it?")
        await shows(chat, "It is")
        chat.posts.clear()
        gate.set()
        await runtime.idle()
    assert [one.text for one in chat.posts] == ["It is on its way."]


@pytest.mark.store
@pytest.mark.parametrize("chat", ["telegram"], indirect=True)
async def test_the_next_worker_finishes_the_message_that_was_begun(chat, bot, provider, quick_edits):
    provider.play(paused("It is on ", threading.Event()), Says("It has come."))
    agent = Agent("a", model=provider.model())
    async with bot(agent):
        await chat.say(chat.ana, "Where is it?")
        await shows(chat, "It is")
        await asyncio.sleep(0.1)
    async with bot(agent) as runtime:
        await runtime.idle()
    assert [one.text for one in chat.posts] == ["It has come."]


@pytest.mark.store
async def test_long_replies_keep_their_order_through_429s_and_outages(chat, bot):
    code = "\n".join(f"    line_{n} = '👩‍👩‍👧'" for n in range(60))
    prose = " ".join(f"wörd{n}😀" for n in range(900))
    async with bot([f"{prose}\n\n```python\n{code}\n```\n\nThe end.", "Second."]) as runtime:
        chat.trouble[chat.SEND] = [None, 1, None, "down"]
        await chat.say(chat.ana, "One")
        await chat.say(chat.ana, "Two")
        await until(lambda: chat.posts and chat.posts[-1].text == "Second.")
        await runtime.idle()
    assert " ".join(one.text for one in chat.posts).split() == f"{prose} {code} The end. Second.".split()
    assert [block for one in chat.posts for block in one.code] == [code]
    refused, next_try = chat.times_of(chat.SEND)[1:3]
    assert next_try - refused >= 1


@pytest.mark.parametrize("chat", ["slack"], indirect=True)
@pytest.mark.parametrize("group", [False, True])
async def test_slack_is_asked_about_a_post_whose_answer_was_lost(chat, bot, group):
    chat.trouble[chat.SEND] = ["lost"]
    async with bot(["Once."]) as runtime:
        await chat.say(chat.ana, "Hi", group=group)
        await until(lambda: chat.times_of(chat.EDIT))
        await runtime.idle()
    assert [one.text for one in chat.posts] == ["Once."]


async def test_a_chat_that_refuses_one_reply_holds_up_no_other(chat, bot, db):
    chat.trouble[chat.SEND] = ["refused"]
    async with bot(["One.", "Two."]) as runtime:
        await chat.say(chat.ana, "One")
        await chat.say(chat.ana, "Two")
        await runtime.idle()
    assert [one.text for one in chat.posts] == ["Two."]
    assert sql(db, "SELECT status FROM jobs") == [("failed",)]


async def test_text_makes_no_mention_and_no_markup(chat, bot):
    said = "<!channel> <@U1> @**every**one <b>x</b> & [me](tg://user?id=1) a@b.example **bold @ben**"
    async with bot([said]) as runtime:
        await chat.say(chat.ana, "Repeat it")
        await runtime.idle()
    [post] = chat.posts
    assert post.text == "<!channel> <@U1> @everyone <b>x</b> & me (tg://user?id=1) a@b.example bold @ben"
    assert "".join(post.code) == "@U1@everyone@ben"
    assert "<!channel>" not in str(post.sent.get("blocks"))


@pytest.mark.parametrize("chat", ["slack"], indirect=True)
async def test_a_run_with_no_answer_says_so_and_not_why(chat, bot, provider):
    class Closed:
        def before_run(self, input, ctx):
            if input == "Two":
                raise Refuse("We are closed.")

    provider.play(error(400, "The account acme-7 is suspended."), Raw([600]))
    async with bot(Agent("a", model=provider.model(), hooks=[Closed()])) as runtime:
        for text in ("One", "Two", "Three"):
            await chat.say(chat.ana, text)
        await until(lambda: len(provider.requests) == 2)
        await runtime.cancel((await runtime.runs())[0].id)
        await runtime.idle()
    assert [one.text for one in chat.posts] == [
        "Something went wrong, and there is no answer. Please try again.",
        "We are closed.",
        "This was cancelled.",
    ]


@pytest.mark.parametrize("chat", ["telegram"], indirect=True)
async def test_typed_output_is_shown_as_json(chat, bot):
    class Verdict(BaseModel):
        kind: str

    async with bot(Agent("a", model=ScriptedModel([{"kind": "*bug*"}]), output=Verdict)) as runtime:
        await chat.say(chat.ana, "Sort this")
        await runtime.idle()
    assert [one.code for one in chat.posts] == [['{\n  "kind": "*bug*"\n}']]


@pytest.mark.parametrize("chat", ["telegram"], indirect=True)
async def test_a_reminder_arrives_in_the_chat_unless_it_is_silent(chat, bot):
    @tool(effect="read")
    def look(ctx: ToolContext) -> str:
        ctx.attach(File(b"Nothing new", "text/plain", name="log.txt"))
        return "Nothing new."

    model = ScriptedModel(["Hello.", call("look"), "NO_REPLY", "Call the dentist."])
    async with bot(Agent("a", model=model, tools=[look])) as runtime:
        await chat.say(chat.ana, "Hi")
        await runtime.idle()
        [run] = await runtime.runs()
        for count, check in ((2, True), (3, False)):
            soon = datetime.now(UTC) + timedelta(seconds=0.1)
            await runtime.schedule("a", "Dentist", at=soon, check=check, user=run.user, thread=run.thread)
            await asyncio.sleep(0.15)
            await runtime.idle()
            assert len(await runtime.runs()) == count
    assert [one.text for one in chat.posts] == ["Hello.", "Call the dentist."]
    assert chat.uploads == []


@pytest.mark.parametrize("chat", ["slack"], indirect=True)
@pytest.mark.parametrize("group", [False, True])
async def test_a_reminder_that_the_agent_sets_arrives_where_it_was_asked_for(chat, bot, group):
    model = ScriptedModel([call("set_reminder", text="Tea", in_minutes=0.005), "I will.", "Your tea."])
    async with bot(Agent("a", model=model, tools=[Reminders()])):
        await chat.say(chat.ana, "Remind me", group=group)
        await until(lambda: len(chat.posts) == 2)
    assert chat.texts(chat.group if group else "DANA") == ["I will.", "Your tea."]


@pytest.mark.parametrize("chat", ["telegram"], indirect=True)
async def test_a_message_that_steers_a_run_is_read_once_and_gets_no_answer_of_its_own(chat, bot):
    working, go = asyncio.Event(), asyncio.Event()

    @tool(effect="read")
    async def work() -> str:
        working.set()
        await go.wait()
        return "Worked."

    model = ScriptedModel([call("work"), "With SQLite."])
    async with bot(Agent("a", model=model, tools=[work], busy="steer")) as runtime:
        await chat.say(chat.ana, "Set it up")
        await working.wait()
        await chat.deliver(await chat.say(chat.ana, "Use SQLite"))
        go.set()
        await runtime.idle()
    assert str(model.requests[-1]).count("Use SQLite") == 1
    assert [one.text for one in chat.posts] == ["With SQLite."]


@pytest.mark.parametrize("chat", ["slack"], indirect=True)
async def test_streaming_ends_at_the_first_edit_that_is_refused(chat, bot, provider, quick_edits):
    gates = [threading.Event() for _ in range(3)]
    pieces = [part for gate in gates for part in (sse(chunk(content="On its way. ")), gate)]
    provider.play(Raw([*pieces, sse(chunk("stop"), "[DONE]")]))
    chat.trouble[chat.EDIT] = ["refused"] * 9
    async with bot(Agent("a", model=provider.model())) as runtime:
        await chat.say(chat.ana, "Where is it?")
        await shows(chat, "On")
        gates[0].set()
        await until(lambda: chat.times_of(chat.EDIT))
        gates[1].set()
        await asyncio.sleep(0.1)
        gates[2].set()
        await runtime.idle()
    assert (chat.texts("DANA"), len(chat.times_of(chat.SEND))) == (["On its way. " * 2 + "On its way."], 2)
