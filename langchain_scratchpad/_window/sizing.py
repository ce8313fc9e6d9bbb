"""How large a request may really be: by the model's limit, and by its usage."""

import json
from collections.abc import Callable
from itertools import islice

from langchain_core.utils.function_calling import convert_to_openai_tool

from langchain_scratchpad._errors import ScratchpadError
from langchain_scratchpad._providers.draft import Draft
from langchain_scratchpad._transcript.transcript import Transcript
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.rates import Rates, fit, pieces_in
from langchain_scratchpad._window.record import Record, read_record

AUTO_SIZE = 64_000
_NO_PROFILE = (
    'window="auto" needs a model whose profile has max_input_tokens, and there is none here. '
    "Give a number of tokens instead, such as 16_000."
)
_LOWERED = "window={size} is more than the model can take, so it is lowered to fit."


def size_for(wanted: int | str, draft: Draft, warn: Callable[[str], None]) -> int:
    """Return the size that was asked for, or else all that the model has room for."""
    limit = draft.provider.max_input
    if isinstance(wanted, int) and (not limit or wanted <= limit // 2):
        return wanted
    if not limit:
        raise ScratchpadError(_NO_PROFILE)
    tools = [
        each if isinstance(each, dict) else convert_to_openai_tool(each) for each in draft.tools
    ]
    fixed = pieces_in(draft.system_text) + pieces_in(json.dumps(tools, default=str))
    reply = min(draft.settings.get("max_tokens") or draft.provider.max_output or limit, limit // 4)
    room = max(int((limit - reply - fixed) * (1 - POLICY.miscount)), POLICY.min_room)
    if isinstance(wanted, int) and wanted > room:
        warn(_LOWERED.format(size=wanted))
    return min(wanted, room) if isinstance(wanted, int) else room


def last_record(transcript: Transcript, field: str) -> Record:
    """Return the latest record that a reply holds, or an empty one."""
    replies = filter(transcript.is_reply, reversed(range(len(transcript))))
    records = (read_record(transcript.messages[at], field) for at in replies)
    return next(filter(None, records), Record(count=0))


def rates_in(transcript: Transcript, field: str) -> Rates:
    """Return the rates that this history's latest replies show, if they report their usage."""
    replies = filter(transcript.is_reply, reversed(range(len(transcript))))
    usages = []
    for at in islice(replies, POLICY.usages):
        usage = getattr(transcript.messages[at], "usage_metadata", None)
        record = read_record(transcript.messages[at], field) if usage else None
        if usage and usage["input_tokens"] and record and record.sent:
            usages.append((record.agent, record.sent, usage["input_tokens"]))
    # Another agent has another system prompt. One that changes at every call changes little.
    own = [each for each in usages if each[0] == usages[0][0]]
    return fit([(sent, tokens) for _, sent, tokens in (own if len(own) > 1 else usages)])
