"""Ways for PostgreSQL to go wrong: a server of a test's own, and a connection that loses replies."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

START = Path(__file__).parents[2] / ".ci" / "postgres"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    def __init__(self, folder):
        self.folder, self.port = Path(folder), free_port()
        self.dsn = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def start(self):
        subprocess.run([START, self.folder, str(self.port)], check=True)

    def crash(self):
        """Stop at once, with no checkpoint, so that the next start has to recover."""
        if (running := self.folder / "data" / "postmaster.pid").exists():
            os.kill(int((self.folder / "pid").read_text()), signal.SIGQUIT)
        deadline = time.monotonic() + 30
        while running.exists() and time.monotonic() < deadline:
            time.sleep(0.01)


@contextlib.contextmanager
def own_server():
    if not os.environ.get("TWINFLOW_TEST_POSTGRES_BIN"):
        pytest.skip("needs a PostgreSQL to restart: set TWINFLOW_TEST_POSTGRES_BIN to the folder that has initdb")
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are closed to the server's user.
        server = Server(folder)
        server.start()
        try:
            yield server
        finally:
            server.crash()


class Relay:
    """Stands between a store and its server. It counts round trips, and can cut a connection at the next one."""

    def __init__(self, dsn):
        parameters = conninfo_to_dict(dsn)
        self._server = parameters["host"], int(parameters.get("port", 5432))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.dsn = make_conninfo(dsn, host="127.0.0.1", port=self._listener.getsockname()[1], sslmode="disable")
        self.round_trips = 0
        self._cut = None
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, marker, loses, meanwhile=lambda: None):
        """Lose the next "request" that has those bytes, or its "reply"."""
        self._cut = marker, loses, meanwhile

    @property
    def has_cut(self):
        return self._cut is None

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=self._listener.accept()[:1], daemon=True).start()

    def _relay(self, client):
        with client, socket.create_connection(self._server) as server, contextlib.suppress(OSError):
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 20):
                if source is server:
                    client.sendall(data)
                    continue
                self.round_trips += 1
                if self._cut is not None and self._cut[0] in data:
                    (_, loses, meanwhile), self._cut = self._cut, None
                    if loses == "reply":
                        server.sendall(data)
                        server.recv(1 << 20)
                    meanwhile()
                    return
                server.sendall(data)
