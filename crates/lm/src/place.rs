//! Where in its turn a model stands.

use serde::{Deserialize, Serialize};

use crate::marks::{Thinking, channel};

/// Where in the assistant's turn a prompt ends, or a reply has got to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// The prompt cannot be seen, so only a closing mark shows that it opened a thought.
    #[default]
    Unknown,
    /// At the start, where the model may open a thought.
    Start,
    /// Within a thought.
    Thought(Thinking),
    /// In gpt-oss's format, before the name of a message's channel.
    Header,
    /// In that format, after a message has ended.
    Between,
    /// Within the answer.
    Answer,
}

impl Place {
    /// Where a prompt with this text leaves the model.
    pub fn at_end_of(prompt: &str) -> Self {
        let prompt = prompt.trim_end();
        let ends_with = |mark: fn(Thinking) -> &'static str| {
            Thinking::ALL.into_iter().find(|&thinking| prompt.ends_with(mark(thinking)))
        };
        if let Some(thinking) = ends_with(Thinking::opens) {
            Self::Thought(thinking)
        } else if prompt.ends_with(channel::ASSISTANT) {
            Self::Header
        } else if ends_with(Thinking::closes).is_some_and(|thinking| thinking != Thinking::Channel) {
            Self::Answer
        } else {
            Self::Start
        }
    }

    /// Whether it is within a thought.
    pub fn is_thought(self) -> bool {
        matches!(self, Self::Thought(_))
    }

    /// The text that leads from here to where either a call or an answer may begin.
    pub(crate) fn way_to_call(self) -> String {
        match self {
            Self::Thought(Thinking::Channel) => [channel::END, channel::ASSISTANT].concat(),
            Self::Thought(thinking) => thinking.closing(),
            Self::Between => channel::ASSISTANT.into(),
            _ => String::new(),
        }
    }

    /// The text that leads from here into the answer.
    pub(crate) fn way_to_answer(self) -> String {
        match self {
            Self::Thought(Thinking::Channel) | Self::Between | Self::Header => self.way_to_call() + channel::FINAL,
            _ => self.way_to_call(),
        }
    }
}
