//! The settings that do not depend on the algorithm.

use std::sync::LazyLock;

use branchwise_input::keys_of;
use serde::{Deserialize, Serialize};

use crate::returns::Return;
use crate::{Aggregate, Backup, Paths, Select, Traits};

/// `algorithm`, and the keys of [`SharedSettings`].
pub static SHARED_KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| [&["algorithm"], keys_of::<SharedSettings>()].concat());

/// The budgets and switches of a search. An algorithm's [traits](Traits::keys) tell which of them matter to it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SharedSettings {
    /// Those of the algorithm.
    #[serde(skip)]
    pub(crate) traits: Traits,
    /// The most iterations: descents with their rollouts, sampled paths, levels of a beam, or else single steps.
    pub iterations: usize,
    /// The most actions in a plan. `None` leaves it to the problem to end its paths.
    pub depth: Option<usize>,
    /// The most distinct tokens that the search may cost.
    pub tokens: Option<u64>,
    /// The most tokens that its models may write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generated_tokens: Option<u64>,
    /// The most floating-point operations that its distinct tokens may take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flops: Option<f64>,
    /// Start no new wave after this long.
    pub seconds: Option<f64>,
    /// List the actions of no more states than this.
    pub expansions: Option<usize>,
    /// The most leaves or sampled paths of one tree that are evaluated together in a wave.
    pub parallel_leaves: usize,
    /// The weight of exploration in UCT and PUCT.
    pub exploration: f64,
    /// How returns make a Q value.
    pub backup: Backup,
    /// How a path's rewards make its return. Unset, they are summed, unless the task has a way of its own.
    pub aggregate: Option<Aggregate>,
    /// A reward counts this much less for each step before it.
    pub discount: f64,
    /// How the answer is chosen. Unset, the algorithm's [traits](crate::Traits) say, as they do for the switches below.
    /// Where steps are random, the most visits take the place of the best reward.
    pub select: Option<Select>,
    /// The beams of a beam search, or the first actions that `gumbel` considers.
    pub width: usize,
    /// The actions to ask for at a time, where the problem samples them.
    pub samples: usize,
    /// The temperature at which actions are sampled.
    pub temperature: f64,
    /// Progressive widening: a state visited n times has `samples` × n^`widening` actions sampled.
    pub widening: Option<f64>,
    /// `depth_first` leaves out a state whose value, or else whose step's reward, is below this.
    pub prune_below: Option<f64>,
    /// Act step by step in the real environment, each time after a search of this many steps ahead.
    pub lookahead: Option<usize>,
    /// Drop a state that another way reaches at least as well.
    pub merge: Option<bool>,
    /// Drop a state that repeats one on its own path.
    pub drop_cycles: Option<bool>,
    /// Never descend into a subtree with nothing left to try.
    pub skip_exhausted: Option<bool>,
    /// Stop at the first goal.
    pub stop_at_goal: Option<bool>,
    /// The name of a model whose value head rates each state, in place of the problem's own value or a rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// End a vote of sampled paths once its leading answer is this sure to stay ahead. At 1, only once it cannot lose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agreement: Option<f64>,
    /// The paths that such a vote starts beside the fewest that could end it. They are cancelled if it does end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spare_paths: Option<usize>,
    /// Spread the random numbers of sampled paths evenly. Each is still an exact sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<bool>,
    /// End a sampled path that promises less than this share of what the strongest does, and branch again from that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub regrow: Option<f64>,
    /// `best_first` takes `variety` × ln(1 + n) off the score of an action that it has taken n times, in any state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variety: Option<f64>,
}

impl Default for SharedSettings {
    fn default() -> Self {
        Self::new(Traits::PLAIN)
    }
}

impl SharedSettings {
    pub(crate) fn new(traits: Traits) -> Self {
        Self {
            traits,
            iterations: traits.iterations,
            parallel_leaves: traits.parallel_leaves,
            depth: Some(20),
            tokens: None,
            generated_tokens: None,
            flops: None,
            seconds: None,
            expansions: None,
            exploration: 1.0,
            backup: Backup::Mean,
            aggregate: None,
            discount: 1.0,
            select: None,
            width: 4,
            samples: 4,
            temperature: 0.8,
            widening: None,
            prune_below: None,
            lookahead: None,
            merge: None,
            drop_cycles: None,
            skip_exhausted: None,
            stop_at_goal: None,
            value: None,
            agreement: None,
            spare_paths: None,
            spread: None,
            regrow: None,
            variety: None,
        }
    }

    /// The return of a path with no step.
    pub(crate) fn no_return(&self) -> Return {
        Return::new(self.aggregate.unwrap_or_default(), self.discount)
    }

    /// The return of a path whose steps have these rewards.
    pub fn return_of(&self, rewards: impl Iterator<Item = f64>) -> f64 {
        rewards.fold(self.no_return(), Return::then).value()
    }

    /// How the answer is chosen, unless steps are random.
    pub fn selection(&self) -> Select {
        self.switches(false, false).select
    }

    /// Whether states with equal keys are merged, unless steps are random.
    pub fn merges(&self) -> bool {
        self.switches(false, false).merge
    }

    /// Whether more actions are sampled once all have been followed to their ends.
    pub fn keeps_sampling(&self) -> bool {
        self.traits.keeps_sampling && self.widening.is_none() && self.temperature > 0.0
    }

    pub(crate) fn asks_for_pruning(&self) -> bool {
        [self.merge, self.drop_cycles, self.skip_exhausted].contains(&Some(true))
    }

    /// Whether it draws each path for itself, one action at a time.
    pub fn samples_paths(&self) -> bool {
        self.traits.paths != Paths::Shared
    }

    /// Whether it draws a fixed number of independent paths, from which those of a smaller number can be estimated.
    pub fn samples_a_pool(&self) -> bool {
        let is_fixed = self.agreement.is_none() && self.lookahead.is_none();
        self.traits.paths == Paths::Independent && is_fixed && !self.couples_paths()
    }

    pub(crate) fn couples_paths(&self) -> bool {
        self.spread == Some(true) || self.regrow.is_some()
    }

    /// Pruning would bias what is sampled, so there is none for sampled paths or random steps.
    pub(crate) fn switches(&self, random_steps: bool, rates_states: bool) -> Switches {
        let may_prune = !random_steps && !self.samples_paths();
        let traits = self.traits;
        let select = match traits.select {
            Select::BestReward if random_steps => Select::MostVisits,
            Select::MostVisits if rates_states => Select::BestReward,
            usual => usual,
        };
        Switches {
            merge: may_prune && self.merge.unwrap_or(traits.merge),
            drop_cycles: may_prune && self.drop_cycles.unwrap_or(traits.drop_cycles),
            skip_exhausted: may_prune
                && self.widening.is_none()
                && self.skip_exhausted.unwrap_or(traits.skip_exhausted),
            stop_at_goal: self.stop_at_goal.unwrap_or(traits.stop_at_goal && !random_steps),
            select: self.select.unwrap_or(select),
        }
    }
}

/// The optional settings, with their defaults filled in.
#[derive(Clone, Copy)]
pub(crate) struct Switches {
    pub(crate) merge: bool,
    pub(crate) drop_cycles: bool,
    pub(crate) skip_exhausted: bool,
    pub(crate) stop_at_goal: bool,
    pub(crate) select: Select,
}
