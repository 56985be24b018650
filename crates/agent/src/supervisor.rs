//! What an agent cannot decide alone.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

/// What the user is asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuestionKind {
    /// May this irreversible call run?
    Approve,
    /// Did this call, during which the run was killed, take effect?
    Outcome,
    /// May this plan be carried out?
    Plan,
}

impl QuestionKind {
    /// As it is stored.
    pub fn name(self) -> &'static str {
        match self {
            Self::Approve => "approve",
            Self::Outcome => "outcome",
            Self::Plan => "plan",
        }
    }
}

/// Something to put to the user.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Question {
    /// What is asked.
    pub kind: QuestionKind,
    /// The call or the plan, in words.
    pub preview: String,
}

/// The user, as the harness sees them.
#[async_trait]
pub trait Supervisor: Send + Sync {
    /// Yes or no. `None` stops the run, which asks again when it is resumed.
    async fn ask(&self, question: &Question) -> Result<Option<bool>, String>;
}
