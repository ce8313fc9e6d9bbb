"""`--namespace`: the pads in a database's store."""

import argparse
import json
import shlex
from collections.abc import Sequence
from typing import Any

from langchain_scratchpad._cli.sources import open_database
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._reducer import DEFAULT_KEY
from langchain_scratchpad._store.items import body_of, merge_items
from langchain_scratchpad._store.namespaces import ROOT, labels_of, stored_namespace
from langchain_scratchpad._text.layout import indent


def list_namespaces(args: argparse.Namespace) -> str:
    """Return each stored pad, as the arguments that open it."""
    one_item_each = {namespace: (key, value) for namespace, key, value in _items(args, f"{ROOT}.%")}
    found = sorted(body_of(*item)["namespace"] for item in one_item_each.values())
    if args.json:
        return json.dumps([{"namespace": labels} for labels in found], indent=2)
    lines = (indent(shlex.join(_flags(labels))) for labels in found)
    return "\n".join(lines) or "No stored pads."


def read_namespace(args: argparse.Namespace, wants_history: bool) -> Scratchpad:
    """Return the pad that `--namespace` names."""
    if wants_history:
        raise ScratchpadError("A pad in the store has no history. Use `show`, or export NAME.json.")
    items = _items(args, ".".join(stored_namespace(labels_of(args.namespace))))
    if not items:
        raise ScratchpadError(
            "No pad is stored there. `show --namespace`, with no ids, lists them."
        )
    stored = merge_items({key: value for _, key, value in items})
    return Scratchpad.from_state({DEFAULT_KEY: stored.op_set})


def _flags(labels: list[str]) -> list[str]:
    if any(label.startswith("-") for label in labels):  # It would be taken for an option.
        return [f"--namespace={label}" for label in labels]
    return ["--namespace", *labels]


def _items(args: argparse.Namespace, pattern: str) -> Sequence[tuple[str, str, Any]]:
    if args.thread is not None or args.scope:
        raise ScratchpadError("A pad in the store has no thread or scope. Give only --namespace.")
    return items_under(args.source, pattern)


def items_under(source: str, pattern: str) -> Sequence[tuple[str, str, Any]]:
    """Return the namespace, key and value of each item whose namespace is like a pattern."""
    with open_database(source, pattern) as database:
        return database.items
