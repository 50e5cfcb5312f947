"""`rondel serve` and `rondel keys`, as real processes."""

import asyncio
import base64
import contextlib
import itertools
import json
import socket
import threading
from datetime import UTC, datetime

import httpx2
import pytest
from standardwebhooks import Webhook

from rondel import Runtime
from rondel.service.operating import keys

from helpers.provider import Raw, chunk, sse
from helpers.running import sql, stored_bytes, until
from helpers.server import events_in, http, serve

pytestmark = pytest.mark.slow

SECRET = f"whsec_{base64.b64encode(b'k' * 24).decode()}"
HOOK = (
    f"[triggers.h]\nagent = 'a'\nwebhook = 'standard'\nsecret = '{SECRET}'\ninput = '{{{{ payload.text }}}}'"
)


def deliver(client, text, secret=SECRET):
    body, now = json.dumps({"text": text}), datetime.now(UTC)
    signature = Webhook(secret).sign(text, now, body)
    headers = {
        "webhook-id": text,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signature,
    }
    return client.post("/hooks/h", content=body, headers=headers)


async def key_for(project):
    async with Runtime([], db=project.db, worker=False) as runtime:
        return (await keys.create(runtime, "service"))[1]


async def test_keys_a_signed_webhook_the_inbox_and_a_log_without_secrets(project):
    project.provider.answer = lambda request: "private answer"
    made = project.write(top=HOOK).json("keys", "create", "--role=service", "--name=shop")
    server, url = await serve(project)
    assert url.startswith("http://127.0.0.1:")
    async with http(url, made["key"]) as client, http(url) as sender:
        assert (await deliver(sender, "private event", f"whsec_{'A' * 32}")).status_code == 401
        first, again = await deliver(sender, "private event"), await deliver(sender, "private event")
        assert (first.status_code, again.status_code) == (202, 200)
        assert again.json()["run_id"] == (id := first.json()["run_id"])
        assert events_in(await client.get(f"/v1/runs/{id}/events"))[-1]["run"]["output"] == "private answer"
        await client.post("/v1/threads/private/messages", json={"input": "private", "user": "private"})
        await client.get("/v1/runs?q=private")
        sql(project.db, "INSERT INTO inbox (agent, input) VALUES ('a', 'private row')")
        await until(lambda: len(project.provider.requests) == 3)
        project.rondel("keys", "revoke", made["id"])
        assert (await client.get("/v1/me")).status_code == 401
    server.terminate()
    assert await asyncio.to_thread(server.wait, 30) == 0

    [listed] = project.json("keys", "list")
    assert (listed["name"], listed["tenant"], bool(listed["revoked_at"])) == ("shop", "default", True)
    log = (project.folder / "serve.log").read_text()
    assert not any(text in log for text in ("private", SECRET, made["key"]))
    assert made["key"].encode() not in stored_bytes(project.db)
    [posted] = [line for line in map(json.loads, log.splitlines()) if "messages" in line.get("route", "")]
    assert (posted["status"], posted["key"], posted["run"][:4]) == (202, made["id"], "run_")


async def test_sigkill_loses_nothing_that_was_acknowledged(project):
    project.provider.answer = lambda request: f"Echo {request.messages[-1]['content']}"
    key = await key_for(project.write(top=f"lease_seconds = 1\n{HOOK}"))
    numbers, acknowledged, unanswered = itertools.count(), {}, []

    async def send(client, n):
        post = {"json": {"input": str(n)}, "headers": {"Idempotency-Key": str(n)}}
        answer = await (deliver(client, str(n)) if n % 2 else client.post("/v1/runs", **post))
        acknowledged[str(n)] = answer.raise_for_status().json()["run_id" if n % 2 else "id"]

    async def keep_sending(client, server, enough):
        with contextlib.suppress(httpx2.TransportError):
            for n in numbers:
                await send(client, n)
                if len(acknowledged) >= enough:
                    server.kill()
        unanswered.append(n)

    for more in (15, 40):
        server, url = await serve(project)
        async with http(url, key) as client:
            await asyncio.gather(*(keep_sending(client, server, len(acknowledged) + more) for _ in range(8)))
        assert server.wait(30) == -9

    _, url = await serve(project)
    async with http(url, key) as client, Runtime([], db=project.db, worker=False) as reader:
        # A sender repeats what was not acknowledged, and some of that had been stored.
        await asyncio.gather(*(send(client, n) for n in unanswered))
        for text, id in acknowledged.items():
            assert (await reader.wait(id)).output == f"Echo {text}"
        assert len(await reader.runs(limit=1_000)) == len(acknowledged) >= 55 + 16


