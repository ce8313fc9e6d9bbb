import os
import re
from contextlib import nullcontext

import pytest

from langchain_scratchpad._cli.main import main
from tests import mongodb as mongodb_server
from tests.postgres import find_binaries, running_server
from tests.providers import mock_providers
from tests.savers import open_saver
from tests.stores import RedisLike, open_store


@pytest.fixture(scope="session")
def postgres():
    if find_binaries() is None:
        stop = pytest.fail if os.environ.get("REQUIRE_POSTGRES") else pytest.skip
        stop("PostgreSQL's server is not installed, so its tests did not run")
    with running_server() as server:
        yield server


@pytest.fixture(scope="session")
def mongodb():
    if mongodb_server.find_program() is None:
        stop = pytest.fail if os.environ.get("REQUIRE_MONGODB") else pytest.skip
        stop("mongod is not on PATH or named by MONGOD, so MongoDB's tests did not run")
    with mongodb_server.running_server() as server:
        yield server


@pytest.fixture(params=["memory", "sqlite", "postgres", "mongodb", "redis-like"])
def store(request, tmp_path_factory):
    if request.param == "redis-like":
        opening = nullcontext(RedisLike())
    elif request.param == "mongodb":
        opening = request.getfixturevalue("mongodb").open_store()
    elif request.param == "postgres":
        opening = open_store(request.getfixturevalue("postgres").new_database())
    elif request.param == "sqlite":
        opening = open_store(str(tmp_path_factory.mktemp("sqlite") / "store.db"))
    else:
        opening = open_store(None)
    with opening as opened:
        yield opened


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def new_location(request, tmp_path_factory):
    if request.param == "postgres":
        return request.getfixturevalue("postgres").new_database
    if request.param == "sqlite":
        return lambda: str(tmp_path_factory.mktemp("sqlite") / "checkpoints.db")
    return lambda: None


@pytest.fixture
def inner(new_location):
    with open_saver(new_location()) as saver:
        yield saver


@pytest.fixture
def mock():
    with mock_providers() as server:
        yield server
    assert [each.refusal for each in server.exchanges if each.refusal] == []


@pytest.fixture
def cli(capsys):
    def call(*args, status=0):
        assert main(list(map(str, args))) == status
        out, err = capsys.readouterr()
        err = re.sub(r"\r.*\r", "", err)  # On a slow machine, a progress bar.
        assert len(err.splitlines()) == status
        return err or out

    return call
