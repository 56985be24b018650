"""Tree search over language models, on a batched, prefix-sharing engine."""

from . import _libtorch

_libtorch.load()

# The native module can be imported only once libtorch is loaded.
# ruff: noqa: E402
from . import pddl, rewards
from ._algorithms import (
    MCTS,
    PUCT,
    RAP,
    Algorithm,
    Beam,
    BestFirst,
    BestOfN,
    DepthFirst,
    DiverseBeam,
    Greedy,
    Gumbel,
    SelfConsistency,
)
from ._engine import AsyncModel, Engine
from ._environment import EnvProblem, EnvState
from ._errors import BranchwiseError, EngineError, InputError, LoadError, MutationError, RequestError, SearchError
from ._native import VERSION as _VERSION
from ._problem import Action, Context, Problem, Step
from ._reasoners import ReasonersModel
from ._replies import Completion, Reward, Score, TokenLogprobs
from ._report import Report, report
from ._results import Candidate, Cost, Node, Result
from ._run import Run, load_run, run
from ._search import search, search_async

__version__: str = _VERSION

__all__ = [
    "MCTS",
    "PUCT",
    "RAP",
    "Action",
    "Algorithm",
    "AsyncModel",
    "Beam",
    "BestFirst",
    "BestOfN",
    "BranchwiseError",
    "Candidate",
    "Completion",
    "Context",
    "Cost",
    "DepthFirst",
    "DiverseBeam",
    "Engine",
    "EngineError",
    "EnvProblem",
    "EnvState",
    "Greedy",
    "Gumbel",
    "InputError",
    "LoadError",
    "MutationError",
    "Node",
    "Problem",
    "ReasonersModel",
    "Report",
    "RequestError",
    "Result",
    "Reward",
    "Run",
    "Score",
    "SearchError",
    "SelfConsistency",
    "Step",
    "TokenLogprobs",
    "load_run",
    "pddl",
    "report",
    "rewards",
    "run",
    "search",
    "search_async",
]
