import contextlib
import gc
import inspect
import os
import re
import shutil
import signal
import threading
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rondel import Fleet
from rondel.service.runtime import Service
from rondel.store.database import Database
from rondel.store.sqlite import connection as sqlite

from helpers import behaviours, pgbouncer, postgres, services
from helpers.project import Project
from helpers.provider import Provider
from helpers.small import Script

pytest_plugins = ["helpers.replaying"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


# A shell starts a background job with Ctrl-C ignored, and a test's child programs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

_PACKAGES = {"bwrap": "bubblewrap"}
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# The clouds' libraries must find neither a developer's own credentials nor a metadata server.
for _name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "CLOUD_ML_"))]:
    del os.environ[_name]
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
os.environ |= {"AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential"}
os.environ |= dict.fromkeys(
    ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG"), os.devnull
)


# These lean on the store, so they run on both databases by default. So does a test that is marked `store`.
_ON_BOTH = (
    *("scheduler/test_", "breaker/test_spend", "store/test_store"),
    *("ring/test_deploy", "ring/test_gate", "ring/test_sub_agents", "ring/test_threads"),
    *("knowledge/test_library", "memory/test_memory_learning", "memory/test_memory_search"),
    *("triggers/test_cron", "triggers/test_queue", "turn/test_memory_turns"),
)
# Of those, these take long and ask nothing more of the store.
_SLOW = re.compile(
    "turn_500|kills_every_worker|is_killed_too|support_templates|on_a_terminal|whatever_it_does|ctrl_c"
    "|test_the_commands|wrong_settings"
)
# These suites drive other programs or their large SDKs. All of their tests count as slow.
_SLOW_SUITES = (
    *("builtin/browser", "builtin/shell", "channels", "console", "examples", "mcp_client", "models/clouds"),
    *("models/local", "scheduler/fleet", "store/postgres"),
    *(f"server/test_server_{name}.py" for name in ("conversations", "fronts", "fuzz", "login", "mcp")),
)
_TESTS = Path(__file__).parent


def pytest_addoption(parser):
    parser.addoption(
        "--postgres",
        choices=["none", "store", "all"],
        help="Which tests run on PostgreSQL too. The default is those that lean on the store, as slow tests.",
    )
    parser.addoption(
        "--temporal",
        choices=["none", "behaviours", "all"],
        default="behaviours",
        help="Which tests run under Temporal too. The default is those in helpers/behaviours.py.",
    )
    parser.addoption("--all", action="store_true", help="Run the slow tests too.")
    parser.addoption("--fuzz", type=int, metavar="N", help="Give property tests N unseeded examples each.")


def pytest_configure(config):
    if examples := config.getoption("fuzz"):
        settings.register_profile("fuzz", settings(), derandomize=False, max_examples=examples)
        settings.load_profile("fuzz")
    config.addinivalue_line("markers", "store: runs on PostgreSQL too")
    config.addinivalue_line("markers", "only_on(database): is about 'sqlite' or 'postgres' alone")


def _only_the_quick(config):
    chosen = config.args_source is config.ArgsSource.ARGS or config.getoption("keyword")
    return not (config.getoption("all") or chosen)


def pytest_ignore_collect(collection_path, config):
    """Even importing the slow suites takes seconds in each worker."""
    is_slow = any(collection_path == _TESTS / suite for suite in _SLOW_SUITES)
    return (is_slow and _only_the_quick(config) and not config.getoption("postgres")) or None


def pytest_collection_modifyitems(config, items):
    if _only_the_quick(config):
        items[:] = [item for item in items if not _is_slow(item)]


def _is_slow(item):
    backend = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
    on_postgres = backend == "postgres" or "postgres_server" in item.fixturenames
    return item.get_closest_marker("slow") or (on_postgres and not item.config.getoption("postgres"))


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection walks all the test modules and their libraries.


def pytest_terminal_summary(terminalreporter, config):
    if _only_the_quick(config):
        terminalreporter.write_line("The slow tests were left out. Add --all to run them too.")


def pytest_generate_tests(metafunc):
    test, wanted = metafunc.definition, metafunc.config.getoption("postgres") or "store"
    if only := test.get_closest_marker("only_on"):
        if only.args == ("postgres",):
            metafunc.parametrize("backend", only.args, indirect=True)
    # A property test's examples would share one database.
    elif not getattr(test.function, "is_hypothesis_test", False):
        opens_one = "db" in metafunc.fixturenames or inspect.iscoroutinefunction(test.function)
        by_default = test.get_closest_marker("store") or (opens_one and _leans_on_the_store(test))
        by_default = by_default or behaviours.include(test)
        if (wanted != "none" and by_default) or (wanted == "all" and opens_one):
            backends = ["sqlite", "postgres"]
            wanted = metafunc.config.getoption("temporal")
            if wanted == "all" or (wanted == "behaviours" and behaviours.include(test)):
                backends.append(pytest.param("temporal", marks=pytest.mark.slow))
            metafunc.parametrize("backend", backends, indirect=True)


