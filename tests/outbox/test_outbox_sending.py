import asyncio
import functools
import json
import socket
import time
from email.utils import formatdate

import pytest
from pydantic import BaseModel
from standardwebhooks import WebhookVerificationError

from rondel import Agent, ConfigError, NotFound, Runtime, tool
from rondel.outbox import jobs as outbox
from rondel.service.operating.deliveries import resend_all
from rondel.service.work import JOB_KINDS
from rondel.store.work import deliveries
from rondel.store.work.deliveries import DeliveryFilter
from rondel.testing import ScriptedModel, call

from helpers.running import sql, until

TOKEN = "T0KEN1234567890abcdef"


def agent(*deliver, says=("Done.",), **more):
    return Agent("a", model=ScriptedModel(says), deliver=deliver, **more)


def listed(rondel, **where):
    return rondel._db.read(deliveries.search, DeliveryFilter(**where), 100)


async def failed(rondel):
    await until(lambda: listed(rondel, status="failed"))
    [one] = await listed(rondel, status="failed")
    return one


@tool(approval=True)
def refund(note: str) -> str:
    """Send money back."""
    return "Refunded."


async def test_a_result_is_the_runs_json_and_the_library_verifies_it(receiver, db):
    async with Runtime([agent(receiver.target(), says=["Grüße ✓"])], db=db) as rondel:
        run = await rondel.run("a", "Hi \x00", user="ana")
        await rondel.idle()
    [got] = receiver.got
    assert got.verified() == run.to_json()
    assert (got.headers["rondel-event"], got.headers["content-type"]) == ("run.ended", "application/json")
    with pytest.raises(WebhookVerificationError):
        got.verified("whsec_b3RoZXIgc2VjcmV0")
    assert sql(db, "SELECT 1 FROM deliveries") == sql(db, "SELECT 1 FROM jobs") == []


async def test_each_secret_signs_and_a_bare_url_is_unsigned(receiver):
    secrets = [receiver.secret, "b3RoZXIgc2VjcmV0"]
    targets = receiver.target(secret=secrets), f"{receiver.url}/bare"
    async with Runtime([agent(*targets)], db=":memory:") as rondel:
        await rondel.run("a", "Half a pair: \ud83d")
        await rondel.idle()
    [signed], [bare] = receiver.at("/results"), receiver.at("/bare")
    assert [signed.verified(secret) for secret in secrets] == [json.loads(bare.body)] * 2
    assert "webhook-signature" not in bare.headers
    assert signed.id != bare.id


@pytest.mark.parametrize("secret", ["s3cret-value", "Grüße an alle", "0123abcd" * 8])
async def test_a_plain_secret_signs_with_its_own_bytes(receiver, secret):
    async with Runtime([agent(receiver.target(secret=secret))], db=":memory:") as rondel:
        run = await rondel.run("a", "Hi")
        await rondel.idle()
    assert receiver.got[0].verified(secret.encode())["id"] == run.id


async def test_runs_that_fail_or_are_refused_are_delivered_too(receiver):
    async with Runtime([agent(receiver.target(), says=[], max_input_chars=5)], db=":memory:") as rondel:
        ended = [await rondel.run("a", message) for message in ("Hi", "Far too long")]
        await rondel.idle()
    assert {got.verified()["id"]: got.verified()["status"] for got in receiver.got} == {
        ended[0].id: "failed",
        ended[1].id: "refused",
    }


