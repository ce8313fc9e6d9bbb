import os
import re

import pytest

from langchain_scratchpad._cli.main import main
from tests.postgres import find_binaries, running_server
from tests.providers import mock_providers
from tests.savers import open_saver


@pytest.fixture(scope="session")
def postgres():
    if find_binaries() is None:
        stop = pytest.fail if os.environ.get("REQUIRE_POSTGRES") else pytest.skip
        stop("PostgreSQL's server is not installed, so its tests did not run")
    with running_server() as server:
        yield server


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
