"""Stands between Rondel and a test's own PostgreSQL, and breaks connections or makes them silent."""

import contextlib
import socket
import struct
import threading

_RECEIPT = b"con_"  # The id of a connection, which is sent along with each commit.


class Relay:
    def __init__(self, server):
        self.down = False
        self.broke = threading.Event()
        self._server_port = server.port
        self._break = None
        self._held = None
        self._swallows_new = False
        self._ends = []
        self._silent = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def to(self, url):
        port = self._listener.getsockname()[1]
        return url.replace(f":{self._server_port}/", f":{port}/")

    def break_at(self, value, how, *, stay_down=False):
        """At the commit of the next transaction that is given `value`, whatever others commit meanwhile.

        `how` says what becomes of the commit: it is "lost", "stored" with no answer, or "held" up.
        After "lost in silence" or "stored in silence", the connection stays open.
        """
        self._break = struct.pack("!i", len(value)) + value.encode(), how, stay_down

    def go_silent(self, *, new_ones_too=False):
        """As a proxy does after a failover: it takes every byte, passes none on, and closes nothing."""
        self._swallows_new = new_ones_too
        self._silent.update(self._ends)

    def send_what_was_held(self):
        """Returns the server's answer."""
        server, data = self._held
        server.sendall(data)
        self._answered.wait(30)
        return self._answer

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.down:
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self._server_port))
                self._sockets += [client, server]
                self._ends.append(client)
                if self._swallows_new:
                    self._silent.add(client)
                muted = threading.Event()
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for work in (self._up, self._down):
                    threading.Thread(target=work, args=(client, server, muted), daemon=True).start()

    def _up(self, client, server, muted):
        chosen = False
        with contextlib.suppress(OSError):
            while data := client.recv(1 << 20):
                chosen |= bool(self._break and self._break[0] in data)
                if chosen and self._break and _RECEIPT in data:
                    return self._sever(client, server, muted, data)
                if client not in self._silent:
                    server.sendall(data)
        if client not in self._silent:
            _hang_up(server)

    def _sever(self, client, server, muted, data):
        (_, how, self.down), self._break = self._break, None
        self._held, self._answered = (server, data), threading.Event()
        if how.endswith("in silence"):
            self._silent.add(client)
            server.sendall(data if how.startswith("stored") else b"")
            return self.broke.set()
        if how == "lost":
            _hang_up(server)
        else:
            muted.set()
        if how == "stored":
            self.send_what_was_held()
        self.broke.set()
        _hang_up(client)

    def _down(self, client, server, muted):
        with contextlib.suppress(OSError):
            while data := server.recv(1 << 20):
                if muted.is_set():
                    self._answer = data
                    return self._answered.set()
                if client not in self._silent:
                    client.sendall(data)
        if client not in self._silent:
            _hang_up(client)

    def close(self):
        for one in self._sockets:
            _hang_up(one)
            one.close()


def _hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