async def test_each_approval_request_goes_guarded_to_webhooks_only(receiver):
    called = []
    says = [[call("refund", note="one"), call("refund", note=f"two {receiver.secret}")], "Done."]
    asking = agent(receiver.target(), lambda run, ctx: called.append(run.status), says=says, tools=[refund])
    async with Runtime([asking], db=":memory:") as rondel:
        run = await rondel.run("a", "Refund both")
        await rondel.idle()
        assert {got.headers["rondel-event"] for got in receiver.got} == {"approval.requested"}
        sent = sorted(
            (got.verified() for got in receiver.got), key=lambda one: str(one["approvals"][0]["arguments"])
        )
        assert sent == [
            run.to_json() | {"approvals": [one.to_json()], "waiting_for": [wait.to_json()]}
            for one, wait in zip(run.approvals, run.waiting_for, strict=True)
        ]
        assert receiver.secret not in str(sent)
        assert called == []
        for one in run.approvals:
            await rondel.approve(one.id)
        await rondel.wait(run.id)
        await rondel.idle()
    assert [got.verified()["status"] for got in receiver.got] == ["waiting", "waiting", "done"]
    assert called == ["done"]


async def test_a_sub_agents_request_goes_out_once_as_its_parents(receiver):
    clerk = Agent(
        "clerk",
        description="Refunds.",
        model=ScriptedModel([call("refund", note="x")]),
        tools=[refund],
        deliver=[receiver.target("/clerk")],
    )
    boss = agent(receiver.target(), says=[call("clerk", input="Refund")], tools=[clerk])
    async with Runtime([boss], db=":memory:") as rondel:
        run = await rondel.run("a", "Refund")
        await rondel.idle()
        await rondel.cancel(run.id)
        await rondel.idle()
    asked, ended = (got.verified() for got in receiver.got)
    assert (asked["id"], asked["approvals"]) == (run.id, [run.approvals[0].to_json()])
    assert (ended["id"], ended["status"]) == (run.id, "cancelled")


async def test_only_a_2xx_counts_and_every_try_is_the_same(receiver, waits):
    waits(*[0.01] * 5)
    statuses = iter([500, 307, 404, 429, 204])
    receiver.answer = lambda got: next(statuses)
    async with Runtime([agent(receiver.target())], db=":memory:") as rondel:
        await rondel.run("a", "Hi")
        await until(lambda: len(receiver.got) == 5)
        await rondel.idle()
        assert await listed(rondel) == []
    assert len({(got.path, got.id, got.body, got.verified()["id"]) for got in receiver.got}) == 1


@pytest.mark.parametrize(
    ("asked", "wait"), [("7200", 7200), ("a date", 7200), ("1", 900), ("soon", 900), ("1e12", 86_400)]
)
async def test_retry_after_lengthens_the_wait_for_up_to_a_day(receiver, waits, asked, wait):
    waits(1000)
    receiver.answer = lambda got: 503
    receiver.retry_after = formatdate(time.time() + 7200, usegmt=True) if asked == "a date" else asked
    async with Runtime([agent(receiver.target())], db=":memory:") as rondel:
        await rondel.run("a", "Hi")
        await rondel.idle()
        [delivery] = await listed(rondel)
    assert delivery.next_try_at - delivery.created_at == pytest.approx(wait, abs=150)


def test_the_back_off_starts_at_a_second_and_spans_a_day():
    waits = outbox.KINDS["delivery"].waits
    assert waits[0] == 1
    assert 24 <= sum(waits) / 3600 <= 26


async def test_an_endless_response_is_not_waited_for(receiver):
    receiver.endless = True
    async with Runtime([agent(receiver.target(timeout=600))], db=":memory:") as rondel:
        await rondel.run("a", "Hi")
        await rondel.idle()
        assert (len(receiver.got), await listed(rondel)) == (1, [])


async def test_a_410_stops_it_and_it_can_be_resent(receiver):
    receiver.answer = lambda got: 410
    async with Runtime([agent(receiver.target())], db=":memory:") as rondel:
        run = await rondel.run("a", "Hi", user="ana", tenant="acme")
        one = await failed(rondel)
        assert (one.id, one.run_id, one.user, one.failures) == (receiver.got[0].id, run.id, "ana", 1)
        with pytest.raises(NotFound):
            await rondel._db.write(deliveries.resend, DeliveryFilter(one.id, tenant="globex"))
        receiver.answer = lambda got: 200
        assert (await rondel._db.write(deliveries.resend, DeliveryFilter(one.id))).status == "pending"
        rondel._work.wake()
        await rondel.idle()
        assert await listed(rondel) == []
    assert [(got.id, got.body) for got in receiver.got] == [(one.id, receiver.got[0].body)] * 2


