//! What can go wrong in setting a task up or running it.

use std::fmt::Display;

use branchwise_input::{self as input, Blame};
use branchwise_search as search;

/// The result of setting a task up or running it.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words for the user.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or a setting is wrong.
    #[error("{0}")]
    Input(String),
    /// Likewise, and it may be known which key is at fault.
    #[error(transparent)]
    Setting(#[from] input::Error),
    /// A model failed.
    #[error(transparent)]
    Model(#[from] branchwise_lm::Error),
    /// A search failed.
    #[error(transparent)]
    Search(#[from] search::Error),
}

impl Error {
    /// Any error that the user's input has caused.
    pub fn input(cause: impl Display) -> Self {
        Self::Input(cause.to_string())
    }

    /// One that says `key: cause`.
    pub fn of_key(key: &str, cause: impl Display) -> Self {
        input::Error::of_key(key, cause).into()
    }

    /// One whose message is about a key.
    pub fn about(key: &str, message: impl Into<String>) -> Self {
        input::Error::about(key, message).into()
    }

    /// The setting that is at fault, if that is known.
    pub fn blame(&self) -> Option<&Blame> {
        match self {
            Self::Setting(error) | Self::Search(search::Error::Key(error)) => error.blame.as_ref(),
            _ => None,
        }
    }

    /// The same, with its place before its cause.
    #[must_use]
    pub fn within(self, place: impl Display) -> Self {
        let mut placed = input::at(place)(&self);
        placed.blame = self.blame().cloned();
        placed.into()
    }
}
