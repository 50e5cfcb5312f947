"""The commands and the routes."""

import csv
import json
import os
import pty

import pytest

from rondel import Tenant
from rondel.server.routes import records

from helpers.people import ANA, bytes_of
from helpers.running import sql
from helpers.server import live

WHO = ("--user", "ana", "--tenant", "acme")


@pytest.mark.slow
def test_the_commands_need_no_key_and_ask_before_they_erase(project, shop):
    project.write(top="[tenants.acme]\nretention = { runs = '30d' }")
    if "://" not in str(project.db):
        assert "no database" in project.rondel("erase", *WHO, "--yes", code=2).stderr
    run = project.json("run", "zebrafig", *WHO)
    hook = "[triggers.h]\nagent = 'a'\nwebhook = 'github'\nsecret = '${UNSET_SECRET}'"
    project.write(top=f"[tenants.acme]\nretention = {{ runs = '30d' }}\n{hook}", model="api_key = '${UNSET}'")
    assert [one["id"] for one in project.json("export", *WHO)["runs"]] == [run["id"]]

    assert "--yes" in project.rondel("erase", *WHO, code=2).stderr
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    project.rondel("erase", *WHO, code=4, input=None, stdin=terminal)
    os.close(keyboard), os.close(terminal)
    sql(project.db, "UPDATE runs SET ended_at = 0")
    assert "Would remove: Runs 1." in project.rondel("retention", "--dry-run").stdout
    assert b"zebrafig" in bytes_of(project.db)

    report = project.json("erase", *WHO, "--yes", "--by", "dana")
    assert report["runs"] == 1 and b"zebrafig" not in bytes_of(project.db)
    [row] = map(json.loads, project.rondel("audit", "--by", "dana").stdout.splitlines())
    assert (row["action"], row["user"]) == ("erase", report["pseudonym"])
    table = csv.DictReader(
        project.rondel("audit", "--format", "csv", "--since", "2020-01-01").stdout.splitlines()
    )
    assert [one["action"] for one in table] == ["export", "erase"]
    assert [len(project.json("audit", bound, "24h")) for bound in ("--since", "--until")] == [2, 0]


async def test_the_routes_export_erase_and_page_the_audit(shop):
    async with live([shop.agent()], tenants=[Tenant("acme"), Tenant("globex")]) as server:
        server.app.include_router(records.router)
        await server.runtime.run("a", "photo: zebrafig", **ANA)
        await server.runtime.run("a", "Hello", **ANA, thread="t/1")
        ana = await server.client("user", **ANA)
        app, admin = [await server.client(role, tenant="acme") for role in ("service", "admin")]
        stranger = await server.client("admin", tenant="globex")

        assert (await stranger.post("/v1/erase?user=ana")).json()["runs"] == 0
        assert (await app.delete("/v1/threads/t/1?user=ana")).json()["runs"] == 1
        exported = await ana.get("/v1/export")
        assert "zebrafig" in exported.text and '"result"' not in exported.text
        assert (await app.post("/v1/erase")).status_code == 422
        assert (await app.post("/v1/erase?user=ana")).json()["runs"] == 1
        assert (await ana.get("/v1/export")).status_code == 401

        first = (await admin.get("/v1/audit?limit=1")).json()
        rest = (await admin.get("/v1/audit", params={"cursor": first["next"]})).json()
        rows = first["items"] + rest["items"]
        assert rest["next"] is None and {row["tenant"] for row in rows} == {"acme"}
        assert [row["action"] for row in rows][-3:] == ["thread.deleted", "export", "erase"]
        assert [*map(json.loads, (await admin.get("/v1/audit?format=jsonl")).text.splitlines())] == rows
        assert len((await admin.get("/v1/audit?format=csv")).text.splitlines()) == len(rows) + 1
