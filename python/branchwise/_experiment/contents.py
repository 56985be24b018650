"""A digest of what problems hold. It shows a change of data that was read out of sight, as by compiled code."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

_DEEPEST = 20


def digest_of(problems: list[Any]) -> str:
    """Of each problem's `identity`, or without one of its public attributes that are plain data."""
    digest = hashlib.sha256()
    for problem in problems:
        identity = getattr(problem, "identity", None)
        attributes = {name: value for name, value in getattr(problem, "__dict__", {}).items() if name[0] != "_"}
        digest.update(json.dumps(identity if isinstance(identity, str) else _plain(attributes, 0)).encode())
    return digest.hexdigest()[:16]


def _plain(value: Any, depth: int) -> Any:
    """What is the same in every process. An absolute path, as of a temporary folder, is not."""
    if isinstance(value, str):
        return None if os.path.isabs(value) else value
    if isinstance(value, int | float):
        return value
    if depth == _DEEPEST:
        return None
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset | Mapping):
        items = value.items() if isinstance(value, Mapping) else value
        return sorted((_plain(item, depth + 1) for item in items), key=repr)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _plain([getattr(value, field.name, None) for field in dataclasses.fields(value)], depth + 1)
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return _plain(value.tolist(), depth + 1)
    return None
