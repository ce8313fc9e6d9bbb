"""Reads a block's payload: a text file's text, a PDF's pages, and which strings are no text."""

import base64
import re
import zlib
from contextlib import suppress
from typing import Any

from langchain_scratchpad._search.memo import by_text

CALLS = ("tool_use", "tool_call", "function_call")
_TEXT_TYPE = re.compile(
    r"text/|application/(?:[\w.-]{0,60}\+|x-)?(?:(?:nd)?json|xml|yaml|csv|sql|toml|python|javascript)"
)
_BEDROCK_TEXT = ("txt", "csv", "md", "html")
_DATA_URL = re.compile(r"data:([^,;]{1,100})[^,]{0,100};base64,")
_OPAQUE = {"signature", "thought_signature", "encrypted_content", "encrypted_index", "base64"}
_OPAQUE |= {"redacted_content", "encrypted_stdout"}
_HOLD_DATA = ("redacted_thinking", "base64")
_PDF_IN_BASE64 = re.compile(r"(?:data:[^,]{0,200},)?(?=JVBERi)")
_PAGE = re.compile(rb"/Type\s{0,9}/Page\b")
_PACKED_OBJECTS = re.compile(rb"/ObjStm\b.{0,400}?stream\r?\n", re.DOTALL)
_MAX_UNPACKED_BYTES = 8_000_000
_BYTES_PER_PAGE = 50_000  # A guess, for a file whose objects are encrypted.


def text_in_file(block: dict[str, Any]) -> str | None:
    """Return the text of a block that is a text file, in whichever provider's shape."""
    kind, source = block.get("type"), block.get("source")
    if kind in ("file", "text-plain", "media", "input_file"):
        if isinstance(block.get("text"), str):
            return str(block["text"])
        inner = block["file"] if isinstance(block.get("file"), dict) else block
        data = inner.get("file_data") or inner.get("base64") or inner.get("data")
        return _as_text(data, str(inner.get("mime_type")))
    if kind == "document" and isinstance(source, dict) and source.get("type") == "text":
        return str(source.get("data", ""))
    document = block.get("document")
    if isinstance(document, dict) and isinstance(source := document.get("source"), dict):
        is_text = document.get("format") in _BEDROCK_TEXT
        return source.get("text") or _as_text(source.get("bytes"), "text/" * is_text)
    return None


def pages_in(value: Any) -> int:
    """Return the pages of the PDF that a block holds, in whichever provider's shape, or 0."""
    if isinstance(value, dict):
        return max(map(pages_in, value.values()), default=0)
    if isinstance(value, bytes):
        return _count_pages(value) if value.startswith(b"%PDF") else 0
    return _pages_in_base64(value) if isinstance(value, str) and _PDF_IN_BASE64.match(value) else 0


def without_opaque(value: Any) -> Any:
    """Return a block without its signatures, encrypted parts and base64."""
    if isinstance(value, list):
        return list(map(without_opaque, value))
    if not isinstance(value, dict):
        return value
    kind = value.get("type")
    if kind in CALLS:  # An argument may have any name.
        return {key: each for key, each in value.items() if key != "extras"}
    opaque = _OPAQUE | ({"data"} if kind in _HOLD_DATA else set())
    opaque |= {"result"} if kind == "image_generation_call" else set()
    return {key: without_opaque(each) for key, each in value.items() if key not in opaque}


def _as_text(data: object, mime_type: str) -> str | None:
    if isinstance(data, str) and (url := _DATA_URL.match(data)):
        data, mime_type = data[url.end() :], url[1]
    if not _TEXT_TYPE.match(mime_type):
        return None
    if isinstance(data, bytes):
        return data.decode(errors="replace")
    return _decoded(data) if isinstance(data, str) else None


@by_text
def _pages_in_base64(data: str) -> int:
    try:
        return _count_pages(base64.b64decode(data.rpartition(",")[2]))
    except ValueError:
        return 0


def _count_pages(pdf: bytes) -> int:
    """Count the page objects, which may be in compressed streams of objects."""
    pages, room = len(_PAGE.findall(pdf)), _MAX_UNPACKED_BYTES
    for stream in _PACKED_OBJECTS.finditer(pdf):
        packed = pdf[stream.end() : pdf.find(b"endstream", stream.end())]
        with suppress(zlib.error):
            objects = zlib.decompressobj().decompress(packed, room)
            pages += len(_PAGE.findall(objects))
            room -= len(objects)
        if (room := room - len(packed)) <= 0:
            break
    return pages or 1 + len(pdf) // _BYTES_PER_PAGE


@by_text
def _decoded(data: str) -> str:
    try:
        return base64.b64decode(data).decode(errors="replace")
    except ValueError:  # The provider will say what is wrong with it.
        return data
