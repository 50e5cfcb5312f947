"""The JSON Schema of rondel.toml."""

import json
import re
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "docs" / "rondel.schema.json").read_text(encoding="utf-8"))


def problems(text):
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(tomllib.loads(text))]


@pytest.mark.slow
def test_the_committed_schema_is_what_the_command_prints(tmp_path):
    command = [sys.executable, "-m", "rondel", "schema"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert json.loads(printed) == SCHEMA, "Run: rondel schema > docs/rondel.schema.json"
    Draft7Validator.check_schema(SCHEMA)


def test_every_template_example_and_block_in_the_manual_passes():
    files = [*ROOT.glob("src/**/rondel.toml"), *ROOT.glob("examples/**/rondel.toml")]
    blocks = {
        f"{page.name}, block {number}": textwrap.dedent(block)
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
        for number, block in enumerate(re.findall(r"```toml.*?\n(.*?)```", page.read_text("utf-8"), re.S), 1)
    }
    assert files and blocks
    texts = blocks | {str(file): file.read_text("utf-8") for file in files}
    assert {place: found for place, text in texts.items() if (found := problems(text))} == {}


@pytest.mark.parametrize(
    "text",
    [
        "lease_second = 1",
        "agents.a.instruction = 'Hi'",
        "agents.a.budget.pases = 3",
        "agents.a.budget.passes = '3'",
        "agents.a.pack_tokens = 99",
        "agents.a.deliver = [{ url = 'https://example.com', secert = 'x' }]",
        "models.m.base_url = 'https://example.com'",
        "mcp.git.effect = 'reed'",
        "mcp.git.tools.log.efect = 'read'",
        "builtin.shel.shared = true",
        "builtin.http.credentials.'example.com'.header.A = 'b'",
        "server.requests_per_minute.usr = 1",
        "tenants.t.retention.run = '90d'",
    ],
)
def test_a_wrong_key_or_value_does_not_pass(text):
    assert problems(text)


@pytest.mark.parametrize(
    "setting", ["server.port", "agents.a.budget.usd", "mcp.git.effect", "triggers.t.webhook", "otel.endpoint"]
)
def test_a_variable_passes_wherever_text_does(setting):
    assert problems(f"{setting} = '${{NAME}}'") == []
