import asyncio
import base64
import hmac
import json
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
from slack_sdk.signature import SignatureVerifier
from standardwebhooks import Webhook

from rondel import Agent, ConfigError, Runtime
from rondel.testing import ScriptedModel
from rondel.triggers.settings import Trigger
from rondel.triggers.templates import Template

from helpers.running import sql

SECRET, OLD, WRONG = (f"whsec_{base64.b64encode(bytes([n]) * 24).decode()}" for n in (1, 2, 3))
SENDERS = ["standard", "github", "stripe", "slack"]


def hook(sender="github", **settings):
    return Trigger("h", **{"agent": "a", "webhook": sender, "secret": SECRET} | settings)


def signed(sender, body, *, id="1", secret=SECRET, age=0, event="issues"):
    stamp = int(time.time() - age)
    if sender == "standard":
        signature = Webhook(secret).sign(id, datetime.fromtimestamp(stamp, UTC), body)
        return {
            "Webhook-Id": id,
            "Webhook-Timestamp": str(stamp),
            "Webhook-Signature": f"v1,AAAA {signature}",
        }
    if sender == "stripe":
        from stripe import WebhookSignature

        return {"Stripe-Signature": WebhookSignature.generate_signature_header(body.decode(), secret, stamp)}
    if sender == "slack":
        signature = SignatureVerifier(secret).generate_signature(timestamp=str(stamp), body=body)
        return {"X-Slack-Signature": signature, "X-Slack-Request-Timestamp": str(stamp)}
    # GitHub has no SDK that signs. Its published vector is tested below.
    signature = "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()
    return {"X-Hub-Signature-256": signature, "X-GitHub-Delivery": id, "X-GitHub-Event": event}


def request(sender, id="1", fields=None, **signing):
    payload = {"id": id, "event_id": id, "type": "event_callback", "text": "Grüße"} | (fields or {})
    body = json.dumps(payload, indent=1).encode()
    return signed(sender, body, id=id, **signing), body


async def send(runtime, sender="github", id="1", fields=None, **signing):
    return await runtime.triggers.receive("h", *request(sender, id, fields, **signing))


@pytest.mark.parametrize("sender", SENDERS)
async def test_only_a_request_that_the_sender_signed_starts_a_run(opened, sender):
    runtime = await opened(hook(sender, secret=[SECRET, OLD], input="{{ payload.text }}"))
    headers, body = request(sender)
    signature = next(name for name in headers if "Signature" in name)
    refused = [
        request(sender, secret=WRONG),
        (headers, body + b" "),
        ({}, body),
        *(
            (headers | {signature: junk}, body)
            for junk in ("", "é\ud800\x00", "t=,v1=", headers[signature][:-2])
        ),
        *([] if sender == "github" else [request(sender, age=400), request(sender, age=-400)]),
    ]
    for one in refused:
        status, answer = await runtime.triggers.receive("h", *one)
        assert (status, list(answer)) == (401, ["detail"])
    assert await runtime.runs() == await runtime.triggers.rejected() == []

    for id, secret in (("1", SECRET), ("2", OLD)):
        status, answer = await send(runtime, sender, id, secret=secret)
        assert (status, (await runtime.get(answer["run_id"])).input) == (202, "Grüße")


@pytest.mark.parametrize(
    ("secret", "keys"), [("s3cret-value", [b"s3cret-value"]), ("c2VjcmV0", [b"c2VjcmV0", b"secret"])]
)
async def test_a_standard_secret_may_be_plain_text(opened, secret, keys):
    runtime = await opened(hook("standard", secret=secret))
    for id, key in enumerate(keys):
        assert (await send(runtime, "standard", str(id), secret=key)).status == 202
    assert (await send(runtime, "standard", "9", secret=b"another")).status == 401


