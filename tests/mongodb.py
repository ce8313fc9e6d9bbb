"""A throwaway MongoDB server on loopback, for the tests."""

import os
import shutil
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

from tests.postgres import free_port


def find_program():
    """Return the mongod that MONGOD names or that is on PATH, or None."""
    return shutil.which(os.environ.get("MONGOD") or "mongod")


class Server:
    def __init__(self, client):
        self._client = client

    @contextmanager
    def open_store(self, **options):
        """Yield an empty store, and drop its collection afterwards."""
        from langgraph.store.mongodb import MongoDBStore

        collection = self._client["tests"][uuid.uuid4().hex]
        try:
            yield MongoDBStore(collection, **options)
        finally:
            collection.drop()


def _wait_until_listening(process, log):
    """Watch the server's own log, so that nothing is sent to a port that another has taken."""
    deadline = time.monotonic() + 60
    while "Waiting for connections" not in (text := log.read_text()):
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"mongod did not start:\n{text[-2000:]}")
        time.sleep(0.05)


@contextmanager
def running_server():
    from pymongo import MongoClient  # Here, as most runs of the tests need not wait for it.

    with tempfile.TemporaryDirectory() as folder:
        log, port = Path(folder) / "log", free_port()
        command = [find_program(), "--dbpath", folder, "--bind_ip", "127.0.0.1"]
        command += ["--port", str(port), "--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"]
        with log.open("w") as output, subprocess.Popen(command, stdout=output) as process:
            try:
                _wait_until_listening(process, log)
                with MongoClient("127.0.0.1", port, directConnection=True) as client:
                    assert client.admin.command("serverStatus")["pid"] == process.pid
                    yield Server(client)
            finally:
                process.kill()
