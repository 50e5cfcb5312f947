"""`rondel check --live`, and the settings that name code for a model."""

import re

import pytest

from helpers.provider import Raw, Says, calls, chunk, sse

pytestmark = pytest.mark.slow


def verdicts(project, **options):
    checks = project.json("check", "--live", **options)["checks"]
    return {one["subject"].split()[0]: one["ok"] for one in checks if " on " in one["subject"]}


def able(request):
    if code := re.search(rb"The code is (\d+)", request.raw):
        return f"It is {code[1].decode()}."
    if "tools" in request.json:
        return calls("door_code", door="front")
    if "response_format" in request.json:
        return '{"city": "Lima", "country": "Peru"}'
    words = [piece for _ in range(10) for piece in (sse(chunk(content="one two three four five. " * 8)), 0.1)]
    usage = {"choices": [], "usage": {"prompt_tokens": 20, "completion_tokens": 5}}
    return Raw([*words, sse(chunk("stop"), usage, "[DONE]")])


def test_an_able_model_passes_with_a_key_from_a_function(project, provider):
    provider.answer = able
    project.write(
        model="api_key = { function = 'tools.py:token' }", tools="def token(): return 'made-up-token'"
    )

    assert verdicts(project) == dict.fromkeys(["streaming", "tools", "schema", "usage"], True)
    assert [request.headers["authorization"] for request in provider.requests] == ["Bearer made-up-token"] * 4
    assert not project.db.exists()


def test_each_thing_that_a_model_cannot_do_is_reported(project, provider):
    provider.answer = lambda request: Says("123456", usage=None)
    assert verdicts(project.write(), code=2) == dict.fromkeys(
        ["streaming", "tools", "schema", "usage"], False
    )
    assert "cannot go with --offline" in project.rondel("check", "--live", "--offline", code=2).stderr


def test_a_provider_of_your_own_is_named_in_the_settings(project):
    source = """
        class Echo:
            async def stream(self, request):
                yield f"{request.model} at {request.temperature}, {request.reasoning}"
        echo = Echo()
    """
    project.write(tools=source).config.write_text(
        "[models.main]\nname = 'acme:large'\nvia = 'tools.py:echo'\nreasoning = 'low'\ntemperature = 1\n"
        "[agents.a]\nmodel = 'main'"
    )
    assert "only --live calls" in project.rondel("check").stdout
    assert project.json("run", "Hello")["output"] == "large at 1.0, low"
