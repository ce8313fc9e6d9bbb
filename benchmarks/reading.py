"""Writes ten cuts out for models to read: `python -m benchmarks.reading FOLDER OUT`.

For each cut, `requests/` has what the window sends, `histories/` the messages since the previous
cut of that conversation, and `next/` what really followed. `docs/benchmarks.md` has the method.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from langchain_core.messages import AnyMessage

from benchmarks import datasets
from langchain_scratchpad._cli import ways
from langchain_scratchpad._cli.ways import full_text, replay, split

_NEXT_MESSAGES = 24
_MAX_CHARS = 2000  # Of a call or a result in a history.


def as_text(messages: Sequence[AnyMessage], *, whole: bool = False) -> str:
    """Return messages under their roles. Unless `whole`, long calls and results keep their ends."""
    parts = []
    for message in messages:
        text, calls = full_text(message).strip(), getattr(message, "tool_calls", [])
        if not whole and (calls or message.type == "tool") and len(text) > _MAX_CHARS:
            text = f"{text[: _MAX_CHARS * 3 // 4]}\n[…]\n{text[-_MAX_CHARS // 4 :]}"
        parts.append(f"=== {' '.join([message.type, *(each['name'] for each in calls)])}\n{text}")
    return "\n".join(parts)


def main() -> None:
    """Take evenly spaced cuts from the conversations that were kept aside."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    runs = sorted(list(datasets.recorded_runs(args.folder, "mini-swe"))[1::2], key=len)[-3:]
    chosen = [(next(datasets.pi_sessions(args.folder)), 7), *((run, 1) for run in runs)]
    for name, (messages, count) in zip("abcd", chosen, strict=True):
        _, recorded = split(messages)
        cuts = [call for call in replay(messages, ways.window(16_000)) if call.is_a_cut]
        start = 0
        for number in range(1, count + 1):
            call = cuts[len(cuts) * number // (count + 1)]
            end = len(call.history)
            texts = {
                "requests": as_text(call.request.messages, whole=True),
                "histories": as_text(recorded[start:end]),
                "next": as_text(recorded[end : end + _NEXT_MESSAGES]),
            }
            for kind, text in texts.items():
                (args.out / kind).mkdir(parents=True, exist_ok=True)
                (args.out / kind / f"{name}{number}.txt").write_text(text, encoding="utf-8")
            start = end


if __name__ == "__main__":
    main()
