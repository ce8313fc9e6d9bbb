"""`initial=`: a starting pad that a thread gets once."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from langchain_scratchpad._core.errors import ScratchpadError, quote
from langchain_scratchpad._core.ids import make_id
from langchain_scratchpad._core.merge import Op, Value, check_value, contains, make_value
from langchain_scratchpad._core.pad import Scratchpad

# A retired id that no operation has. It outlasts `clear()`, and a change of `initial=`.
_SEEDED = make_id(0, bytes(7))


def make_seed(initial: Scratchpad | Mapping[str, Any]) -> Value:
    """Return the update that starts a thread from `initial`.

    Its ids come from its content, so parallel agents and other processes that each seed a thread
    add the same operations. They are at clock 0, so every other write comes after them.
    """
    if isinstance(initial, Mapping):
        initial = Scratchpad().update(initial)
    if not isinstance(initial, Scratchpad):
        raise ScratchpadError(f"initial takes a Scratchpad or a dict, not {quote(initial)}.")
    writes: list[Op] = [["set", key, initial.get(key)] for key in sorted(initial.snapshot())]
    writes += [["note", None, text] for text in initial.notes]
    digest = hashlib.sha256(json.dumps(writes, sort_keys=True).encode()).digest()[:3]
    # An id keeps only the first 52 bits of its tail, hence the shift.
    ops = [[make_id(0, digest + (n << 4).to_bytes(4)), *write] for n, write in enumerate(writes, 1)]
    return make_value(ops, [_SEEDED], detached=True)


def is_seeded(value: Value | None) -> bool:
    """Tell whether a thread has had its starting pad."""
    return contains(check_value(value)["retired"], _SEEDED)
