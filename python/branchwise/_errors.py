"""The exceptions that Branchwise raises."""

from __future__ import annotations

from typing import Any


class BranchwiseError(Exception):
    """The base of all our exceptions."""


class InputError(BranchwiseError, ValueError):
    """A setting, a file, or what a hook returned is wrong."""


class LoadError(BranchwiseError):
    """A model could not be found, read or placed on its device."""


class RequestError(InputError):
    """One request cannot be answered. The engine goes on."""


class EngineError(BranchwiseError):
    """The engine was closed or has failed."""


class MutationError(BranchwiseError):
    """With `debug=True`, a hook changed the state that it was given."""


class SearchError(BranchwiseError):
    """Some searches or agents failed. `__cause__` is the first one's exception, with its own traceback.

    Attributes:
        results: Every `Result` or `AgentResult`, in order. Those that failed have their `error` set.
    """

    def __init__(self, message: str, results: list[Any] | None = None) -> None:
        super().__init__(message)
        self.results = results or []


def check_errors_option(errors: str) -> None:
    if errors not in ("raise", "keep"):
        raise InputError(f"errors must be 'raise' or 'keep', not {errors!r}")


def raise_any_failure(names: list[str], results: list[Any]) -> None:
    """Raises a `SearchError` if one of these results has an `error`."""
    failures = [(name, result.error) for name, result in zip(names, results, strict=True) if result.error is not None]
    if failures:
        name, error = failures[0]
        kept = f"{len(failures)} of {len(results)} failed; this exception's `results` has them all"
        raise SearchError(f"{name} failed with {error!r} ({kept})", results) from error
