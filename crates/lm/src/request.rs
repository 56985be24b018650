//! What a model is asked.

use serde::{Deserialize, Serialize};

use crate::{Message, Token, Written};

/// The text that a request starts from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Prompt {
    /// Plain text. The tokenizer's leading special tokens are added, once.
    Text(String),
    /// Token ids, used as they are.
    Tokens(Vec<Token>),
    /// A conversation, rendered with the checkpoint's chat template. The assistant's turn is then opened.
    /// If the last message is the assistant's, its text follows as it is, and never goes through the template.
    Chat(#[serde(with = "crate::chat::whole")] Vec<Message>),
    /// A prompt and what a model has written after it, from [`Prompt::then`].
    Continued(Box<Prompt>, Written),
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Prompt {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<Vec<Token>> for Prompt {
    fn from(tokens: Vec<Token>) -> Self {
        Self::Tokens(tokens)
    }
}

impl From<Vec<Message>> for Prompt {
    fn from(messages: Vec<Message>) -> Self {
        Self::Chat(messages)
    }
}

/// What follows a prompt when it is scored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Continuation {
    /// Text, tokenised together with a text prompt.
    Text(String),
    /// Token ids, appended as they are.
    Tokens(Vec<Token>),
    /// A reply: its own tokens for the model that wrote it, and its text for any other.
    Written(Written),
}

impl From<&str> for Continuation {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Continuation {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<Vec<Token>> for Continuation {
    fn from(tokens: Vec<Token>) -> Self {
        Self::Tokens(tokens)
    }
}

/// The next tokens whose log-probabilities are wanted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum NextTokens {
    /// The whole vocabulary, in id order.
    All,
    /// The likeliest few, likeliest first.
    Top(usize),
    /// These tokens, in this order.
    Tokens(Vec<Token>),
}

/// Where and how a reward model is read. The default reads its head at the last token.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RewardOptions {
    /// Read at the end of each occurrence of this text, as process reward models are.
    pub marker: Option<String>,
    /// Compare the likelihoods of these two texts, good first, instead of reading a head. With a marker, each
    /// must be one token.
    pub labels: Option<[String; 2]>,
    /// In a chat, the most tokens that the model may think before labels without a marker. The default is
    /// [`THINKING_TOKENS`](Self::THINKING_TOKENS).
    pub thinking_tokens: Option<usize>,
}

impl RewardOptions {
    /// How long a judge may think, unless it is told otherwise.
    pub const THINKING_TOKENS: usize = 1024;
}

impl Prompt {
    /// This prompt with what a model has written after it.
    #[must_use]
    pub fn then(self, more: &Written) -> Self {
        match self {
            _ if more.is_empty() => self,
            Self::Continued(start, written) => Self::Continued(start, written.then(more)),
            start => Self::Continued(Box::new(start), more.clone()),
        }
    }

    /// The conversation that it is or goes on from.
    fn messages(&self) -> Option<&[Message]> {
        match self {
            Self::Chat(messages) => Some(messages),
            Self::Continued(start, _) => start.messages(),
            Self::Text(_) | Self::Tokens(_) => None,
        }
    }

    pub(crate) fn is_chat(&self) -> bool {
        self.messages().is_some()
    }

    pub(crate) fn offers_tools(&self) -> bool {
        self.messages().and_then(<[Message]>::first).is_some_and(|first| !first.tools.is_empty())
    }

    /// This prompt with a text behind it, which in a chat is the assistant's. Token ids cannot have one.
    pub fn with_text(&self, text: &str) -> Option<Self> {
        match self {
            Self::Text(start) => Some(format!("{start}{text}").into()),
            Self::Chat(messages) => {
                let (earlier, begun) = Message::split_open_turn(messages);
                Some([earlier, &[Message::new("assistant", format!("{begun}{text}"))]].concat().into())
            }
            Self::Tokens(_) | Self::Continued(..) => None,
        }
    }

    /// As this model can take it: what another wrote becomes text.
    pub(crate) fn for_model(self, model: u64) -> crate::Result<Self> {
        match self {
            Self::Continued(start, written) if written.author != Some(model) => start
                .with_text(&written.text)
                .ok_or_else(|| crate::Error::Request("token ids cannot be followed by another model's reply".into())),
            prompt => Ok(prompt),
        }
    }
}

impl Continuation {
    /// The most tokens that it can have.
    pub fn most_tokens(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Tokens(tokens) => tokens.len(),
            Self::Written(written) => written.text.len().max(written.token_ids.len()),
        }
    }

    pub(crate) fn for_model(self, model: u64) -> Self {
        match self {
            Self::Written(own) if own.author == Some(model) && own.healed_tokens == 0 => Self::Tokens(own.token_ids),
            Self::Written(other) => Self::Text(other.text),
            continuation => continuation,
        }
    }
}