@pytest.mark.parametrize("trouble", ["answered 500", "did not answer", "connection refused", "TLS failed"])
async def test_a_final_failure_says_why_and_shows_no_token(receiver, waits, db, caplog, trouble):
    waits(0.01)
    receiver.answer = receiver.hang if trouble == "did not answer" else lambda got: 500
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1] if trouble == "connection refused" else receiver.server_port
        scheme = "https" if trouble == "TLS failed" else "http"
        url = f"{scheme}://me:hunter2@127.0.0.1:{port}/hook/{TOKEN}?key=short"
        target = receiver.target(url=url, timeout=0.1 if trouble == "did not answer" else 30)
        async with Runtime([sender := agent(target, says=[f"It is {TOKEN}"])], db=db) as rondel:
            await rondel.run("a", "Hi")
            one = await failed(rondel)
    assert trouble in one.error
    assert (one.failures, one.target) == (2, f"{scheme}://127.0.0.1:{port}")
    assert one.id in caplog.text
    shown = f"{one} {caplog.text} {sender.deliver} {sql(db, 'SELECT * FROM deliveries')}"
    assert not [word for word in (TOKEN, "hunter2", "short", receiver.secret) if word in shown]


async def test_a_dead_target_holds_up_no_other(receiver, monkeypatch):
    monkeypatch.setattr(outbox, "_PLACES_PER_TARGET", 2)
    monkeypatch.setattr(outbox, "_PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(outbox, "_PUT_OFF_SECONDS", 0.2)
    monkeypatch.setitem(JOB_KINDS, "delivery", JOB_KINDS["delivery"]._replace(slots=4))
    receiver.answer = lambda got: receiver.hang(got) if got.path == "/dead" else 200
    targets = receiver.target("/dead", timeout=600), receiver.target()
    async with Runtime([agent(*targets, says=["Done."] * 12)], db=":memory:") as rondel:
        await asyncio.gather(*(rondel.run("a", "Hi") for _ in range(12)))
        await until(lambda: len(receiver.at("/results")) == 12 and len(receiver.at("/dead")) == 2)
        assert {one.failures for one in await listed(rondel)} == {0}
        receiver.released.set()
        await until(lambda: len({got.id for got in receiver.at("/dead")}) == 12)


async def test_a_pending_delivery_follows_its_target_through_a_deploy(receiver, waits, db):
    waits()
    receiver.answer = lambda got: 200 if got.path == "/fine" else 503
    fine, down, dropped = (receiver.target(path) for path in ("/fine", "/down", "/dropped"))
    async with Runtime([agent(down, fine, dropped, receiver.target("/typo", name="crm"))], db=db) as rondel:
        await rondel.run("a", "Hi")
        await rondel.idle()
    before = {got.path: got for got in receiver.got}
    receiver.got.clear()
    receiver.answer = lambda got: 200
    rotated = "whsec_b3RoZXIgc2VjcmV0"
    after = agent(
        fine, receiver.target("/crm", name="crm"), receiver.target("/new"), down | {"secret": rotated}
    )
    async with Runtime([after], db=db) as rondel:
        assert len([one async for one in resend_all(rondel, DeliveryFilter(status="failed"), "lead")]) == 3
        rondel._work.wake()
        await rondel.idle()
        assert "not in the agent's `deliver` any more" in (await failed(rondel)).error
    assert {got.path: got.id for got in receiver.got} == {
        "/down": before["/down"].id,
        "/crm": before["/typo"].id,
    }
    assert receiver.at("/down")[0].verified(rotated) == before["/down"].verified()


class Ticket(BaseModel):
    urgent: bool


async def test_functions_get_a_typed_run_and_a_stable_key(waits):
    waits(0.01, 0.01, 0.01)
    seen, tries = [], []

    def plain(run, ctx):
        seen.append((run.output, ctx.user, ctx.run_id, ctx.deps, ctx.context, ctx.idempotency_key))

    async def flaky(run, ctx):
        tries.append(ctx.idempotency_key)
        if len(tries) == 1:
            raise SystemExit
        if len(tries) == 2:
            await asyncio.Event().wait()

    typed = agent(plain, {"function": flaky, "timeout": 0.2}, says=[{"urgent": True}], output=Ticket)
    async with Runtime([typed], db=":memory:", deps="pool") as rondel:
        run = await rondel.run("a", "Hi", user="ana", context={"order": 7})
        await until(lambda: len(tries) == 3)
        await rondel.idle()
        assert await listed(rondel) == []
    [(*told, key)] = seen
    assert told == [Ticket(urgent=True), "ana", run.id, "pool", {"order": 7}]
    assert len(set(tries)) == 1
    assert key != tries[0]


async def test_a_functions_error_is_kept_without_secrets_and_never_logged(waits, caplog):
    waits(0.01)

    def broken(run, ctx):
        raise ValueError(f"{run.input} {TOKEN}")

    async with Runtime([agent(broken)], db=":memory:", secrets=[TOKEN]) as rondel:
        await rondel.run("a", "private words")
        assert (await failed(rondel)).error.endswith("broken raised ValueError: private words [secret]")
    assert "private words" not in caplog.text


async def test_erasing_a_runs_deliveries_leaves_the_others(receiver, db):
    receiver.answer = lambda got: 410
    async with Runtime([agent(receiver.target(), says=["A", "B"])], db=db) as rondel:
        gone, kept = [await rondel.run("a", "Hi", user=user) for user in ("ana", "bob")]
        await rondel.idle()
        await rondel._db.write(deliveries.erase, sql(db, "SELECT n FROM runs WHERE id = ?", gone.id)[0])
        assert [one.run_id for one in await listed(rondel)] == [kept.id]
    assert sql(db, 'SELECT "user" FROM deliveries') == [("bob",)]


def notify(run, ctx, channel=None):
    pass


def generator(run, ctx):
    yield


URL = f"https://example.com/{TOKEN}"


@pytest.mark.parametrize(
    ("deliver", "said"),
    [
        (URL, "must be a list"),
        ([7], "takes URLs"),
        ([f"example.com/{TOKEN}"], "must be like https://"),
        ([f"ftp://example.com/{TOKEN}"], "must be like https://"),
        ([f"https://example.com:port/{TOKEN}"], "must be like https://"),
        ([f"{URL}\r\nx"], "must be like https://"),
        ([{"secret": TOKEN}], "needs a url"),
        ([{"url": URL, "secrte": TOKEN}], "Did you mean 'secret'"),
        ([{"url": URL, "secret": f"whsec_my-{TOKEN}"}], "is not base64"),
        ([{"url": URL, "secret": ""}], "empty or not one line"),
        ([{"url": URL, "secret": []}], "empty or not one line"),
        ([{"url": URL, "secret": "half \ud83d"}], "empty or not one line"),
        ([{"url": URL, "secret": 7}], "must be text"),
        ([{"url": URL, "timeout": 0}], "number of seconds"),
        ([URL, {"url": URL}], "twice"),
        ([notify, functools.partial(notify, channel="b")], "test_outbox_sending.py:notify twice"),
        ([lambda run: None], "two arguments"),
        ([generator], "would do nothing"),
    ],
)
def test_a_wrong_target_is_refused_without_repeating_it(deliver, said):
    with pytest.raises(ConfigError, match=said) as refused:
        Agent("a", deliver=deliver)
    assert TOKEN not in str(refused.value)