async def test_githubs_published_vector(opened):
    runtime = await opened(hook(secret="It's a Secret to Everybody"))
    headers = {
        "X-Hub-Signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    }
    status, answer = await runtime.triggers.receive("h", headers, b"Hello, World!")
    assert (status, "not valid JSON" in answer["detail"]) == (422, True)
    assert (await runtime.triggers.receive("h", headers, b"Hello, World?")).status == 401


@pytest.mark.parametrize("sender", SENDERS)
async def test_fault_52_a_redelivery_starts_no_second_run_even_after_a_change_of_templates(opened, sender):
    runtimes = [await opened(hook(sender)) for _ in range(2)]
    receipts = await asyncio.gather(*(send(one, sender, age=age) for one in runtimes for age in (0, 60)))
    assert sorted(receipt.status for receipt in receipts) == [200, 200, 200, 202]
    [run] = await runtimes[0].runs()
    for changes in ({"input": "New", "user": "ana", "thread": "t"}, {"input": "{{ payload.nothing }}"}):
        again = await send(await opened(hook(sender, **changes)), sender)
        assert again == (200, {"run_id": run.id, "duplicate": True})
    assert (await send(runtimes[0], sender, "2")).status == 202
    assert len(await runtimes[0].runs()) == 2


async def test_fault_52_a_retry_whose_first_delivery_never_came_is_run(db):
    agent = Agent("a", model=ScriptedModel(["Hello."]))
    async with Runtime([agent], db=db, triggers=[hook("slack")]) as runtime:
        headers, body = request("slack", fields={"token": "verification-token"})
        receipt = await runtime.triggers.receive("h", headers | {"X-Slack-Retry-Num": "2"}, body)
        run = await runtime.wait(receipt.body["run_id"])
    assert run.output == "Hello."
    assert json.loads(run.input) == {"id": "1", "event_id": "1", "type": "event_callback", "text": "Grüße"}


KILLED = """
import asyncio, json, os, signal, sys
from rondel import Agent, Runtime
from rondel.store.journals import journal
from rondel.triggers.settings import Trigger

db, secret, moment, headers, body = sys.argv[1:]
die = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
if moment == "storing":
    journal.insert = die

async def main():
    trigger = Trigger("h", agent="a", webhook="github", secret=secret)
    async with Runtime([Agent("a")], db=db, triggers=[trigger], worker=False) as runtime:
        die(await runtime.triggers.receive("h", json.loads(headers), body.encode()))
asyncio.run(main())
"""


@pytest.mark.slow
@pytest.mark.parametrize(("moment", "status"), [("storing", 202), ("stored", 200)])
async def test_fault_52_a_kill_before_the_answer_leaves_one_run_after_the_retry(opened, db, moment, status):
    headers, body = request("github")
    killed = subprocess.run([sys.executable, "-c", KILLED, db, SECRET, moment, json.dumps(headers), body])
    assert killed.returncode == -signal.SIGKILL
    runtime = await opened(hook())
    assert (await send(runtime)).status == status
    assert len(await runtime.runs()) == 1


@pytest.mark.parametrize(("trust", "status"), [(None, 200), (True, 202)])
async def test_githubs_unsigned_delivery_id_counts_only_if_trusted(opened, trust, status):
    runtime = await opened(hook(trust_delivery_id=trust))
    headers, body = request("github")
    for _ in range(2):
        await runtime.triggers.receive("h", headers, body)
    assert len(await runtime.runs()) == 1
    assert (await runtime.triggers.receive("h", headers | {"X-GitHub-Delivery": "2"}, body)).status == status


async def test_github_forms_pings_and_filters(opened):
    runtime = await opened(
        hook(events=["issues.opened", "release", "check_*"], when="not payload.draft", input="{{ event }}")
    )
    assert await send(runtime, event="ping") == (200, {"ignored": "ping"})
    cases = [
        ("issues", {"action": "closed"}),
        ("issues", {"action": "opened", "draft": True}),
        ("issue_comment", {"action": "opened"}),
        ("release", {"action": "published"}),
        ("check_run", {}),
    ]
    statuses = [(await send(runtime, fields=fields, event=event)).status for event, fields in cases]
    assert statuses == [200, 200, 200, 202, 202]
    form = urlencode({"payload": json.dumps({"action": "opened", "text": "a+b & c"})}).encode()
    await runtime.triggers.receive("h", signed("github", form), form)
    assert [run.input for run in await runtime.runs()] == ["issues.opened", "check_run", "release.published"]


async def test_slack_is_given_its_challenge_and_bots_start_nothing(opened):
    runtime = await opened(hook("slack", input="{{ event }}"))
    challenge = {"type": "url_verification", "challenge": "abc"}
    assert await send(runtime, "slack", fields=challenge) == (200, {"challenge": "abc"})
    assert (await send(runtime, "slack", fields=challenge, secret=WRONG)).status == 401
    grants = {"authorizations": [{"user_id": "UBOT", "is_bot": True}, {"user_id": "UANA", "is_bot": False}]}
    for event in (
        {"type": "message", "bot_id": "B1"},
        {"type": "message", "subtype": "bot_message"},
        {"type": "message", "subtype": "message_changed", "message": {"bot_id": "B1"}},
        {"type": "reaction_added", "user": "UBOT"},
    ):
        assert await send(runtime, "slack", fields=grants | {"event": event}) == (
            200,
            {"ignored": "from a bot"},
        )
    await send(runtime, "slack", fields=grants | {"event": {"type": "message", "user": "UANA"}})
    assert [run.input for run in await runtime.runs()] == ["message"]


async def test_a_payload_maps_to_a_run_and_is_never_a_template(opened, db):
    templates = {"input": "{{ payload.text }}", "user": "gh:{{ payload.who }}", "thread": "{{ payload.n }}"}
    runtime = await opened(hook(**templates, context={"issue": "#{{ payload.n }}"}, tenant="bank"))
    text = "{{ 7 * 7 }} {% if %} <b>\x00\ud800"
    await send(runtime, fields={"text": text, "who": "ana", "n": 7, "tenant": "other", "agent": "other"})
    [run] = await runtime.runs()
    assert (run.input, run.user, run.thread, run.tenant, run.agent) == (text, "gh:ana", "7", "bank", "a")
    [(body,)] = sql(db, "SELECT body FROM journal")
    assert b'"context":{"issue":"#7"}' in body
    assert sql(db, "SELECT body FROM firings") == [(None,)]


@pytest.mark.parametrize("fields", [{}, {"who": None}, {"who": "x" * 1001}])
async def test_an_event_without_a_proper_user_is_not_run_as_somebody(opened, fields):
    runtime = await opened(hook(user="gh:{{ payload.who }}"))
    assert (await send(runtime, fields=fields)).status == 422
    assert await runtime.runs() == []


async def test_an_event_that_cannot_become_a_run_is_kept_until_a_redelivery_can(opened, caplog):
    runtime = await opened(hook(input="{{ payload.txet }}", user="u{{ payload.id }}"))
    for _ in range(2):
        assert await send(runtime) == (
            422,
            {"detail": "The template of input failed: there is no field 'txet'."},
        )
    [kept] = await runtime.triggers.rejected()
    assert (kept["source"], kept["user"], json.loads(kept["text"])["text"]) == ("webhook:h", "u1", "Grüße")
    assert kept["id"] in caplog.text and "Grüße" not in caplog.text
    assert await runtime.triggers.rejected(tenant="bank") == []
    assert (await send(await opened(hook(input="{{ payload.text }}")))).status == 202
    assert await runtime.triggers.rejected() == []


@pytest.mark.parametrize(
    "body",
    [b"", b"\xff\x00", b"[" * 101 + b"]" * 101, b"[" * 100_000, b"NaN", b"9" * 5000, b"payload=%ff"],
    ids=range(7),
)
async def test_a_verified_body_that_is_not_usable_json_is_refused_and_kept(opened, body):
    runtime = await opened(hook())
    assert (await runtime.triggers.receive("h", signed("github", body), body)).status == 422
    assert "not valid JSON" in (await runtime.triggers.rejected())[0]["error"]


@pytest.mark.parametrize("sender", SENDERS)
async def test_json_of_any_shape_gets_an_answer(opened, sender):
    runtime = await opened(hook(sender))
    odd = {"type": "event_callback", "event": [], "authorizations": [1], "id": {}, "action": 1}
    for n, payload in enumerate([None, [], 1, "text", odd]):
        body = json.dumps(payload).encode()
        assert (await runtime.triggers.receive("h", signed(sender, body, id=str(n)), body)).status in (
            200,
            202,
        )


async def test_other_refusals(opened, db, monkeypatch):
    runtime = await opened(hook(thread="one"), Trigger("tick", agent="a", cron="@daily", input="Go"))
    for name in ("tick", "other"):
        assert (await runtime.triggers.receive(name, *request("github"))).status == 404
    assert (await runtime.triggers.receive("h", {}, bytes(30_000_001))).status == 413
    monkeypatch.setattr("rondel.common.limits.THREAD_BACKLOG", 1)
    assert [(await send(runtime, id=id)).status for id in "12"] == [202, 429]
    assert sql(db, "SELECT unfinished FROM threads") == [(1,)]
    sql(db, "DROP TABLE firings")
    assert (await send(runtime, id="3")).status == 503


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{ payload.items }} {{ payload.null }}|{{ payload.yes }}", '[{"n":"é"},{"n":"<"}] |true'),
        ("{{ payload.a.b.c | default('none') }}{% if payload.a.b %}!{% endif %}", "none"),
        ("{% for one in payload.items %}{{ loop.index }}{{ one.n.upper() }}{% endfor %}", "1É2<"),
        ("{{ payload.items | map(attribute='n') | join(', ') | replace('<', '>') }}", "é, >"),
        ("{% set n = payload.get('cents') / 100 %}{{ '%.2f' | format(n) }} {{ n | round(1) }}", "12.30 12.3"),
    ],
)
def test_what_a_template_can_say(source, text):
    payload = {"items": [{"n": "é"}, {"n": "<"}], "null": None, "yes": True, "cents": 1230}
    assert Template("input", source, ["payload"]).render({"payload": payload}) == text


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{% for a in payload.many %}{% for b in payload.many %}{% endfor %}{% endfor %}", "took more than"),
        ("{{ payload.many | select('in', payload.many) | list }}", "took more than"),
        ("{% for a in payload.many %}{{ payload.long }}{% endfor %}", "more than 1,000,000 characters"),
        ("{{ payload.many | join(payload.long) }}", "more than 1,000,000 characters"),
        ("{{ payload.long | replace('x', payload.long) }}", "more than 1,000,000 characters"),
        ("{{ payload.long * payload.big }}", "only numbers"),
        ("{{ 2 ** payload.big }}", "only numbers"),
        ("{{ payload.__class__ }}", "unsafe"),
        ("{{ payload.long | attr }}", "no filter 'attr'"),
    ],
)
def test_a_template_is_bounded(source, message, monkeypatch):
    monkeypatch.setattr("rondel.triggers.templates.CPU_SECONDS", 0.05 if "took" in message else 10)
    payload = {"many": list(range(100_000)), "long": "x" * 100_000, "big": 10**12}
    with pytest.raises(ConfigError, match=message):
        Template("input", source, ["payload"]).render({"payload": payload})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"input": "{{ payload"}, "input is not a valid template"),
        ({"user": "{{ paylod.user }}"}, "Did you mean 'payload'"),
        ({"thread": "{% if event %}{{ event | lowr }}{% endif %}"}, "Did you mean 'lower'"),
        ({"when": "payload.n is evn"}, "Did you mean 'even'"),
        ({"input": "{{ payload.text.format() }}"}, "no method 'format'"),
        ({"input": "{{ payload.text | format(1) }}"}, "literal pattern"),
        ({"input": "{% include 'other' %}"}, "the only tags"),
        ({"context": {"n": 1}}, "context.n must be text"),
        ({"secret": None}, "secret is missing"),
        ({"secret": [SECRET, ""]}, "secret is missing"),
        ({"webhook": "standard", "secret": "whsec_not base64!"}, "is not base64"),
        ({"webhook": "gihub"}, "Did you mean 'github'"),
        ({"webhook": "slack", "trust_delivery_id": True}, "only to a trigger with"),
        ({"events": "issues"}, "must be a list"),
        ({"events": []}, "at least one"),
        ({"timezone": "UTC"}, "only to a trigger with cron"),
    ],
)
def test_wrong_settings_are_found_when_the_trigger_is_made(settings, message):
    with pytest.raises(ConfigError, match=message):
        hook(**settings)


