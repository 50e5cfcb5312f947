"""A workflow is triggered, delivered, charted and erased as an agent is, and the invoices template works."""

import hmac
import json
import re
import shlex
import sqlite3
from contextlib import closing, suppress
from itertools import combinations

import pytest
from pydantic import BaseModel

from rondel import Agent, Client, Conflict, File, OutcomeUnknown, Runtime, Trigger, tool, workflow
from rondel.config import Config
from rondel.evaluation import files as eval_files
from rondel.evaluation.runner import Variant, evaluate
from rondel.replay import fork
from rondel.service.operating import charts
from rondel.testing import ScriptedModel
from rondel.trace.chart import diagrams, files

from helpers.flows import finish
from helpers.running import sql, stored_bytes, until
from helpers.server import live


class Order(BaseModel):
    item: str


@tool(effect="read")
async def echo(text: str) -> str:
    return text


async def pack(flow, input: Order) -> Order:
    await flow.sleep(0.01)
    return Order(item=await flow.step(echo, text=input.item))


async def test_http_a_webhook_a_tick_a_row_and_a_client_start_it_and_only_its_result_is_delivered(db):
    delivered = []
    packing = workflow(pack, deliver=[lambda run, ctx: delivered.append((run.status, run.output))])
    triggers = [
        Trigger("hook", agent="pack", webhook="github", secret="s" * 32),
        Trigger("tick", agent="pack", cron="* * * * * *", input='{"item": "tick"}'),
    ]
    async with live([packing], db=db, triggers=triggers) as server:
        client, body = await server.client(), b'{"item": "hook"}'
        signed = {"X-Hub-Signature-256": f"sha256={hmac.new(b's' * 32, body, 'sha256').hexdigest()}"}
        assert (await client.post("/v1/runs", json={"input": {"item": "http"}})).is_success
        assert (await client.post("/hooks/hook", content=body, headers=signed)).is_success
        Client(db).submit("pack", Order(item="client"))
        sql(db, "INSERT INTO inbox (agent, input) VALUES ('pack', ?)", '{"item": "row"}')
        ways = {"http", "hook", "tick", "row", "client"}
        await until(lambda: {order.item for _, order in delivered} == ways)
    assert {status for status, _ in delivered} == {"done"}


async def test_a_customer_cannot_say_that_their_payment_did_not_happen(db):
    def refund():
        raise OutcomeUnknown("the line dropped")

    @workflow(on_unknown="ask")
    async def job(flow, input):
        await flow.step(refund)

    async with live([job], db=db) as server:
        ana, staff = await server.client("user", user="ana"), await server.client("admin")
        run = (await ana.post("/v1/runs", json={"input": "go", "wait": True})).json()
        [question] = await server.runtime.questions()
        assert "questions" not in run and (await ana.get("/v1/questions")).json()["items"] == []
        assert (await ana.post(f"/v1/questions/{question.id}", json={"answer": "no"})).status_code == 403
        assert (
            await staff.post(f"/v1/questions/{question.id}", json={"answer": "yes", "user": "ana"})
        ).is_success


@pytest.mark.store
async def test_erasure_reaches_arguments_values_and_files_and_the_chart_is_still_drawn(db):
    @workflow
    async def job(flow, input):
        flow.now()
        await flow.step(echo, text=flow.files[0].data.decode())
        return input == "wait" and await flow.ask("Is kumquat right?")

    async with Runtime([job], db=db) as runtime:
        for input in ("end", "wait"):
            run = await runtime.run(job, input, user="ana", files=[File(b"kumquat", "text/plain")])
        assert b"kumquat" in stored_bytes(db)
        await runtime.records.erase(user="ana")
        assert b"kumquat" not in stored_bytes(db)
        assert "echo>Question" in ways(await drawn(runtime, run))


async def drawn(runtime, run):
    chart = await charts.load(runtime, await charts.find(runtime, run.id, None, None), "service")
    for one, other in combinations(chart["nodes"], 2):
        assert abs(one["x"] - other["x"]) >= one["w"] or abs(one["y"] - other["y"]) >= one["h"]
    assert all(0 <= x <= chart["frame"]["width"] for edge in chart["edges"] for x, _ in edge["points"])
    assert diagrams.workflow(chart) and files.html(chart)
    return chart


