//! What a model wrote, kept so that it can go on from exactly that.
//!
//! Encoding a reply's text again often gives other tokens than the model chose, after which it writes something else.

use serde::{Deserialize, Serialize};

use crate::{Completion, Token};

/// One or more replies that follow each other.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Written {
    /// Their text, with the stop strings that ended them.
    pub text: String,
    /// Their tokens.
    pub token_ids: Vec<Token>,
    /// How many of the prompt's last tokens these replace.
    pub healed_tokens: usize,
    /// The [`Model`](crate::Model) that wrote all the tokens, if one did. Any other is given the text.
    #[serde(skip)]
    pub author: Option<u64>,
}

impl Written {
    /// Text whose tokens are not known.
    pub fn from_text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// This with more behind it.
    #[must_use]
    pub fn then(&self, more: &Self) -> Self {
        if self.is_empty() {
            return more.clone();
        }
        Self {
            text: [&*self.text, &more.text].concat(),
            token_ids: [&self.token_ids[..], &more.token_ids].concat(),
            healed_tokens: self.healed_tokens,
            author: if more.author == self.author && more.healed_tokens == 0 { self.author } else { None },
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.text.is_empty() && self.token_ids.is_empty()
    }

    /// The tokens that a model sees, given those of the prompt.
    pub fn after(&self, mut prompt: Vec<Token>) -> Vec<Token> {
        prompt.truncate(prompt.len().saturating_sub(self.healed_tokens));
        prompt.extend(&self.token_ids);
        prompt
    }
}

impl Completion {
    /// This reply as something to go on from.
    pub fn written(&self) -> Written {
        Written {
            text: [&*self.thought, &self.text, &self.ending].concat(),
            token_ids: self.token_ids.clone(),
            healed_tokens: self.healed_tokens,
            author: self.author,
        }
    }
}
