"""Python functions as an agent's tools."""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import KW_ONLY, dataclass
from pathlib import Path, PurePath
from typing import Any, Literal

from ._calls import call_soon
from ._errors import InputError
from ._futures import hook_loop, to_json
from ._schema import from_json, hints_of, parameters_of

WORKSPACE = "workspace"


@dataclass(frozen=True)
class Tool:
    """A function, plain or async, as a tool. Its type hints make the schema, and its docstring the description.

    It is your own code, so it runs outside the sandbox. If it has a parameter `workspace`, that is a `Path` to a copy
    of the workspace at this node. Any other `Path` is checked against the scope, and given as a path in that copy.

    Attributes:
        function: What to call. What it returns, or the exception that it raises, is told to the model.
        effect: "read_only", "reversible" (it changes only the workspace), or "irreversible", which needs approval.
        timeout: The seconds after which a call is given up.
        shown_bytes: How much of its result the model sees.
        name: The default is the function's.
    """

    function: Callable[..., Any]
    _: KW_ONLY
    effect: Literal["read_only", "reversible", "irreversible"] = "irreversible"
    timeout: float = 60.0
    shown_bytes: int = 3000
    name: str | None = None

    def _native(self) -> tuple[str, Callable[[str, Path | None], Future[str]]]:
        """Its declaration as JSON, and how to start a call."""
        name = self.name or getattr(self.function, "__name__", "")
        if not callable(self.function) or not name.isidentifier():
            raise InputError(f"a tool must be a function with a name, not {self.function!r:.80}")
        schema, hints, loop = parameters_of(self.function), hints_of(self.function), hook_loop()
        takes_workspace = schema["properties"].pop(WORKSPACE, None) is not None
        schema["required"] = [required for required in schema["required"] if required != WORKSPACE]
        paths = [key for key, inner in schema["properties"].items() if _is_path(inner)]
        for key, inner in schema["properties"].items():
            if key not in paths and '"format": "path"' in json.dumps(inner):
                raise InputError(f"{name}: `{key}` has a Path inside it, which the scope check cannot see; use str")
            if key in paths:
                inner["format"] = "writable-path" if self.effect == "reversible" else "path"
        parameters = inspect.signature(self.function).parameters

        def begin(text: str, folder: Path | None) -> Future[str]:
            arguments = {key: from_json(value, hints.get(key)) for key, value in json.loads(text).items()}
            for key in paths:
                # A relative default would otherwise lead into the current folder, which may be the user's workspace.
                path = arguments.get(key, parameters[key].default)
                if isinstance(path, str | PurePath) and not PurePath(path).is_absolute():
                    arguments[key] = _inside(Path(folder or ""), Path(path))
            arguments |= {WORKSPACE: folder} if takes_workspace else {}
            return call_soon(loop, functools.partial(self.function, **arguments), (), _as_text)

        declaration = {
            "name": name,
            "description": " ".join((inspect.getdoc(self.function) or "").split("\n\n")[0].split()),
            "parameters": schema,
            "takes_workspace": takes_workspace or bool(paths),
            **{key: getattr(self, key) for key in ("effect", "timeout", "shown_bytes")},
        }
        return to_json(declaration), begin


def _is_path(schema: dict[str, Any]) -> bool:
    """Whether this is the schema of `Path` or of `Path | None`."""
    return [it.get("format") for it in schema.get("anyOf", [schema]) if it.get("type") != "null"] == ["path"]


def _inside(folder: Path, relative: Path) -> Path:
    if not (folder / relative).resolve().is_relative_to(folder.resolve()):
        raise InputError(f"`{relative}` is a link to outside the workspace")
    return folder / relative


def _as_text(result: Any) -> str:
    return "Done." if result is None else str(result).encode(errors="replace").decode()
