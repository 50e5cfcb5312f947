"""`rondel runs replay`, `export` and `fork`, as real processes."""

import json

import pytest

from rondel import Runtime
from rondel.testing import assert_replays

from helpers.provider import calls

pytestmark = pytest.mark.slow

TOOLS = """
    def refund(amount: int):
        '''Send money back.'''
        did(f"refund {amount}")
        if amount == 13 and not (HERE / "died").exists():
            (HERE / "died").touch()
            os._exit(9)
        return f"Sent {amount}"
"""
AGENT = "tools = ['tools.py:refund']\ninstructions = 'Be {}.'"


@pytest.mark.no_replay("It changes the agent, to see it noticed.")
def test_replay_and_export(project, provider, monkeypatch):
    provider.play(calls("refund", amount=80), "Refunded.")
    project.write(AGENT.format("brief"), tools=TOOLS, model="api_key = '${SHOP_KEY}'")
    with monkeypatch.context() as patch:
        patch.setenv("SHOP_KEY", "the-key-of-the-shop")
        id = project.json("run", "Refund me")["id"]

    same = project.rondel("runs", "replay", id)
    assert (same.stdout, "Identical: 2 requests" in same.stderr) == ("Refunded.\n", True)
    assert "personal text" in project.rondel("runs", "export", id, "--output", "runs/refund.json").stderr
    fixture = project.folder / "runs/refund.json"
    assert assert_replays(fixture, Runtime.from_config(project.config, worker=False)).output == "Refunded."

    project.write(AGENT.format("kind"))
    assert "-  Be brief.\n+  Be kind.\n" in project.rondel("runs", "replay", id, code=1).stdout
    found = project.json("runs", "replay", id, code=1)
    assert (found["identical"], found["difference"]["at"]) == (False, 1)
    assert (project.effects, len(provider.requests)) == (["refund 80"], 2)


def test_a_fork_keeps_its_changes_over_a_wait_and_a_crash(project, provider):
    provider.play(calls("refund", amount=80), "Refunded.", calls("refund", amount=13), "Not sure.")
    project.write(AGENT.format("brief"), tools=TOOLS, top="lease_seconds = 0.5")
    id = project.json("run", "Refund me")["id"]
    (project.folder / "new.txt").write_text("Be kind.", "utf-8-sig")

    changes = "--instructions-file", "new.txt", "--result", "1.1=Sent x=0"
    made = project.json("runs", "fork", id, "--at", "2", *changes, code=3)
    project.rondel("approvals", "approve", made["approvals"][0]["id"])
    project.rondel("worker", "--until-idle", code=9)
    project.rondel("worker", "--until-idle")

    last = provider.requests[3]
    assert (last.messages[0]["content"], last.results[0]) == ("Be kind.", "Sent x=0")
    assert "Outcome unknown" in last.results[1]
    assert project.effects == ["refund 80", "refund 13"]
    assert project.json("runs", "replay", made["id"])["output"] == "Not sure."
    assert json.loads(project.rondel("runs", "chart", made["id"], "--format", "json").stdout)
