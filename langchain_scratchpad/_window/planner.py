"""Makes the plan for a request, with no I/O: how large it may be, and when it is cut.

A cached token costs a tenth of a new one or less, and a cut writes the cache anew. So `"auto"` cuts
rarely and deep, and also when the cache has expired, as the cut then costs nothing.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import accumulate, groupby, islice
from typing import Any

from langchain_core.utils.function_calling import convert_to_openai_tool

from langchain_scratchpad._messages.content import is_question
from langchain_scratchpad._messages.providers import Draft, cache_lifetime
from langchain_scratchpad._messages.reading import compacts
from langchain_scratchpad._messages.thinking import needs_its_opening
from langchain_scratchpad._messages.transcript import Transcript, is_host, last_host
from langchain_scratchpad._search.ranking import passage_texts
from langchain_scratchpad._text import digest, estimate_tokens
from langchain_scratchpad._window.cut import UNCUT, Cutter
from langchain_scratchpad._window.plan import PadSection, Plan, Setup
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.quotes import (
    MID_TASK,
    PadLines,
    Quote,
    Reminder,
    framed,
    misleads,
    recap_overhead,
    reminder_text,
    unfetched_ids,
)
from langchain_scratchpad._window.recap import Recap
from langchain_scratchpad._window.record import (
    UNCORRECTED,
    Rates,
    Record,
    fit_rates,
    pieces_in,
    read_chain,
    read_record,
)
from langchain_scratchpad._window.scores import Scores, earlier_events

AUTO_SIZE = 48_000  # The tokens at which "auto" cuts,
AUTO_TARGET = 16_000  # and those that it cuts to.
_LOWERED = "window={size} is more than the model can take, so it is lowered to fit."

_TOO_SMALL = (
    "{what} leaves too little of window={size} for anything else. It is sent whole, so the "
    "request is larger than the window. Raise the window, or shorten such messages."
)
_MIXED = "12. Order A-1009 left the Leeds depot on 2026-05-14, and is due on Friday.\n" * 4
_CANNOT_FIT = (
    "A request is larger than window={size}, as what it must hold does not fit. Raise the window."
)


def make_plan(transcript: Transcript, setup: Setup) -> Plan:
    """Return a request's plan: the last request plus what is new if that fits, or a new cut."""
    if setup.size is None:
        bare, pad = Plan(transcript, setup), _pad_of(transcript, setup)
        return _carry_on(bare, pad) or _afresh(bare, pad)

    if setup.ceiling and not setup.ceiling.lasts:
        plan = make_plan(transcript, replace(setup, size=setup.ceiling.tokens, ceiling=None))
        return replace(plan, setup=replace(plan.setup, size=setup.size), warning="")

    last = _last_record(transcript, setup.field)
    model, ceilings = digest(setup.provider.name), dict(last.ceilings)
    if setup.ceiling:
        ceilings[model] = setup.ceiling.tokens
    size = min(setup.size, ceilings.get(model, setup.size))
    setup = replace(setup, size=size, ceilings=ceilings)
    rates = _rates_in(transcript, setup.field) if setup.estimates else UNCORRECTED
    if rates != UNCORRECTED:
        transcript = replace(transcript, count=rates.tokens)

    bare, pad = Plan(transcript, setup, clip_rates=rates), _pad_of(transcript, setup)
    cutter = Cutter(transcript, size, setup.search_tool, setup.target)
    scores = Scores(transcript, setup.vectors, cutter.room)
    plan = _as_before(bare, pad, last, cutter)
    if (plan.cut != UNCUT or transcript.past) and plan.tokens <= cutter.limit:
        plan = _with_news(plan, cutter, scores, is_fresh=plan.since is None or last.at is None)
    # Cut if it is too large, if the cache has expired anyway, or if an old quote would mislead.
    cut_is_free = setup.is_cold and plan.tokens > cutter.fixed + cutter.room
    if plan.tokens > cutter.limit or cut_is_free or _would_mislead(plan):
        plan = replace(_cut_anew(bare, pad, cutter, scores), tokens_before=plan.tokens)
    else:
        plan = _with_cut_notice(plan, cutter)

    if plan.tokens <= size:
        return plan
    is_the_system = cutter.cost(range(transcript.lead)) > size // 2
    what = "The system message" if is_the_system else "The user's latest message"
    warning = _TOO_SMALL if cutter.is_too_small else _CANNOT_FIT
    return replace(plan, warning=warning.format(what=what, size=size))


