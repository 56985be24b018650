//! The one order of paths, from the worst answer to the best.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

/// How a path ends, from worst to best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The search went on from it.
    Interior,
    /// It could go on, or is a dead end.
    Leaf,
    /// It went as far as it might.
    AtLimit,
    /// It is a whole answer.
    Finished,
    /// It meets the goal, as far as the problem itself can tell.
    Goal,
}

/// What decides between paths, beside their returns.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Standing {
    /// It counts first.
    pub ending: Ending,
    /// What the last state is worth by itself, if the problem [says](crate::Problem::standing). It then counts in
    /// place of the return.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merit: Option<f64>,
    /// It counts last.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub tie_break: f64,
}

fn is_zero(number: &f64) -> bool {
    *number == 0.0
}

impl Standing {
    /// That of a path which is worth its return.
    pub fn new(ending: Ending) -> Self {
        Self { ending, merit: None, tie_break: 0.0 }
    }

    /// That of a state which tells its own worth, however it was reached.
    pub fn on_merit(ending: Ending, merit: f64, tie_break: f64) -> Self {
        Self { ending, merit: Some(merit), tie_break }
    }

    pub(crate) fn rank(self, has_answer: bool, path_return: f64) -> Rank {
        Rank {
            ending: self.ending,
            has_answer: has_answer && self.merit.is_none() && self.ending >= Ending::Finished,
            worth: self.merit.unwrap_or(path_return),
            tie_break: self.tie_break,
        }
    }
}

/// A path's place in the order. The fields decide in turn.
#[derive(Clone, Copy)]
pub(crate) struct Rank {
    ending: Ending,
    has_answer: bool,
    worth: f64,
    tie_break: f64,
}

impl Rank {
    pub(crate) fn compare(&self, other: &Self) -> Ordering {
        (self.ending.cmp(&other.ending))
            .then(self.has_answer.cmp(&other.has_answer))
            .then(self.worth.total_cmp(&other.worth))
            .then(self.tie_break.total_cmp(&other.tie_break))
    }
}