def ways(chart):
    titles = {node["id"]: node["title"] for node in chart["nodes"]}
    return {f"{titles[edge['from']]}>{titles[edge['to']]}" for edge in chart["edges"]}


async def test_the_chart_has_steps_branches_waits_and_a_link_to_each_agent(db):
    writer = Agent("writer", model=ScriptedModel(["Hi."]))

    @workflow(agents=[writer])
    async def job(flow, input):
        await flow.gather(flow.run(writer, "Write."), flow.sleep(0.01))
        await flow.step(tool(echo, approval=True), text="<b>")
        await flow.ask("Good?")

    async with Runtime([job], db=db) as runtime:
        run = await runtime.run(job, "go")
        assert any(visit["tone"] == "active" for visit in (await drawn(runtime, run))["details"])
        chart = await drawn(runtime, await finish(runtime, run))
        [link] = [visit["run"] for visit in chart["details"] if "run" in visit]
        assert (await runtime.get(link)).agent == "writer"
        with pytest.raises(Conflict, match="no pass to fork at"):
            await fork(runtime, run.id, at=1)
    assert ways(chart) == {
        *("Trigger>Gather", "Gather>writer", "Gather>Sleep", "writer>Join", "Sleep>Join"),
        *("Join>Approval", "Approval>echo", "echo>Question", "Question>Reply"),
    }
    assert "Approval<br>approved" in diagrams.mermaid(chart) and ">writer</text>" in files.svg(chart)


async def test_the_time_of_a_failed_step_is_marked_and_a_step_that_never_ran_has_none(db):
    @tool(effect="read")
    def fetch() -> str:
        raise OSError("The portal is down.")

    @workflow
    async def job(flow, input):
        with suppress(Exception):
            await flow.step(fetch)
        await flow.step(tool(echo, approval=True), text="x")

    async def bars():
        return [(bar["label"], bar["kind"]) for bar in (await drawn(runtime, run))["waterfall"]["bars"]]

    async with Runtime([job], db=db) as runtime:
        run = await runtime.run(job, "go")
        assert await bars() == [("fetch", "failed"), ("Approval", "wait")]
        await runtime.deny(run.approvals[0].id)
        await runtime.wait(run.id, until="ended")
        assert await bars() == [("fetch", "failed"), ("Approval", "wait")]


async def test_a_sleep_among_the_other_steps_keeps_its_time(db):
    @workflow
    async def job(flow, input):
        for n in range(24):
            await flow.step(tool(echo, name=f"echo_{n}"), text="x")
        await flow.sleep(0.3)

    async with Runtime([job], db=db) as runtime:
        run = await runtime.wait((await runtime.submit(job, "go")).id, until="ended")
        last = (await drawn(runtime, run))["waterfall"]["bars"][-1]
    assert last["label"] == "other steps" and last["seconds"] >= 0.25


@pytest.mark.slow
async def test_a_long_runs_chart_stays_small_and_still_shows_its_one_failure(db):
    @tool(effect="read")
    async def divide(n: int) -> float:
        return 1 / (n - 100)

    @workflow
    async def job(flow, input):
        await flow.gather(*(flow.step(divide, n=n) for n in range(300)), return_exceptions=True)
        for n in range(200):
            await flow.step(echo, text=str(n))

    async with Runtime([job], db=db) as runtime:
        chart = await drawn(runtime, await runtime.run(job, "go"))
    assert ways(chart) == {
        "Trigger>Gather",
        "Gather>divide",
        "divide>Join",
        "Join>echo",
        "echo>echo",
        "echo>Reply",
    }
    assert len(chart["details"]) < 250 and sum(visit["tone"] == "failed" for visit in chart["details"]) == 1
    mermaid = diagrams.mermaid(chart)
    assert re.search("divide<br>1 failed.*<br>300 times", mermaid) and "200 times" in mermaid


