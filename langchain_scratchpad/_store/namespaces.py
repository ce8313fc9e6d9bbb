"""From the namespace that a user gives to the one that the store gets."""

import enum
import hashlib
import json
import uuid
from collections.abc import Callable
from typing import Any

from langchain_scratchpad._errors import ScratchpadError, quote

Labels = tuple[str, ...]
NamespaceOption = tuple[Any, ...] | Callable[[Any], tuple[Any, ...]]
"""`namespace=`: a tuple of ids, or a function from the runtime to one."""

Incognito = bool | Callable[[Any], bool]

ROOT = "scratchpad"
_EXAMPLE = 'such as `("users", user_id)`'


def labels_of(namespace: object) -> Labels:
    """Return a namespace's ids as text, or refuse one that different users might share."""
    if not isinstance(namespace, tuple | list) or not namespace:
        raise ScratchpadError(f"A namespace is a tuple of ids, {_EXAMPLE}, not {quote(namespace)}.")
    labels = []
    for label in namespace:
        if isinstance(label, enum.Enum):
            label = label.value
        is_an_id = isinstance(label, str | int | uuid.UUID) and not isinstance(label, bool)
        if not is_an_id or not str(label).strip():
            raise ScratchpadError(
                f"The namespace {quote(namespace)} has {quote(label)} for an id. Each must be an "
                "integer, a UUID or a string that is not blank."
            )
        labels.append(str(label))
    return tuple(labels)


def check_option(option: Any) -> Any:
    """Return `namespace=` if it is unset, a function or a good namespace."""
    return option if option is None or callable(option) else labels_of(option)


def resolve(option: NamespaceOption, runtime: Any) -> Labels:
    """Return the namespace for one run."""
    return labels_of(ask_the_runtime("namespace", option, runtime) if callable(option) else option)


def ask_the_runtime(name: str, option: Callable[[Any], Any], runtime: Any) -> Any:
    """Call an option that is a function of the runtime."""
    try:
        return option(runtime)
    except (AttributeError, LookupError, TypeError) as error:
        raise ScratchpadError(
            f"The {name} function failed ({type(error).__name__}: {error}). If it reads "
            "`runtime.context`, pass `context=` with each run."
        ) from error


def conversation_key(conversation: str) -> str:
    """Return what stands for a conversation in the store, which takes it whatever the id."""
    return hashlib.sha256(conversation.encode(errors="surrogatepass")).hexdigest()[:24]


def stored_namespace(labels: Labels) -> tuple[str, str]:
    """Return where a pad's items are kept.

    Stores match namespaces by prefix or by pattern, and refuse some characters and lengths. A
    digest has one length and no such characters, so no namespace can reach another's items.
    """
    return ROOT, hashlib.sha256(json.dumps(labels).encode()).hexdigest()
