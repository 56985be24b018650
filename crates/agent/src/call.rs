//! A call of a tool, and what came of it.

use branchwise_input::Table;
use serde::{Deserialize, Serialize};

/// A tool with its arguments, as the model proposed it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// Why the model chose it.
    #[serde(default)]
    pub thought: String,
    /// The tool's name.
    pub tool: String,
    /// Its arguments.
    pub arguments: Table,
    /// What the model thought before the reply that begins with this call.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) reasoning: String,
    /// Whether it was written in one reply with the call before it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_beside: bool,
}

impl ToolCall {
    /// A call without a thought. Arguments that are no object count as none.
    pub fn new(tool: impl Into<String>, arguments: serde_json::Value) -> Self {
        Self { tool: tool.into(), arguments: arguments.as_object().cloned().unwrap_or_default(), ..Self::default() }
    }
}

impl std::fmt::Display for ToolCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.tool, serde_json::json!(self.arguments))
    }
}

/// One step on a path.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Turn {
    /// What was proposed. A reply that is no call has no tool.
    pub call: ToolCall,
    /// What the model was told.
    pub result: String,
    /// Whether the tool ran. If not, the result says why.
    pub executed: bool,
}
