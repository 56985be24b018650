//! What is known of a model's format.

use serde::{Deserialize, Serialize};

use crate::marks::{CallForm, Thinking};

/// Something that a conversation may have, and that some templates drop or refuse.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Feature {
    System,
    /// A system message where the conversation ends with a tool's result.
    SystemBeforeResults,
    /// A conversation's only system message, after its start.
    LateSystem,
    /// Several system messages.
    SeveralSystems,
    /// Two turns in a row from one role.
    RepeatedRoles,
    /// A call with its arguments, and its result.
    Calls,
    SeveralCalls,
    WordsBesideCalls,
    /// Words, a thought and calls in one turn.
    WordsBesideThought,
    /// A result that follows no `tool_calls`.
    LooseResults,
    /// Such a result, in another way than the user's words.
    ResultsApart,
    /// An id of a call that has other than nine letters and digits.
    LongIds,
    ToolsWithoutDescription,
}

/// Where a template takes the tools.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum ToolPlace {
    /// The template cannot be seen, and is given the variable.
    #[default]
    Unknown,
    /// In the variable `tools`.
    Variable,
    /// As JSON text, under this key of the system message.
    SystemKey(String),
    Nowhere,
}

/// How a model's conversations are written. The default is that of a template which drops nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Format {
    /// How it thinks, if its template or its vocabulary shows that it may.
    pub thinking: Option<Thinking>,
    /// How it writes calls.
    pub calls: CallForm,
    /// What its template prints that looks like a mark.
    pub marks: Vec<String>,
    pub(super) tools: ToolPlace,
    /// The key of a message under which its template looks for a thought.
    pub(super) thought_key: Option<String>,
    pub(super) dropped: Vec<Feature>,
}

impl Format {
    pub(super) fn prints(&self, feature: Feature) -> bool {
        !self.dropped.contains(&feature)
    }
}
