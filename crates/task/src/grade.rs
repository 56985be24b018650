//! What a checker says of one path.

use std::collections::BTreeMap;

use async_trait::async_trait;

use crate::{Result, Table};

/// A task's own counts by name, which are summed over an arm.
pub type Counts = BTreeMap<String, u64>;

/// A checker's finite numbers by name, which are averaged over an arm. The main one is [`SCORE`].
pub type Scores = BTreeMap<String, f64>;

/// The name of the main score. More is better.
pub const SCORE: &str = "score";

/// What a checker says of one path.
#[derive(Debug, Clone, Default)]
pub struct Grade {
    /// Whether it solves the problem.
    pub is_right: bool,
    /// None, for a task that is only right or wrong.
    pub scores: Scores,
    /// What the task counts of it.
    pub counts: Counts,
}

impl Grade {
    /// A verdict with these scores.
    pub fn scored(is_right: bool, scores: Scores) -> Self {
        Self { is_right, scores, counts: Counts::new() }
    }
}

impl From<bool> for Grade {
    fn from(is_right: bool) -> Self {
        Self { is_right, ..Self::default() }
    }
}

/// The main score. Among grades that have one, a bare verdict counts as 1 or 0.
pub fn main_score(scores: &Scores, is_right: bool) -> f64 {
    scores.get(SCORE).copied().unwrap_or(is_right.into())
}

/// A checker of the user's own, for replies to a file's questions.
#[async_trait]
pub trait Checker: Send + Sync {
    /// Grades what a reply says, given its question's row.
    async fn check(&self, reply: &str, row: &Table) -> Result<Grade>;
}
