//! The ways to back up, to add up rewards, and to choose the answer.

use serde::{Deserialize, Serialize};

/// How the returns through a node make its Q value.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Backup {
    /// Their mean.
    #[default]
    Mean,
    /// The best of them.
    Max,
}

/// How the rewards along a path make its return.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Aggregate {
    /// Their sum.
    #[default]
    Sum,
    /// Their mean.
    Mean,
    /// Their product.
    Product,
    /// The worst of them.
    Min,
    /// The last of them.
    Last,
}

/// How the one answer is chosen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Select {
    /// The finished path with the best return.
    BestReward,
    /// The most visited action at each step.
    MostVisits,
    /// The answer of the most finished paths.
    Majority,
    /// The answer whose paths have the most return together. If a return is negative, all count as log-weights.
    WeightedVote,
    /// RAP's aggregation: the answer with the most reward on the steps that lead to it, each step counted once.
    /// If a step's reward is negative, all count as log-weights.
    RapVote,
}

impl Select {
    /// Whether it is a vote among the finished paths.
    pub fn is_vote(self) -> bool {
        !matches!(self, Self::BestReward | Self::MostVisits)
    }
}
