import importlib
from pathlib import Path

import pytest
from compatibility import surface

from rondel import Runtime, Server
from rondel.evaluation import files

HERE = Path(__file__).parent


@pytest.fixture
async def today():
    async with Runtime([], db=":memory:", worker=False) as runtime:
        yield surface.Surface(runtime)


async def test_nothing_that_was_promised_is_gone(today):
    gone = {
        f"{kind} {subject}": names - getattr(today, kind)(subject)
        for kind, subject, names in surface.promised()
    }
    assert {subject: names for subject, names in gone.items() if names} == {}


async def test_every_export_route_and_migration_is_promised(today):
    listed = {(kind, subject): names for kind, subject, names in surface.promised()}
    for module in ("rondel", "rondel.testing", "rondel.replay", "rondel.mcp", "rondel.builtin"):
        for name in importlib.import_module(module).__all__:
            assert name in listed["has", module] or ("error", f"{module}.{name}") in listed
    for path, methods in today.openapi["paths"].items():
        for method in methods:
            assert ("http", f"{method.upper()} {path}") in listed
    for script in surface.MIGRATIONS.glob("*/*.sql"):
        name = f"{script.parent.name}/{script.name}"
        assert listed.get(("migration", name)) == today.migration(name)


def test_the_promised_settings_load(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "stand-in-secret-0001")
    assert list(Runtime.from_config(HERE / "promised.toml").agents) == ["support"]
    # The file cannot show these too, since each rules out a key that it has.
    jwt = {"secret": "s" * 32, "issuer": "https://id.example.com/", "audience": "rondel", "tenant": "bank"}
    assert Server(jwt=jwt).jwt


def test_the_promised_keys_of_an_eval_load():
    assert [case.name for case in files.read(HERE / "promised.yaml").cases] == ["one message", "two turns"]
