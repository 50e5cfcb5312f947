"""What `rondel check` says of untrusted text."""

import pytest

TOOLS = """
    @tool(effect="read", untrusted=True)
    def read_mail(): ...

    @tool(effect="read", sends=True)
    def search(query: str): ...

    @tool(effect="read")
    def clock(): ...

    @tool(unattended=True)
    def star(): ...

    def pay(): ...
"""
OTHERS = """
    [builtin.http]
    hosts = ["*.localhost"]
    [knowledge.forum]
    untrusted = true
    [knowledge.manual]
    [agents.reader]
    model = "main"
    tools = ["tools.py:read_mail", "tools.py:search"]
    knowledge = ["forum", "manual"]
    [agents.apart]
    model = "main"
    tools = ["tools.py:clock", "tools.py:star"]
    [triggers]
    tickets = { agent = "a", webhook = "github", secret = "a-long-random-secret" }
    builds = { agent = "a", webhook = "github", secret = "a-long-random-secret", untrusted = false }
    nightly = { agent = "a", cron = "@daily", input = "Go" }
"""


@pytest.mark.slow
@pytest.mark.only_on("sqlite")
def test_check_lists_each_agents_sources_and_the_tools_that_they_gate(project):
    project.write("tools = ['tools.py:pay', 'builtin:http', 'agent:reader']", top=OTHERS, tools=TOOLS)
    found = {one["subject"]: one["message"] for one in project.json("check", "--offline")["checks"]}
    assert found["untrusted text in a"] == (
        "comes from the tool http_get, the tool http_send, the webhook tickets, attached files, "
        "the tool read_mail (through reader), the knowledge forum (through reader). "
        "Then these wait for a person: pay, "
        "http_get (for a new address on a host that is not listed by name), "
        "http_send, search (of reader)"
    )
    assert (
        "the webhook tickets (through a). Then these wait for a person: search"
        in found["untrusted text in reader"]
    )
    assert found["untrusted text in apart"] == "comes from attached files. It gates no tool"
