"""An approval holds for what its approver saw."""

import dataclasses
import itertools
import uuid

import pytest

from rondel import Agent, Runtime, ToolContext, ToolError, tool
from rondel.builtin import Files
from rondel.testing import ScriptedModel, call

from helpers.workspaces import bench

WRITE = call("write_file", path="f", content="a\nnew\n")
EDIT = call("edit_file", path="f", old_text="old", new_text="new", replace_all=True)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/f").write_text("a\nold\n")
    return tmp_path / "repo/f"


def writer(file, step):
    return Agent("a", model=ScriptedModel([step, "Done."]), tools=[Files(workspace=file.parent, shared=True)])


async def approved(rondel, run, **options):
    for approval in run.approvals:
        await rondel.approve(approval.id, **options)
    return await rondel.wait(run.id)


@pytest.mark.parametrize("delegated", [False, True])
@pytest.mark.parametrize("step", [WRITE, EDIT])
async def test_each_change_to_the_file_is_asked_about_with_the_new_diff(db, file, step, delegated):
    agent = writer(file, step)
    if delegated:
        agent = Agent("top", model=ScriptedModel([call("a", input="Go"), "Done."]), tools=[agent])
    async with Runtime([agent], db=db) as rondel:
        run = await rondel.run(agent, "Go")
        for n in range(5):
            file.write_text(theirs := f"a\nold\nold {n}\n")
            run = await approved(rondel, run)
            assert (run.status, file.read_text()) == ("waiting", theirs)
            assert f"-old {n}\n" in run.approvals[0].preview and "has changed" in run.approvals[0].why
        run = await approved(rondel, run)
    assert (run.status, run.flags) == ("done", []) and "old" not in file.read_text()


@pytest.mark.parametrize(
    ("before", "after"),
    [(b"\0\1", b"\0\2"), tuple(b"x\n" * 70_000 + middle + b"x\n" * 70_000 for middle in (b"1\n", b"2\n"))],
    ids=["binary", "beyond the preview"],
)
async def test_a_change_that_a_diff_does_not_spell_out_counts_too(db, file, before, after):
    file.write_bytes(before)
    async with Runtime([writer(file, WRITE)], db=db) as rondel:
        run = await rondel.run("a", "Go")
        file.write_bytes(after)
        assert (await approved(rondel, run)).status == "waiting"


@pytest.mark.parametrize("meddled", [False, True])
async def test_an_approvers_edit_is_no_change_and_outlives_a_second_request(db, file, meddled):
    async with Runtime([writer(file, WRITE)], db=db) as rondel:
        run = await rondel.run("a", "Go")
        if meddled:
            file.write_text("theirs\n")
        run = await approved(rondel, run, arguments={"path": "f", "content": "mine\n"})
        if meddled:
            assert run.approvals[0].preview.endswith("-theirs\n+mine\n")
            run = await approved(rondel, run)
    assert (run.status, file.read_text()) == ("done", "mine\n")


async def test_two_approved_edits_of_one_file_are_both_made(db, file):
    other = call("edit_file", path="f", old_text="a", new_text="b\nc")
    async with Runtime([writer(file, [other, EDIT])], db=db) as rondel:
        run = await approved(rondel, await rondel.run("a", "Go"))
    assert (run.status, file.read_text()) == ("done", "b\nc\nnew\n")


async def test_a_change_between_the_gate_and_the_write_is_not_overwritten(db, file):
    async with bench(db, Files(workspace=file.parent, shared=True)) as files:
        ctx = ToolContext(user="ana", tenant="default", run_id="run_1", idempotency_key="key", deps=None)
        ctx = dataclasses.replace(ctx, preview=files.preview("write_file", path="f", content="new"))
        file.write_text("theirs")
        with pytest.raises(ToolError, match="changed after this call was approved"):
            await files.tools["write_file"](ctx, "f", "new")
    assert file.read_text() == "theirs"


@pytest.mark.parametrize(("balances", "requests"), [([9], 1), ([9, 5], 2), ([9, 8, 7, 6, 5], 3)])
async def test_a_random_id_is_no_change_and_a_preview_that_never_rests_ends_its_asking(balances, requests):
    whys = []

    def preview():
        return f"Quote {uuid.uuid4()} for a balance of {balances[min(len(whys), len(balances) - 1)]}"

    close = tool(lambda: "Closed.", name="close", approval=True, preview=preview)
    agent = Agent("a", model=ScriptedModel([call("close"), "Done."]), tools=[close])
    async with Runtime([agent], db=":memory:") as rondel:
        run = await rondel.run(agent, "Go")
        while run.approvals:
            whys.append(run.approvals[0].why)
            run = await approved(rondel, run)
    assert (run.status, len(whys)) == ("done", requests)
    assert all("keeps changing, in word 2." in why for why in whys[:2])
    assert all("keeps changing, in word 2, word 7." in why for why in whys[2:])


async def test_a_price_that_begins_to_move_after_the_request_is_asked_about_again():
    prices, bought = itertools.repeat(100), []
    buy = tool(
        lambda: bought.append(True),
        name="buy",
        approval=True,
        preview=lambda: f"Costs {next(prices)} dollars",
    )
    agent = Agent("a", model=ScriptedModel([call("buy"), "Done."]), tools=[buy])
    async with Runtime([agent], db=":memory:") as rondel:
        run = await rondel.run(agent, "Go")
        assert "keeps changing" not in run.approvals[0].why
        prices = itertools.count(200)
        run = await approved(rondel, run)
        assert not bought and "keeps changing, in word 2." in run.approvals[0].why
        run = await approved(rondel, run)
    assert (run.status, bought) == ("done", [True])


async def test_a_clock_in_a_preview_hides_no_change_beside_it():
    seen = []

    def preview():
        return f"At 9:0{len(seen)}, pay {'Ana' if len(seen) < 3 else 'Eve'}"

    pay = tool(lambda: "Paid.", name="pay", approval=True, preview=preview)
    agent = Agent("a", model=ScriptedModel([call("pay"), "Done."]), tools=[pay])
    async with Runtime([agent], db=":memory:") as rondel:
        run = await rondel.run(agent, "Go")
        while run.approvals:
            seen.append(run.approvals[0].preview)
            run = await approved(rondel, run)
    assert (run.status, seen[2:]) == ("done", ["At 9:02, pay Ana", "At 9:03, pay Eve"])
