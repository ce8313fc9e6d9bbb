"""Makes the plan for a request, by cost and with no I/O."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from langchain_scratchpad._search.ranking import passage_texts
from langchain_scratchpad._text.measure import digest, estimate_tokens
from langchain_scratchpad._transcript.hosts import last_host
from langchain_scratchpad._transcript.reading import all_text_of
from langchain_scratchpad._transcript.transcript import Transcript
from langchain_scratchpad._window import recap, render
from langchain_scratchpad._window.cut import UNCUT, Cutter
from langchain_scratchpad._window.news import pack_for, with_news
from langchain_scratchpad._window.plan import PadLines, PadSection, Plan, Reminder, Setup
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.question import Question
from langchain_scratchpad._window.rates import UNCORRECTED
from langchain_scratchpad._window.record import Record, read_chain, read_record
from langchain_scratchpad._window.sizing import last_record, rates_in

_TOO_SMALL = (
    "{what} leaves too little of window={size} for anything else. It is sent whole, so the "
    "request is larger than the window. Raise the window, or shorten such messages."
)
_MIXED = "12. Order A-1009 left the Leeds depot on 2026-05-14, and is due on Friday.\n" * 4
_CANNOT_FIT = (
    "A request is larger than window={size}, as what it must hold does not fit. Raise the window."
)


def make_plan(transcript: Transcript, setup: Setup) -> Plan:
    """Carry on from the last request while that fits, and otherwise make a new cut."""
    if setup.size is None:
        bare, pad = Plan(transcript, setup), _pad_of(transcript, setup)
        return _carry_on(bare, pad) or _afresh(bare, pad)

    last = last_record(transcript, setup.field)
    model, ceilings = digest(setup.provider.name), dict(last.ceilings)
    if setup.ceiling:
        ceilings[model] = setup.ceiling
    size = min(setup.size, ceilings.get(model, setup.size))
    setup = replace(setup, size=size, ceilings=ceilings)
    rates = rates_in(transcript, setup.field) if setup.estimates else UNCORRECTED
    if rates != UNCORRECTED:
        transcript = replace(transcript, count=rates.tokens)

    bare, pad = Plan(transcript, setup, clip_rates=rates), _pad_of(transcript, setup)
    cutter, question = (
        Cutter(transcript, size, setup.search_tool),
        Question(transcript, setup.vectors, setup.searches),
    )
    plan = _as_before(bare, pad, last, cutter)
    if (plan.cut != UNCUT or transcript.past) and plan.tokens <= cutter.limit:
        plan = with_news(plan, question, cutter, is_fresh=plan.since is None or last.at is None)
    if plan.tokens > cutter.limit or _would_mislead(plan, question, cutter):
        plan = replace(_cut_anew(bare, pad, question, cutter), tokens_before=plan.tokens)

    if plan.tokens <= size:
        return plan
    is_the_system = cutter.cost(range(transcript.lead)) > size // 2
    what = "The system message" if is_the_system else "The user's latest message"
    warning = _TOO_SMALL if cutter.is_too_small else _CANNOT_FIT
    return replace(plan, warning=warning.format(what=what, size=size))


def start_afresh(transcript: Transcript, setup: Setup) -> Plan:
    """Return a plan that cuts nothing, and shows the whole pad in place of earlier reminders."""
    return _afresh(Plan(transcript, setup), _pad_of(transcript, setup))


def to_embed(transcript: Transcript, setup: Setup) -> list[tuple[str, list[str]]]:
    """Return each new query, with what it may bring back. Later steps use the same vectors."""
    if not setup.vectors:
        return []
    texts = [event.text for event in transcript.past]
    if not transcript.ends_in_a_question or not transcript.query.strip():
        return [(each.query, passage_texts(texts)) for each in setup.searches if each.query]
    totals = accumulate(map(transcript.cost, range(len(transcript))))
    if setup.size and any(total > POLICY.embed_from * setup.size for total in totals):
        texts += [each.text for each in Question(transcript, None).earlier]
    pad = _pad_of(transcript, setup)
    return [(transcript.query, passage_texts(texts + (pad.texts_to_rank() if pad else [])))]


def _pad_of(transcript: Transcript, setup: Setup) -> PadSection | None:
    if setup.pad is None or setup.size is None:
        return setup.pad and setup.pad(transcript, None)
    room = Cutter(transcript, setup.size, None).room
    # The pad counts by the uncorrected estimate.
    scale = transcript.count(_MIXED) / estimate_tokens(_MIXED) if setup.estimates else 1
    return setup.pad(transcript, max(int(POLICY.pad * room / max(scale, 1)), 1))


def _as_before(bare: Plan, pad: PadSection | None, last: Record, cutter: Cutter) -> Plan:
    """Return the last request with what is new or, if that no longer holds, the whole history."""
    plan = None
    if last.cut == UNCUT:
        plan = _carry_on(bare, pad)
    elif last.size >= (1 - POLICY.miscount) * cutter.size and cutter.is_sound(last.cut):
        if last.cut.cap and bare.setup.estimates and last.clip_rates != bare.clip_rates:
            as_then = replace(bare.transcript, count=last.clip_rates.tokens)
            cutter = Cutter(as_then, cutter.size, bare.setup.search_tool)
        clips = cutter.clips(last.cut)
        plan = _carry_on(replace(bare, cut=last.cut, clips=clips, clip_rates=last.clip_rates), pad)
    return plan or _afresh(bare, pad)


def _carry_on(bare: Plan, pad: PadSection | None) -> Plan | None:
    """Repeat the earlier reminders and add the pad's news, unless they must be withdrawn."""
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
        if quotes is None or not (quotes or pad_lines.text or record.new_day):
            return None
        earlier.append(
            Reminder(at, pad_lines, quotes, record.mid_task, is_recap, record.at, record.new_day)
        )
    now, new = bare.transcript.now, None
    is_another_day = _is_another_day(earlier, bare.transcript)
    if host is not None and (lines[-1].text or is_another_day):
        new = Reminder(host, lines[-1], now=now, new_day=is_another_day)
    texts = [render.text_of(each, bare.transcript, bare.setup.name) for each in earlier]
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


