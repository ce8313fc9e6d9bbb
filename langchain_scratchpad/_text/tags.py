"""The tags around a reminder, by which we find it again.

Later middleware may rebuild a message or rewrite its text, so the mark has to be in the text
itself. All that stands between the tags is escaped, and so cannot hold one.
"""

import functools
import re

TAG = "scratchpad_reminder"
CLOSING = f"</{TAG}>"
FLAGS = re.IGNORECASE | re.DOTALL
# It gives up at the next opening tag, or each one that is never closed would be read to the end.
ANY_REMINDER = re.compile(rf"(<{TAG}[ >][^<]*(?:<(?!{TAG}[ >]|/{TAG}>)[^<]*)*{CLOSING})", FLAGS)


def opening(name: str) -> str:
    """Return the opening tag. `name` tells one pad's reminders from another's."""
    return f"<{TAG} name={name}>" if name else f"<{TAG}>"  # Quotes would change inside JSON.


@functools.lru_cache
def reminder_mark(name: str) -> re.Pattern[str]:
    """Return the pattern of a reminder, or of what is left if its end was cut off."""
    return re.compile(rf"{loosely(opening(name))}.*?(?:{CLOSING}|\Z)", FLAGS)


def loosely(text: str) -> str:
    """Return a pattern for `text` with any white space between its words."""
    return r"\s*".join(map(re.escape, text.split()))
