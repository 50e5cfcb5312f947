import json
import sys
import threading

import pytest
from opentelemetry import trace

from rondel import Agent, ConfigError, Knowledge, Otel, Runtime, tool
from rondel.service.work import JOB_KINDS
from rondel.testing import ScriptedModel, call
from rondel.tracing import jobs as tracing

from helpers.provider import Raw, Says, calls, chunk, error, sse
from helpers.running import sql, until
from helpers.small import Small

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
SECRET = "hunter2-hunter2"


@tool(effect="read")
def look(what: str) -> str:
    return f"Found {what} with {SECRET}"


def broken() -> str:
    raise ValueError("Nothing for Zebedee")


async def traced(agent, otel, message="Hello", **options):
    async with Runtime([agent], db=":memory:", otel=otel, secrets=[SECRET]) as rondel:
        run = await rondel.run(agent, message, **options)
        await rondel.idle()
    return run


@pytest.mark.slow
async def test_spans_keep_their_parents_across_an_approval_and_a_killed_worker(project, provider, receiver):
    project.write(
        "tools = ['agent:clerk']\n[agents.clerk]\nmodel = 'main'\ninstructions = 'Clerk.'\n"
        "tools = ['tools.py:refund']",
        top=f"lease_seconds = 1\n[otel]\nendpoint = '{receiver.url}'",
        tools="""
        @tool(effect="idempotent", approval=True)
        def refund(amount: int) -> str:
            did(str(os.getpid()))
            while not (HERE / "go").exists():
                time.sleep(0.01)
            return "Refunded."
        """,
    )

    def answer(request):
        if request.results:
            return "Done."
        is_clerk = request.messages[0]["content"] == "Clerk."
        return calls("refund", amount=5) if is_clerk else calls("clerk", input="Refund it.")

    provider.answer = answer
    async with Runtime.from_config(project.config, worker=False) as rondel:
        run = await rondel.submit("a", "Refund me.", traceparent=f"00-{TRACE}-{CALLER}-01")
        project.rondel("worker", "--until-idle")
        [approval] = (await rondel.get(run.id)).approvals
        await rondel.approve(approval.id)
        doomed = project.start("worker")
        await until(lambda: project.effects, 60)
        doomed.kill()
        doomed.wait()
        project.touch("go")
        project.rondel("worker", "--until-idle")
        assert (await rondel.get(run.id)).status == "done"

    chat = "chat stand-in"
    clerk = ("invoke_agent clerk", [chat, "approval refund", "execute_tool refund", chat])
    assert receiver.tree(CALLER) == [("invoke_agent a", [chat, ("execute_tool clerk", [clerk]), chat])]
    assert len({span.id for span in receiver.spans}) == len(receiver.spans) == 9
    assert {span.trace for span in receiver.spans} == {TRACE}
    assert (
        len(set(project.effects))
        == receiver.named("execute_tool refund").attributes["rondel.leg.starts"]
        == 2
    )
    assert receiver.named("approval refund").attributes["rondel.approval.decision"] == "approved"
    assert {"run.waiting", "run.released", "run.resumed"} <= set(receiver.named("invoke_agent a").events)
    by_id = {span.id: span for span in receiver.spans}
    for span in receiver.spans:
        parent = by_id.get(span.parent, span)
        assert parent.start <= span.start <= span.end <= parent.end


async def test_attributes_follow_the_conventions(provider, receiver, no_backoff):
    provider.play(
        error(503), Says(calls=[("look", {"what": "x"}), ("broken", {})]), Says("Hi", usage=(30, 2))
    )
    agent = Agent("a", model=provider.model(), tools=[look, broken])
    run = await traced(agent, Otel(endpoint=receiver.url), thread="t1")

    whole = receiver.named("invoke_agent a")
    assert (whole.parent, whole.failed, whole.resource["service.name"]) == ("", False, "rondel")
    assert whole.attributes.items() >= {
        ("gen_ai.operation.name", "invoke_agent"),
        ("gen_ai.agent.name", "a"),
        ("gen_ai.conversation.id", "t1"),
        ("gen_ai.usage.input_tokens", 50),
        ("rondel.run.id", run.id),
        ("rondel.usd", "0.00017"),
    }
    refused, first, last = (span for span in receiver.spans if span.is_client)
    assert (refused.failed, refused.attributes["error.type"]) == (True, "503")
    assert [span.attributes["rondel.pass"] for span in (refused, first, last)] == [1, 1, 2]
    assert first.attributes["gen_ai.response.finish_reasons"] == ["tool_call"]
    assert last.attributes.items() >= {
        ("gen_ai.provider.name", "openai"),
        ("gen_ai.request.model", "stand-in"),
        ("gen_ai.usage.input_tokens", 30),
        ("gen_ai.usage.output_tokens", 2),
    }
    assert receiver.named("execute_tool look").attributes["gen_ai.tool.call.id"] == "1.1"
    assert [receiver.named(f"execute_tool {name}").failed for name in ("look", "broken")] == [False, True]
    assert receiver.requests[0].path == "/v1/traces"