def start_afresh(transcript: Transcript, setup: Setup) -> Plan:
    """Return a plan that cuts nothing, and shows the whole pad in place of earlier reminders."""
    return _afresh(Plan(transcript, setup), _pad_of(transcript, setup))


def sized(
    setup: Setup, wanted: int | str, draft: Draft, history: Transcript, warn: Callable[[str], None]
) -> Setup:
    """Return `setup` with the provider, and the `wanted` window, lowered to the model's limit."""
    setup = replace(setup, provider=draft.provider, keeps_opening=needs_its_opening(draft))
    limit, price_step = draft.provider.max_input, draft.provider.price_step
    if isinstance(wanted, int) and (not limit or wanted <= limit // 2):
        return replace(setup, size=wanted)
    tools = [
        each if isinstance(each, dict) else convert_to_openai_tool(each) for each in draft.tools
    ]
    fixed = pieces_in(draft.system_text) + pieces_in(json.dumps(tools, default=str))

    def room_under(total: int) -> int:
        return max(int((total - fixed) * (1 - POLICY.miscount)), POLICY.min_room)

    reply = min(draft.settings.get("max_tokens") or draft.provider.max_output or limit, limit // 4)
    rooms = [room_under(limit - reply)] if limit else []
    if isinstance(wanted, int):
        if wanted > rooms[0]:
            warn(_LOWERED.format(size=wanted))
        return replace(setup, size=min(wanted, *rooms))
    if room_under(price_step) >= AUTO_TARGET:  # Or else the prompt leaves no way to stay under it.
        rooms.append(room_under(price_step))
    return by_price(setup, history, cache_lifetime(draft), *rooms)


def by_price(setup: Setup, history: Transcript, lifetime: timedelta | None, *rooms: int) -> Setup:
    """Return `setup` sized for `"auto"`, within each of `rooms`. `lifetime` is the cache's."""
    cut, lead = _last_record(history, setup.field).cut, history.lead
    shown = [at for at in cut.pinned if at < len(history)]
    shown += range(max(cut.start, lead), len(history))
    steps = groupby(shown, history.is_result)
    results = _oversized(sum(map(history.cost, run)) for are_results, run in steps if are_results)
    document = _oversized(history.cost(at) for at in shown if not history.is_result(at))
    size = AUTO_SIZE + sum(map(history.cost, range(lead))) + results + document
    # The user may well come back to ask more about a document, and no tool can fetch it again.
    is_cold = not document and _has_expired(history, lifetime)
    return replace(setup, size=min([size, *rooms]), target=AUTO_TARGET, is_cold=is_cold)


def to_embed(transcript: Transcript, setup: Setup) -> list[tuple[str, list[str]]]:
    """Return each new query, with the passages that must be embedded to rank them against it."""
    if not setup.vectors:
        return []
    texts = [event.text for event in transcript.past]
    if not transcript.ends_in_a_question or not transcript.query.strip():
        return [(each.query, passage_texts(texts)) for each in setup.searches if each.query]
    totals = accumulate(map(transcript.cost, range(len(transcript))))
    if setup.size and any(total > POLICY.spare * (setup.target or setup.size) for total in totals):
        texts += [each.text for each in earlier_events(transcript)]
    pad = _pad_of(transcript, setup)
    return [(transcript.query, passage_texts(texts + (pad.texts_to_rank() if pad else [])))]


def _oversized(costs: Iterable[int]) -> int:
    """Return the largest cost if it exceeds what a cut keeps, for adding to the window's size."""
    return max((cost for cost in costs if cost > AUTO_TARGET), default=0)


def _has_expired(history: Transcript, lifetime: timedelta | None) -> bool:
    latest = next(history.latest_replies(), None)
    used = None if latest is None else history.time(latest)
    if not (lifetime and used and history.now):
        return False
    return history.now - used.replace(tzinfo=used.tzinfo or history.now.tzinfo) > lifetime


def _last_record(transcript: Transcript, field: str) -> Record:
    """Return the latest record that a reply holds, or an empty one."""
    replies = transcript.latest_replies()
    records = (read_record(transcript.messages[at], field) for at in replies)
    return next(filter(None, records), Record(count=0))


def _rates_in(transcript: Transcript, field: str) -> Rates:
    """Return the token estimate's correction, fitted to the usage on the latest replies."""
    replies = transcript.latest_replies()
    usages = []
    for at in islice(replies, POLICY.usages):
        usage = getattr(transcript.messages[at], "usage_metadata", None)
        record = read_record(transcript.messages[at], field) if usage else None
        if usage and usage["input_tokens"] and record and record.sent:
            usages.append((record.agent, record.sent, usage["input_tokens"]))
    # Another agent has another system prompt. One that changes at every call changes little.
    own = [each for each in usages if each[0] == usages[0][0]]
    return fit_rates([(sent, tokens) for _, sent, tokens in (own if len(own) > 1 else usages)])


def _pad_of(transcript: Transcript, setup: Setup) -> PadSection | None:
    if setup.pad is None or setup.size is None:
        return setup.pad and setup.pad(transcript, None)
    room = Cutter(transcript, setup.size, None, setup.target).room
    # The pad counts by the uncorrected estimate.
    scale = transcript.count(_MIXED) / estimate_tokens(_MIXED) if setup.estimates else 1
    return setup.pad(transcript, max(int(POLICY.pad * room / max(scale, 1)), 1))


def _as_before(bare: Plan, pad: PadSection | None, last: Record, cutter: Cutter) -> Plan:
    """Return `bare` with the last request's cut and reminders or, if they are invalid, uncut."""
    plan = None
    usual = min(cutter.size, AUTO_SIZE) if bare.setup.target else cutter.size
    if last.cut == UNCUT:
        plan = _carry_on(bare, pad)
    elif last.size >= (1 - POLICY.miscount) * usual and cutter.is_sound(last.cut):
        if last.cut.cap and bare.setup.estimates and last.clip_rates != bare.clip_rates:
            as_then = replace(bare.transcript, count=last.clip_rates.tokens)
            cutter = Cutter(as_then, cutter.size, bare.setup.search_tool, bare.setup.target)
        clips = cutter.clips(last.cut)
        plan = _carry_on(replace(bare, cut=last.cut, clips=clips, clip_rates=last.clip_rates), pad)
    return plan or _afresh(bare, pad)


def _carry_on(bare: Plan, pad: PadSection | None) -> Plan | None:
    """Return `bare` with the earlier reminders and the pad's changes, or `None` to start afresh."""
    chain = read_chain(bare.transcript, bare.positions, bare.setup.field)
    if chain is None:
        return None
    host = _free_host(bare)
    lines = (
        pad.carry_on(chain, host, bare.setup.agent)
        if pad
        else [PadLines()] * (len(chain.links) + 1)
    )
    if lines is None:
        return None
    earlier = []
    for (at, _, record, is_recap), pad_lines in zip(chain.links, lines, strict=False):
        quotes = record.find_quotes(bare.transcript)
        if quotes is None or not (quotes or pad_lines.text or record.new_day or record.warns):
            return None
        shown = Reminder(
            at, pad_lines, quotes, record.mid_task, is_recap, record.at, record.new_day
        )
        earlier.append(shown._replace(warns=record.warns, search_tool=record.search_tool))
    now, new = bare.transcript.now, None
    is_another_day = _is_another_day(earlier, bare.transcript)
    if host is not None and (lines[-1].text or is_another_day):
        new = Reminder(host, lines[-1], now=now, new_day=is_another_day)
    texts = [reminder_text(each, bare.transcript, bare.setup.name) for each in earlier]
    return replace(bare, earlier=earlier, earlier_texts=texts, new=new, since=chain.since)


def _is_another_day(earlier: Sequence[Reminder], transcript: Transcript) -> bool:
    """Tell whether the day that the reminders last told has passed."""
    if not earlier or transcript.now is None:
        return False
    told = next((each.now for each in reversed(earlier) if each.tells_the_day(transcript)), None)
    return told is not None and told.date() != transcript.now.date()


def _free_host(plan: Plan) -> int | None:
    """Return the last message that takes text, unless this agent has already sent it.

    An agent that takes over after another's reply has a prompt of its own, and so no prefix to
    keep. It may answer in one call, so it cannot wait for a later message.
    """
    messages = plan.transcript.messages
    host = last_host(messages, plan.positions)
    replies = filter(plan.transcript.is_reply, range(host or 0, len(messages)))
    records = (read_record(messages[at], plan.setup.field) for at in replies)
    return None if any(each and each.agent == plan.setup.agent for each in records) else host


def _afresh(bare: Plan, pad: PadSection | None) -> Plan:
    host, lines = last_host(bare.transcript.messages, bare.positions), pad and pad.whole()
    return (
        replace(bare, new=Reminder(host, lines))
        if host is not None and lines and lines.text
        else bare
    )


def _with_news(plan: Plan, cutter: Cutter, scores: Scores, *, is_fresh: bool) -> Plan:
    """Add the quotes that a new question or a search brings back.

    Args:
        is_fresh: No earlier request is carried on, so the user's message may take a reminder.
    """
    transcript, asked, last = plan.transcript, plan.transcript.question, len(plan.transcript) - 1
    was_missed = is_fresh and not plan.earlier and is_question(transcript.messages[asked or 0])
    if asked is not None and (asked == last or was_missed):
        recap, messages = Recap(plan, scores, cutter.room), transcript.messages
        hidden = max((at for at in plan.positions if compacts(messages[at])), default=0)
        held = [quote for each in plan.earlier if each.host >= hidden for quote in each.quotes]
        words = plan.tokens + recap_overhead(transcript, plan.setup.name, plan.setup.search_tool)
        recap.for_a_question(held, cutter.fixed + int(POLICY.target * cutter.room) - words)
        plan = replace(plan, passed_over=recap.pack.passed_over)
        if (quotes := recap.pack.taken) and asked == last:
            return _adding(plan, last, quotes=quotes)
        if quotes:
            plan = replace(
                plan, recap=Reminder(asked, quotes=quotes, is_recap=True, now=transcript.now)
            )
    if plan.setup.searches and is_host(transcript.messages, last):
        (recap := Recap(plan, scores, cutter.room)).for_a_search()
        plan = _adding(plan, last, quotes=recap.pack.taken) if recap.pack.taken else plan
    return plan


def _with_cut_notice(plan: Plan, cutter: Cutter) -> Plan:
    """Tell the model once, if about two more steps would cause a cut that drops tool output."""
    last = len(plan.transcript) - 1
    if not plan.setup.takes_notes or any(each.warns for each in plan.earlier):
        return plan
    near = max(POLICY.small_share * cutter.room, 2 * cutter.last_step_cost(plan.cut))
    is_near = cutter.limit - plan.tokens < near and any(
        map(plan.transcript.is_result, plan.positions)
    )
    if not is_near or _free_host(plan) != last:
        return plan
    warned = _adding(plan, last, warns=True)
    return warned if warned.tokens <= cutter.limit else plan


def _adding(plan: Plan, host: int, **fields: Any) -> Plan:
    new = plan.new or Reminder(host)
    return replace(plan, new=new._replace(now=plan.transcript.now, **fields))


def _would_mislead(plan: Plan) -> bool:
    """Tell whether the user asks again for a lookup that never ran, after quotes of others."""
    if plan.cut == UNCUT or not (ids := unfetched_ids(plan.transcript)):
        return False
    shown = set(plan.positions)
    gone = (event.text for event in plan.transcript.events if event.position not in shown)
    was_asked = any(each in text for text in gone for each in ids)
    return was_asked and any(misleads(quote, ids) for each in plan.earlier for quote in each.quotes)


def _cut_anew(bare: Plan, pad: PadSection | None, cutter: Cutter, scores: Scores) -> Plan:
    """Set room aside for the reminders, choose a cut, and fill what is left with quotes."""
    transcript, setup, room = bare.transcript, bare.setup, cutter.room
    lines, framing = (
        pad.whole() if pad else PadLines(),
        recap_overhead(transcript, setup.name, setup.search_tool),
    )
    if lines.text or setup.searches or transcript.past:
        framing += _frame_cost(transcript, setup, pad)
    for other in setup.other_pads:
        framing += _frame_cost(transcript, other, _pad_of(transcript, other))
    # The conversation's words outrank the latest results, so their room is set aside first.
    words = (e.text for e in transcript.events if e.is_prose or e.tool in setup.keep_tools)
    wanted = int(POLICY.small_share * room)
    for text in words:
        if (wanted := wanted + estimate_tokens(text)) > room:
            break
    reserved = framing + min(wanted, int((1 - POLICY.large_share) * (room - framing)))
    cut = cutter.choose(reserved, setup.provider, keep_opening=setup.keeps_opening)
    plan = Plan(transcript, setup, cut, cutter.clips(cut), bare.clip_rates)
    host = last_host(transcript.messages, plan.positions)
    if host is None:
        return plan

    # The latest step does not count against a deep cut's target, but the next one needs room too.
    recap, used = Recap(plan, scores, room), plan.tokens + framing - cutter.fixed
    most = min(cutter.limit - cutter.fixed - used, room)
    target = min(
        most - min(cutter.last_step_cost(cut), most // 2),
        int(POLICY.target * room) - min(used, int(POLICY.small_share * room) + framing),
    )
    recap.after_a_cut(most, target, min(target, int(POLICY.spare * room) - framing))
    return replace(_hosted(plan, host, lines, recap.pack.taken), passed_over=recap.pack.passed_over)


def _hosted(plan: Plan, host: int, pad: PadLines, quotes: Sequence[Quote]) -> Plan:
    """Put the recap on a user's message before the latest steps, and the pad on the last host."""
    transcript, cut = plan.transcript, plan.cut
    asked = [at for at in plan.positions if is_question(transcript.messages[at])]
    start = next((at for at in asked if at >= cut.start), asked[-1] if asked else host)
    is_mid_task = cut.start == len(transcript) and not transcript.ends_in_a_question
    new = Reminder(host, pad, quotes, is_mid_task, now=transcript.now)
    new = new._replace(search_tool=plan.setup.search_tool or "")
    if start != host:
        late = {
            q.event for q in quotes if q.reason == "searched" or (q.event.origin and host in asked)
        }
        early = [quote for quote in quotes if quote.event not in late]
        recap = new._replace(host=start, pad=PadLines(), quotes=early, is_recap=True)
        plan = replace(plan, recap=recap if early else None)
        new = new._replace(quotes=[quote for quote in quotes if quote.event in late])
    return replace(plan, new=new if pad.text or new.quotes else None)


def _frame_cost(transcript: Transcript, setup: Setup, pad: PadSection | None) -> int:
    frame = framed(setup.name, pad.whole().text if pad else "", "", MID_TASK)
    return transcript.count(f"{frame}\n\n")
