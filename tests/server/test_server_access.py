"""Every route, with every role, and with another user's and another tenant's ids."""

import runpy
from pathlib import Path

import pytest
from fastapi.routing import iter_route_contexts

from rondel import Agent, Runtime
from rondel.store.access import keys

from helpers.route_table import EVERYONE, OWNER

ROWS = [
    row for file in sorted(Path(__file__).parent.glob("rows/*.py")) for row in runpy.run_path(file)["ROWS"]
]


def test_no_route_is_missing_from_the_table():
    routes = iter_route_contexts(Runtime([], worker=False).asgi().routes)
    served = {f"{method} {one.path_format}" for one in routes for method in one.methods or ["GET"]}
    assert served == {row.route for row in ROWS}


@pytest.mark.slow
@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row.route} {row.note}".strip())
async def test_only_the_right_callers_get_through(start, provider, row):
    live = await start(Agent("billed", model=provider.model(), public=True))
    method, path = row.route.split()

    async def asked():
        return await row.ask(live) if row.ask else {"url": path}

    def send(client, request, **params):
        return client.request(method, **request | {"params": request.get("params", {}) | params})

    def client_of(role, tenant, user=OWNER["user"]):
        return live.client(role, tenant=tenant, user=user if role == "user" else None)

    request = await asked()
    if row.roles is None:
        assert (await send(live.using(), request)).status_code == row.status
        return

    revoked = await live.client("admin")
    await live.runtime._db.write(keys.revoke, revoked.key_id)
    for nobody in (live.using(), live.using("rk_unknown"), revoked):
        assert (await send(nobody, request)).status_code == 401

    strangers = [(role, await client_of(role, "globex")) for role in EVERYONE]
    strangers += [("user", await client_of("user", OWNER["tenant"], "bob"))] * (row.whose == "user")
    for place, (role, stranger) in enumerate(strangers):
        answer, is_bob = await send(stranger, request), place == len(EVERYONE)
        names_ana = any(request.get(part, {}).get("user") for part in ("params", "json"))
        assert not row.shows or row.shows not in answer.text, role
        if role not in row.roles or (is_bob and names_ana):
            assert answer.status_code in ((403, 404) if row.by_id else (403,)), role
        else:
            assert answer.status_code == (404 if row.by_id else row.for_strangers or row.status), (
                role,
                answer.text,
            )
        if not is_bob:
            assert (await send(stranger, request, tenant=OWNER["tenant"])).status_code == 403

    # The first to be let in gets what the strangers tried, so they cannot have used it up.
    insiders = [(role, await client_of(role, OWNER["tenant"])) for role in EVERYONE]
    for role, client in [*insiders, ("admin", await live.client("admin"))]:
        answer = await send(client, request, tenant=OWNER["tenant"])
        if role in row.roles:
            assert answer.status_code == row.status, (role, answer.text)
            assert not row.shows or row.shows in answer.text, role
            request = await asked()
        else:
            assert answer.status_code == 403, role
