"""Counts the steps of a backtracking matcher, as `re` is, so that growth is seen with no clock."""

import functools
from re import _compiler, _parser


def steps(pattern, text, *, anchored=False):
    """Return how many characters `pattern.finditer(text)`, or one `match`, would test."""
    tree, count = parsed(pattern), 0

    def ends(nodes, at):
        nonlocal count
        if not nodes:
            yield at
            return
        count += 1
        for end in ends_of(*nodes[0], at):
            yield from ends(nodes[1:], end)

    def first(found):
        return [end] if (end := next(found, None)) is not None else []

    def ends_of(kind, value, at):
        match kind.name:
            case "SUBPATTERN":
                return ends(value[-1].data, at)
            case "BRANCH":
                return (end for branch in value[1] for end in ends(branch.data, at))
            case "ATOMIC_GROUP":
                return first(ends(value.data, at))
            case "MAX_REPEAT" | "MIN_REPEAT":
                return repeats(*value, at, lazy=kind.name == "MIN_REPEAT")
            case "POSSESSIVE_REPEAT":
                return first(repeats(*value, at, lazy=False))
            case "ASSERT" | "ASSERT_NOT":
                direction, inner = value
                start = at if direction > 0 else at - inner.getwidth()[0]
                holds = start >= 0 and bool(first(ends(inner.data, start)))
                return [at] if holds == (kind.name == "ASSERT") else []
        node = kind, tuple(value) if isinstance(value, list) else value
        return [found.end()] if (found := _leaf(pattern, node).match(text, at)) else []

    def repeats(least, most, inner, at, *, lazy):
        stack = [(at, ends(inner.data, at))]
        if lazy and not least:
            yield at
        while stack:
            start, further = stack[-1]
            end = next(further, None) if len(stack) <= most else None
            if end is None:
                stack.pop()
                if not lazy and len(stack) >= least:
                    yield start
            elif end > start:
                if lazy and len(stack) >= least:
                    yield end
                stack.append((end, ends(inner.data, end)))

    at = 0
    while at <= (0 if anchored else len(text)):
        end, real = next(ends(tree.data, at), None), pattern.match(text, at)
        assert end == (real and real.end()), "This matcher no longer agrees with re."
        at = max(end or 0, at + 1)
    return count


@functools.cache
def parsed(pattern):
    return _parser.parse(pattern.pattern, pattern.flags)


@functools.cache
def _leaf(pattern, node):
    return _compiler.compile(_parser.SubPattern(parsed(pattern).state, [node]), pattern.flags)


def pieces_of(pattern, chance):
    """Return the parts of a text that follows one random way through the pattern."""

    def walk(nodes):
        for kind, value in nodes:
            if kind.name == "BRANCH":
                yield from walk(chance.choice(value[1]))
            elif kind.name.endswith("REPEAT"):
                for _ in range(max(value[0], chance.randrange(2))):
                    yield from walk(value[2])
            elif kind.name in ("SUBPATTERN", "ASSERT", "ATOMIC_GROUP"):
                yield from walk(value if kind.name == "ATOMIC_GROUP" else value[-1])
            elif kind.name == "LITERAL":
                yield chr(value)
            elif kind.name in ("IN", "ANY", "NOT_LITERAL"):
                leaf = _leaf(pattern, (kind, tuple(value) if kind.name == "IN" else value))
                yield chance.choice([each for each in _ALPHABET if leaf.match(each)] or [""])

    return list(walk(parsed(pattern)))


_ALPHABET = ' \t\n_-.:,#*"/|<>[]aA1é•'
