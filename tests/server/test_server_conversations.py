"""OpenAI's two APIs as conversations, driven by the official client."""

import asyncio
import base64
import functools
import threading

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from rondel import Agent, Flow, Runtime, tool, workflow
from rondel.builtin import Ask
from rondel.server.fronts import leaving
from rondel.testing import ScriptedModel

from helpers.provider import Raw, Says, calls, chunk, error, sse
from helpers.running import sql, until
from helpers.server import events_in

IMAGE = "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(40)).decode()


class City(BaseModel):
    name: str
    people: int


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


class Chat:
    """A chat client, which sends all that it has each time."""

    def __init__(self, client, *messages, **options):
        self.client, self.messages, self.options = client, [*messages], {"model": "till"} | options

    async def say(self, text):
        self.messages += [user(text), assistant("")]
        return await self.regenerate()

    async def regenerate(self):
        self.last = await self.client.chat.completions.create(messages=self.messages[:-1], **self.options)
        self.messages[-1], self.thread = (
            assistant(self.last.choices[0].message.content),
            self.last.rondel["thread"],
        )
        return self.messages[-1]["content"]


@pytest.fixture
async def client(start, provider):
    paid = []

    def pay(item: str) -> str:
        """Move money."""
        paid.append(item)
        return f"Receipt {len(paid)}"

    tools = [tool(name="charge")(pay), tool(name="refund", approval=True)(pay), Ask()]
    till = Agent("till", model=provider.model(), instructions="Help.", tools=tools, public=True)
    typed = Agent("typed", model=ScriptedModel([{"name": "Oslo", "people": 7}]), output=City)
    live = await start(till, typed, user_header="X-User")
    key = (await live.client()).key
    async with openai.AsyncOpenAI(base_url=f"{live.url}/v1", api_key=key, http_client=live.using()) as made:
        made.live, made.runtime, made.paid = live, live.runtime, paid
        yield made


def shown(provider):
    return [one["content"] for one in provider.requests[-1].messages[1:]]


@pytest.mark.store
async def test_a_callers_instructions_follow_the_agents_and_are_erased(client, provider, db):
    system = [{"role": "system", "content": "Ana likes pirates."}, {"role": "developer", "content": "Rhyme."}]
    await (chat := Chat(client, *system, user="ana")).say("Hi")
    said = provider.requests[0].messages[0]["content"]
    assert said.startswith("Help.") and said.endswith("Ana likes pirates.\n\nRhyme.")
    assert "pirates" in str(await client.runtime.journal(chat.last.id))
    await Chat(client, user="bob").say("Hi")
    assert b"pirates" not in provider.requests[1].raw
    await client.runtime.records.erase(user="ana")
    assert "pirates" not in str(sql(db, "SELECT * FROM pins") + sql(db, "SELECT * FROM journal"))
    assert sql(db, """SELECT "user" FROM firings WHERE substr(source, 1, 5) = 'chat:'""") == [("bob",)]


@pytest.mark.slow
async def test_parse_gets_json_that_fits_its_schema(client, provider, first):
    first('{"name": "Oslo"}', *['{"name": "Oslo", "people": 7}'] * 2)
    oslo, asked = City(name="Oslo", people=7), {"messages": [user("A city?")], "response_format": City}
    assert (await client.chat.completions.parse(model="till", **asked)).choices[0].message.parsed == oslo
    assert len(provider.requests) == 2 and "people" in provider.requests[0].messages[0]["content"]
    assert (await client.chat.completions.parse(model="typed", **asked)).choices[0].message.parsed == oslo
    async with client.responses.stream(model="till", input="A city?", text_format=City) as stream:
        assert (await stream.get_final_response()).output_parsed == oslo
    asked["messages"] = [user("call refund")]
    waiting = (await client.chat.completions.parse(model="till", **asked)).choices[0].message
    assert waiting.parsed is None and "approval of refund" in waiting.refusal


