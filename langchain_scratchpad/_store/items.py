"""A store's items as parts of one pad. `docs/files.md` describes the format."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_scratchpad._crdt.checks import check_op_set, check_version
from langchain_scratchpad._crdt.merge import union
from langchain_scratchpad._crdt.operations import VERSION, OpSet, id_of, make_op_set
from langchain_scratchpad._errors import ScratchpadError, quote
from langchain_scratchpad._store.namespaces import Labels


@dataclass(frozen=True)
class StoredPad:
    """What one read of a namespace found."""

    op_set: OpSet
    keys: list[str]
    calls: list[str]
    """For each item, the digests of the tool calls whose changes it holds, joined by spaces."""

    authors: Mapping[str, list[str]]
    """By a conversation's key, the ids of the operations that it wrote."""

    has_dead_text: bool
    """Whether an item still holds an operation that another has retired."""

    def has_call(self, call: str) -> bool:
        return any(call in held for held in self.calls)

    def as_one_item(self, labels: Labels) -> dict[str, Any]:
        """Return the value of an item that replaces all of those read."""
        calls = " ".join(sorted({call for held in self.calls for call in held.split()}))
        return to_item(labels, self.op_set, calls, self.authors)


def to_item(
    labels: Labels, op_set: OpSet, calls: str, authors: Mapping[str, list[str]]
) -> dict[str, Any]:
    """Return an item's value. It is one ASCII string, which no store alters or refuses."""
    body = {"namespace": labels, "ops": op_set["ops"], "retired": op_set["retired"], "calls": calls}
    live = set(map(id_of, op_set["ops"]))
    written = {author: sorted(live.intersection(ids)) for author, ids in authors.items()}
    body["authors"] = {author: ids for author, ids in written.items() if ids}
    return {"v": VERSION, "json": json.dumps(body, separators=(",", ":"))}


def merge_items(items: Mapping[str, Any]) -> StoredPad:
    """Return the pad that items, by their keys, add up to."""
    bodies = [body_of(key, value) for key, value in items.items()]
    parts = [check_op_set(make_op_set(body["ops"], body["retired"])) for body in bodies]
    # As in state, what has been merged before is not checked again.
    largest, *rest = sorted(parts, key=lambda part: -len(part["ops"])) or [make_op_set([], [])]
    op_set = union(largest, rest)
    retired = set(op_set["retired"])
    authors: dict[str, list[str]] = {}
    for body in bodies:
        for author, ids in body.get("authors", {}).items():
            authors.setdefault(author, []).extend(ids)
    return StoredPad(
        op_set=op_set,
        keys=list(items),
        calls=[body["calls"] for body in bodies],
        authors=authors,
        has_dead_text=any(not retired.isdisjoint(map(id_of, part["ops"])) for part in parts),
    )


def body_of(key: str, value: Any) -> dict[str, Any]:
    """Parse an item's value, or refuse it. To skip it would show part of a pad as all of it."""
    try:
        check_version(value.get("v"), "This stored scratchpad")
        body: dict[str, Any] = json.loads(value["json"])
        if isinstance(body["calls"], str) and body.keys() >= {"namespace", "ops", "retired"}:
            return body
    except (AttributeError, LookupError, TypeError, ValueError):
        pass
    raise ScratchpadError(
        f"The store's item {quote(key)} is damaged, or is not part of a scratchpad. Delete that "
        "item, or erase the pad."
    )
