"""Real processes, real kills and a real database restart."""

import random
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from langchain_scratchpad import ScratchpadSaver
from tests.helpers import THREAD
from tests.integration_tests.worker import tenant_config
from tests.savers import open_saver


@contextmanager
def worker(*args, **options):
    command = [sys.executable, "-m", "tests.integration_tests.worker", *map(str, args)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def rounds_kept(location):
    """Check that the stored pad has each write once, and return its number of whole rounds."""
    with open_saver(location) as inner:
        pad = ScratchpadSaver(inner).get_pad(THREAD)
    counts = {name: pad.get(name, 0) for name in "ab"}
    assert sorted(pad.notes) == sorted(f"{k}{i}" for k, n in counts.items() for i in range(n))
    return min(counts.values())


def finish(location, delta):
    rounds = rounds_kept(location) + 10
    with worker("count", location, delta, rounds) as process:
        process.communicate()
        assert process.returncode == 0
    assert rounds_kept(location) == rounds


@pytest.mark.parametrize("new_location", ["sqlite", "postgres"], indirect=True)
def test_sigkill_at_random_moments(new_location, delta):
    location, rng = new_location(), random.Random(7)
    for _ in range(5):
        with worker("count", location, delta) as process:
            confirmed = [int(process.stdout.readline()) for _ in range(rng.randint(1, 4))][-1]
            time.sleep(rng.uniform(0, 0.02))
        assert confirmed <= rounds_kept(location)
    finish(location, delta)


def test_postgres_restarts_mid_run(postgres, delta):
    location = postgres.new_database()
    with worker("count", location, delta, stderr=subprocess.DEVNULL) as process:
        confirmed = [int(process.stdout.readline()) for _ in range(5)][-1]
        postgres.crash()
        postgres.start()
        assert process.wait(60) != 0
    assert confirmed <= rounds_kept(location)
    finish(location, delta)


def test_four_workers_take_turns_on_200_conversations_of_20_tenants(postgres):
    location = postgres.new_database()
    with open_saver(location) as inner, ExitStack() as stack:
        workers = [stack.enter_context(worker("serve", location, n)) for n in range(4)]
        for turn in range(4):
            for each in workers:
                print(turn, file=each.stdin, flush=True)
            assert [each.stdout.readline() for each in workers] == ["done\n"] * 4

        saver = ScratchpadSaver(inner, scope=("org_id", "user_id"))
        for each in range(200):
            pad = saver.get_pad(tenant_config(each))
            assert (pad.notes, pad.get("turns")) == ([f"{each}/{turn}" for turn in range(4)], 4)
        for tenant in range(20):
            assert sorted(saver.list_threads(tenant_config(tenant))) == list("0123456789")