def _leans_on_the_store(test):
    return test.path.relative_to(_TESTS).as_posix().startswith(_ON_BOTH) and not _SLOW.search(test.name)


def pytest_runtest_setup(item):
    for program in (name for mark in item.iter_markers("needs") for name in mark.args):
        if not shutil.which(program):
            _lacks(f"{program} is missing. Run: apt-get install {_PACKAGES.get(program, program)}")


def _lacks(what):
    (pytest.fail if os.environ.get("RONDEL_NO_SKIP") else pytest.skip)(what)


@pytest.fixture(scope="session")
def postgres_server(request):
    if request.config.getoption("postgres") == "none":
        pytest.skip("--postgres=none")
    if not postgres.programs():
        _lacks(postgres.MISSING)
    server = postgres.Server()
    yield server
    server.close()


@pytest.fixture
def new_pgbouncer(postgres_server):
    if not pgbouncer.program():
        _lacks(pgbouncer.MISSING)
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            contextlib.closing(pgbouncer.PgBouncer(postgres_server, **settings))
        )


def _service(kind, **settings):
    if not services.program(kind.name):
        _lacks(f"{kind.name} is missing. Run: {services.INSTALL}")
    return contextlib.closing(kind(**settings))


@pytest.fixture(scope="session")
def temporal_server():
    with _service(services.Temporal) as server:
        yield server


@pytest.fixture(scope="session")
def valkey_server():
    with _service(services.Valkey) as server:
        yield server


@pytest.fixture
def new_service():
    """Starts a `services.Temporal` or a `services.Valkey` that this test may kill."""
    with contextlib.ExitStack() as stack:
        yield lambda kind, **settings: stack.enter_context(_service(kind, **settings))


@pytest.fixture(autouse=True)
def backend(request, monkeypatch):
    """The test's database: "sqlite" or "postgres". On PostgreSQL, each ":memory:" is an empty schema.

    The parameter "temporal" is PostgreSQL too. Each runtime and project then has that fleet by default.
    """
    name = getattr(request, "param", "sqlite")
    if name == "temporal":
        name, made = "postgres", Service.__init__
        fleet = Fleet(temporal=request.getfixturevalue("temporal_server").address)
        new_db = request.getfixturevalue("new_postgres_db")

        def with_fleet(self, agents, *, db="rondel.db", **rest):
            db = new_db() if db == ":memory:" else db
            made(self, agents, db=db, **{"fleet": fleet if "://" in str(db) else None} | rest)

        monkeypatch.setattr(Service, "__init__", with_fleet)
    if name == "postgres":
        new_db, real = request.getfixturevalue("new_postgres_db"), Database.__init__

        def opened(self, path, *rest):
            real(self, new_db() if path == ":memory:" else path, *rest)

        monkeypatch.setattr(Database, "__init__", opened)
    return name


@pytest.fixture(autouse=True)
def migrated_once(request, monkeypatch):
    """A new SQLite file starts as a copy of a migrated one. The store's own tests make theirs as users do."""
    image, create, opening = sqlite.new_database(), sqlite._create, threading.Lock()

    def copy(path):
        with opening:  # Two runtimes may open one new file at once.
            is_new = not path.exists()
            create(path)
            if is_new:
                path.write_bytes(image)

    if not request.path.is_relative_to(_TESTS / "store"):
        monkeypatch.setattr(sqlite, "_create", copy)


@pytest.fixture
def new_postgres_db(postgres_server):
    lent = []
    yield lambda: lent.append(url := postgres_server.lend()) or url
    for url in lent:
        postgres_server.take_back(url)


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch):
    """A developer's own keys and database must never be used by a test."""
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL")) or name in ("RONDEL_DB", "RONDEL_DEBUG"):
            monkeypatch.delenv(name)


@pytest.fixture
def provider():
    stand_in = Provider()
    yield stand_in
    stand_in.close()


@pytest.fixture
def fallback():
    """A second provider."""
    stand_in = Provider()
    yield stand_in
    stand_in.close()


@pytest.fixture
def db(request, tmp_path, backend):
    """A path, or a URL."""
    return request.getfixturevalue("new_postgres_db")() if backend == "postgres" else tmp_path / "rondel.db"


@pytest.fixture
def store(db):
    database = Database(str(db))
    yield database
    database.close()


@pytest.fixture
def script():
    return Script


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("rondel.breaker.attempts._FIRST_WAIT", 0.001)


@pytest.fixture
def project(request, tmp_path, provider, db, backend, monkeypatch):
    if backend == "postgres":
        monkeypatch.setenv("RONDEL_DB", db)
    fleet = ""
    if getattr(request.node, "callspec", None) and request.node.callspec.params.get("backend") == "temporal":
        fleet = f"[fleet]\ntemporal = '{request.getfixturevalue('temporal_server').address}'"
    made = Project(tmp_path, provider, db, fleet)
    yield made
    made.close()
