//! A reply, taken apart.

use serde_json::{Map, Value, json};

use crate::Place;
use crate::chat::{Message, call_id};
use crate::marks::Thinking;

/// A call as the model wrote it.
#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    /// The tool's name.
    pub name: String,
    /// Its arguments, as the text of a JSON object.
    pub arguments: String,
    /// Where in the reply it begins.
    pub(super) at: usize,
}

impl Call {
    /// Its arguments, parsed.
    pub fn values(&self) -> Map<String, Value> {
        serde_json::from_str(&self.arguments).unwrap_or_default()
    }
}

/// Why a call could not be read.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Halt {
    /// The text ends within it.
    Unfinished,
    Malformed,
}

/// What a reply says.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Said {
    /// Its thinking, without the marks.
    pub thought: String,
    /// Its words outside thoughts and calls. What is no well-formed call stays here.
    pub content: String,
    /// Its whole calls.
    pub calls: Vec<Call>,
    /// Whether it opened a call that is malformed or cut off.
    pub has_broken_call: bool,
    /// Where it has got to.
    pub place: Place,
    /// The byte at which its thinking is over, if it is.
    pub answer_start: usize,
    /// How it thought, if it did.
    pub(super) thinking: Option<Thinking>,
    /// The call that is being written, with the start of its arguments.
    pub(super) begun: Option<Call>,
}

impl Said {
    /// As the assistant's message.
    pub fn into_message(self) -> Message {
        let mut message = Message::new("assistant", self.content.trim());
        if !self.thought.is_empty() {
            let key = if self.thinking == Some(Thinking::Channel) { "thinking" } else { "reasoning_content" };
            message.fields.insert(key.into(), self.thought.into());
        }
        let described = |call: &Call| {
            let id = call_id(&format!("{} {} {}", call.at, call.name, call.arguments));
            json!({"id": id, "type": "function", "function": {"name": call.name, "arguments": call.values()}})
        };
        if !self.calls.is_empty() {
            message.fields.insert("tool_calls".into(), self.calls.iter().map(described).collect());
        }
        message
    }
}
