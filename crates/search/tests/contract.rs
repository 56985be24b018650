//! What every algorithm must do, on a small graph whose answers breadth-first search knows.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};

use branchwise_search::{Action, Context, Error, HookError, Outcome, Problem, Settings, Status, Step, Stop, search};
use futures::executor::block_on;

const ALGORITHMS: [&str; 11] = {
    [
        "greedy",
        "best_of_n",
        "self_consistency",
        "beam",
        "diverse_beam",
        "depth_first",
        "best_first",
        "rap",
        "mcts",
        "puct",
        "gumbel",
    ]
};

/// Numbers modulo 31, with three moves that often meet and loop.
#[derive(Default)]
struct Ring {
    goal: Option<u64>,
    /// Varies how long each hook takes, and so the order in which they finish.
    jitter: u64,
    reward: Option<f64>,
    with_values: bool,
    learns: bool,
    calls: AtomicU64,
    running: AtomicU64,
    most_running: AtomicU64,
}

fn moved(number: u64, action: u64) -> u64 {
    [number + 1, number * 2, number + 30][action as usize] % 31
}

fn distance(goal: u64) -> usize {
    let mut queue = VecDeque::from([(1, 0)]);
    loop {
        let (number, steps) = queue.pop_front().unwrap();
        if number == goal {
            return steps;
        }
        queue.extend((0..3).map(|action| (moved(number, action), steps + 1)));
    }
}

impl Ring {
    fn to(goal: u64) -> Self {
        Self { goal: Some(goal), ..Self::default() }
    }