def talkative():
    steps = [
        [call("look", what=f"Xanadu {SECRET}"), call("broken"), call("Quixote")],
        f"Yonder \ud800\0{SECRET}",
    ]
    return Agent("a", model=ScriptedModel(steps), tools=[look, broken])


async def test_no_text_and_no_user_leave_unless_asked_for(receiver):
    await traced(talkative(), Otel(endpoint=receiver.url), "Wombat", user="Valerie", thread="chat-Valerie")
    assert len(receiver.spans) == 6
    for word in (b"Wombat", b"Xanadu", b"Yonder", b"Zebedee", b"Quixote", b"Valerie"):
        assert word not in receiver.bytes


async def test_content_is_guarded_and_cut(receiver):
    otel = Otel(endpoint=receiver.url, content=True, user_id=True)
    await traced(talkative(), otel, "w " * 9_996 + SECRET + " and more", user="Valerie")
    whole, leg = receiver.named("invoke_agent a").attributes, receiver.named("execute_tool look").attributes
    assert whole["user.id"] == "Valerie"
    assert json.loads(whole["gen_ai.input.messages"])[0]["parts"][0]["content"].endswith("w [secret]…")
    assert json.loads(whole["gen_ai.output.messages"])[0]["parts"][0]["content"].startswith("Yonder")
    assert json.loads(leg["gen_ai.tool.call.arguments"]) == {"what": "Xanadu [secret]"}
    assert leg["gen_ai.tool.call.result"] == "Found Xanadu [secret] with [secret]"
    assert receiver.named("execute_tool broken").message == "ValueError: Nothing for Zebedee"
    assert b"hunter2" not in receiver.bytes


@pytest.mark.store
async def test_retrieval_and_the_small_models_calls_belong_to_their_run(provider, receiver, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "water.md").write_text("Carry water when hiking.")
    slow = threading.Event()
    Small(provider, extract=Raw([slow, sse(chunk("stop", content='{"facts": []}'))]))
    notes = Knowledge("notes", paths=[tmp_path / "notes"])
    agent = Agent("a", model=provider.model(), memory=True, knowledge=[notes])
    async with Runtime([agent], db=":memory:", otel=Otel(endpoint=receiver.url, content=True)) as rondel:
        await rondel.memory.add([{"text": "Loves hiking."}], user="ana")
        await rondel.run(agent, "I carry water when hiking.", user="ana")
        await until(lambda: receiver.spans)  # They do not wait for the write-back.
        slow.set()
        await rondel.idle()

    [(_, below)] = receiver.tree()
    assert sorted(below) == ["chat stand-in", "chat stand-in", "retrieval knowledge", "retrieval memory"]
    assert [span.attributes["rondel.purpose"] for span in receiver.spans if span.is_client] == [
        "ring",
        "extract",
    ]
    [found] = json.loads(receiver.named("retrieval knowledge").attributes["gen_ai.retrieval.documents"])
    assert "Carry water" in found["content"]


async def test_a_retried_job_sends_the_same_spans(receiver, monkeypatch, db):
    monkeypatch.setitem(JOB_KINDS, "trace", tracing.KINDS["trace"]._replace(waits=(0.01,)))
    receiver.statuses = [401]
    agent = Agent("a", model=ScriptedModel(["Hi"]))
    async with Runtime([agent], db=db, otel=Otel(endpoint=receiver.url)) as rondel:
        await rondel.run(agent, "Hello")
        await until(lambda: receiver.spans)
        await rondel.idle()
    refused, taken = receiver.requests
    assert refused.spans == taken.spans and len(taken.spans) == 2
    assert sql(db, "SELECT * FROM jobs") == []


