//! Merging loses no answer, and a search that samples its actions spends its budget.

use branchwise_search::{Action, Aggregate, Context, HookError, Problem, Settings, Step, Stop, search};
use futures::executor::block_on;

const END: usize = 6;

/// Edges as (from, to, reward), which only lead to higher states.
struct Graph(Vec<(usize, usize, f64)>);

impl Graph {
    fn random(seed: u64) -> Self {
        let number = |from: usize, to: usize| branchwise_search::seed_for(seed, &format!("{from} {to}")) >> 20;
        let pairs = (0..END).flat_map(|from| (from + 1..=END).map(move |to| (from, to)));
        let edges = pairs.filter(|&(from, to)| to == from + 1 || number(from, to) % 3 != 0);
        Self(edges.map(|(from, to)| (from, to, (number(to, from) % 11) as f64 - 6.0)).collect())
    }
}

impl Problem for Graph {
    type State = usize;
    type Action = (usize, usize, f64);
    type Key = usize;

    async fn initial(&self) -> Result<usize, HookError> {
        Ok(0)
    }

    async fn actions(&self, at: &usize, _: Context) -> Result<Vec<Action<Self::Action>>, HookError> {
        Ok(self.0.iter().filter(|edge| edge.0 == *at).map(|&edge| Action::new(edge, 0.0)).collect())
    }

    async fn step(&self, _: &usize, &(_, to, reward): &Self::Action, _: Context) -> Result<Step<usize>, HookError> {
        Ok(Step::new(to).reward("edge", reward).terminal(to == END))
    }

    fn key(&self, at: &usize) -> Option<usize> {
        Some(*at)
    }
}

#[test]
fn an_exhaustive_search_finds_the_same_best_return_with_merging_as_without() {
    let returns = [(Aggregate::Sum, 1.0), (Aggregate::Sum, 0.8), (Aggregate::Mean, 1.0), (Aggregate::Min, 1.0)];
    let mut saved = 0;
    for (seed, algorithm) in
        (0..40).flat_map(|seed| ["beam", "depth_first", "best_first", "mcts", "puct", "gumbel"].map(|it| (seed, it)))
    {
        for (aggregate, discount) in returns {
            let [plain, merged] = [false, true].map(|merge| {
                let mut settings = Settings::named(algorithm).unwrap();
                (settings.iterations, settings.width, settings.depth) = (10_000, 100, Some(3 + seed as usize % 4));
                settings.aggregate = Some(aggregate);
                settings.discount = discount;
                settings.merge = Some(merge);
                block_on(search(&Graph::random(seed), &settings, seed)).unwrap()
            });
            assert!((plain.reward - merged.reward).abs() < 1e-9, "{algorithm:?} {aggregate:?} on graph {seed}");
            saved += plain.expansions - merged.expansions;
        }
    }
    assert!(saved > 1000);
}

#[test]
fn a_state_that_a_beam_left_out_can_be_reached_again() {
    let mut settings = Settings::named("beam").unwrap();
    settings.width = 1;
    let graph = Graph(vec![(0, 1, 1.0), (0, 2, 0.0), (1, 2, -5.0), (2, END, 0.0)]);
    assert_eq!(*block_on(search(&graph, &settings, 0)).unwrap().state(), END);
}

/// Two steps, each one of `kinds` sampled numbers.
struct Sampler {
    kinds: u64,
}

impl Problem for Sampler {
    type State = Vec<u64>;
    type Action = u64;
    type Key = Vec<u64>;

    async fn initial(&self) -> Result<Vec<u64>, HookError> {
        Ok(Vec::new())
    }

    async fn actions(&self, _: &Vec<u64>, context: Context) -> Result<Vec<Action<u64>>, HookError> {
        Ok((0..context.samples).map(|at| Action::new((context.seed >> at) % self.kinds, 0.0)).collect())
    }

    async fn step(&self, so_far: &Vec<u64>, action: &u64, _: Context) -> Result<Step<Vec<u64>>, HookError> {
        Ok(Step::new([&so_far[..], &[*action]].concat()).terminal(!so_far.is_empty()))
    }

    fn key(&self, so_far: &Vec<u64>) -> Option<Vec<u64>> {
        Some(so_far.clone())
    }

    fn sampled_actions(&self) -> bool {
        true
    }
}

#[test]
fn sampling_goes_on_until_the_budget_is_spent_except_in_rap() {
    let run = |algorithm, kinds| {
        let mut settings = Settings::named(algorithm).unwrap();
        settings.iterations = 200;
        block_on(search(&Sampler { kinds }, &settings, 0)).unwrap()
    };
    for algorithm in ["mcts", "puct", "gumbel"] {
        let outcome = run(algorithm, u64::MAX);
        assert_eq!((outcome.stop, outcome.candidates.len()), (Stop::Iterations, 200), "{algorithm:?}");
        assert!(outcome.tree[0].children.len() > 4);
        assert_eq!(run(algorithm, 1).stop, Stop::Iterations);
    }
    assert!(run("rap", u64::MAX).candidates.len() <= 16);
}
