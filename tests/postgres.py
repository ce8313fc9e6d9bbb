"""A throwaway PostgreSQL server on loopback, for the tests and the benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg


def find_binaries():
    """Return the folder of PostgreSQL's server programs, or None."""
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    return max(
        (each.parent for each in Path("/usr/lib/postgresql").glob("*/bin/initdb")), default=None
    )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, folder):
        self.data = Path(folder) / "data"
        self.user = "postgres" if os.geteuid() == 0 else None  # It will not run as root.
        if self.user:
            shutil.chown(folder, self.user)
        self._run(
            "initdb",
            "--auth=trust",
            "--username=postgres",
            "--no-sync",
            "--encoding=UTF8",
            "--no-locale",
        )
        self.port = free_port()  # Last, to leave others little time to take it.

    def _run(self, program, *args):
        command = [find_binaries() / program, "-D", self.data, *args]
        subprocess.run(
            command, user=self.user, cwd=self.data.parent, check=True, stdout=subprocess.DEVNULL
        )

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "--wait", "-l", self.data / "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def _execute(self, statement, params=None):
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            return connection.execute(statement, params).rowcount

    def connections(self, url):
        """Count the clients that the database at `url` is still serving."""
        clients = "SELECT FROM pg_stat_activity WHERE datname = %s AND client_addr IS NOT NULL"
        return self._execute(clients, [url.rpartition("/")[2]])

    def new_database(self):
        """Create an empty database and return its URL."""
        name = f"db_{uuid.uuid4().hex}"
        self._execute(f"CREATE DATABASE {name}")
        return self._url(name)

    @contextmanager
    def temporary_database(self):
        """Yield the URL of an empty database, and drop it afterwards."""
        url = self.new_database()
        try:
            yield url
        finally:
            self._execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


@contextmanager
def running_server():
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder)
        server.start()
        try:
            yield server
        finally:
            server.crash()
