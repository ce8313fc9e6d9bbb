"""Prints the API reference, from the docstrings: `make reference`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import langchain_scratchpad
from langchain_scratchpad import testing

_HEADING = """# API reference

`make reference` writes this page from the docstrings. Import each name from `langchain_scratchpad`,
and the last two from `langchain_scratchpad.testing`."""
_SECTION = re.compile(
    r"^(Args|Returns|Raises|Attributes|Example):\n((?:(?: {4}.*)?\n)*)", re.MULTILINE
)


def reference() -> str:
    """Return the page."""
    parts = [_HEADING]
    for module in langchain_scratchpad, testing:
        for name in module.__all__:
            parts += _entry(name, getattr(module, name))
    return "\n\n".join(filter(None, parts)) + "\n"


def _entry(name: str, value: Any) -> Iterator[str]:
    yield f"## `{name}`"
    if not inspect.isclass(value):
        yield _signature(name, _tree(value))
    yield _markdown(inspect.getdoc(value))
    if not inspect.isclass(value):
        return
    ours = [each for each in value.__mro__ if each.__module__.startswith("langchain_scratchpad")]
    yield "\n".join(line for each in ours for line in _fields(_tree(each)))
    inherited = [
        node
        for each in ours[1:]
        for node in _tree(each).body
        if getattr(node, "name", "") == "__init__"
    ]
    for node in [*inherited[: "__init__" not in vars(value)], *_tree(value).body]:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        is_inherited = any(hasattr(base, node.name) for base in value.__mro__[1:])
        if node.name == "__init__":
            yield from (_signature(name, node), _markdown(ast.get_docstring(node)))
        elif not (node.name.startswith("_") or is_inherited) and ast.get_docstring(node):
            yield f"### `{name}.{node.name}`"
            yield from (_signature(node.name, node), _markdown(ast.get_docstring(node)))


def _tree(value: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def _fields(owner: ast.ClassDef) -> Iterator[str]:
    """Yield the public fields that have a docstring under them."""
    for field, below in zip(owner.body, owner.body[1:], strict=False):
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
            name, text = ast.unparse(field.target), " ".join(ast.literal_eval(below.value).split())
            if not name.startswith("_"):
                yield f"- `{name}`: {text}"


def _signature(name: str, node: Any) -> str:
    if "property" in map(ast.unparse, node.decorator_list):
        return ""
    arguments = re.sub(r"^(?:self|cls)\b(?:, )?", "", ast.unparse(node.args))
    returns = "" if node.name == "__init__" else f" -> {ast.unparse(node.returns)}"
    text = f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}{name}({arguments}){returns}"
    return f"```py\n{textwrap.fill(text, 100, subsequent_indent='    ')}\n```"


def _markdown(docstring: str | None) -> str:
    def section(found: re.Match[str]) -> str:
        title, body = found[1], textwrap.dedent(found[2]).strip()
        if title == "Example":
            return f"```pycon\n{body}\n```\n\n"
        if title == "Returns":
            return f"Returns: {body}\n\n"
        items = re.sub(r"^(\S+?):", r"- `\1`:", body, flags=re.MULTILINE)
        return f"Raises:\n\n{items}\n\n" if title == "Raises" else f"{items}\n\n"

    return _SECTION.sub(section, f"{docstring or ''}\n").strip()


if __name__ == "__main__":
    print(reference(), end="")
