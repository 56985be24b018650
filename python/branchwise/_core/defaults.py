"""The defaults of settings, which are written in Rust alone."""

import json
from typing import Any

from .. import _native

_ALL = json.loads(_native.DEFAULTS)

SEARCH: dict[str, dict[str, Any]] = _ALL["search"]
"""By the algorithm's name."""
ENGINE: dict[str, Any] = _ALL["engine"]
SERVER: dict[str, Any] = _ALL["server"]
AGENT: dict[str, Any] = _ALL["agent"]
FOLDER: dict[str, Any] = _ALL["folder"]
WORKER: dict[str, Any] = _ALL["worker"]
LIMITS: dict[str, Any] = _ALL["limits"]
