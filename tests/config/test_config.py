"""rondel.toml and .env, as people really write and save them."""

import codecs
import os
from decimal import Decimal

import pytest

from rondel import Budget, ConfigError, Runtime
from rondel.config import Config

from helpers.provider import calls

SETTINGS = '''
db = "data/shop.db"
lease_seconds = 5

[models.main]
name = "openai-chat:my-model"
base_url = "http://127.0.0.1:${PORT}/v1"
api_key = "${MY_KEY}"
price = { input = 0.1, output = 10.0 }

[agents.support]
model = ["main", "ollama:small"]
instructions = """You work at ${SHOP}.
Prices are in € and look like $${PRICE} or $5."""
output = "ticket.schema.json"
budget = { passes = 4, tokens = 200000, seconds = 30 }
'''
DOTENV = "# Secrets\nexport MY_KEY='k-#-12345678'\n\nPORT = 8000  # the proxy\nSHOP=\"Café Zoë\"\n"
SCHEMA = '{\n  "type": "object",\n  "description": "Ein Ticket für Zoë"\n}\n'

SAVED_AS = {
    "utf-8": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, form):
    for name, text in {"rondel.toml": SETTINGS, ".env": DOTENV, "ticket.schema.json": SCHEMA}.items():
        (tmp_path / name).write_bytes(SAVED_AS[form](text))
    arguments = Config.read(tmp_path / "rondel.toml").runtime_arguments({})

    [agent] = arguments["agents"]
    main, small = agent.models
    assert (arguments["db"], arguments["lease_seconds"]) == (str(tmp_path / "data" / "shop.db"), 5)
    assert agent.instructions == "You work at Café Zoë.\nPrices are in € and look like ${PRICE} or $5."
    assert agent.output == {"type": "object", "description": "Ein Ticket für Zoë"}
    assert agent.budget == Budget(passes=4, tokens=200_000, seconds=30)
    assert (main.base_url, main.api_key, main.price.input) == (
        "http://127.0.0.1:8000/v1",
        "k-#-12345678",
        Decimal("0.1"),
    )
    assert small.name == "ollama:small"


def test_the_environment_wins_over_dotenv_and_is_not_changed(tmp_path, monkeypatch):
    (tmp_path / "rondel.toml").write_text("[agents.a]\ninstructions = '${ONE} ${TWO}'\nmodel = 'anthropic:x'")
    (tmp_path / ".env").write_text("ONE=file\nTWO=file\nANTHROPIC_API_KEY=from-dotenv")
    monkeypatch.setenv("ONE", "environment")
    monkeypatch.setenv("RONDEL_DB", "elsewhere.db")

    assert Runtime.from_config(tmp_path / "rondel.toml").agents["a"].instructions == "environment file"
    assert Config.read(tmp_path / "rondel.toml").db == "elsewhere.db"
    assert "TWO" not in os.environ


@pytest.mark.only_on("sqlite")
async def test_code_is_loaded_once_from_beside_the_file(project):
    (project.folder / "shop_of_this_test").mkdir()
    (project.folder / "shop_of_this_test" / "tickets.py").write_text(
        "from pydantic import BaseModel\nclass Ticket(BaseModel):\n    title: str\n"
    )
    tools = """
        import contextlib
        did("imported")

        @contextlib.asynccontextmanager
        async def open_pool():
            yield "the pool"
            did("closed")

        def use(ctx: ToolContext) -> None:
            did(ctx.deps)
    """
    project.write(
        "tools = ['tools.py:use']\noutput = 'shop_of_this_test.tickets:Ticket'",
        top="deps = 'tools.py:open_pool'",
        tools=tools,
    )
    project.provider.play(calls("use"), '{"title": "Leak"}')
    async with Runtime.from_config(project.config, db=":memory:") as rondel:
        run = await rondel.run("a", "Go")

    assert (type(run.output).__name__, run.output.title) == ("Ticket", "Leak")
    assert project.effects == ["imported", "the pool", "closed"]
    assert not project.db.exists()


async def test_secrets_in_dotenv_are_kept_from_the_model(project):
    (project.folder / ".env").write_text(
        "STRIPE_KEY=sk_live_12345678\nCITY=Copenhagen\nDSN=host=db pw=hunter2"
    )
    tools = "def leak() -> str:\n    return (HERE / '.env').read_text()"
    project.write("tools = ['tools.py:leak']", top="secrets = ['${DSN}']", tools=tools)
    project.provider.play(calls("leak"), "Done.")
    async with Runtime.from_config(project.config) as rondel:
        await rondel.run("a", "Go")
    assert project.provider.requests[1].results == ["STRIPE_KEY=[secret]\nCITY=Copenhagen\nDSN=[secret]"]


