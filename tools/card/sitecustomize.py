"""Python runs this at its start under `with-card`. It sets the stand-in up once torch or branchwise is imported."""

import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


class AfterImport(importlib.abc.MetaPathFinder):
    """Calls a function when a module has first been imported. Most processes import neither, and pay nothing."""

    def __init__(self, name: str, then: Callable[[], object]) -> None:
        self._name = name
        self._then = then

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name != self._name:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_call(module: ModuleType) -> None:
            execute(module)
            self._then()

        spec.loader.exec_module = execute_and_call  # type: ignore[method-assign]
        return spec


def is_hollow() -> bool:
    return os.environ.get("BRANCHWISE_STAND_IN") == "hollow"


def after_torch() -> None:
    torch = sys.modules["torch"]
    # Nothing stands in for cuDNN, and of the fused kinds of attention only the one that the engine uses has numbers.
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.backends.cuda.enable_flash_sdp(False)
    if not is_hollow():
        importlib.import_module("stand_in.kernels").install()
        importlib.import_module("stand_in.operators").install()


def after_branchwise() -> None:
    if not is_hollow():
        importlib.import_module("torch")


sys.meta_path[:0] = [AfterImport("torch", after_torch), AfterImport("branchwise", after_branchwise)]
