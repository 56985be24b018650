"""States that are answers and can be improved."""

import branchwise as bw
import pytest

ALGORITHMS = [bw.Greedy, bw.MCTS, bw.PUCT, bw.RAP, bw.ABMCTS, bw.Beam, bw.DiverseBeam, bw.BestFirst, bw.DepthFirst]
ALGORITHMS += [bw.BestOfN, bw.SelfConsistency, bw.SMC, bw.Gumbel]


class Improve(bw.Problem):
    """A state is its own score. An edit does harm more often than good, and some end their paths."""

    def __init__(self, sampled):
        self.sampled_actions = sampled
        self.scored = []

    def initial(self):
        return -3.0

    def actions(self, score, ctx):
        return [ctx.rng.gauss(-0.2, 1) for _ in range(ctx.samples if self.sampled_actions else 3)]

    def step(self, score, edit, ctx):
        self.scored.append(score + edit)
        return bw.Step(score + edit, reward=score + edit, candidate=True, terminal=edit < -1.5)

    def answer(self, score):
        return score

    def grade(self, plan, score):
        return score


class Misjudged(Improve):
    def value(self, score, ctx):
        return -score


@pytest.mark.parametrize("kind", [Improve, Misjudged])
@pytest.mark.parametrize("sampled", [True, False])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_hands_in_the_best_that_it_scored(algorithm, sampled, kind):
    problems = [kind(sampled) for _ in range(8)]
    budget = {} if algorithm in (bw.Greedy, bw.SMC) else {"iterations": 12}
    results = bw.search(problems, algorithm(aggregate="last", depth=5, **budget))
    best = [max(problem.scored) for problem in problems]
    assert [(result.state, result.score, float(result.answer)) for result in results] == list(
        zip(best, best, best, strict=True)
    )


def test_a_sampled_path_is_one_voter_for_its_best_state():
    [result] = bw.search(Improve(sampled=True), bw.BestOfN(aggregate="last", depth=4, iterations=6))
    assert sum(candidate.votes for candidate in result.candidates) == 6
    assert max(candidate.score for candidate in result.candidates) == result.score


def test_a_lookahead_is_refused():
    with pytest.raises(bw.SearchError, match="cannot go back to the best candidate"):
        bw.search(Improve(sampled=True), bw.MCTS(lookahead=2))