    async fn dawdle(&self, context: Context) {
        self.calls.fetch_add(1, Ordering::Relaxed);
        self.most_running.fetch_max(self.running.fetch_add(1, Ordering::Relaxed) + 1, Ordering::Relaxed);
        for _ in 0..context.seed.wrapping_mul(self.jitter) % 7 {
            tokio::task::yield_now().await;
        }
        self.running.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Problem for Ring {
    type State = u64;
    type Action = u64;
    type Key = u64;

    async fn initial(&self) -> Result<u64, HookError> {
        Ok(1)
    }

    async fn actions(&self, _: &u64, context: Context) -> Result<Vec<Action<u64>>, HookError> {
        self.dawdle(context).await;
        Ok((0..3).map(|action| Action::new(action, (context.seed >> (8 * action) & 3) as f64 / 4.0)).collect())
    }

    async fn step(&self, number: &u64, action: &u64, context: Context) -> Result<Step<u64>, HookError> {
        self.dawdle(context).await;
        let next = moved(*number, *action);
        let goal = Some(next) == self.goal;
        Ok(Step::new(next)
            .goal(goal)
            .reward("move", self.reward.unwrap_or(if goal { 10.0 } else { -0.1 * *action as f64 })))
    }

    async fn value(&self, _: &u64, _: Context) -> Result<Option<f64>, HookError> {
        Ok(self.with_values.then_some(0.5))
    }

    fn key(&self, number: &u64) -> Option<u64> {
        Some(*number)
    }

    fn learns_from_paths(&self) -> bool {
        self.learns
    }

    fn starts_at_goal(&self, number: &u64) -> bool {
        Some(*number) == self.goal
    }

    fn tokens_spent(&self) -> u64 {
        self.calls.load(Ordering::Relaxed)
    }
}

fn run(problem: &Ring, algorithm: &str, seed: u64, adjust: impl FnOnce(&mut Settings)) -> Outcome<u64, u64> {
    let mut settings = Settings::named(algorithm).unwrap();
    settings.depth = Some(6);
    adjust(&mut settings);
    block_on(search(problem, &settings, seed)).unwrap()
}

#[test]
fn the_plan_leads_to_the_state_and_the_reward_handed_in() {
    for algorithm in ALGORITHMS {
        for goal in 0..31 {
            let outcome = run(&Ring::to(goal), algorithm, goal, |it| it.parallel_leaves = 1 + goal as usize % 4);
            assert_eq!(outcome.plan().into_iter().fold(1, |number, &action| moved(number, action)), *outcome.state());
            assert_eq!(outcome.goal(), *outcome.state() == goal);
            assert!(
                (outcome.path.iter().map(|&id| outcome.tree[id].reward()).sum::<f64>() - outcome.reward).abs() < 1e-9
            );
            assert!(outcome.path.len() <= 6 && outcome.iterations <= 20);
            assert_eq!(outcome.goal(), !outcome.candidates.is_empty(), "{algorithm:?}");
            for candidate in &outcome.candidates {
                assert_eq!(outcome.tree.plan(&candidate.path).into_iter().fold(1, |at, &it| moved(at, it)), goal);
            }
        }
    }
}

#[test]
fn the_tree_does_not_depend_on_the_order_of_replies() {
    for algorithm in ALGORITHMS {
        let tree = |jitter, seed| {
            format!("{:?}", run(&Ring { jitter, ..Ring::default() }, algorithm, seed, |it| it.parallel_leaves = 4))
        };
        assert_eq!(tree(0, 1), tree(3, 1));
        assert_eq!(tree(0, 1), tree(5, 1));
        assert_ne!(tree(0, 1), tree(0, 2), "{algorithm:?}");
    }
}

#[test]
fn a_waves_leaves_are_evaluated_together() {
    for algorithm in ["rap", "mcts", "puct", "best_first"] {
        for leaves in [1, 3] {
            let ring = Ring { jitter: 1, ..Ring::default() };
            run(&ring, algorithm, 0, |it| it.parallel_leaves = leaves);
            assert_eq!(ring.most_running.into_inner(), leaves as u64, "{algorithm:?}");
        }
    }
}

#[test]
fn sampled_paths_go_together_unless_they_learn_from_each_other() {
    for (learns, together) in [(false, 3), (true, 1)] {
        let ring = Ring { jitter: 1, learns, ..Ring::default() };
        run(&ring, "self_consistency", 0, |it| (it.depth, it.temperature) = (Some(1), 10.0));
        assert_eq!(ring.most_running.into_inner(), together);
    }
}

#[test]
fn sampled_paths_overrun_a_budget_by_at_most_one_path() {
    let path_cost = 2 * 20;
    for budget in [1, 50, 300, 2000] {
        let ring = Ring { jitter: 1, ..Ring::default() };
        let outcome = run(&ring, "best_of_n", budget, |it| {
            (it.iterations, it.depth, it.tokens) = (1000, Some(20), Some(budget));
        });
        assert_eq!(outcome.stop, Stop::Tokens);
        assert!(ring.tokens_spent() < budget + path_cost, "{} of {budget}", ring.tokens_spent());
        assert!(budget < 2000 || ring.most_running.into_inner() > 4);
    }
}

#[test]
fn pruning_loses_no_goal_and_exhaustion_is_proved() {
    for algorithm in ["beam", "depth_first", "best_first", "mcts", "puct", "gumbel"] {
        for goal in 2..31 {
            for switches in 0..8 {
                let search_to = |depth| {
                    run(&Ring { with_values: switches & 4 != 0, ..Ring::to(goal) }, algorithm, goal, |it| {
                        (it.iterations, it.depth, it.parallel_leaves) = (100_000, Some(depth), 1 + goal as usize % 3);
                        it.width = if algorithm == "beam" { 100_000 } else { 2 };
                        (it.merge, it.drop_cycles) = (Some(switches & 1 != 0), Some(switches & 2 != 0));
                    })
                };
                let found = search_to(distance(goal));
                assert_eq!((found.stop, found.path.len()), (Stop::Goal, distance(goal)));
                assert!(distance(goal) == 1 || search_to(distance(goal) - 1).stop == Stop::Exhausted);
            }
        }
    }
}

#[test]
fn with_merging_a_state_is_expanded_again_only_by_a_better_way() {
    let outcome = run(&Ring::default(), "mcts", 0, |it| (it.iterations, it.depth) = (1000, None));
    assert_eq!(outcome.stop, Stop::Exhausted);
    let tree = &outcome.tree;
    let mut expanded: Vec<_> = tree.states().filter(|it| !tree[it.0].children.is_empty()).collect();
    expanded.sort_by_key(|it| tree[it.0].children[0]);
    let way = |id| (tree[id].depth, tree.ancestry(id).map(|id| tree[id].reward()).sum::<f64>());
    for (at, &(id, state)) in expanded.iter().enumerate() {
        let mut earlier = expanded[..at].iter().filter(|it| it.1 == state).map(|it| way(it.0));
        assert!(earlier.all(|(depth, reward)| way(id).0 < depth || way(id).1 > reward));
    }
    assert_eq!(BTreeSet::from_iter(expanded.iter().map(|it| it.1)).len(), 31);
    let statuses: BTreeSet<_> = outcome.tree.nodes().iter().map(|node| format!("{:?}", node.status)).collect();
    assert_eq!(statuses, ["Cycle", "Expanded", "Merged"].map(String::from).into());
}

#[test]
fn the_answer_takes_the_better_of_two_merged_ways() {
    // 1 + 1 and 1 * 2 meet, and doubling costs more.
    for seed in 0..10 {
        let outcome = run(&Ring::to(3), "mcts", seed, |it| (it.depth, it.stop_at_goal) = (Some(2), Some(false)));
        assert_eq!((outcome.plan(), outcome.reward), (vec![&0, &0], 10.0));
    }
}

#[test]
fn each_budget_ends_the_search_with_its_reason() {
    for algorithm in ALGORITHMS {
        assert_eq!(run(&Ring::default(), algorithm, 0, |it| it.tokens = Some(3)).stop, Stop::Tokens);
        assert_eq!(run(&Ring::default(), algorithm, 0, |it| it.seconds = Some(1e-12)).stop, Stop::Seconds);
        let limited = run(&Ring::default(), algorithm, 0, |it| (it.expansions, it.parallel_leaves) = (Some(3), 4));
        assert_eq!((limited.stop, limited.expansions), (Stop::Expansions, 3), "{algorithm:?}");
        let expected = if algorithm == "greedy" { Stop::Depth } else { Stop::Iterations };
        assert_eq!(run(&Ring::default(), algorithm, 0, |it| it.iterations = 3).stop, expected);
    }
}

#[test]
fn rap_goes_on_after_a_goal_and_prunes_nothing() {
    let outcome = run(&Ring::to(2), "rap", 0, |_| {});
    assert_eq!((outcome.stop, outcome.iterations, outcome.tree[0].visits), (Stop::Iterations, 20, 20));
    assert!(
        outcome.goal()
            && outcome.tree.nodes().iter().all(|node| !matches!(node.status, Status::Cycle | Status::Merged))
    );
}

#[test]
fn a_value_replaces_the_rollout() {
    let outcome = run(&Ring { with_values: true, ..Ring::default() }, "rap", 0, |it| it.iterations = 5);
    assert_eq!(outcome.tree.states().count(), 6);
}

#[test]
fn acting_with_lookahead_hands_in_the_steps_that_were_taken() {
    for algorithm in ALGORITHMS {
        for goal in 0..31 {
            let outcome = run(&Ring::to(goal), algorithm, goal, |it| it.lookahead = Some(1 + goal as usize % 3));
            assert_eq!(outcome.plan().into_iter().fold(1, |number, &action| moved(number, action)), *outcome.state());
            assert_eq!(outcome.stop == Stop::Goal, *outcome.state() == goal, "{algorithm:?}");
            assert!(outcome.path.len() <= 6);
        }
    }
}

#[test]
fn a_problem_that_starts_at_its_goal_needs_no_action() {
    for algorithm in ALGORITHMS {
        let outcome = run(&Ring::to(1), algorithm, 0, |_| {});
        assert!(outcome.goal() && outcome.plan().is_empty());
    }
}

#[test]
fn a_nan_reward_and_a_zero_budget_are_errors() {
    let mut settings = Settings::default();
    let error = block_on(search(&Ring { reward: Some(f64::NAN), ..Ring::default() }, &settings, 0)).unwrap_err();
    assert_eq!(error.to_string(), "the reward `move` at depth 1 is NaN; rewards must be finite");
    settings.iterations = 0;
    assert!(matches!(block_on(search(&Ring::default(), &settings, 0)), Err(Error::Key(_))));
}

#[test]
fn the_adaptive_algorithms_keep_to_budgets_and_do_not_depend_on_timing() {
    for algorithm in ["smc", "ab_mcts"] {
        let tree =
            |jitter| format!("{:?}", run(&Ring { jitter, ..Ring::to(9) }, algorithm, 1, |it| it.parallel_leaves = 4));
        assert_eq!(tree(0), tree(5));
        assert_eq!(run(&Ring::default(), algorithm, 0, |it| it.tokens = Some(3)).stop, Stop::Tokens);
        assert_eq!(run(&Ring::default(), algorithm, 0, |it| it.expansions = Some(3)).expansions, 3);
    }
    let outcome = run(&Ring::to(19), "ab_mcts", 0, |it| it.iterations = 10_000);
    assert_eq!(outcome.goal(), distance(19) <= 6);
}
