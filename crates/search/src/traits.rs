//! What an algorithm declares of itself.

use crate::Select;

/// What a finished path stands for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Paths {
    /// Paths share a tree, and each distinct one has a vote.
    Shared,
    /// Each is drawn for itself and has a vote, so nothing may be pruned.
    Independent,
    /// Each is drawn, and the algorithm gives the votes. Nothing may be pruned.
    Weighted,
}

/// What the tree must know of an algorithm. Start from one of the constants, as in `Traits { .., ..Traits::PLAIN }`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Traits {
    /// Those of [`OPTIONAL_KEYS`] that have an effect on it.
    pub keys: &'static [&'static str],
    /// The default of `iterations`.
    pub iterations: usize,
    /// The default of `parallel_leaves`.
    pub parallel_leaves: usize,
    /// The default of `merge`.
    pub merge: bool,
    /// The default of `drop_cycles`.
    pub drop_cycles: bool,
    /// The default of `skip_exhausted`.
    pub skip_exhausted: bool,
    /// The default of `stop_at_goal`.
    pub stop_at_goal: bool,
    /// The default of `select`.
    pub select: Select,
    /// What a finished path stands for.
    pub paths: Paths,
    /// It counts its own iterations, and asks `reason_to_stop` between waves. If not, the tree does.
    pub watches_budgets: bool,
    /// It samples more actions once all have been followed to their ends.
    pub keeps_sampling: bool,
    /// It asks for one action, at temperature 0.
    pub is_greedy: bool,
    /// Among equal scores the first node wins, and not one drawn by seed.
    pub ties_go_to_first: bool,
    /// A path to a goal is a better answer than any other, whatever its return.
    pub goals_come_first: bool,
    /// Its first iterations depend on how many it has in all, so they tell nothing of a smaller budget.
    pub plans_by_budget: bool,
}

/// The settings that only some algorithms have a use for.
#[rustfmt::skip]
pub const OPTIONAL_KEYS: &[&str] = &[
    "iterations", "select", "temperature", "stop_at_goal", "parallel_leaves", "samples", "merge", "drop_cycles", "backup",
    "widening", "skip_exhausted", "exploration", "width", "prune_below", "agreement", "spare_paths", "spread", "regrow",
    "variety",
];

impl Traits {
    /// The tree prunes nothing, and stops the algorithm only when a budget is spent.
    pub const PLAIN: Self = Self {
        keys: &["iterations", "select", "temperature", "stop_at_goal", "samples", "merge", "drop_cycles", "backup"],
        iterations: usize::MAX,
        parallel_leaves: 1,
        merge: false,
        drop_cycles: false,
        skip_exhausted: false,
        stop_at_goal: false,
        select: Select::BestReward,
        paths: Paths::Shared,
        watches_budgets: false,
        keeps_sampling: false,
        is_greedy: false,
        ties_go_to_first: false,
        goals_come_first: true,
        plans_by_budget: false,
    };

    /// It watches its own budgets, and all four switches are on.
    pub const PRUNING: Self = Self {
        iterations: 20,
        merge: true,
        drop_cycles: true,
        skip_exhausted: true,
        stop_at_goal: true,
        watches_budgets: true,
        ..Self::PLAIN
    };
}

impl Default for Traits {
    fn default() -> Self {
        Self::PLAIN
    }
}