def _would_mislead(plan: Plan, question: Question, cutter: Cutter) -> bool:
    """Tell whether the user asks again for a lookup that never ran, after quotes of others."""
    if plan.cut == UNCUT or not question.unfetched:
        return False
    pack = pack_for(plan, question, cutter, 0)
    was_asked = any(each in event.text for event in pack.gone for each in question.unfetched)
    return was_asked and any(pack.misleads(quote) for each in plan.earlier for quote in each.quotes)


def _cut_anew(last: Plan, pad: PadSection | None, question: Question, cutter: Cutter) -> Plan:
    transcript, setup, now = last.transcript, last.setup, last.transcript.now
    lines = pad.whole() if pad else PadLines()
    fixed = _frame_cost(transcript, setup, pad)
    fixed += recap.overhead(transcript, setup.name, has_a_pad=bool(lines.text))
    for other in setup.other_pads:
        fixed += _frame_cost(transcript, other, _pad_of(transcript, other))
    # The thread of the work outranks the latest results, so its room is set aside first.
    least = cutter.choose(0, setup.provider, keep_opening=setup.keeps_opening)
    room = cutter.room - cutter.cost(at for at in least.pinned if at != transcript.question)
    budget = int(POLICY.thread * (room - fixed))
    trial = pack_for(Plan(transcript, setup, least), question, cutter, budget)
    reserved = fixed + recap.need_of(trial)
    cut = cutter.choose(reserved, setup.provider, keep_opening=setup.keeps_opening)
    plan = Plan(transcript, setup, cut, cutter.clips(cut), last.clip_rates)
    host = last_host(transcript.messages, plan.positions)
    if host is None:
        return plan

    free = cutter.limit - plan.tokens - fixed
    next_step = min(POLICY.next_step * cutter.last_step_cost(cut), POLICY.max_for_next_step * free)
    pack = pack_for(plan, question, cutter, free)
    shown = (plan.clips.get(at, transcript.messages[at]) for at in plan.positions)
    pack.in_view = "\n".join(map(all_text_of, shown))
    recap.fill(pack, leave=int(max(POLICY.slack * cutter.room, next_step)))

    start, first, others = recap.place(transcript, plan.positions, host, pack.taken)
    mid_task = cut.start == len(transcript) and not transcript.ends_in_a_question
    return replace(
        plan,
        recap=Reminder(start, quotes=first, is_recap=True, now=now) if first else None,
        new=Reminder(host, lines, others, mid_task, now=now) if lines.text or others else None,
        passed_over=pack.passed_over,
    )


def _frame_cost(transcript: Transcript, setup: Setup, pad: PadSection | None) -> int:
    frame = render.frame(setup.name, pad.whole().text if pad else "", "", render.MID_TASK)
    return transcript.count(f"{frame}\n\n")
