"""Tree search over language models, on a batched, prefix-sharing engine."""

from . import _libtorch

_libtorch.load()

# The native module can be imported only once libtorch is loaded.
# ruff: noqa: E402
from . import learn, pddl, rewards, sandbox, tasks
from ._agent.environment import Environment
from ._agent.results import AgentResult, Question
from ._agent.running import Worker, agent, agents
from ._agent.tools import Tool
from ._docs.encoders import Embedder, Reranker
from ._docs.index import Call, DocIndex, Hit
from ._engine.chat import Chat
from ._engine.engine import AsyncModel, Engine
from ._engine.reasoners import ReasonersModel
from ._engine.replies import Completion, Reward, Score, TokenLogprobs
from ._engine.requests import Continued
from ._engine.sampling import Sampling
from ._engine.streams import Piece, Stream
from ._errors import BranchwiseError, EngineError, InputError, LoadError, MutationError, RequestError, SearchError
from ._experiment.records import CallRecord, CandidateRecord, NodeRecord, ReplyRecord, TreeRecord
from ._experiment.runs import Run, load_run, regrade, run
from ._export.writing import export
from ._native import VERSION as _VERSION
from ._report import Report, report
from ._search.algorithms import (
    ABMCTS,
    MCTS,
    PUCT,
    RAP,
    SMC,
    Algorithm,
    Beam,
    BestFirst,
    BestOfN,
    DeepConf,
    DepthFirst,
    DiverseBeam,
    Greedy,
    Gumbel,
    SelfConsistency,
)
from ._search.environment import EnvProblem, EnvState
from ._search.nodes import Node
from ._search.problem import Action, Context, Problem, Step
from ._search.results import Candidate, Cost, Result
from ._search.searching import search, search_async
from ._search.tree import Tree

__version__: str = _VERSION

__all__ = [
    "ABMCTS",
    "MCTS",
    "PUCT",
    "RAP",
    "SMC",
    "Action",
    "AgentResult",
    "Algorithm",
    "AsyncModel",
    "Beam",
    "BestFirst",
    "BestOfN",
    "BranchwiseError",
    "Call",
    "CallRecord",
    "Candidate",
    "CandidateRecord",
    "Chat",
    "Completion",
    "Context",
    "Continued",
    "Cost",
    "DeepConf",
    "DepthFirst",
    "DiverseBeam",
    "DocIndex",
    "Embedder",
    "Engine",
    "EngineError",
    "EnvProblem",
    "EnvState",
    "Environment",
    "Greedy",
    "Gumbel",
    "Hit",
    "InputError",
    "LoadError",
    "MutationError",
    "Node",
    "NodeRecord",
    "Piece",
    "Problem",
    "Question",
    "ReasonersModel",
    "ReplyRecord",
    "Report",
    "RequestError",
    "Reranker",
    "Result",
    "Reward",
    "Run",
    "Sampling",
    "Score",
    "SearchError",
    "SelfConsistency",
    "Step",
    "Stream",
    "TokenLogprobs",
    "Tool",
    "Tree",
    "TreeRecord",
    "Worker",
    "agent",
    "agents",
    "export",
    "learn",
    "load_run",
    "pddl",
    "regrade",
    "report",
    "rewards",
    "run",
    "sandbox",
    "search",
    "search_async",
    "tasks",
]
