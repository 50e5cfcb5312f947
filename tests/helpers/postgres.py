"""Throw-away PostgreSQL servers, and empty schemas on them."""

import contextlib
import functools
import os
import pwd
import secrets
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

from rondel.store import address
from rondel.store.postgres import schema

_SCRIPT = Path(__file__).parents[2] / "scripts" / "postgres"
MISSING = "PostgreSQL with pgvector is missing. Install micromamba, mamba or conda, and run scripts/postgres."
# Nothing here has to outlive the machine, only the server's processes.
_QUICK = {"fsync": "off", "full_page_writes": "off", "shared_buffers": "32MB", "autovacuum": "off"}


@functools.cache
def programs():
    """The folder that holds initdb and postgres, or None."""
    found = subprocess.run([_SCRIPT, "--find"], capture_output=True, text=True)
    return None if found.returncode else Path(found.stdout.strip())


class Server:
    """Listens on loopback only, and asks for a password. `durable` leaves PostgreSQL's own settings alone."""

    def __init__(self, *, durable=False, **settings):
        self.password = secrets.token_hex(12)
        self.folder = Path(tempfile.mkdtemp(prefix="rondel-postgres-"))
        self._settings = ({} if durable else _QUICK) | settings
        self._process = None
        self._as = {"cwd": self.folder}
        (self.folder / "password").write_text(self.password)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self._as |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.folder, self.folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        options = "-D data -U rondel -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        subprocess.run([programs() / "initdb", *options.split()], check=True, capture_output=True, **self._as)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"postgresql://rondel:{self.password}@127.0.0.1:{self.port}/postgres"
        self._spare = []
        self.start()

    def start(self):
        import psycopg

        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        options = [f"--{name}={value}" for name, value in (settings | self._settings).items()]
        with (self.folder / "log").open("a") as log:
            command = [programs() / "postgres", "-D", "data", *options]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._as)
        while True:
            assert self._process.poll() is None, (self.folder / "log").read_text()
            with contextlib.suppress(psycopg.OperationalError):
                return psycopg.connect(self.url).close()
            time.sleep(0.02)

    def stop(self, *, crash=False):
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()
            self._process = None

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def new_url(self):
        """Of a schema that does not exist yet."""
        return f"{self.url}?schema=s{secrets.token_hex(6)}"

    def lend(self):
        """Of a schema with no rows. Emptying one is many times quicker than making one."""
        return self._spare.pop() if self._spare else self.new_url()

    def take_back(self, url):
        with connect(url) as connection:
            connection.execute("DROP TABLE IF EXISTS knowledge_points")  # A new schema has none.
            tables = set(tables_of(connection))
            if "dispatch" in tables and connection.execute("DELETE FROM dispatch").rowcount:
                ours = "pronamespace = to_regnamespace(current_schema()) AND starts_with(proname, 'owe_')"
                for (name,) in connection.execute(f"SELECT proname FROM pg_proc WHERE {ours}").fetchall():
                    connection.execute(f"DROP FUNCTION {name} CASCADE")
                # Temporal's queues are named after this word, and may hold the last test's work.
                connection.execute("UPDATE channel SET name = md5(name); DELETE FROM handovers")
            tables -= set(schema.OWN_TABLES)
            connection.execute(
                "SET session_replication_role = replica;"  # No foreign keys, and no triggers.
                + "".join(f'DELETE FROM "{table}";' for table in tables)
                + "SELECT setval(oid, 1, false) FROM pg_class "
                "WHERE relkind = 'S' AND relnamespace = to_regnamespace(current_schema())"
            )
        self._spare.append(url)


def dump(url):
    """The whole database as SQL, without the lines that only psql or a newer server takes."""
    command = [programs() / "pg_dump", "--no-owner", "--inserts", url]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines(
        keepends=True
    )
    return "".join(
        one for one in lines if not one.startswith(("\\restrict", "\\unrestrict", "SET transaction_t"))
    )


@contextlib.contextmanager
def restored(server, dumped):
    """Gives the URL of a new database that holds a dump."""
    name = f"d{secrets.token_hex(6)}"
    url = server.url.removesuffix("postgres") + name
    with connect(server.url) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        with connect(url) as connection:
            connection.execute(dumped)
        yield url
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def connect(url, **options):
    """As another program would."""
    import psycopg

    parts = address.url(url)
    return psycopg.connect(
        parts.for_libpq, options=f"-c search_path={parts.schema}", **{"autocommit": True} | options
    )


@contextlib.contextmanager
def stalled(url):
    """Nobody else can write meanwhile."""
    with connect(url, autocommit=False) as connection:
        connection.execute("LOCK runs IN EXCLUSIVE MODE")
        yield


def tables_of(connection):
    found = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
    return sorted(name for (name,) in found)


def sql(url, statement, parameters):
    """Takes SQLite's `?`, and raises its error for a broken constraint."""
    import psycopg

    with connect(url) as connection:
        try:
            marked = statement.replace("%", "%%").replace("?", "%s")
            cursor = connection.execute(marked, parameters) if parameters else connection.execute(statement)
        except psycopg.IntegrityError as error:
            raise sqlite3.IntegrityError(str(error)) from error
        return cursor.fetchall() if cursor.description else []


def stored_bytes(url):
    """Every value in every row."""
    with connect(url) as connection:
        rows = [row for table in tables_of(connection) for row in connection.execute(f'TABLE "{table}"')]
    return b"\n".join(
        value if isinstance(value, bytes) else str(value).encode() for row in rows for value in row
    )
