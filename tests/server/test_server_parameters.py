import re

import pytest

FOREIGN = ("/v1/models", "/v1/chat/", "/v1/responses", "/v1/ai-sdk/", "/v1/ag-ui/")


@pytest.mark.slow
async def test_every_route_of_our_own_refuses_a_parameter_that_it_does_not_take(start):
    client = await (await start()).client("admin")
    paths = (await client.get("/openapi.json")).json()["paths"]
    own = [path for path in paths if path.startswith("/v1/") and not path.startswith(FOREIGN)]
    assert len(own) > 30
    for path, method in [(one, method) for one in own for method in paths[one]]:
        answer = await client.request(method, re.sub(r"\{.*?\}", "1", path), params={"tenat": "acme"})
        said = "This route has no query parameter 'tenat'. Did you mean 'tenant'?"
        assert (answer.status_code, answer.json()["detail"]) == (422, said), (method, path)


async def test_a_filter_is_never_dropped_in_silence(start):
    live = await start()
    client = await live.client()
    assert "'stauts'. Did you mean 'status'?" in (await client.get("/v1/runs?stauts=failed")).json()["detail"]
    assert "takes one value" in (await client.get("/v1/runs?status=failed&status=done")).json()["detail"]
    assert (await client.get("/v1/spend?by=day&by=agent")).status_code == 200
    assert (await live.using().get("/v1/runs?stauts=failed")).status_code == 401


async def test_other_peoples_clients_may_add_parameters(start):
    client = await (await start()).client()
    added = {"api-version": "2024-10-21"}
    asked = {"model": "a", "messages": [{"role": "user", "content": "Hi"}]}
    assert (await client.post("/v1/chat/completions", json=asked, params=added)).status_code == 200
    for url in ("/v1/models", "/metrics", "/healthz", "/"):
        assert (await client.get(url, params=added)).status_code == 200
    for url, status in {"/hooks/acme-hook": 401, "/channels/acme-chat": 401, "/callbacks/gone": 404}.items():
        assert (await client.post(url, json={}, params=added)).status_code == status, url
