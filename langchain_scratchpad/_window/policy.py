"""Every share and limit by which a request is planned."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """Shares are of the *room*: what the user's latest message leaves of the window."""

    # The size
    miscount: float = 0.1  # What is left free of a model's limit, as tokens are estimated.
    usages: int = 12  # The latest replies whose usage corrects the estimate.
    retries: int = 2
    after_a_refusal: float = 0.6  # Of the request that was too long.
    least_after_a_refusal: float = 0.1

    # The cut
    latest_steps: float = 0.2
    lasting: float = 0.4  # System messages, summaries and skills that stay as messages.
    reminder: float = 0.2  # The latest step is shown whole only if it leaves at least this.
    clipped_step: float = 0.45
    clipped_middle: float = 0.6  # Of a clipped result, the most for errors and passages.
    max_clipped_passages: int = 3
    min_room: int = 200  # With less, the model could be shown no step at all.
    min_cap: int = 70
    slack: float = 0.1  # The least that a cut leaves free, or the next step would cause another.
    next_step: float = 1.1  # What the next step is expected to cost, against the last.
    max_for_next_step: float = 0.6  # Of what is free.

    # The reminder
    pad: float = 0.25
    thread: float = 0.65  # The most that is set aside for it, at the cost of the latest results.
    kept: float = 0.3
    said: float = 0.4
    min_said: int = 60  # If each message cannot have this many tokens, only some are quoted.
    rules: float = 0.12
    least_rule_in_passing: float = 2.5  # The weight that one needs when a chat only carries on.
    task: float = 0.15
    task_in_a_chat: float = 0.04
    brief: float = 0.06
    brief_in_a_chat: float = 0.02
    latest_said: float = 0.1
    answered: float = 0.35
    answered_earlier: float = 0.06
    brief_answer_chars: int = 100
    closing_chars: int = 300  # A last reply this short may only point to what came before it.
    max_brief_answers: int = 6
    passages: float = 0.25
    passages_in_passing: float = 0.08  # For a message that carries a chat on.
    least_for_passages: int = 80
    min_for_passages: int = 250
    passages_in_a_loop: float = 0.12
    days: float = 0.2
    surest_rules: float = 0.2
    max_for_the_past: int = 8000
    calls: float = 0.07
    min_for_calls: int = 160
    acted_on: float = 0.1
    subject_chars: int = 64
    call_tokens: int = 40
    outcome_tokens: int = 24
    short_result_chars: int = 300
    values: float = 0.25
    least_for_values: int = 300
    min_for_values: int = 1000  # A small window needs as many values as a large one.
    max_for_guesses: int = 2500  # In a large window, more would only add noise.
    max_misses: int = 3  # After a quote that does not fit, a shorter one may yet.

    # The ranking
    floor: float = 0.45  # The share of the best passage's score that another needs.
    max_hits: int = 1000
    users_weight: float = 2
    days_weight: float = 2
    max_question_chars: int = 300
    carries_on: float = 0.38  # It does, if the last exchange has this much of the best score.
    echo: float = 0.8  # What a reply's best passage adds to the message that it answers.
    ranked_result_chars: int = 2_000_000
    scanned_result_chars: int = 500_000  # For values.
    replys_use: float = 0.5  # How much a value in a reply counts, against one in a call.
    embed_from: float = 0.5  # Of the window. A shorter history is not about to be cut.

    # Corrections
    max_corrections: int = 3  # Of one quote.
    nearby_messages: int = 5  # "Cancel that" may come so many of the user's messages later.
    max_correction_chars: int = 300
    short_message_chars: int = 120
    strong_match: float = 1.5  # A quote with this score comes with news of its kind.
    rare_word: int = 4  # It is in no more than so many of the user's messages.
    uncommon_word: float = 0.05  # Or in this share of them,
    max_uncommon: int = 20  # up to so many.

    # The search tool
    fetched_part: float = 0.3  # Of the window.
    max_part_bytes: int = 40_000


POLICY = Policy()
