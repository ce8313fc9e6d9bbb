"""Every share and limit by which a request is planned."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """Shares are of the *room*: what the user's latest message leaves of the window."""

    # The cut
    latest_steps: float = 0.25
    reminder: float = 0.2  # The latest step is shown whole only if it leaves at least this.
    clipped_step: float = 0.45
    min_room: int = 200  # With less, the model could be shown no step at all.
    min_cap: int = 70
    slack: float = 0.1  # The least that a cut leaves free, or the next step would cause another.
    next_step: float = 1.1  # What the next step is expected to cost, against the last.
    max_for_next_step: float = 0.6  # Of what is free.

    # The reminder
    pad: float = 0.25
    passages: float = 0.4
    first_request: float = 0.1
    calls: float = 0.06
    call_tokens: int = 32
    values: float = 0.25
    min_for_values: int = 1000  # A small window needs as many values as a large one.
    max_for_a_section: int = 2500  # In a large window, more would only add noise.
    max_misses: int = 3  # After a quote that does not fit, a shorter one may yet.

    # The ranking
    floor: float = 0.45  # The share of the best passage's score that another needs.
    users_weight: float = 2
    replys_use: float = 0.5  # How much a value in a reply counts, against one in a call.
    max_corrections: int = 2  # For each of as many of the best passages.
    max_correction_chars: int = 300
    embed_from: float = 0.5  # Of the window. A shorter history is not about to be cut.

    # The search tool
    fetched_part: float = 0.3  # Of the window.
    max_part_bytes: int = 40_000


POLICY = Policy()
