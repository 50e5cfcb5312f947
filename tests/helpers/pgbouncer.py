"""A throw-away PgBouncer in front of a test's own PostgreSQL."""

import contextlib
import os
import shutil
import socket
import subprocess
import time

MISSING = "PgBouncer is missing. Run: apt-get install pgbouncer"


def program():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")


class PgBouncer:
    """Listens on loopback only. All that `settings` does not name is as PgBouncer ships."""

    def __init__(self, server, pool_mode="transaction", **settings):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._server_port = server.port
        users, config = server.folder / "users", server.folder / f"pgbouncer-{self.port}.ini"
        self.log = config.with_suffix(".log")
        users.write_text(f'"rondel" "{server.password}"\n')
        settings |= {"pool_mode": pool_mode, "auth_type": "scram-sha-256", "auth_file": users}
        settings |= {"listen_addr": "127.0.0.1", "listen_port": self.port, "unix_socket_dir": ""}
        config.write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={server.port}\n[pgbouncer]\n"
            + "".join(f"{name} = {value}\n" for name, value in settings.items())
        )
        as_nobody = ["-u", "nobody"] if os.geteuid() == 0 else []  # It refuses to run as root.
        with self.log.open("w") as log:
            self._process = subprocess.Popen([program(), *as_nobody, config], stdout=log, stderr=log)
        while True:
            assert self._process.poll() is None, self.log.read_text()
            with contextlib.suppress(ConnectionError):
                return socket.create_connection(("127.0.0.1", self.port)).close()
            time.sleep(0.02)

    def to(self, url):
        return url.replace(f":{self._server_port}/", f":{self.port}/")

    def close(self):
        self._process.kill()
        self._process.wait()
