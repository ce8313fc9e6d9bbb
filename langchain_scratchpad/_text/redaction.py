"""`redact=`: the user's function that every text passes through on its way to a model."""

from collections.abc import Callable

from langchain_scratchpad._errors import ScratchpadError, quote

Redact = Callable[[str], str]


class _Both:
    def __init__(self, first: Redact, second: Redact) -> None:
        self.first, self.second = first, second

    def __call__(self, text: str) -> str:
        return redacted(redacted(text, self.first), self.second)


def check_redact(redact: object) -> None:
    """Refuse a `redact=` option that is not a function."""
    if redact is not None and not callable(redact):
        raise ScratchpadError(
            f"redact takes a function from text to text, not {quote(redact)}. "
            'Write `redact=lambda text: re.sub(pattern, "[hidden]", text)`.'
        )


def redacted(text: str, redact: Redact | None) -> str:
    """Apply the function, if there is one."""
    if redact is None or not text:
        return text
    result = redact(text)
    if not isinstance(result, str):
        raise ScratchpadError(
            f"redact returned a {type(result).__name__}. Make it return the text to show."
        )
    return result


def both(first: Redact | None, second: Redact | None) -> Redact | None:
    """Return a function that applies each of two, once."""
    if first is None or second is None:
        return first or second
    if first == second or (isinstance(first, _Both) and first.second == second):
        return first
    return _Both(first, second)