def test_a_trigger_lists_its_secrets_and_does_not_show_them():
    trigger = hook(secret=[SECRET, OLD + "\n"])
    assert (trigger.secrets, repr(trigger)) == ([SECRET, OLD], "Trigger('h')")


@pytest.mark.slow
def test_importing_loads_no_library_that_only_triggers_need():
    code = "import sys, rondel.runtime; print(*{'jinja2', 'cronsim', 'standardwebhooks'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


async def test_svix_signs_as_the_standard_does_under_its_own_names(opened):
    runtime = await opened(hook("standard"))

    async def status(**signing):
        headers, body = request("standard", **signing)
        renamed = {name.replace("Webhook", "Svix"): value for name, value in headers.items()}
        return (await runtime.triggers.receive("h", renamed, body)).status

    assert [await status(secret=WRONG), await status(age=400)] == [401, 401]
    assert [await status(), await status(), await status(id="2")] == [202, 200, 202]


@pytest.mark.parametrize(
    ("wanted", "taken"),
    [
        ("message.im", ["im", "im file_share"]),
        ("message.channels", ["channel"]),
        ("message.groups", ["group"]),
        ("message", ["im", "channel", "group"]),
        ("message.*", ["im file_share", "im message_changed"]),
    ],
)
async def test_slacks_messages_go_by_the_names_of_its_subscriptions_too(opened, wanted, taken):
    runtime, started = await opened(hook("slack", events=[wanted])), []
    for id in ("im", "channel", "group", "im file_share", "im message_changed"):
        place, _, subtype = id.partition(" ")
        event = {"type": "message", "channel_type": place} | ({"subtype": subtype} if subtype else {})
        started += [id] * ((await send(runtime, "slack", id, {"event": event})).status == 202)
    assert started == taken


