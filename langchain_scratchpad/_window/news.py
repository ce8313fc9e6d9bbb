"""What a request adds between cuts: for a new question, or after a search."""

from collections.abc import Sequence
from dataclasses import replace

from langchain_scratchpad._transcript.blocks import is_question
from langchain_scratchpad._transcript.hosts import is_host
from langchain_scratchpad._transcript.servers import compacts
from langchain_scratchpad._window import recap, render
from langchain_scratchpad._window.cut import UNCUT, Cutter
from langchain_scratchpad._window.pack import Pack
from langchain_scratchpad._window.plan import Plan, Reminder
from langchain_scratchpad._window.policy import POLICY
from langchain_scratchpad._window.question import Question
from langchain_scratchpad._window.quotes import Quote, by_event, is_within


def with_news(plan: Plan, question: Question, cutter: Cutter, *, is_fresh: bool) -> Plan:
    """Add what the last message calls for.

    Args:
        is_fresh: No earlier request is carried on, so the user's message may take a reminder.
    """
    transcript, asked, last = plan.transcript, plan.transcript.question, len(plan.transcript) - 1
    if asked == last:
        quotes, passed_over = _for_the_question(plan, question, cutter)
        return replace(_adding(plan, quotes), passed_over=passed_over) if quotes else plan
    if (
        is_fresh
        and asked is not None
        and not plan.earlier
        and is_question(transcript.messages[asked])
    ):
        quotes, _ = _for_the_question(plan, question, cutter)
        if quotes:
            plan = replace(
                plan, recap=Reminder(asked, quotes=quotes, is_recap=True, now=transcript.now)
            )
    if question.searches and is_host(transcript.messages, last):
        pack = pack_for(plan, question, cutter, cutter.room)
        recap.add_for_a_search(pack)
        plan = _adding(plan, pack.taken) if pack.taken else plan
    return plan


def pack_for(plan: Plan, question: Question, cutter: Cutter, budget: int) -> Pack:
    """Return an empty pack, for what a plan leaves out of view."""
    whole = set(plan.positions).difference(plan.clips)
    setup = plan.setup
    return Pack(plan.transcript, question, cutter.room, max(budget, 0), whole, setup.keep_tools)


def _for_the_question(
    plan: Plan, question: Question, cutter: Cutter
) -> tuple[list[Quote], list[Quote]]:
    """Return the passages, unless all those are held, and what had no room."""
    transcript, pack = plan.transcript, pack_for(plan, question, cutter, cutter.room)
    hidden = max((at for at in plan.positions if compacts(transcript.messages[at])), default=0)
    earlier = [quote for each in plan.earlier if each.host >= hidden for quote in each.quotes]
    held = {event[:2]: stretches for event, stretches in by_event(earlier).items()}

    def is_new(quote: Quote) -> bool:
        is_held = is_within(quote, held.get(quote.event[:2], ()))
        return not is_held and quote.event.position not in pack.whole

    if plan.cut == UNCUT and (spare := _spare(plan, cutter)) > cutter.room // 2:
        pack.budget = min(spare, POLICY.max_for_the_past)
    recap.add_for_a_question(pack)
    return pack.taken if any(map(is_new, pack.taken)) else [], pack.passed_over


def _spare(plan: Plan, cutter: Cutter) -> int:
    """Return the tokens that quotes may take, and still leave room to go on."""
    frame = render.frame(plan.setup.name, "", "", render.BEFORE_A_QUESTION)
    words = recap.overhead(plan.transcript, plan.setup.name, has_a_pad=False)
    free = cutter.limit - plan.tokens - words - plan.transcript.count(frame)
    return free - int(POLICY.slack * cutter.room)


def _adding(plan: Plan, quotes: Sequence[Quote]) -> Plan:
    new = plan.new or Reminder(len(plan.transcript) - 1)
    return replace(plan, new=new._replace(quotes=quotes, now=plan.transcript.now))
