"""The shares, weights and limits by which a request is cut and its recap is chosen."""

from dataclasses import dataclass


@dataclass(frozen=True)
class _Policy:
    """Shares are of the *room*: what the user's latest message leaves of the window."""

    # The size
    miscount: float = 0.1  # What is left free of a model's limit, as tokens are estimated.
    usages: int = 12  # The latest replies whose usage corrects the estimate.
    retries: int = 2  # Of a request that the provider refuses as too large.
    after_a_refusal: float = 0.6  # A retry's size, as a share of the refused request's.
    least_after_a_refusal: float = 0.1  # The floor, if the error's own figures call for less.

    # The cut
    target: float = 0.8  # What a new cut fills at most, unless the user's own words need more.
    spare: float = 0.5  # What it fills with quotes that only may matter.
    large_share: float = 0.4  # The most for one long thing: a result, a skill, a paste, a reply.
    small_share: float = 0.12  # The latest steps, and each lesser part of the recap.
    pad: float = 0.25  # The most for the pad's lines.
    clipped_middle: float = 0.6  # Of a clipped result, the most for errors and passages.
    min_room: int = 200  # With less, the model could be shown no step at all.
    min_cap: int = 70  # The tokens that a clipped result keeps.

    # The recap
    short_chars: int = 300  # A result or a call up to this size is quoted whole.
    terse_terms: int = 2  # A message with no more than these means little without its question.
    floor: float = 0.45  # The share of the best match that a passage needs to be shown unasked.
    max_outputs: int = 4  # So many passages of tool output, at most, come back unasked.
    max_ranked_chars: int = 2_000_000  # Of the latest results. Older ones come back by search.

    # The score. A match is from 0 to 1.
    own_match: float = 0.7  # For a passage of the user's,
    message_match: float = 0.3  # with the best match in its message,
    reply_match: float = 0.5  # and the best in the reply to it.
    other_match: float = 0.45  # For anyone else's passage.
    rule_cue: float = 0.1  # For each point that a sentence has as a rule, from 2 to 7.
    recency: float = 0.1  # For the latest message. It falls with age.
    needed: float = 0.26  # A passage with a lower score gets only spare room.


POLICY = _Policy()
