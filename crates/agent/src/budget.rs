//! Steps, tokens and time. A worker's budget is a slice of the run's, and spends from both.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use branchwise_lm::{Allowance, Cost};

use crate::{AgentSettings, Stop};

pub(crate) struct Budget<'a> {
    pub(crate) allowance: Allowance,
    max_steps: u64,
    deadline: Option<Instant>,
    steps: AtomicU64,
    whole: Option<&'a Budget<'a>>,
}

impl Budget<'_> {
    /// `of_arm` holds the budgets of an experiment's arm.
    pub(crate) fn new(settings: &AgentSettings, of_arm: &Allowance) -> Self {
        Self {
            allowance: of_arm.part(Cost { tokens: settings.tokens.unwrap_or(u64::MAX), ..Cost::ENDLESS }),
            max_steps: settings.max_steps as u64,
            deadline: settings.seconds.map(|seconds| Instant::now() + Duration::from_secs_f64(seconds)),
            steps: 0.into(),
            whole: None,
        }
    }

    /// One of `parts` equal parts of what is left.
    pub(crate) fn slice(&self, parts: usize) -> Budget<'_> {
        self.at_most(self.steps_left().div_ceil(parts), self.tokens_left().map(|left| left / parts as u64))
    }

    /// What is left, but no more than this.
    pub(crate) fn at_most(&self, steps: usize, tokens: Option<u64>) -> Budget<'_> {
        let tokens = tokens.into_iter().chain(self.tokens_left()).min().unwrap_or(u64::MAX);
        Budget {
            allowance: self.allowance.part(Cost { tokens, ..Cost::ENDLESS }),
            max_steps: steps.min(self.steps_left()) as u64,
            deadline: self.deadline,
            steps: 0.into(),
            whole: Some(self),
        }
    }

    fn tokens_left(&self) -> Option<u64> {
        let left = self.allowance.left().tokens;
        (left < u64::MAX - self.tokens()).then_some(left)
    }

    pub(crate) fn steps(&self) -> usize {
        self.steps.load(Relaxed) as usize
    }

    pub(crate) fn steps_left(&self) -> usize {
        (self.max_steps as usize).saturating_sub(self.steps())
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.allowance.spent().tokens
    }

    /// False if there is none left. A run's futures are polled by one task, so nothing comes between check and count.
    pub(crate) fn take_step(&self) -> bool {
        let granted = self.steps_left() > 0 && self.whole.is_none_or(Budget::take_step);
        self.steps.fetch_add(granted.into(), Relaxed);
        granted
    }

    /// For steps that were granted, and then not made.
    pub(crate) fn give_back(&self, steps: usize) {
        self.steps.fetch_sub(steps as u64, Relaxed);
        self.whole.inspect(|whole| whole.give_back(steps));
    }

    pub(crate) fn spent(&self) -> Option<Stop> {
        if self.steps_left() == 0 {
            Some(Stop::Steps)
        } else if self.tokens_left() == Some(0) || self.allowance.ran_out_of().is_some() {
            Some(Stop::Tokens)
        } else if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            Some(Stop::Seconds)
        } else {
            self.whole.and_then(Budget::spent)
        }
    }
}
