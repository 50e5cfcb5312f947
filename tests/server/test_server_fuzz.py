"""Schemathesis makes requests from the OpenAPI schema, valid and invalid, and none may get a 5xx."""

import asyncio
import re
from collections import Counter

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from rondel.server.shares import _DOWNLOADS

from helpers.provider import calls

CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]


@pytest.mark.slow
@pytest.mark.store
async def test_schemathesis_finds_no_server_error(start, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    live = await start(runtime={"db": ":memory:"})
    admin = await live.client("admin")
    run = await live.runtime.run("a", "call refund")
    [memory] = await live.runtime.memory.add([{"text": "Has a cat."}], user="ana")
    real = {"/v1/runs": run.id, "/v1/approvals": run.approvals[0].id, "/v1/memory": memory}
    schema = schemathesis.openapi.from_dict((await admin.get("/openapi.json")).json())
    statuses, fuzzed = Counter(), [""]

    def fuzz(operation):
        fuzzed.append(operation.path)

        @settings(max_examples=12, derandomize=True, phases=[Phase.generate])
        @given(
            st.one_of(*(operation.as_strategy(mode) for mode in schemathesis.GenerationMode)), st.booleans()
        )
        def send(case, aimed):
            # Made-up ids only ever reach a 404, so half of the requests name things that exist.
            if aimed and isinstance(case.query, dict):
                case.query.pop("tenant", None)
                if "id" in (case.path_parameters or {}):
                    case.path_parameters["id"] = real.get(operation.path.partition("/{")[0], "x")
                if operation.path.startswith(("/v1/memory", "/v1/profile")):
                    case.query["user"] = "ana"
            if aimed and isinstance(case.body, dict):
                case.body |= {name: "a" for name in ("agent", "model") if name in case.body}
            response = case.call(base_url=live.url, headers={"Authorization": f"Bearer {admin.key}"})
            statuses[response.status_code] += 1
            case.validate_response(response, checks=CHECKS)

        send()

    async def let_go():
        """A stream of a run that waits or is delayed would never end. A download ends by itself."""
        while True:
            await asyncio.sleep(0.5)
            if not await live.runtime.runs(status="running") and fuzzed[-1] not in _DOWNLOADS:
                live.api.let_go()

    letting_go = asyncio.create_task(let_go())
    try:
        await asyncio.to_thread(lambda: [fuzz(found.ok()) for found in schema.get_all_operations()])
    finally:
        letting_go.cancel()
    assert min(statuses[200], statuses[404], statuses[422]) > 10, statuses


@pytest.mark.slow
@pytest.mark.store
async def test_a_nul_in_an_address_is_never_taken_for_an_outage(start):
    admin = await (await start()).client("admin")
    for path, item in (await admin.get("/openapi.json")).json()["paths"].items():
        parameters = item.get("get", {}).get("parameters", [])
        for name in (one["name"] for one in parameters if one["in"] != "header"):
            address = re.sub(r"{.*?}", "x", path.replace(f"{{{name}}}", "a%00b"))
            answer = await admin.get(address, params={"user": "ana", name: "a\0b"})
            assert answer.status_code < 500, (path, name)


@pytest.mark.store
async def test_a_nul_from_the_model_holds_up_no_run(start, provider):
    live = await start()
    replies = [calls("look\0up", item="a"), calls("refund", item="a\0b"), "Do\0ne."]
    provider.answer = lambda request: replies.pop(0)
    run = await live.runtime.run("a", "Hello")
    await live.runtime.deny(run.approvals[0].id, by="staff", reason="N\0o")
    assert (await live.runtime.wait(run.id)).output == "Do\0ne."
