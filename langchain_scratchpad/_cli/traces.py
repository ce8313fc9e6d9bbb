"""Reads conversations from JSON and JSONL files, as apps and LangSmith write them."""

import glob
import gzip
import json
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from langchain_core.messages import AnyMessage

from langchain_scratchpad._cli.entries import Entry, entries_of, has_messages
from langchain_scratchpad._cli.joining import joined
from langchain_scratchpad._cli.rows import Reader, Row, by_chat, chat_in, user_in
from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._files.snapshot import as_path, decode, read_file
from langchain_scratchpad._transcript.formats import Remark, field_in, warn_of

_NAMES = re.compile(r"\.(?:jsonl?|ndjson)(?:\.gz)?$", re.IGNORECASE)
_SPACE, _COMMA = re.compile(r"\s*"), re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(strict=False)
_LANGFUSES = ("observations", "traces", "htmlpath", "bookmarked", "parentobservationid")


class Conversation(NamedTuple):
    """A recorded history."""

    name: str
    messages: list[AnyMessage]
    user: str = ""
    tool_tokens: int = 0


def files_in(source: str) -> list[Path]:
    """Return a file, or the files that a folder or a pattern has. Hidden ones are not."""
    path = as_path(source)
    if path.is_dir():
        found = [each for each in path.rglob("*") if _NAMES.search(each.name)]
        found = [each for each in found if "/." not in f"/{each.relative_to(path).as_posix()}"]
    elif path.exists():
        return [Path(source).expanduser()]
    else:
        found = [Path(each) for each in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if files := sorted(each for each in found if each.is_file()):
        return files
    cause = "has no .json or .jsonl file" if path.is_dir() else "does not exist"
    raise ScratchpadError(f"{source} {cause}. Give a file of messages, a folder or a pattern.")


def read_conversations(path: Path) -> list[Conversation]:
    """Return a file's conversations. Each is named by its id or else after the file."""
    problems: dict[str, dict[str, None]] = defaultdict(dict)

    def remark(place: str, problem: str) -> None:
        problems[problem][place] = None

    rows = _rows_in(path)
    if place := next((place for place, row in rows[:1] if _is_langfuses(row)), None):
        raise ScratchpadError(
            f"{place}: this is a Langfuse export, which is not read. Save each generation as a "
            'line of {"session_id": ..., "messages": its input, "response": its output}.'
        )
    if rows and has_messages(rows[0][1]):
        histories = joined(list(entries_of(rows, remark)), remark)
        found = [_with_its_user(each, remark) for each in histories]
    else:
        found = [
            Entry(some[0][0], Reader(remark).in_order(some), chat=chat, user=user)
            for chat, user, some in by_chat(rows)
        ]
    if not any(each.messages for each in found):
        causes = (f" {next(iter(places))}: {problem}." for problem, places in problems.items())
        raise ScratchpadError(f"{path} has no messages.{next(causes, '')}")
    for problem, (place, *more) in problems.items():
        warn_of(place, problem + f". The same goes for {len(more):,} more" * bool(more))

    conversations, seen, stem = [], Counter[tuple[str, str]](), _NAMES.sub("", path.name)
    for number, each in enumerate(found, 1):
        name = each.chat or each.id or (f"{stem}#{number}" if len(found) > 1 else stem)
        seen[name, each.user] += 1
        name += f"#{seen[name, each.user]}" * (seen[name, each.user] > 1)  # Such as a subagent's.
        messages = [message.model_copy() for message in each.messages]  # Equal rows shared one.
        conversations.append(Conversation(name, messages, each.user, each.tool_tokens))
    return conversations


def _rows_in(path: Path) -> list[Row]:
    """Return each JSON value in a file with its line or, if it is one list, each of its items."""
    data = read_file(path)
    try:
        data = gzip.decompress(data) if path.suffix.lower() == ".gz" else data
    except (EOFError, OSError, zlib.error) as error:
        raise ScratchpadError(f"Cannot unpack {path}: {error}.") from error
    text, unfinished = decode(data, json.detect_encoding(data), path)
    values = list(_values_in(text, 0, len(text), _SPACE, path))
    if unfinished:
        raise ScratchpadError(f"{path} ends in part of a character. Save it as UTF-8.")
    if len(values) != 1 or not isinstance(values[0][1], list):
        return values
    items = _values_in(text, text.index("[") + 1, text.rindex("]"), _COMMA, path)
    return [(f"{place}, item {number}", item) for number, (place, item) in enumerate(items, 1)]


def _values_in(text: str, end: int, stop: int, gap: re.Pattern[str], path: Path) -> Iterator[Row]:
    line, counted = 1, 0
    while (start := gap.match(text, end).end()) < stop:  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            at = f"line {error.lineno}, column {error.colno}"
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise ScratchpadError(f"{path}, {at}: this is not JSON ({cause}).") from None
        except (RecursionError, ValueError):
            raise ScratchpadError(
                f"{path}, line {line}: a value is too deep or too long."
            ) from None
        yield f"{path}, line {line}", value


def _is_langfuses(row: Any) -> bool:
    """Know a trace, an observation or a session, also in a page of the API's."""
    if isinstance(page := field_in(row, "data"), list) and page:
        row = page[0]
    if field_in(row, "role", "messages", "runtype") is not None:
        return False
    is_an_observation = field_in(row, "traceid") and str(field_in(row, "type")).isupper()
    is_a_trace = field_in(row, "projectid") and field_in(row, "timestamp") and "input" in row
    return bool(is_an_observation or is_a_trace) or field_in(row, *_LANGFUSES) is not None


def _with_its_user(entry: Entry, remark: Remark) -> Entry:
    """Heed the ids on a history's own messages. It may be a table's rows, under `messages`."""
    asked = [each.additional_kwargs for each in entry.messages if each.type == "human"]
    users = sorted(set(map(user_in, asked)) - {""})
    if len(users) > 1:
        raise ScratchpadError(
            f"{entry.place}: its messages are of the users {users[0]!r} and {users[1]!r}. To part "
            "them, save only the list. In a group chat, give each a `name` in place of the id."
        )
    if not entry.chat and len(set(map(chat_in, asked)) - {""}) > 1:
        mixed = "its messages have several chat ids, but are read as one chat"
        remark(entry.place, f"{mixed}. To part them, save only the list")
    return entry._replace(user=entry.user or "".join(users))
