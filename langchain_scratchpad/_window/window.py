"""`Window`."""

from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any, Literal

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import LanguageModelInput
from langchain_core.runnables import Runnable

from langchain_scratchpad._errors import ScratchpadError, quote, require_count
from langchain_scratchpad._search.vectors import Vectors
from langchain_scratchpad._text.measure import estimate_tokens
from langchain_scratchpad._text.redaction import check_redact
from langchain_scratchpad._transcript.counters import counter_of
from langchain_scratchpad._transcript.events import ASKING_TOOL, TO_DO_TOOL
from langchain_scratchpad._transcript.metadata import WINDOW_FIELD
from langchain_scratchpad._transcript.times import CLOCK_FIX
from langchain_scratchpad._window.plan import Plan, Setup
from langchain_scratchpad._window.standalone import Standalone, draft_of
from langchain_scratchpad._window.wrapped import wrap


class Window:
    """Keeps a request within a number of tokens, and recalls what matters of the rest.

    Messages are cut from the request, never from your state. Give it to the middleware as
    `window=`, or `wrap` a model with it. The methods' examples carry on from this one.

    Example:
        >>> window = Window(500)
        >>> history = [("user", "My locker is 41."), ("assistant", "Very well. " * 400)]
        >>> history += [("user", "Which locker is mine?")]
    """

    def __init__(
        self,
        size: int | Literal["auto"],
        *,
        keep_tools: Collection[str] = (TO_DO_TOOL,),
        user_tools: Collection[str] = (ASKING_TOOL,),
        clock: Callable[[], datetime] | None = None,
        embeddings: Embeddings | None = None,
        token_counter: Callable[[Any], int] | None = None,
        redact: Callable[[str], str] | None = None,
    ) -> None:
        """Configure the window.

        Under the middleware, an option left out is the middleware's, and both `redact`s apply.

        Args:
            size: The most tokens that a request's messages may take, reminders included.
                `"auto"` cuts by price: rarely and deep, and when the cache has expired.
            keep_tools: The names of tools whose latest call and result outlast a cut. A list of
                your own replaces the default, `write_todos`.
            user_tools: The names of tools whose results are the user's own words, and are kept as
                such. A list of your own replaces the default, `ask_user`.
            clock: Gives the time now, in the zone whose days the model is to be told. The default
                is the last message's `created_at` or, failing that, the time in UTC.
            embeddings: Ranks by meaning as well as by words.
            token_counter: Counts the tokens in a string, or in a list of `messages`. The default
                is an estimate, which the usage on earlier replies corrects.
            redact: Changes the text of cut messages before it is quoted or embedded. Messages
                that are kept are sent as they are.
        """
        if size != "auto":
            require_count("window", size)
        check_redact(redact)
        counter = counter_of(token_counter)
        if clock is not None and not callable(clock):
            raise ScratchpadError(f"clock takes a function, not {quote(clock)}. {CLOCK_FIX}")
        self.size = size
        self.keep_tools = _tool_names("keep_tools", keep_tools)
        self.user_tools = _tool_names("user_tools", user_tools)
        self.clock = clock
        self.embeddings = embeddings
        self.token_counter = counter
        self.redact = redact
        vectors = None if embeddings is None else Vectors(embeddings)
        setup = Setup(None, WINDOW_FIELD, vectors, self.keep_tools, estimates=counter is None)
        self._standalone = Standalone(
            size, setup, counter or estimate_tokens, redact, clock, self.user_tools
        )

    def plan(self, messages: LanguageModelInput) -> Plan:
        """Work out what a model would be sent, without calling one.

        Returns:
            A plan. `plan.messages` is the request, and `plan.explain()` says how its tokens were
            spent, which messages were kept, clipped or cut, and why each quote is there.

        Example:
            >>> plan = window.plan(history)
            >>> "My locker is 41." in plan.messages[-1].text
            True
            >>> "because all of the user's words fit" in plan.explain()
            True
        """
        return self._standalone.plan(draft_of(None, messages))

    async def aplan(self, messages: LanguageModelInput) -> Plan:
        """The async form of `plan`."""
        return await self._standalone.aplan(draft_of(None, messages))

    def wrap(self, model: Runnable[Any, Any]) -> Runnable[LanguageModelInput, Any]:
        """Return the model behind this window, as a `Runnable` for a graph of your own.

        Keep each reply in the history as it comes. Its metadata is how the next request repeats
        this one's start, which keeps the provider's cache.

        Example:
            >>> model = ScriptedChatModel(script=["It is 41."])
            >>> window.wrap(model).invoke(history).text
            'It is 41.'
            >>> len(model.prompts[0])
            1
        """
        if not isinstance(model, Runnable):
            raise ScratchpadError(
                f"wrap() takes a chat model, not {quote(model)}. "
                'Write `wrap(init_chat_model("provider:model"))`.'
            )
        return wrap(self._standalone, model)

    def __repr__(self) -> str:
        return f"Window({self.size!r})"


def _tool_names(option: str, given: Collection[str]) -> frozenset[str]:
    is_a_list = isinstance(given, Collection) and not isinstance(given, str)
    if not is_a_list or not all(isinstance(name, str) for name in given):
        raise ScratchpadError(
            f"{option} takes a list of tools' names, not {quote(given)}. "
            f"Write `{option}=[my_tool.name]`."
        )
    return frozenset(given)