async def test_a_users_schema_must_be_quick_to_check(client, provider):
    cases = [
        ({"type": "string", "pattern": "(a+)+$"}, 400),
        ({"$defs": {"a": {"allOf": [{"$ref": "#/$defs/a"}]}}, "$ref": "#/$defs/a"}, 400),
        ({"type": "no such type"}, 400),
        ({"$defs": {"a": {"type": "integer"}}, "properties": {"pattern": {"$ref": "#/$defs/a"}}}, 200),
    ]
    for schema, status in cases:
        provider.answer, ana = lambda request: "{}", await client.live.client("user", user="ana")
        format = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
        body = {"model": "till", "messages": [user("Hi")], "response_format": format}
        assert (await ana.post("/v1/chat/completions", json=body)).status_code == status


async def test_a_title_runs_no_tool_and_is_no_turn_of_the_chat(client, provider):
    await (chat := Chat(client, user="ana")).say("Hi")
    first, title = chat.thread, Chat(client, *chat.messages, user="ana", tool_choice="none", max_tokens=20)
    await title.say("call charge")
    asked = provider.requests[1].json
    assert not client.paid and "tools" not in asked and 20 in asked.values()
    await chat.say("More")
    assert chat.thread == first != title.thread


async def test_what_is_not_honoured_is_refused_by_name(client):
    cases = [
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"tool_choice": "required"},
        {"n": 2},
        {"stop": ["x"]},
        {"logprobs": True},
        {"modalities": ["audio"]},
        {"respones_format": {}},
    ]
    for field in cases:
        for create in (
            functools.partial(client.chat.completions.create, messages=[user("Hi")]),
            functools.partial(client.responses.create, input="Hi"),
        ):
            with pytest.raises(openai.BadRequestError) as refused:
                await create(model="till", extra_body=field)
            assert refused.value.param in field and refused.value.param in refused.value.message
        assert not await client.runtime.runs()


async def test_hints_that_are_not_taken_are_named(client):
    await (chat := Chat(client, temperature=0, seed=1, n=1, tools=[], stop=None)).say("Hi")
    assert chat.last.rondel["ignored"] == ["seed", "temperature"]


