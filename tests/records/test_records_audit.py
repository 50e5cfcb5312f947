import csv
import io
import json
from datetime import UTC, datetime, timedelta

import pytest

from rondel import Runtime, StoreError
from rondel.records import formats
from rondel.store.access import keys

from helpers.people import ANA, audit, query, tables_with

pytestmark = pytest.mark.store


async def decide(rondel, by, who=ANA, **how):
    run = await rondel.run("a", "pay: secretword", **who)
    await (rondel.deny if "reason" in how else rondel.approve)(run.approvals[0].id, by=by, **how)
    await rondel.idle()
    return run


async def test_it_tells_who_decided_what_and_holds_no_name_or_text(opened, shop):
    shop.extract = json.dumps(
        {"facts": [{"text": "I live in Secretword", "kind": "city", "value": "Secretword"}]}
    )
    rondel = await opened(agent=shop.agent(memory=True))
    edited = await decide(rondel, "dana-smith", arguments={"input": "secretword 2"})
    await decide(rondel, "eli-jones", reason="secretword")
    await decide(rondel, "dana-smith", {**ANA, "tenant": "globex"})
    taught = await rondel.run("a", "I live in Secretword", **ANA)
    await rondel.idle()

    first, second = await audit(rondel, **ANA, action="approval")
    assert (first["action"], first["run_id"], second["action"]) == (
        "approval.approved",
        edited.id,
        "approval.denied",
    )
    assert first["details"] == {"approval": edited.approvals[0].id, "tool": "pay", "edited": ["input"]}
    assert first["user"] == second["user"] and first["by"] != second["by"]
    here, there = await audit(rondel, by="dana-smith")
    assert here == first and not {here["user"], here["by"]} & {there["user"], there["by"]}
    assert await audit(rondel, pseudonym=second["by"]) == [second]
    assert await audit(rondel, user="nobody", tenant="acme") == []
    assert await audit(rondel, since=datetime.now(UTC) + timedelta(days=1)) == []
    [learned] = await audit(rondel, run_id=taught.id)
    [fact] = await rondel.memory.list(**ANA, kind="fact")
    assert (learned["details"]["added"], len(learned["details"]["profile"])) == ([fact.id], 1)
    for word in ("secretword", "dana-smith", "'ana'", "city"):
        assert not {"audit", "pseudonyms"} & await tables_with(rondel, word)


async def test_a_name_has_another_pseudonym_in_each_database(opened):
    found = []
    for _ in range(2):
        rondel = await opened(db=":memory:")
        await decide(rondel, "dana")
        found.append({*(await query(rondel, "SELECT name_hash, pseudonym FROM pseudonyms"))[0]})
    assert not found[0] & found[1]


async def test_erasure_keeps_the_rows_and_cuts_the_link(opened):
    rondel = await opened()
    await decide(rondel, "dana")
    report = await rondel.records.erase(**ANA, by="dana")
    assert await audit(rondel, **ANA) == []
    decided, erased = await audit(rondel, pseudonym=report["pseudonym"])
    assert (erased["action"], erased["by"], erased["details"]["runs"]) == ("erase", decided["by"], 1)
    await decide(rondel, "dana")
    assert (await audit(rondel, **ANA))[0]["user"] != report["pseudonym"]


@pytest.mark.parametrize("change", ["UPDATE audit SET actor = NULL", "DELETE FROM audit", None])
async def test_the_database_refuses_any_change(opened, backend, change):
    replace = "REPLACE INTO audit (n, tenant, at, action, details) SELECT n, tenant, at, 'x', '' FROM audit"
    change = change or (replace if backend == "sqlite" else "TRUNCATE audit")
    rondel = await opened(worker=False)
    await rondel.records.erase(**ANA, by="dana", compact=False)
    rows = await audit(rondel)
    with pytest.raises(StoreError, match="append-only"):
        await query(rondel, change)
    assert await audit(rondel) == rows


@pytest.mark.only_on("sqlite")
async def test_no_cell_of_the_csv_is_a_formula_however_it_is_split(db):
    names = [
        "=1+1",
        "+1",
        "-1",
        "@SUM(1)",
        " =1",
        "\t=1",
        "\r=1",
        "a;=1",
        'a";"=1',
        "a\n=1",
        "\uff1d1",
        "a-b",
    ]
    async with Runtime([], db=db, worker=False) as rondel:
        for name in names:
            await rondel.records.export(user="ana", tenant=name)
        text, lines = [
            "".join([line async for line in formats.lines(rondel.records.audit(), one)])
            for one in ("csv", "jsonl")
        ]
    assert [json.loads(line)["tenant"] for line in lines.splitlines()] == names
    rows = list(csv.DictReader(io.StringIO(text, newline="")))
    assert [row["tenant"].replace("'", "") for row in rows] == names and rows[-1]["tenant"] == "a-b"
    for delimiter in ",;\t":
        cells = [
            cell for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) for cell in row
        ]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@\uff1d"))]


async def test_a_key_is_audited_once_when_it_is_made_and_once_when_it_is_revoked(opened):
    rondel = await opened()
    key = keys.Key("key_1", "user", ANA["tenant"], ANA["user"], None, 0)
    await rondel._db.write(keys.add, key, "its-hash")
    for _ in range(2):
        await rondel._db.write(keys.revoke, key.id)
    rows = await audit(rondel, **ANA)
    assert [row["action"] for row in rows] == ["key.created", "key.revoked"]
    assert "its-hash" not in json.dumps(rows)
