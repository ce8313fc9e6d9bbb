"""The errors that this package raises."""

import reprlib

_REPR = reprlib.Repr()
_REPR.maxstring = _REPR.maxother = 60
_REPR.maxlevel = 2


class ScratchpadError(Exception):
    """The base of every error that this package raises.

    Example:
        >>> try:
        ...     Scratchpad().delete_note(1)
        ... except ScratchpadError as error:
        ...     print(error)
        There is no note 1. There are no notes.
    """


class WrongTypeError(ScratchpadError):
    """A key does not hold what a change needs."""

    wanted: str


# Programs written for `agent-scratchpad` catch the built-in errors, so these are both kinds.
class FileError(ScratchpadError, OSError):
    """A file could not be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file does not exist."""


class FormatError(ScratchpadError, ValueError):
    """A file or text is not a snapshot or log."""


def quote(value: object) -> str:
    """Return a repr that is short enough for an error message, whatever the value."""
    try:
        return _REPR.repr(value)
    except ValueError:  # Python will not print an integer of thousands of digits.
        return f"<a very large {type(value).__name__}>"


def wrong_type(key: str, value: object, wanted: str) -> WrongTypeError:
    """Return the error for a key that holds `value`, where a "number" or a "list" is wanted."""
    error = WrongTypeError(
        f"{quote(key)} holds {quote(value)}, which is not a {wanted}. "
        f"Set it to a {wanted} first, or use another key."
    )
    error.wanted = wanted
    return error


def require_count(name: str, value: object) -> None:
    """Refuse an option that is not a whole number of at least 1."""
    if type(value) is not int or value < 1:
        raise ScratchpadError(f"{name} must be a whole number of at least 1, not {quote(value)}.")