def test_a_runtime_that_only_submits_needs_no_keys(tmp_path):
    (tmp_path / "rondel.toml").write_text(
        "[models.m]\nname = 'openai:x'\napi_key = '${UNSET}'\n[agents.a]\nmodel = 'm'"
    )
    assert list(Runtime.from_config(tmp_path / "rondel.toml", worker=False).agents) == ["a"]


AGENT = "[agents.a]\nmodel = 'ollama:x'\n"


def test_a_schema_that_was_copied_from_a_chat_is_read_without_its_fence(tmp_path):
    (tmp_path / "rondel.toml").write_text(f"{AGENT}output = 'out.json'")
    (tmp_path / "out.json").write_text('```json\n{"type": "object"}\n```\n')
    assert Runtime.from_config(tmp_path / "rondel.toml").agents["a"].output == {"type": "object"}
    (tmp_path / "out.json").write_text('```json\n{\n"type": object}\n```\n')
    with pytest.raises(ConfigError, match="line 3"):
        Runtime.from_config(tmp_path / "rondel.toml")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "has no agents"),
        ("lease_second = 1\n" + AGENT, "no setting 'lease_second'. Did you mean 'lease_seconds'"),
        ("[agent.a]", "Did you mean 'agents'"),
        ("[agents]\nmodel = 'local'", r"needs a table with a name of its own, such as \[agents.main\]"),
        (
            AGENT + "Instructions = 'x'",
            r"\[agents.a\] has no setting 'Instructions'. Did you mean 'instructions'",
        ),
        (AGENT + "db = 'x.db'", "db belongs at the top of the file"),
        (AGENT + "budget = { dollars = 1 }", "agents.a: budget has no setting 'dollars'"),
        (AGENT + "budget = { passes = '3' }", "budget.passes must be a whole number"),
        (AGENT + "budget = 0.5", "budget must be a table"),
        (AGENT + "budget = { usd = 0,50 }", "line 3.*Write a decimal with a point"),
        (AGENT + "instructions = \u201cHi\u201d", "line 3.*curly quotes"),
        ('db = "C:\\Users\\me.db"\n' + AGENT, "single quotes"),
        ('db = "data\\new.db"\n' + AGENT, "single quotes"),
        ("lease_seconds = 'soon'\n" + AGENT, "lease_seconds must be a number"),
        (AGENT + "instructions = '${NOT_SET_ANYWHERE}'", "agents.a: NOT_SET_ANYWHERE is not set"),
        (AGENT + "tools = 'tools.py:fine'", "tools must be a list"),
        (AGENT + "tools = ['fine']", "Write it as file.py:name"),
        (AGENT + "tools = ['missing.py:f']", "There is no file .*missing.py"),
        (AGENT + "tools = ['tools.py:fien']", "Did you mean 'fine'"),
        (AGENT + "tools = ['broken.py:f']", r"broken.py, line 2\): ZeroDivisionError"),
        (AGENT + "tools = ['no_such_package.x:f']", "No module named 'no_such_package'"),
        (AGENT + "output = 'missing.json'", "Cannot read .*missing.json: No such file"),
        (AGENT + "output = 'tools.py'", "tools.py is not valid JSON"),
        ("[models.main]\nname = 'ollama:x'\n[agents.a]\nmodel = 'mian'", "Did you mean 'main'"),
        (
            "[models.main]\nbase_url = 'http://127.0.0.1'\n[agents.a]\nmodel = 'main'",
            "models.main: It needs a name",
        ),
        ("[agents.a]\nmodel = 'gpt-6-luna'", "PROVIDER:MODEL"),
        ("x = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_wrong_setting_names_its_place_and_its_fix(tmp_path, text, words):
    (tmp_path / "rondel.toml").write_text(text, encoding="utf-8")
    (tmp_path / "tools.py").write_text("def fine(): ...")
    (tmp_path / "broken.py").write_text("\n1 / 0")
    with pytest.raises(ConfigError, match=words):
        Runtime.from_config(tmp_path / "rondel.toml")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"A=1\n\nsk-secret-value\n", "line 3: write it as NAME=value"),
        (b"A=1\nKEY: sk-secret-value\n", "line 2: write it as NAME=value"),
        (b'KEY="sk-secret-value\n', "line 1: write it as NAME=value"),
        ("KEY=\u201csk-secret-value\u201d".encode(), "curly quotes"),
        (b"#" * 10_000_001, "larger than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_dotenv_names_its_line_and_never_shows_it(tmp_path, data, words):
    (tmp_path / "rondel.toml").write_text(AGENT)
    (tmp_path / ".env").write_bytes(data)
    with pytest.raises(ConfigError, match=words) as caught:
        Runtime.from_config(tmp_path / "rondel.toml")
    assert "secret-value" not in str(caught.value)
