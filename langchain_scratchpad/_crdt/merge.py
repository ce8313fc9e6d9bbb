"""The merge: a union of operations, less the retired ids."""

from collections.abc import Sequence
from typing import Any

from langchain_scratchpad._crdt.operations import (
    OpSet,
    WireOp,
    check_op,
    contains,
    has_op_outline,
    holds,
    id_of,
    is_id,
    leaves_room,
    make_op_set,
    not_a_pad,
)


def union(base: OpSet, others: Sequence[OpSet]) -> OpSet:
    """Merge `others` into `base`, checking what is new. The time follows the size of `others`."""
    ops, retired = base["ops"], base["retired"]
    added: dict[str, WireOp] = {}
    gone: set[str] = set()
    for other in others:
        for op in _past_shared_start(ops, other["ops"]):
            if not has_op_outline(op):
                raise not_a_pad(op)
            op_id = id_of(op)
            if op_id not in added and not holds(ops, op_id) and not contains(retired, op_id):
                added[op_id] = check_op(op)
        for op_id in _past_shared_start(retired, other["retired"]):
            if not is_id(op_id) or not leaves_room(op_id):
                raise not_a_pad(op_id)
            if not contains(retired, op_id):
                gone.add(op_id)

    if gone:
        retired = sorted([*retired, *gone])
        ops = [op for op in ops if id_of(op) not in gone]
    new_ids = sorted(added.keys() - gone)
    if new_ids:
        come_last = not ops or id_of(ops[-1]) < new_ids[0]
        ops = ops + [added[op_id] for op_id in new_ids]
        if not come_last:
            ops.sort(key=id_of)
    return make_op_set(ops, retired)


def difference(op_set: OpSet, known: OpSet) -> OpSet:
    """Return the smallest operation set that merges into `known` as `op_set` would."""
    ops = _past_shared_start(known["ops"], op_set["ops"])
    retired = _past_shared_start(known["retired"], op_set["retired"])
    return make_op_set(
        [op for op in ops if not holds(known["ops"], id_of(op))],
        [op_id for op_id in retired if not contains(known["retired"], op_id)],
    )


def _past_shared_start(mine: list[Any], theirs: list[Any]) -> list[Any]:
    """Return `theirs` less any leading copy of `mine`, as when a subgraph hands a pad back."""
    if len(theirs) >= len(mine) and theirs[: len(mine)] == mine:
        return theirs[len(mine) :]
    return theirs
