//! A reward of the user's own.

use async_trait::async_trait;
use branchwise_search::HookError;

/// A user's own reward for a step.
#[async_trait]
pub trait RewardFunction: Send + Sync {
    /// Rates the last of `steps`, which start from `problem`.
    async fn reward(&self, problem: &str, steps: &[String]) -> Result<f64, HookError>;
}
