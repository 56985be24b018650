//! What an agent cannot decide alone.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

/// Something to put to the user.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Question {
    /// `approve` (may this irreversible call run?), `outcome` (did this call, during which the run was killed,
    /// take effect?) or `plan` (may this plan be carried out?).
    pub kind: String,
    /// The call or the plan, in words.
    pub preview: String,
}

/// The user, as the harness sees them.
#[async_trait]
pub trait Supervisor: Send + Sync {
    /// Yes or no. `None` stops the run, which asks again when it is resumed.
    async fn ask(&self, question: &Question) -> Result<Option<bool>, String>;
}
