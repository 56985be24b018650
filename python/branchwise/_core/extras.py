"""The packages that only some features need."""

import importlib
import importlib.util
from types import ModuleType

from .._errors import InputError


def check_installed(package: str, extra: str) -> None:
    """Fails with the command that installs it."""
    if importlib.util.find_spec(package) is None:
        raise InputError(f"this needs {package.replace('_', '-')}: run `pip install 'branchwise[{extra}]'`")


def needed(module: str, extra: str) -> ModuleType:
    check_installed(module.partition(".")[0], extra)
    return importlib.import_module(module)
