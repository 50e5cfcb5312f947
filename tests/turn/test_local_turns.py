"""The whole turn on the real local model, with a new process for each message."""

import json
import subprocess

import pytest

from helpers.project import RONDEL

pytestmark = [pytest.mark.local_model, pytest.mark.timeout(7200)]

TRAILS = "any good trails near me this weekend?"


def test_a_person_is_learned_followed_and_kept_apart(tmp_path):
    def rondel(*arguments):
        done = subprocess.run([*RONDEL, *arguments, "--json"], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def say(message, *options, user="ana"):
        """The turn's pack."""
        run = rondel("run", message, "--user", user, *options)
        events = rondel("runs", "show", run["id"], "--full")["events"]
        called = [(one["tool"], one["arguments"]) for one in events if one["type"] == "leg.finished"]
        print(user, message, called, repr(run["output"]), run["flags"], flush=True)
        return next(one for one in events if one["type"] == "turn.packed") | {"output": run["output"]}

    def facts():
        return [item["text"] for item in rondel("memory", "list", "--user", "ana") if item["kind"] == "fact"]

    rondel("init", "--template", "companion")
    say("I live near Austin and I love hiking.")
    turn = say(TRAILS, "--thread", "weekend")
    assert "Austin" in turn["pack"] and "hiking" in turn["pack"] and "Austin" in turn["output"]
    query = say("what about there on Sunday?", "--thread", "weekend")["query"]
    assert "Austin" in query and "Sunday" in query

    for _ in range(5):
        say("I love hiking")
    assert sum("hiking" in fact for fact in facts()) == 1

    say("I moved to Denver")
    assert rondel("profile", "show", "--user", "ana") == {"city": "Denver"}
    assert not any("Austin" in fact for fact in facts())

    other = say(TRAILS, user="ben")["pack"]
    assert not any(word in other for word in ("Austin", "Denver", "love hiking"))
