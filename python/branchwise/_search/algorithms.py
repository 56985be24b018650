"""The search algorithms and their budgets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from .. import _native
from .._core.defaults import SEARCH
from .definition import Definition
from .nodes import Node
from .tree import Tree

Select = Literal["best_reward", "most_visits", "majority", "weighted_vote", "rap_vote"]
_USUAL = SEARCH["mcts"]


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """The settings that every algorithm has. Use one of its subclasses, or write your own with a `run`.

    A subclass's fields are keys of its arm. One with the name of a setting, such as `samples`, is that setting.

    Attributes:
        depth: The most actions in a plan. `None` leaves it to the problem to end its paths.
        tokens: The most distinct tokens that the search may cost.
        generated_tokens: The most tokens that its models may write.
        flops: The most floating-point operations that its distinct tokens may take.
        seconds: Start no new wave after this long.
        expansions: List the actions of no more states than this.
        aggregate: How a path's rewards make its return. The default is the task's, which is mostly the sum.
        discount: A reward counts this much less for each step before it.
        lookahead: Act step by step through `Problem.act`, each time after a search of this many steps ahead.
        value: The name of a model, such as "model", whose value head rates each state by the policy's prompt.
    """

    _name: ClassVar[str | None] = None
    depth: int | None = _USUAL["depth"]
    tokens: int | None = None
    generated_tokens: int | None = None
    flops: float | None = None
    seconds: float | None = None
    expansions: int | None = None
    aggregate: Literal["sum", "mean", "product", "min", "last"] | None = _USUAL["aggregate"]
    discount: float = _USUAL["discount"]
    lookahead: int | None = None
    value: str | None = None

    def __post_init__(self) -> None:
        _native.check_algorithm(Definition.of_instance(self))

    async def run(self, tree: Tree) -> None:
        """Write this in a subclass, to grow the tree in your own way. It ends when it returns, or a budget is spent."""
        raise NotImplementedError("the built-in algorithms run in Rust: pass one to search()")


@dataclass(frozen=True, kw_only=True)
class Greedy(Algorithm):
    """Takes the action with the best prior, and never looks back. The switches are as in `MCTS`, but off."""

    _name = "greedy"
    merge: bool | None = None
    drop_cycles: bool | None = None


@dataclass(frozen=True, kw_only=True)
class _Exploring(Algorithm):
    iterations: int = _USUAL["iterations"]
    select: Select | None = None
    temperature: float = _USUAL["temperature"]
    stop_at_goal: bool | None = None


@dataclass(frozen=True, kw_only=True)
class BestOfN(_Exploring):
    """Samples independent paths, and hands in the one with the best return.

    Attributes:
        iterations: The number of paths.
        parallel_leaves: The most paths that are sampled together. Under a budget, waves are kept small enough for it.
        select: How the answer is chosen.
        temperature: Listed actions are drawn from the softmax of their priors over this.
        stop_at_goal: Stop at the first goal. By default it does.
        agreement: End a vote once its leading answer is this sure to stay ahead. At 1, only once it cannot lose.
        spare_paths: The paths that such a vote starts beside the fewest that could end it, and cancels if it ends.
        spread: Spread the paths' random numbers evenly. Each is still an exact sample.
        regrow: End a path that promises less than this share of what the strongest does, and branch again from that.
    """

    _name = "best_of_n"
    parallel_leaves: int = SEARCH["best_of_n"]["parallel_leaves"]
    agreement: float | None = None
    spare_paths: int | None = None
    spread: bool | None = None
    regrow: float | None = None


@dataclass(frozen=True, kw_only=True)
class SelfConsistency(BestOfN):
    """Samples all its paths as `BestOfN` does, and hands in the most frequent `Problem.answer`."""

    _name = "self_consistency"


@dataclass(frozen=True, kw_only=True)
class _Branching(_Exploring):
    samples: int = _USUAL["samples"]
    merge: bool | None = None
    drop_cycles: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Beam(_Branching):
    """Keeps the best `width` states of each level. An iteration is a level. Other settings are as in `MCTS`."""

    _name = "beam"
    width: int = _USUAL["width"]


@dataclass(frozen=True, kw_only=True)
class DiverseBeam(Beam):
    """Follows `width` beams that never compete with each other (DVTS)."""

    _name = "diverse_beam"


@dataclass(frozen=True, kw_only=True)
class DepthFirst(_Branching):
    """Follows the best priors and backtracks. An iteration is one step. Other settings are as in `MCTS`.

    Attributes:
        prune_below: Leave out a state whose value, or else whose step's reward, is below this.
    """

    _name = "depth_first"
    prune_below: float | None = None


@dataclass(frozen=True, kw_only=True)
class BestFirst(_Branching):
    """Always takes the untried action with the best sum of reward so far, value and prior.

    An iteration is one step. Other settings are as in `MCTS`.

    Attributes:
        variety: An action that has been taken n times, in any state, loses this much times ln(1 + n).
    """

    _name = "best_first"
    variety: float | None = None
    parallel_leaves: int = _USUAL["parallel_leaves"]


@dataclass(frozen=True, kw_only=True)
class _MonteCarlo(_Branching):
    backup: Literal["mean", "max"] = _USUAL["backup"]
    widening: float | None = None
    skip_exhausted: bool | None = None


@dataclass(frozen=True, kw_only=True)
class MCTS(_MonteCarlo):
    """Our default: UCT that merges equal states, drops cycles, skips exhausted subtrees and stops at a goal.

    Attributes:
        iterations: The most descents, each with its rollout.
        parallel_leaves: The leaves of one tree that are evaluated together.
        exploration: The weight of exploration.
        backup: Whether Q is the mean or the best of the returns.
        select: How the answer is chosen. The default is the best return, or the most visits where steps are random.
        samples: The actions to ask for at a time, where the problem samples them.
        temperature: The temperature at which it is to sample them.
        widening: A state visited n times has `samples * n ** widening` actions sampled.
        merge: Drop a state that another way reaches at least as well. Needs `Problem.key`.
        drop_cycles: Drop a state that repeats one on its own path. Needs `Problem.key`.
        skip_exhausted: Never descend into a subtree with nothing left to try.
        stop_at_goal: Stop at the first goal.
    """

    _name = "mcts"
    parallel_leaves: int = _USUAL["parallel_leaves"]
    exploration: float = _USUAL["exploration"]

    def choose(self, parent: Node, children: list[Node]) -> Node:
        """Write this in a subclass for another rule of selection: return the child to descend into.

        Each child has its `prior`, `visits` and `q`. Except under `PUCT`, all have been tried once.
        """
        raise NotImplementedError("the built-in rules run in Rust")


@dataclass(frozen=True, kw_only=True)
class RAP(MCTS):
    """Hao et al. 2023 as published: UCT with fast rewards and a greedy rollout. The switches of `MCTS` are off."""

    _name = "rap"


@dataclass(frozen=True, kw_only=True)
class PUCT(MCTS):
    """`MCTS` with AlphaZero's selection rule, in which the priors, read as logits, steer exploration."""

    _name = "puct"


