"""Runs the web service in `docs/service.py` on PostgreSQL."""

import json
import runpy
from pathlib import Path
from uuid import uuid4

import pytest
from fastapi.testclient import TestClient

SERVICE = Path(__file__).parents[2] / "docs/service.py"
FIRST = {"Authorization": "Bearer first-token"}
SECOND = {"Authorization": "Bearer second-token"}
TRIP, OTHER = f"/threads/{uuid4()}", f"/threads/{uuid4()}"


def pad(*notes):
    return {"values": {}, "notes": list(notes)}


@pytest.fixture
def service(postgres, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", postgres.new_database())
    return runpy.run_path(str(SERVICE))


def test_pads_are_streamed_kept_apart_and_erased(service):
    with TestClient(service["app"]) as client:
        reply = client.post(TRIP, json={"text": "Gate 12, and I like aisles."}, headers=FIRST)
        events = [line.removeprefix("data: ") for line in reply.text.splitlines() if line]
        assert [json.loads(event) for event in events] == [
            {"scratchpad": pad()},
            {"user": pad()},
            {"scratchpad": pad("Gate 12.")},
            {"user": pad("Aisle.")},
            {"reply": "Noted."},
        ]
        empty = {"scratchpad": pad(), "user": pad()}
        assert client.get(f"{OTHER}/pads", headers=FIRST).json() == {**empty, "user": pad("Aisle.")}
        assert client.get(f"{TRIP}/pads", headers=SECOND).json() == empty
        client.delete("/me", headers=FIRST)
        assert client.get(f"{TRIP}/pads", headers=FIRST).json() == empty


def test_a_new_thread_recalls_an_old_one_until_that_is_deleted(service):
    with TestClient(service["app"]) as client:
        client.post(TRIP, json={"text": "My hotel is the Alcazar."}, headers=SECOND)
        for is_recalled in (True, False):
            client.post(OTHER, json={"text": "Which hotel is mine?"}, headers=SECOND)
            assert ("Alcazar" in str(service["model"].prompts[-1])) == is_recalled
            client.delete(TRIP, headers=SECOND)
        assert client.get(f"{TRIP}/pads", headers=SECOND).json()["scratchpad"] == pad()
