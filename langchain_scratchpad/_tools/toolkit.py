"""`ScratchpadToolkit`."""

from collections.abc import Callable, Collection
from typing import Annotated, Any

from langchain_core.tools import BaseTool, BaseToolkit
from pydantic import BaseModel, ConfigDict, Field, PlainValidator, field_validator

from langchain_scratchpad._pad.scratchpad import Scratchpad
from langchain_scratchpad._pad_view.frame import pad_label, spoken_name
from langchain_scratchpad._reducer import DEFAULT_KEY
from langchain_scratchpad._store.namespaces import NamespaceOption, check_option
from langchain_scratchpad._tools.base import PadTool
from langchain_scratchpad._tools.edit import EditScratchPad
from langchain_scratchpad._tools.read import ReadFromScratchPad
from langchain_scratchpad._tools.rules import MAX_NOTE_CHARS, MAX_NOTES, read_only_keys
from langchain_scratchpad._tools.search import SearchScratchPad
from langchain_scratchpad._tools.write import WriteToScratchPad

# Tools of deepagents and of common toolkits. A later tool of the same name would replace them.
_TAKEN_NAMES = ("edit_file", "search_files", "search_web")


class ScratchpadToolkit(BaseToolkit):
    """The write, read, edit and search tools for one pad. The options are those of the tools.

    With another `state_key`, the tools are named after it (`write_to_private`), so that two pads
    can be given to one model.

    Example:
        >>> [tool.name for tool in ScratchpadToolkit(state_key="private").get_tools()]
        ['write_to_private', 'read_from_private', 'edit_private', 'search_private']
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    pad: Scratchpad | None = None
    state_key: str = DEFAULT_KEY
    namespace: Annotated[NamespaceOption | None, PlainValidator(check_option)] = None
    read_only: Collection[str] = frozenset()
    key_schema: type[BaseModel] | None = Field(default=None, alias="schema")
    max_note_chars: int = Field(default=MAX_NOTE_CHARS, ge=1)
    max_notes: int = Field(default=MAX_NOTES, ge=1)
    redact: Callable[[str], str] | None = None

    _check_read_only = field_validator("read_only", mode="plain")(read_only_keys)

    def get_tools(self) -> list[BaseTool]:
        """Return new instances of the four tools.

        Example:
            >>> write, read, edit, search = ScratchpadToolkit(pad=Scratchpad()).get_tools()
            >>> write.invoke({"notes": "Gate 12."})
            'Saved. You now have 1 note(s).'
        """
        shared = {"pad", "namespace", "redact"}
        tools = [
            WriteToScratchPad(**self._options(*shared, "max_note_chars", "max_notes")),
            ReadFromScratchPad(**self._options(*shared)),
            EditScratchPad(
                **self._options(*shared, "max_note_chars", "read_only"), schema=self.key_schema
            ),
            SearchScratchPad(**self._options(*shared)),
        ]
        return [for_state_key(tool, self.state_key) for tool in tools]

    def _options(self, *names: str) -> dict[str, Any]:
        """Return those that were given. A default must not pass for a limit that someone chose."""
        fields = type(self).model_fields
        return {
            name: getattr(self, name)
            for name in names
            if name in self.model_fields_set or getattr(self, name) != fields[name].default
        }


def for_state_key(tool: PadTool, state_key: str) -> PadTool:
    """Return `tool` pointed at `state_key`, and named after it unless it was given a name."""
    if state_key == DEFAULT_KEY:
        return tool
    label, defaults = pad_label(state_key), type(tool).model_fields
    update = {"state_key": state_key}
    if "name" not in tool.model_fields_set:
        name = tool.name.replace("scratchpad", label)
        update["name"] = f"{name}_scratchpad" if name in _TAKEN_NAMES else name
    if tool.description.startswith(defaults["description"].default):
        update["description"] = tool.description.replace(
            "scratchpad", f"{spoken_name(state_key)} scratchpad", 1
        )
    return tool.model_copy(update=update)
