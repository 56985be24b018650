"""Tool-using agents."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from .. import _native
from .._core.calls import call_soon
from .._core.defaults import AGENT, FOLDER, WORKER
from .._core.futures import hook_loop, refuse_in_hook, to_json, wait
from .._engine.engine import Engine
from .._errors import InputError, check_errors_option, raise_any_failure
from .._search.algorithms import Algorithm
from .._search.definition import Definition
from .._search.environment import EnvProblem
from .branches import Branches
from .environment import Environment
from .results import AgentResult, Question
from .tools import Tool


@dataclass(frozen=True, kw_only=True)
class Worker:
    """One to whom the strategy "supervisor" can give tasks.

    Attributes:
        description: What the supervisor is told of it.
        tools: The names of its tools. The default is all.
        engine: Its model. The default is the supervisor's.
        max_steps: The most tool calls for one task.
        tokens: The most distinct tokens for one task.
    """

    description: str = ""
    tools: Sequence[str] | None = None
    engine: Engine | None = None
    max_steps: int = WORKER["max_steps"]
    tokens: int | None = None


def agent(
    goal: str | Environment,
    engine: Engine,
    *,
    environment: Environment | EnvProblem | None = None,
    workspace: str | os.PathLike[str] | None = None,
    verify: str | None = None,
    functions: Sequence[Tool | Callable[..., Any]] = (),
    supervisor: Callable[[Question], Any] | None = None,
    strategy: Literal["act", "react", "reflexion", "tree", "plan", "rewoo", "supervisor"] = AGENT["strategy"],
    search: Algorithm | None = None,
    max_steps: int = AGENT["max_steps"],
    tokens: int | None = None,
    seconds: float | None = None,
    reflections: int = AGENT["reflections"],
    replans: int = AGENT["replans"],
    prompt_tokens: int = AGENT["prompt_tokens"],
    reply_tokens: int = AGENT["reply_tokens"],
    thinking_tokens: int = AGENT["thinking_tokens"],
    tools: Sequence[str] | None = None,
    follows: Mapping[str, Sequence[str]] | None = None,
    workers: Mapping[str, Worker] | None = None,
    judge: bool | Engine | None = None,
    calls: Literal["auto", "json", "native", "listed"] = AGENT["calls"],
    mcp: Sequence[str] = (),
    read_only: Sequence[str] = (),
    write: Sequence[str] = (),
    protect: Sequence[str] | None = None,
    with_secrets: Sequence[str] = (),
    read: Sequence[str | os.PathLike[str]] = (),
    unconfined: bool = FOLDER["unconfined"],
    limits: Mapping[str, float] | None = None,
    docs: str | os.PathLike[str] | None = None,
    memory: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    seed: int = AGENT["seed"],
) -> AgentResult:
    """Pursue a goal with tools, until a verifier passes or, if there is none, until the model has answered.

    Args:
        goal: The task, in words, or an `Environment` that has a `goal`.
        engine: The model.
        environment: What to act in, if it is not a folder.
        workspace: A folder to work on. It is only read: the agent has a copy.
        verify: The shell command whose exit status 0 means that the goal is met in that folder.
        functions: Further tools. A bare function counts as irreversible.
        supervisor: Answers a `Question` with True or False, or stops the run with None. It may be async.
            Without one, plans go ahead and an irreversible call stops the run.
        strategy: How to spend the steps.
        search: For the strategies "tree", "rewoo" and "supervisor", another search than their own.
        max_steps: The most tool calls, over all branches.
        tokens: The most distinct tokens.
        seconds: The most time.
        reflections: The most reflections.
        replans: How often a plan may be made again.
        prompt_tokens: The most tokens in a prompt. Old steps are compacted to fit.
        reply_tokens: The most tokens in a proposal.
        thinking_tokens: The most tokens that the model may think before one. Its thought is then closed for it.
        tools: The names of the tools on offer. "A_and_B" fuses two. The default is all.
        follows: For a tool, or for "start", the tools that may come next.
        workers: For the strategy "supervisor", its workers by name.
        judge: Who rates states and answers where no verifier does: a reward model, the agent's own model (True), or
            nobody (False). The default is its own model for "tree" and "reflexion".
        calls: Whether the model writes calls as JSON under the tools' schemas, or in its own format.
        mcp: MCP servers whose tools are added: commands, or addresses.
        read_only: Those of their tools that change nothing, or "*". The others count as irreversible.
        write: Patterns of the paths that may be changed. If there are none, all may be.
        protect: Patterns of paths that may not. The default is tests, their settings and expected outputs, and the
            files that `verify` names.
        with_secrets: Patterns of files with secrets, such as ".env.test", that the agent gets like any other.
        read: Further paths that commands may read, such as a toolchain.
        unconfined: Run model-written commands with all your rights.
        limits: What each command may use: `timeout` in seconds, `memory_mib`, `processes`, `output_bytes` and
            `files_mib`.
        docs: An index for the `docs` tool.
        memory: An index in which runs leave what they learnt, and from which later ones recall it.
        out: The folder of the journal, which is resumed if it has one. Without a workspace, the default is none.
        seed: Fixes the sampling.
    """
    options = {key: value for key, value in locals().items() if key not in ("goal", "engine")}
    [result] = _run([goal], engine, options, outs=[out], concurrency=1)
    if result.error is not None:
        raise result.error
    return result


def agents(
    goals: Iterable[str | Environment],
    engine: Engine,
    *,
    concurrency: int = 64,
    errors: Literal["raise", "keep"] = "raise",
    **options: Any,
) -> list[AgentResult]:
    """Pursue many goals at once, in the same batches.

    Args:
        goals: Each is a task in words, or an `Environment` that has a `goal`.
        engine: The model.
        concurrency: The most agents at work at one time.
        errors: After all have ended, "raise" a `SearchError` with all the results if some failed, or "keep" those.
            If all failed, "raise" raises the first one's own exception.
        **options: Those of `agent`. The journals are in the folders 0, 1 and so on under `out`.
    """
    if isinstance(goals, str) or not isinstance(goals, Iterable) or concurrency < 1:
        raise InputError("expected agents([goal, ...], engine), and a concurrency of at least 1")
    check_errors_option(errors)
    listed = list(goals)
    parameters = inspect.signature(agent).parameters.values()
    defaults = {option.name: option.default for option in parameters if option.kind is option.KEYWORD_ONLY}
    if unknown := [name for name in options if name not in defaults]:
        raise InputError(f"agents() has no option `{unknown[0]}`")
    outs = [options.get("out") and Path(options["out"], str(index)) for index in range(len(listed))]
    results = _run(listed, engine, defaults | options, outs, concurrency)
    if errors == "raise":
        failures = [result.error for result in results if result.error is not None]
        if failures and len(failures) == len(results):
            raise failures[0]
        raise_any_failure([f"goal {index}" for index in range(len(results))], results)
    return results


def _run(
    goals: list[str | Environment], engine: Engine, options: dict[str, Any], outs: list[Any], concurrency: int
) -> list[AgentResult]:
    refuse_in_hook("agent()", "call it from outside the search")
    shared, functions, supervisor, search = map(options.pop, ("environment", "functions", "supervisor", "search"))
    if not isinstance(engine, Engine) or not isinstance(search, Algorithm | None):
        raise InputError("expected agent(goal, engine, ...), and an algorithm as `search`")
    if options["verify"] == "" or options["workspace"] == "":
        raise InputError("the workspace and the verifier's command cannot be empty")
    models = _name_models(options)
    settings = {key: value for key, value in options.items() if value is not None}
    jobs = []
    real = set()
    for goal, out in zip(goals, outs, strict=True):
        if shared is not None and not isinstance(goal, str):
            raise InputError("with `environment`, the goal must be a text")
        environment = shared if isinstance(goal, str) else goal
        branches = None if environment is None else Branches(environment)
        if branches and branches.branching == "never":
            if id(environment) in real:
                raise InputError("an environment that never branches can serve only one goal at a time")
            real.add(id(environment))
        text = goal if isinstance(goal, str) else goal.goal
        jobs.append((to_json(settings | {"goal": text, "out": out}), branches))
    crew = (
        engine._model,
        models,
        [(tool if isinstance(tool, Tool) else Tool(tool))._native() for tool in functions],
        supervisor and _ask(supervisor),
    )
    finished = wait(_native.run_agents, jobs, search and Definition.of_instance(search), crew, concurrency)
    return list(map(AgentResult._of, finished))


def _name_models(options: dict[str, Any]) -> dict[str, _native.Model]:
    """Puts names in the place of the judge's and the workers' engines, and gives the models by those names."""
    models = {}
    workers = {}
    if isinstance(options["judge"], Engine):
        models["judge"] = options["judge"]._model
        options["judge"] = {"model": "judge"}
    for name, worker in (options["workers"] or {}).items():
        if not isinstance(worker, Worker) or not isinstance(worker.engine, Engine | None):
            raise InputError(f"workers: `{name}` must be a branchwise.Worker, with an Engine or none")
        workers[name] = {key: value for key, value in vars(worker).items() if key != "engine"}
        if worker.engine is not None:
            workers[name]["model"] = f"of {name}"
            models[f"of {name}"] = worker.engine._model
    options["workers"] = workers
    return models


def _ask(supervisor: Callable[[Question], Any]) -> Callable[[str, str], Future[bool | None]]:
    def checked(answer: Any) -> bool | None:
        # The text "no" must not count as a yes.
        if answer not in (True, False, None):
            raise InputError(f"it must return True, False or None, not {answer!r:.80}")
        return None if answer is None else bool(answer)

    loop = hook_loop()
    return lambda kind, preview: call_soon(loop, supervisor, (Question(kind, preview),), checked)