@pytest.mark.parametrize("is_known", [True, False])
async def test_earlier_images_and_messages_stay_in_view(client, provider, is_known):
    first = [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": IMAGE}}]
    chat = Chat(client) if is_known else Chat(client, user(first), assistant("Nice."))
    for text in [first] * is_known + ["What colour?", "Sure?"]:
        await chat.say(text)
        assert provider.requests[-1].raw.count(IMAGE.encode()) == 1 and b"Look" in provider.requests[-1].raw
    assert len({run.thread for run in await client.runtime.runs()}) == 1


async def test_equal_openings_are_never_mixed_up(client, provider):
    chats = [Chat(client, user=name) for name in ("ana", "ana", "bob")] + [Chat(client), Chat(client)]
    for chat in chats:
        await chat.say("Hi")
    bobs = chats[2].thread
    for turn in ("My number", "And again"):
        await asyncio.gather(*(chat.say(f"{turn} {at}") for at, chat in enumerate(chats)))
    assert len({chat.thread for chat in chats}) == 5 and chats[2].thread == bobs
    for at, chat in enumerate(chats):
        await chat.say("So?")
        assert shown(provider)[::2] == ["Hi", f"My number {at}", f"And again {at}", "So?"]


@pytest.mark.store
async def test_branches_of_one_chat_do_not_see_each_other(client, provider):
    await (chat := Chat(client, user="ana")).say("Hi")
    branches = [Chat(client, *chat.messages, user="ana") for _ in range(3)]
    await asyncio.gather(*(one.say(f"Branch {at}") for at, one in enumerate(branches)))
    assert len({one.thread for one in branches}) == 3
    assert all(request.raw.count(b"Branch") == 1 for request in provider.requests[1:])


@pytest.mark.parametrize("whose", [{"user": "ana"}, {}])
async def test_a_pending_request_is_not_repeated_and_the_next_turn_knows_the_outcome(
    client, provider, first, whose
):
    chat = Chat(client, **whose)
    notice = await chat.say("call refund")
    [approval] = await client.runtime.approvals()
    assert f"{client.live.url}/#/approvals" in notice and approval.id in notice
    assert await chat.regenerate() == notice
    first(*[calls("refund", item=approval.arguments["item"]), "Approved! "] * 2)
    assert approval.id in await chat.say("Yes, approve it")
    await (edited := Chat(client, *chat.messages[:2], **whose)).say("Do approve it")
    assert await client.runtime.approvals(status=None) == [approval] and edited.thread != chat.thread

    await client.runtime.approve(approval.id)
    await client.runtime.wait(approval.run_id)
    await chat.say("Did it work?")
    assert "Receipt 1" in shown(provider) and chat.thread == approval.thread
    await Chat(client, *chat.messages[:2], **whose).say("And now?")
    assert shown(provider)[1].endswith("Done.")
    assert (await Chat(client, **whose).say("call refund")).startswith("Done.\n\n[This is the answer")
    assert len(client.paid) == len(await client.runtime.approvals(status=None)) == 1


async def test_a_chat_that_came_with_its_history_keeps_it_through_an_approval(client, provider, first):
    chat = Chat(client, user("I am Ana."), assistant("Hello."))
    await chat.say("call refund")
    [approval] = await client.runtime.approvals()
    for text in ("Yes, approve it", "Please"):
        first(calls("refund", item=approval.arguments["item"]))
        assert approval.id in await chat.say(text) and shown(provider)[0] == "I am Ana."
    await client.runtime.approve(approval.id)
    await client.runtime.wait(approval.run_id)
    for text in ("Did it work?", "Sure?"):
        await chat.say(text)
        assert shown(provider)[0] == "I am Ana." and shown(provider)[3].endswith("ended.]\n\nDone.")
    assert len(client.paid) == len(await client.runtime.approvals(status=None)) == 1


async def test_a_request_with_other_arguments_warns_its_approver(client, first):
    await (chat := Chat(client, user="ana")).say("call refund")
    first(calls("refund", item="The same, in other words"))
    await chat.say("Yes, approve it")
    warned = ["may be the same request" in one.why for one in await client.runtime.approvals()]
    assert warned == [True, False]


async def test_no_branch_of_responses_asks_again_for_what_waits(client, provider, first):
    async def after(response, text):
        first(calls("refund", item=approval.arguments["item"]))
        return await client.responses.create(model="till", input=text, previous_response_id=response.id)

    waiting = await client.responses.create(model="till", input="call refund")
    [approval] = await client.runtime.approvals()
    on_thread, branch = await after(waiting, "Yes"), await after(waiting, "Do")
    for response in (on_thread, branch):
        await after(response, "Please")
        last = await after(await after(response, "Now"), "Well?")
        assert approval.id in last.output_text
    assert await client.runtime.approvals(status=None) == [approval]
    await client.runtime.approve(approval.id)
    await client.runtime.wait(approval.run_id)
    await client.responses.create(model="till", input="So?", previous_response_id=last.id)
    assert b"has since ended" in provider.requests[-1].raw


async def test_with_no_user_an_opening_gets_no_answer_to_what_another_added(client, first):
    first(calls("ask_user", question="Which card?"), calls("refund", item="card 4242"), "Sent to card 4242.")
    await (chat := Chat(client)).say("Refund me")
    await chat.say("4242")
    [approval] = await client.runtime.approvals()
    await client.runtime.approve(approval.id)
    await client.runtime.wait(approval.run_id)
    assert await Chat(client).say("Refund me") == "Echo Refund me"


async def test_a_workflow_has_no_model_for_a_format(start):
    @workflow
    async def shout(flow: Flow, input: str) -> str:
        return input.upper()

    app = await (await start(shout)).client()
    made = (
        await app.post("/v1/responses", json={"model": "shout", "input": "a", "instructions": "b"})
    ).json()
    assert (made["output"][0]["content"][0]["text"], made["rondel"]["ignored"]) == ("A", ["instructions"])
    refused = await app.post("/v1/responses", json={"model": "shout", "input": "a", "tool_choice": "none"})
    assert refused.json()["error"]["param"] == "tool_choice"


async def test_one_persons_pending_request_is_not_anothers(client):
    for who in ({"user": "ana"}, {"user": "ana", "extra_headers": {"X-User": "bob"}}):
        await Chat(client, **who).say("call refund")
    for name in ("Cy", "Di"):
        await Chat(client, {"role": "system", "content": f"This is {name}."}).say("call refund")
    assert [one.user for one in await client.runtime.approvals()] == [None, None, "bob", "ana"]


async def test_only_a_service_key_names_the_user_in_the_header(client):
    body = {"model": "till", "input": "Hi"}
    for caller, expected in (
        (client.live.client("user", user="ana"), "ana"),
        (client.live.client("admin"), None),
    ):
        made = await (await caller).post("/v1/responses", json=body, headers={"X-User": "bob"})
        assert (await client.runtime.get(made.json()["id"])).user == expected


async def test_regenerate_writes_anew_but_pays_once(client, provider, first):
    await (chat := Chat(client, user="ana")).say("Hi")
    earlier = chat.thread
    await chat.say("A poem")
    first("Another.")
    assert await chat.regenerate() == "Another." and shown(provider) == ["Hi", "Echo Hi", "A poem"]
    first(calls("charge", item="x"), error(401, "Down."))
    with pytest.raises(openai.InternalServerError):
        await chat.say("Pay")
    assert await chat.regenerate() == "Done."
    assert "Nothing was done again" in await chat.regenerate() and chat.last.rondel["repeated"]
    assert (client.paid, chat.thread) == (["x"], earlier) and "Echo A poem" not in shown(provider)
    await chat.say("Thanks")
    assert chat.thread == earlier


@pytest.mark.parametrize("stream", [False, True])
async def test_the_next_message_answers_a_question(client, provider, first, stream):
    first(*(Says("I see.", [("ask_user", {"question": text})]) for text in ("Which?", "How many?")))
    messages, said = [], []
    for text in ("Paint", "Red", "Two", "Thanks"):
        messages.append(user(text))
        made = await client.chat.completions.create(model="till", messages=messages, stream=stream)
        parts = [one.choices[0].delta async for one in made] if stream else [made.choices[0].message]
        said.append("".join(part.content or "" for part in parts))
        messages.append(assistant(said[-1]))
    assert "Which?" in said[0] and "How many?" in said[1] and said[2:] == ["Done.", "Echo Thanks"]
    last, asking = await client.runtime.runs()
    assert last.thread == asking.thread and b"Red" in provider.requests[-1].raw


def charging_after(go):
    call = {"index": 0, "id": "c", "function": {"name": "charge", "arguments": '{"item": "x"}'}}
    return Raw([sse(chunk(content="One moment. ")), go, sse(chunk(tool_calls=[call]), chunk("tool_calls"))])


@pytest.mark.parametrize("then", ["plain client", "no repeat", "repeat", "server stops"])
async def test_a_closed_stream_cancels_its_run_unless_a_repeat_joins(
    client, provider, first, monkeypatch, then
):
    monkeypatch.setattr(leaving, "SECONDS_TO_REJOIN", 60 if then == "repeat" else 0.5)
    first(charging_after(go := threading.Event()))
    app, body = await client.live.client(), {"model": "till", "messages": [user("Pay")], "stream": True}
    headers = {} if then == "plain client" else {"x-stainless-retry-count": "0"}
    async with app.stream("POST", "/v1/chat/completions", json=body, headers=headers) as response:
        id = response.headers["x-rondel-run"]
        await until(lambda: provider.requests)
        if then == "server stops":
            client.live.api.let_go()
            await response.aread()
    await until(lambda: not client.live.api.held)
    go.set()
    if then == "repeat":
        again = await app.post("/v1/chat/completions", json=body, headers={"x-stainless-retry-count": "1"})
        assert again.headers["x-rondel-run"] == id and "Done." in again.text
    outcome = (await client.runtime.wait(id)).status, client.paid
    assert outcome == (("done", ["x"]) if then in ("repeat", "server stops") else ("cancelled", []))


@pytest.mark.store
@pytest.mark.parametrize("comes_back", [False, True])
async def test_a_separate_worker_starts_no_call_while_a_repeat_may_come(
    start, provider, first, db, monkeypatch, comes_back
):
    monkeypatch.setattr(leaving, "SECONDS_TO_REJOIN", 60 if comes_back else 2)
    paid = []

    def charge(item: str) -> None:
        """Move money."""
        paid.append(item)

    till = Agent("till", model=provider.model(), tools=[charge])
    live = await start(till, runtime={"worker": False})
    first(charging_after(go := threading.Event()))
    app, body = await live.client(), {"model": "till", "messages": [user("Pay")], "stream": True}
    headers = {"Idempotency-Key": "one"}
    async with Runtime([till], db=db):
        async with app.stream("POST", "/v1/chat/completions", json=body, headers=headers) as response:
            id = response.headers["x-rondel-run"]
            await until(lambda: provider.requests)
        await until(lambda: sql(db, "SELECT 1 FROM firings WHERE source = ?", f"chat:held:{id}"))
        go.set()
        if comes_back:
            assert "Done." in (await app.post("/v1/chat/completions", json=body, headers=headers)).text
        outcome = (await live.runtime.wait(id)).status, paid
    assert outcome == (("done", ["x"]) if comes_back else ("cancelled", []))


@pytest.mark.store
async def test_responses_follow_one_another_and_branch(client, provider):
    def create(input, **more):
        return client.responses.create(model="till", input=input, **{"user": "ana"} | more)

    look = user([{"type": "input_text", "text": "One"}, {"type": "input_image", "image_url": IMAGE}])
    first = await create([look], instructions="Rhyme.")
    Response.model_validate(first.to_dict())
    second = await create("Two", previous_response_id=first.id)
    assert second.rondel["thread"] == first.rondel["thread"] and b"Rhyme" not in provider.requests[-1].raw
    other = await create("Deux", previous_response_id=first.id)
    sent = provider.requests[-1].raw
    assert other.rondel["thread"] != first.rondel["thread"]
    assert b"One" in sent and IMAGE.encode() in sent and b"Two" not in sent
    with pytest.raises(openai.NotFoundError, match="no response"):
        await create("Hi", previous_response_id=first.id, user="bob")
    with pytest.raises(openai.NotFoundError, match="no response"):
        await create([{"type": "item_reference", "id": first.output[0].id}, user("Hi")], user="bob")
    for _ in range(2):
        assert (await create("call charge", conversation="named")).rondel["thread"] == "named"
    assert len(client.paid) == 2


@pytest.mark.slow
async def test_a_responses_stream_has_openais_types_and_its_outcome_can_be_read_later(client):
    app = await client.live.client()
    sent = events_in(
        await app.post("/v1/responses", json={"model": "till", "input": "call refund", "stream": True})
    )
    *_, completed = [TypeAdapter(ResponseStreamEvent).validate_python(event) for event in sent]
    assert [event["sequence_number"] for event in sent] == [*range(len(sent))]
    assert "approval of refund" in completed.response.output_text
    await client.runtime.approve(completed.response.rondel["approvals"][0]["id"])
    await client.runtime.wait(completed.response.id)
    assert (await client.responses.retrieve(completed.response.id)).output_text == "Done."
