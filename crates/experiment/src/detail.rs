//! How much of each tree a run keeps.

use serde::{Deserialize, Serialize};

/// How much of each tree a run keeps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TreeDetail {
    /// Nothing.
    None,
    /// The chosen path and the other actions along it, with their prompts and replies.
    Path,
    /// Every node, without prompts and replies.
    Nodes,
    /// Every node, with its prompts and replies.
    #[default]
    Full,
}
