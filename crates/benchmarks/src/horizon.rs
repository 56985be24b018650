//! Why agents need to backtrack, without a model: a task of many steps, each of which is right with some probability.

use async_trait::async_trait;
use branchwise_input::to_table;
use branchwise_search::{Action, Context, HookError, Problem, Settings, Step};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use branchwise_task::{Attempt, Benchmark, Error, Fix, Needs, Result, Table, Way, arm_keys, task_keys};

const MAX_TRIALS: usize = 100_000;

/// The keys of `[task]`.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Horizon {
    steps: Vec<usize>,
    /// The problems for each number of steps.
    trials: usize,
    accuracy: f64,
}

impl Default for Horizon {
    fn default() -> Self {
        Self { steps: vec![1, 5, 10, 25, 50], trials: 200, accuracy: 0.9 }
    }
}

/// An arm's own keys: how often its verifier of steps errs.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Verifier {
    /// The share of wrong steps that it accepts.
    misses: f64,
    /// The share of right steps that it rejects.
    false_alarms: f64,
}

fn check_shares(shares: &[(&str, f64)]) -> Result<()> {
    let outside = shares.iter().find(|share| !(0.0..=1.0).contains(&share.1));
    outside.map_or(Ok(()), |(key, share)| Err(Error::Input(format!("{key} must be from 0 to 1, not {share}"))))
}

impl Horizon {
    pub(crate) fn load(options: &Table) -> Result<Self> {
        let task: Self = task_keys(options)?;
        if task.steps.contains(&0) || task.trials > MAX_TRIALS {
            return Err(Error::Input(format!("steps must be at least 1, and trials at most {MAX_TRIALS}")));
        }
        check_shares(&[("accuracy", task.accuracy)]).map(|()| task)
    }

    fn steps_of(&self, problem: usize) -> usize {
        self.steps[problem % self.steps.len()]
    }
}

#[async_trait]
impl Benchmark for Horizon {
    type Arm = Verifier;
    type Problem<'a> = Walk;

    fn names(&self) -> Vec<String> {
        (0..self.trials).flat_map(|trial| self.steps.iter().map(move |steps| format!("{steps}-{trial}"))).collect()
    }

    fn arm(&self, keys: &Table, settings: &Settings) -> Result<(Verifier, Needs)> {
        let verifier: Verifier = arm_keys(keys)?;
        check_shares(&[("misses", verifier.misses), ("false_alarms", verifier.false_alarms)])?;
        let given = Vec::from_iter((verifier.misses < 1.0).then(|| "a verifier of each step".into()));
        let fixes = Fix::of_search(settings, false, true);
        Ok((verifier, Needs { resolved: to_table(verifier), given, fixes, lacks_answers: true, ..Needs::default() }))
    }

    async fn problem<'a>(&'a self, index: usize, arm: &'a Verifier, _: &'a Attempt) -> Result<Self::Problem<'a>> {
        Ok(Walk { steps: self.steps_of(index), accuracy: self.accuracy, verifier: *arm })
    }

    async fn grade<'a>(&self, _: usize, _: &Self::Problem<'a>, path: Way<'_, Self::Problem<'a>>) -> Result<bool> {
        Ok(path.ends_at_goal() && path.plan().into_iter().all(|is_right| *is_right))
    }

    fn difficulty(&self, count: usize) -> Option<(&'static str, Vec<f64>)> {
        Some(("steps", (0..count).map(|problem| self.steps_of(problem) as f64).collect()))
    }
}

/// A state is the number of steps taken, and an action is whether it is right. Only the verifier looks at that.
pub(crate) struct Walk {
    steps: usize,
    accuracy: f64,
    verifier: Verifier,
}

impl Problem for Walk {
    type State = usize;
    type Action = bool;
    type Key = ();

    async fn initial(&self) -> Result<usize, HookError> {
        Ok(0)
    }

    async fn actions(&self, _: &usize, context: Context) -> Result<Vec<Action<bool>>, HookError> {
        let mut rng = ChaCha8Rng::seed_from_u64(context.seed);
        Ok((0..context.samples).map(|_| Action::new(rng.random_bool(self.accuracy), 0.0)).collect())
    }

    async fn step(&self, taken: &usize, right: &bool, context: Context) -> Result<Step<usize>, HookError> {
        let accepted = if *right { 1.0 - self.verifier.false_alarms } else { self.verifier.misses };
        if !ChaCha8Rng::seed_from_u64(context.seed).random_bool(accepted) {
            return Ok(Step::dead_end());
        }
        Ok(Step::new(taken + 1).reward("progress", 1.0 / self.steps as f64).goal(taken + 1 == self.steps))
    }

    fn sampled_actions(&self) -> bool {
        true
    }

    /// An algorithm may not see whether a step is right.
    fn export_action(&self, _: &bool) -> Box<dyn std::any::Any + Send> {
        Box::new("a step".to_owned())
    }

    fn show_state(&self, taken: &usize) -> String {
        taken.to_string()
    }

    fn show_action(&self, is_right: &bool) -> String {
        if *is_right { "right" } else { "wrong" }.into()
    }
}
