"""The problems, algorithms and rewards that an experiment names. The native module calls these functions."""

import inspect
import json
import os
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

from .. import _native
from .._agent.branches import Branches
from .._agent.environment import Environment
from .._core.calls import Verdict, as_checker, call_soon, number
from .._core.files_opened import FilesOpened
from .._core.futures import hook_loop
from .._errors import BranchwiseError, InputError
from .._search.algorithms import Algorithm
from .._search.built_in import BuiltInProblem, check_problems, names_of
from .._search.definition import Definition
from .._search.driver import Driver, overrides
from .._search.environment import EnvProblem
from .._search.problem import Problem
from .contents import digest_of
from .importing import find


class Traits(NamedTuple):
    """What is true of a task's problems."""

    all_graded: bool
    any_answers: bool
    any_keys: bool
    any_sampled: bool
    any_environment: bool


# Problems of the user's own, some of a built-in task's, or environments.
Loaded = tuple[list[str], list[Problem], Traits] | tuple[_native.BuiltIn, list[int]] | tuple[list[str], list[Branches]]


def problems_of(entry: str, base: Path, options: dict[str, Any]) -> tuple[list[str], list[Any]]:
    """The names and the problems or environments that `module:name` gives."""
    found = find(entry, base)
    arguments = dict(options)
    if arguments and not callable(found):
        raise InputError(f"{entry} is no function, so it takes no options")
    if inspect.isfunction(found) and "folder" in inspect.signature(found).parameters:
        arguments.setdefault("folder", Path(base))
    files = FilesOpened()
    with files.watching():
        given = found(**arguments) if callable(found) else found
        listed = list(given) if isinstance(given, Iterable) and not isinstance(given, Problem) else [given]
    if not all(isinstance(item, Environment) for item in listed):
        check_problems(listed)
    for path in files.inputs():
        _native.note_file(path)
    return names_of(listed), listed


def load(entry: str, base: Path, options: str) -> tuple[Loaded, str]:
    """What `module:name` gives, and the digest of its contents."""
    names, listed = problems_of(entry, base, json.loads(options))
    return as_loaded(entry, names, listed), digest_of(listed)


def as_loaded(source: str, names: list[str], listed: list[Any]) -> Loaded:
    """Problems or environments, as the native module takes them. Errors call them `source`."""
    if listed and isinstance(listed[0], Environment):
        return names, [_graded(source, Branches(environment)) for environment in listed]
    problems = [problem for problem in listed if isinstance(problem, Problem)]
    if built_in := [problem for problem in listed if isinstance(problem, BuiltInProblem)]:
        if problems or any(problem._task is not built_in[0]._task for problem in built_in):
            raise InputError(f"{source} must give either problems of your own, or those of one call of tasks.load")
        return built_in[0]._task, [problem._index for problem in built_in]
    traits = Traits(
        all_graded=all(overrides(problem, "grade") for problem in problems),
        any_answers=any(overrides(problem, "answer") for problem in problems),
        any_keys=any(overrides(problem, "key") for problem in problems),
        any_sampled=any(problem.sampled_actions for problem in problems),
        any_environment=any(isinstance(problem, EnvProblem) for problem in problems),
    )
    return names, problems, traits


def _graded(entry: str, branches: Branches) -> Branches:
    if not branches.goal.strip() or not (branches.has_grade or branches.has_verifier):
        raise InputError(f"{entry}: in an experiment, an environment needs a `goal`, and `grade` or `progress`")
    return branches


def algorithm(entry: str, base: Path) -> Definition:
    """The class that `module:name` is."""
    found = find(entry, base)
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise InputError(f"algorithm: {entry} is no subclass of branchwise.Algorithm")
    return Definition.of_class(entry, found)


def reward_function(entry: str, base: Path) -> Callable[..., Future[float]]:
    """The function that `module:name` is, in a form that returns a future."""
    found = _function(entry, base)
    loop = hook_loop()
    return lambda *arguments: call_soon(loop, found, arguments, lambda value: number(value, f"the result of {entry}"))


def checker(entry: str, base: Path) -> Callable[[str, str], Future[Verdict]]:
    return as_checker(_function(entry, base), entry)


def _function(entry: str, base: Path) -> Callable[..., Any]:
    found: object = find(entry, base)
    if not callable(found):
        raise InputError(f"{entry} is no function")
    return found


def driver(problem: Problem, main_model: str, uniform: bool, weights: dict[str, float], options: str) -> Driver:
    return Driver(
        problem,
        hook_loop(),
        main_model=main_model,
        ignore_priors=uniform,
        weights=weights,
        options=json.loads(options),
        files=FilesOpened(),
    )


def describe(error: BaseException) -> str:
    """An exception with the user's own frames. Ours would only be noise."""
    package = os.path.dirname(os.path.dirname(__file__))
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((package, "<frozen", os.path.join(os.path.dirname(os.__file__), "concurrent")))
    ]
    if isinstance(error, BranchwiseError) and not frames:
        return str(error)
    return "".join([*traceback.format_exception_only(error), *traceback.format_list(frames)]).rstrip()