async def test_sigterm_lets_an_answer_finish_and_is_not_held_up_by_open_streams(project):
    go = threading.Event()
    project.provider.play(Raw([go, sse(chunk(content="Finished."), chunk("stop"))]))
    key = await key_for(project.write(top="drain_seconds = 100"))
    server, url = await serve(project)
    async with http(url, key) as client:
        bodies = [{"stream": True}, {"stream": True, "delay": 600}, {"wait": True, "delay": 600}]
        asked = [asyncio.create_task(client.post("/v1/runs", json={"input": "Hi"} | one)) for one in bodies]
        await until(lambda: project.provider.requests and len(sql(project.db, "SELECT 1 FROM runs")) == 3)
        with socket.create_connection(address := ("127.0.0.1", int(url.rpartition(":")[2]))) as silent:
            silent.sendall(b"POST /hooks/h HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n")
            server.terminate()

            def refuses():
                with socket.socket() as probe:
                    return probe.connect_ex(address) != 0

            await until(refuses)
            go.set()
            working, quiet, waiting = await asyncio.gather(*asked)
            assert await asyncio.to_thread(server.wait, 30) == 0
    assert events_in(working)[-1]["run"]["output"] == "Finished."
    assert [event["type"] for event in events_in(quiet)] == ["run.queued"]
    assert (waiting.status_code, waiting.json()["status"]) == (202, "queued")
    assert '"level": "error"' not in (project.folder / "serve.log").read_text()


async def test_no_worker_leaves_runs_queued_and_a_busy_port_is_a_clear_error(project):
    project.provider.play("From the worker.")
    key = await key_for(project.write())
    _, url = await serve(project, "--no-worker")
    port = url.rpartition(":")[2]
    assert (
        f"Port {port} on 127.0.0.1 is already in use"
        in project.rondel("serve", "--port", port, code=2).stderr
    )
    async with http(url, key) as client:
        place = (await client.post("/v1/runs", json={"input": "Hi"})).headers["location"]
        assert (await client.get(place)).json()["status"] == "queued"
        following = asyncio.create_task(client.get(f"{place}/events"))
        worker = await asyncio.to_thread(project.rondel, "worker", "--until-idle")
        assert events_in(await following)[-1]["run"]["output"] == "From the worker."
    assert {json.loads(line)["level"] for line in worker.stderr.splitlines()} == {"info"}


async def test_a_region_has_its_own_keys_and_refuses_other_tenants(project):
    project.provider.play("Guten Tag.")
    project.write(
        top="[regions.eu]\ndb = 'eu.db'\nmodels = ['main']\n[tenants.bank]\nregion = 'eu'\n[tenants.shop]"
    )
    main = await key_for(project)
    bank = project.json("keys", "create", "--role=service", "--tenant=bank")["key"]
    async with Runtime([], db=project.folder / "eu.db", worker=False) as runtime:
        _, spanning = await keys.create(runtime, "admin")
    _, url = await serve(project, "--region=eu")
    async with http(url, bank) as own, http(url, main) as stranger, http(url, spanning) as admin:
        assert (await own.post("/v1/runs", json={"input": "Hi", "wait": True})).json()[
            "output"
        ] == "Guten Tag."
        assert (await stranger.get("/v1/me")).status_code == 401
        for tenant, status in (("bank", 200), ("shop", 403), ("unknown", 403)):
            answer = await admin.patch(f"/v1/profile?user=ana&tenant={tenant}", json={"values": {"a": "b"}})
            assert answer.status_code == status
    assert sql(project.db, "SELECT 1 FROM runs") == []
