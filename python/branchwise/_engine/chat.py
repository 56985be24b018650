"""Conversations, with the tools that a model may call."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._core.futures import to_json
from .._errors import RequestError
from .replies import Completion


@dataclass(frozen=True)
class Chat:
    """A conversation that offers tools. It is a prompt, which the model's own template spells out.

    Attributes:
        messages: The turns, as in OpenAI's API. An assistant's may have `tool_calls`, and a `tool` answers each.
        tools: Definitions as in OpenAI's API, or functions, whose type hints and docstrings make those.
    """

    messages: Sequence[Mapping[str, Any]]
    tools: Sequence[Mapping[str, Any] | Callable[..., Any]] = ()

    def read(self, reply: Completion | str) -> dict[str, Any]:
        """A reply as the assistant's next message, with its `tool_calls` and its thinking apart from its `content`.

        The calls are not checked against their tools. A malformed one stays in the content.
        """
        if isinstance(reply, Completion):
            message = _native.read_reply(reply.thought + reply.text, self._definitions(), reply._reading)
        else:
            message = _native.read_reply(valid_text(str(reply)), self._definitions(), None)
        return dict(json.loads(message))

    def _definitions(self) -> str:
        return valid_text(to_json([_definition(tool) for tool in self.tools]))

    def _native(self) -> tuple[str, str]:
        return valid_text(to_json([_checked(message) for message in self.messages])), self._definitions()


def valid_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise RequestError(f"the text is not valid Unicode: {error}") from None
    return text


def _checked(message: Any) -> dict[str, Any]:
    if isinstance(message, Mapping):
        given = {key: value for key, value in message.items() if value is not None}
        if "tool_calls" in given:
            given.setdefault("content", "")
        if isinstance(given.get("role"), str) and isinstance(given.get("content"), str):
            return given
    raise RequestError(f"a chat message has a `role` and a `content`, both text, not {message!r:.80}")


def _definition(tool: Any) -> Mapping[str, Any]:
    if isinstance(tool, Mapping):
        return tool
    if not (callable(tool) and hasattr(tool, "__name__")):
        raise RequestError(f"a tool is a definition or a function with a name, not {tool!r:.80}")
    from .._core.schema import Parameters

    described = {"name": tool.__name__, "description": inspect.getdoc(tool) or ""}
    return {"type": "function", "function": described | {"parameters": Parameters(tool, without=[]).schema()}}