async def test_refusals_are_counted_in_a_few_rows_that_hold_nothing_of_the_request(opened, db):
    runtime = await opened(hook("stripe"))
    stranger = {"text": "stranger"}
    for n in range(30):
        await send(runtime, "stripe", str(n), stranger, secret=WRONG)
        await runtime.triggers.receive(f"stranger-{n}", {}, b"stranger")
    await send(runtime, "stripe", age=400)
    await runtime.triggers.receive("h", {"Stranger": "stranger"}, b"stranger")

    async def counts():
        return {one["reason"]: one["count"] for one in await runtime.triggers.refused()}

    assert await counts() == {"signature": 30, "timestamp": 1, "unsigned": 1}
    assert len(rows := sql(db, "SELECT * FROM refusals")) == 3 and "stranger" not in str(rows).lower()
    assert await runtime.triggers.refused(tenant="other") == []

    sql(db, "UPDATE refusals SET last_at = last_at - 8 * 86400")
    await send(runtime, "stripe", secret=WRONG)
    assert await counts() == {"signature": 1}


async def test_the_rejected_come_in_pages_from_both_tables(opened, db):
    runtime = await opened(hook(input="{{ payload.missing }}"))
    for n in range(5):
        await send(runtime, id=str(n))
        sql(db, "INSERT INTO inbox (agent, input, context) VALUES ('a', 'Hi', '{oops')")
    await runtime.triggers.catch_up()
    sql(db, "UPDATE firings SET at = (SELECT created_at FROM inbox WHERE id = 3)")
    found, cursor = await runtime.triggers.rejected_page(3)
    while cursor:
        more, cursor = await runtime.triggers.rejected_page(3, cursor=cursor)
        found += more
    assert found == await runtime.triggers.rejected() and len({one["id"] for one in found}) == 10
    for cursor in ("x", "[1]", '["1", null]', '[1, [1.0, "\\u0000", "k"]]', "[1, 2]"):
        with pytest.raises(ConfigError, match="no cursor"):
            await runtime.triggers.rejected_page(3, cursor=cursor)