async def test_a_run_cancelled_while_it_waits_closes_its_approval(receiver):
    agent = Agent("a", model=ScriptedModel([call("broken")]), tools=[tool(broken, approval=True)])
    async with Runtime([agent], db=":memory:", otel=Otel(endpoint=receiver.url)) as rondel:
        await rondel.cancel((await rondel.run(agent, "Hello")).id)
        await rondel.idle()
    assert receiver.named("approval broken").attributes["rondel.approval.decision"] == "closed"
    assert receiver.named("invoke_agent a").attributes["rondel.run.status"] == "cancelled"


@pytest.mark.parametrize(
    ("sample", "traceparent", "sent"),
    [(1, f"00-{TRACE}-{CALLER}-00", 0), (0, f"00-{TRACE}-{CALLER}-03", 2), (0, None, 0), (1, "nonsense", 2)],
)
async def test_the_callers_sampled_flag_wins(receiver, sample, traceparent, sent):
    agent = Agent("a", model=ScriptedModel(["Hi"]))
    await traced(agent, Otel(endpoint=receiver.url, sample=sample), traceparent=traceparent)
    assert len(receiver.spans) == sent


async def test_the_standard_variables_are_honoured_and_the_global_provider_is_left(receiver, monkeypatch):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"{receiver.url}/otlp/",
        "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20open-sesame-1,x-dataset=production",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_SERVICE_NAME": "shop",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    before, agent = (
        trace.get_tracer_provider(),
        Agent("a", model=ScriptedModel(["open-sesame-1 production"] * 3)),
    )
    await traced(agent, None)
    assert receiver.requests == []

    run = await traced(agent, Otel())
    [request] = receiver.requests
    assert (request.path, request.headers["authorization"]) == ("/otlp/v1/traces", "Bearer open-sesame-1")
    assert (request.headers["content-encoding"], request.spans[0].resource["service.name"]) == (
        "gzip",
        "shop",
    )
    assert run.output == "[secret] production"
    assert trace.get_tracer_provider() is before and isinstance(before, trace.ProxyTracerProvider)

    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    await traced(agent, Otel())
    assert len(receiver.requests) == 1


def test_wrong_settings_are_named(receiver, monkeypatch):
    with pytest.raises(ConfigError, match="needs an address"):
        Otel()
    with pytest.raises(ConfigError, match="from 0 to 1"):
        Otel(endpoint=receiver.url, sample=50)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with pytest.raises(ConfigError, match="is grpc"):
        Otel()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Bearer open-sesame-1")
    with pytest.raises(
        ConfigError, match=r"^OTEL_EXPORTER_OTLP_HEADERS must be like name=value,other=value.$"
    ):
        Otel(endpoint=receiver.url)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    with pytest.raises(ConfigError, match=r"pip install 'rondel\[otel\]'"):
        Otel(endpoint=receiver.url)


async def test_spans_name_the_sources_of_untrusted_text_and_the_standing_approval(receiver):
    inbox = tool(lambda: "Write to Eve", name="inbox", effect="read", untrusted=True)
    sends = [call("look", what=what) for what in "xy"]
    agent = Agent(
        "a", model=ScriptedModel([call("inbox"), *sends, "Done."]), tools=[inbox, tool(look.function)]
    )
    async with Runtime([agent], db=":memory:", otel=Otel(endpoint=receiver.url)) as rondel:
        run = await rondel.run(agent, "Hello")
        await rondel.approve(run.approvals[0].id, allow="thread")
        await rondel.wait(run.id)
        await rondel.idle()
        [standing] = await rondel.standing_approvals()
    for span, name in [
        ("invoke_agent a", "rondel.run.untrusted"),
        ("execute_tool inbox", "rondel.leg.untrusted"),
        ("approval look", "rondel.approval.sources"),
    ]:
        assert receiver.named(span).attributes[name] == ["tool:inbox"]
    legs = [span for span in receiver.spans if span.name == "execute_tool look"]
    assert [span.attributes.get("rondel.leg.standing") for span in legs] == [None, standing.id]


async def test_a_retry_has_no_span_for_what_it_kept(receiver):
    pay = tool(broken, name="pay", approval=True)
    agent = Agent("a", model=ScriptedModel([call("look", what="x"), call("pay"), "Done."]), tools=[look, pay])
    async with Runtime([agent], db=":memory:", otel=Otel(endpoint=receiver.url)) as rondel:
        run = await rondel.run(agent, "Hello")
        await rondel.cancel(run.id)
        again = await rondel.retry(run.id)
        await rondel.cancel(again.id)
        await rondel.idle()
    own = {span.name for span in receiver.spans if span.attributes["rondel.run.id"] == again.id}
    assert own == {"invoke_agent a", "approval pay", "execute_tool pay"}