@dataclass(frozen=True, kw_only=True)
class Gumbel(_MonteCarlo):
    """Samples `width` first actions, and shares the iterations among them by sequential halving.

    Other settings are as in `MCTS`.
    """

    _name = "gumbel"
    width: int = _USUAL["width"]


@dataclass(frozen=True, kw_only=True)
class SMC(Algorithm):
    """Particle filtering: paths advance together, and are resampled by their rewards when their weights grow uneven.

    Attributes:
        particles: The number of paths.
        resample_below: Resample when the effective sample size falls below this share of them.
        potential: A path's weight is the "exp" of its return, or for a return that is a probability, its "odds".
        sharpness: The power to which that is raised.
    """

    _name = "smc"
    particles: int = SEARCH["smc"]["particles"]
    resample_below: float = SEARCH["smc"]["resample_below"]
    potential: Literal["exp", "odds"] = SEARCH["smc"]["potential"]
    sharpness: float = SEARCH["smc"]["sharpness"]
    select: Select | None = SEARCH["smc"]["select"]
    temperature: float = SEARCH["smc"]["temperature"]
    stop_at_goal: bool | None = SEARCH["smc"]["stop_at_goal"]


@dataclass(frozen=True, kw_only=True)
class ABMCTS(Algorithm):
    """Adaptive branching: Thompson sampling decides whether to sample a new action or to go on from an old one.

    Attributes:
        iterations: The most actions that are sampled.
        models: The names of the models among which it also chooses. The default is the problem's own.
        roll_out: Score a new action by a whole path through it. By default it does unless each action is an answer.
    """

    _name = "ab_mcts"
    iterations: int = SEARCH["ab_mcts"]["iterations"]
    models: Sequence[str] = ()
    roll_out: bool | None = SEARCH["ab_mcts"]["roll_out"]
    merge: bool | None = None
    drop_cycles: bool | None = None
    parallel_leaves: int = SEARCH["ab_mcts"]["parallel_leaves"]
    select: Select | None = SEARCH["ab_mcts"]["select"]
    temperature: float = SEARCH["ab_mcts"]["temperature"]
    stop_at_goal: bool | None = SEARCH["ab_mcts"]["stop_at_goal"]


@dataclass(frozen=True, kw_only=True)
class DeepConf(Algorithm):
    """Samples paths, ends those in which the model loses confidence, and stops once the rest agree.

    Attributes:
        iterations: The most paths.
        warmup: The first paths, which run to their ends and set the floor of confidence.
        keep: The share of those that is above the floor.
        window: A path's confidence is the lowest mean over so many tokens.
        top_tokens: A token's confidence is minus the mean log-probability of so many of the likeliest.
        consensus: The share of the votes' weight above which an answer is agreed on.
    """

    _name = "deepconf"
    iterations: int = SEARCH["deepconf"]["iterations"]
    warmup: int = SEARCH["deepconf"]["warmup"]
    keep: float = SEARCH["deepconf"]["keep"]
    window: int = SEARCH["deepconf"]["window"]
    top_tokens: int = SEARCH["deepconf"]["top_tokens"]
    consensus: float = SEARCH["deepconf"]["consensus"]
    parallel_leaves: int = SEARCH["deepconf"]["parallel_leaves"]
    select: Select | None = SEARCH["deepconf"]["select"]
    temperature: float = SEARCH["deepconf"]["temperature"]