@pytest.mark.no_replay("An eval stores nothing.")
async def test_an_eval_runs_no_write_step_and_types_its_stand_in(project, provider):
    tools = """
        from pydantic import BaseModel
        from rondel import workflow

        class Receipt(BaseModel):
            number: int

        def pay() -> Receipt:
            did("pay")

        def unlisted():
            did("unlisted")

        @workflow(tools=[pay])
        async def job(flow, input):
            return f"Receipt {(await flow.step(pay if input == 'pay' else unlisted)).number}"
    """
    project.write("[workflows.job]\nfunction = 'tools.py:job'", tools=tools)
    cases = [
        {"name": input, "input": input, "expect": {"contains": "Receipt 7"}} for input in ("pay", "other")
    ]
    suite = {"agent": "job", "defaults": {"stand_ins": {"pay": {"returns": {"number": 7}}}}, "cases": cases}
    (path := project.folder / "eval.yaml").write_text(json.dumps(suite))
    [score] = await evaluate(eval_files.read(path), [Variant("", Config.read(project.config), None)])
    assert score.trials[0].problems == [] and "it was not run" in str(score.trials[1].problems)
    assert project.effects == []


def extraction(request):
    """What a model that reads well would say, from the text of the PDF that it was sent."""
    text = request.messages[-1]["content"]
    *lines, (_, total) = re.findall(r"([A-Z][a-z ]+?)\W+(\d+\.\d\d)", text)
    return json.dumps(
        {
            "vendor": re.search("Acme Supplies|Birch & Co", text)[0],
            "number": re.search(r"Invoice (\S+)", text)[1],
            "lines": [{"description": what, "amount": amount} for what, amount in lines],
            "total": total,
        }
    )


def invoices(project, provider):
    """Makes the template's project, and gives the commands that it says to try."""
    said = project.rondel("init", "--template", "invoices").stdout
    provider.answer = extraction
    model = f"[models.main]\nname = 'openai-chat:stand-in'\nbase_url = '{provider.url}'\n"
    model += "price = { input = 1, output = 1 }"
    settings = re.sub("# model = .*", "model = 'main'", project.config.read_text())
    project.config.write_text(f"{settings}\n{model}")
    return [shlex.split(line, comments=True) for line in re.findall("(?m)^  rondel (.*)", said)]


@pytest.mark.slow
def test_the_invoices_templates_first_steps_pay_refuse_and_ask_and_none_fails(project, provider):
    check, batch, approvals = invoices(project, provider)

    def statuses():
        rows = (project.folder / "results.jsonl").read_text().splitlines()
        return [json.loads(row)["status"] for row in rows]

    project.rondel(*check)
    project.rondel(*batch, code=4)
    assert statuses() == ["done", "refused", "waiting"]
    project.rondel("approvals", "approve", re.search(r"apr_\w+", project.rondel(*approvals).stdout)[0])
    project.rondel(*batch, code=4)
    assert statuses() == ["done", "refused", "done"]


@pytest.mark.slow
def test_the_invoices_template_checks_asks_above_an_amount_and_pays_once(project, provider):
    invoices(project, provider)

    def pay(name, code):
        return project.json("run", "--agent", "invoice", "--file", f"inbox/{name}.pdf", "", code=code)

    assert pay("acme-1041", 0)["output"]["amount"] == "144.00"
    assert "already paid" in pay("acme-1041", 1)["error"]
    assert pay("acme-1042", 4)["error"] == "The lines of A-1042 add up to 96.00, and its total is 196.00."
    large = pay("birch-77", 3)
    project.rondel("approvals", "approve", large["approvals"][0]["id"])
    project.rondel("worker", "--until-idle")
    assert re.search(r"return +3 ok: .*\"receipt\": 2", project.rondel("runs", "show", large["id"]).stdout)
    with closing(sqlite3.connect(project.folder / "ledger.db")) as ledger:
        paid = ledger.execute("SELECT number, amount FROM payments").fetchall()
    assert paid == [("A-1041", "144.00"), ("B-77", "2400.00")]


@pytest.mark.slow
def test_the_command_says_why_a_run_is_held_and_leaves(project):
    def deploy(step):
        tools = f"""
            def pay(amount: int): did('paid')
            async def job(flow, input):
                await flow.step(pay, amount={step})
                await flow.ask('More?')
        """
        project.write("[workflows.job]\nfunction = 'tools.py:job'", tools=tools)

    deploy(5)
    run = project.json("run", "--agent", "job", "--key", "once", "Go", code=3)
    project.rondel("questions", "answer", run["questions"][0]["id"], "No")
    deploy(500)
    held = project.rondel("run", "--agent", "job", "--key", "once", "Go", code=3)
    assert "queued: It is held until a worker's code matches" in held.stderr
    assert project.effects == ["paid"]
