"""The JSON Schema of a function's parameters, from its type hints."""

from __future__ import annotations

import collections.abc
import dataclasses
import enum
import inspect
import pathlib
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

_PLAIN = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_LISTS: tuple[Any, ...] = (list, tuple, set, frozenset, collections.abc.Sequence, collections.abc.Iterable)
_MAPS: tuple[Any, ...] = (dict, collections.abc.Mapping)


def hints_of(owner: Any) -> dict[str, Any]:
    """Its type hints. One that names something unknown is left as text."""
    try:
        return typing.get_type_hints(owner, include_extras=True)
    except Exception:
        module = sys.modules.get(getattr(owner, "__module__", ""))
        known = getattr(owner, "__globals__", None) or getattr(module, "__dict__", {})
        return {name: _resolve(hint, known) for name, hint in getattr(owner, "__annotations__", {}).items()}


def _resolve(hint: Any, known: dict[str, Any]) -> Any:
    try:
        holder = types.SimpleNamespace(__annotations__={"it": hint})
        return typing.get_type_hints(holder, known, include_extras=True)["it"]
    except Exception:
        return hint


def _is_fixed_tuple(origin: type, arguments: tuple[Any, ...]) -> bool:
    return origin is tuple and bool(arguments) and ... not in arguments


def schema_of(hint: Any, _above: tuple[Any, ...] = ()) -> dict[str, Any]:
    """What JSON a type takes. A type that JSON has no form for takes any."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin is typing.Annotated:
        notes = [note for note in arguments[1:] if isinstance(note, str)]
        return schema_of(arguments[0], _above) | ({"description": " ".join(notes)} if notes else {})
    if origin is typing.Literal:
        return {"enum": list(arguments)}
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [schema_of(option, _above) for option in arguments]}
    if not isinstance(origin, type) or origin in _above:
        return {}
    if _is_fixed_tuple(origin, arguments):
        items = [schema_of(item, _above) for item in arguments]
        shape = {"items": items[0]} if len(set(map(repr, items))) == 1 else {"prefixItems": items}
        return {"type": "array", **shape, "minItems": len(items), "maxItems": len(items)}
    if origin in _MAPS:
        return {"type": "object", "additionalProperties": schema_of(arguments[-1], _above) if arguments else {}}
    if origin in _LISTS:
        return {"type": "array", "items": schema_of(arguments[0], _above) if arguments else {}}
    if issubclass(origin, enum.Enum):
        return {"enum": [member.value for member in origin]}
    if issubclass(origin, pathlib.PurePath):
        return {"type": "string", "format": "path"}
    if dataclasses.is_dataclass(origin):
        return parameters_of(origin, (*_above, origin))
    if typing.is_typeddict(origin):
        properties = {name: schema_of(inner, (*_above, origin)) for name, inner in hints_of(origin).items()}
        return {"type": "object", "properties": properties, "required": sorted(vars(origin)["__required_keys__"])}
    return {"type": _PLAIN[origin]} if origin in _PLAIN else {}


def parameters_of(function: Callable[..., Any], _above: tuple[Any, ...] = ()) -> dict[str, Any]:
    """The schema of an object with a property for each parameter that has a name."""
    hints, properties, required = hints_of(function), {}, []
    if isinstance(function, type):
        hints = hints_of(inspect.getattr_static(function, "__init__")) | hints
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            guess = type(parameter.default) if type(parameter.default) in (str, int, float, bool) else None
            properties[name] = schema_of(hints.get(name, guess), _above)
            required += [name] if parameter.default is parameter.empty else []
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def from_json(value: Any, hint: Any) -> Any:
    """A value that is valid under `schema_of(hint)`, as that type."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Annotated, typing.Union, types.UnionType):
        options = arguments[:1] if origin is typing.Annotated else [it for it in arguments if it is not type(None)]
        return from_json(value, options[0]) if len(options) == 1 and value is not None else value
    if not isinstance(origin, type):
        return value
    if _is_fixed_tuple(origin, arguments):
        return tuple(map(from_json, value, arguments))
    if origin in _MAPS and arguments:
        return {name: from_json(inner, arguments[-1]) for name, inner in value.items()}
    if origin in _LISTS:
        items = [from_json(item, arguments[0] if arguments else None) for item in value]
        return items if inspect.isabstract(origin) else typing.cast(Any, origin)(items)
    if dataclasses.is_dataclass(origin):
        return origin(**{name: from_json(inner, hints_of(origin)[name]) for name, inner in value.items()})
    return origin(value) if origin in (int, float) or issubclass(origin, enum.Enum | pathlib.PurePath) else value
