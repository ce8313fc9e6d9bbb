"""A pad as the reply of a FastAPI route."""

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import BaseModel, ValidationError

from langchain_scratchpad import Scratchpad


class Mine(Scratchpad):
    pass


class Reply(BaseModel):
    pad: Scratchpad


def served(result, returns=None):
    app = FastAPI()
    app.get("/", response_model=returns)(lambda: result)
    with TestClient(app) as client:
        return client.get("/").json(), client.get("/openapi.json").json()


@pytest.mark.parametrize("kind", [Scratchpad, Mine])
@pytest.mark.parametrize("values", [{}, {"gate": 12, "stops": ["Ghent"]}])
def test_a_route_returns_a_pad_as_its_values_and_notes(kind, values):
    pad, shown = kind().update(values).add_note("Early."), {"values": values, "notes": ["Early."]}
    assert served(pad)[0] == served(pad, Scratchpad)[0] == shown
    assert served({"pad": pad})[0] == served(Reply(pad=pad), Reply)[0] == {"pad": shown}


def test_the_routes_documentation_gives_that_shape():
    _, api = served(Reply(pad=Scratchpad()), Reply)
    assert api["components"]["schemas"]["Reply"]["properties"]["pad"]["required"] == [
        "values",
        "notes",
    ]


def test_a_model_keeps_the_pad_itself_and_takes_nothing_else():
    pad = Scratchpad()
    assert Reply(pad=pad).model_dump()["pad"] is pad
    with pytest.raises(ValidationError):
        Reply(pad={"gate": 12})
