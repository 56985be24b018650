//! What is wrong with a file or a setting.

use std::fmt::Display;

/// The result of reading something.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What is wrong with a file or a setting, in words for the user.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    /// The setting that is at fault, if one is.
    pub blame: Option<Blame>,
}

/// The setting that an error is about, for code that must know without reading the message.
#[derive(Debug, Clone, PartialEq)]
pub enum Blame {
    /// The key of this name, without those of the tables around it.
    Key(String),
    /// A key that should have been given.
    MissingKey,
}

impl Error {
    /// One that is about no single setting.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), blame: None }
    }

    /// One whose message is about a key, which may be dotted.
    pub fn about(path: &str, message: impl Into<String>) -> Self {
        let key = path.rsplit('.').next().unwrap_or(path);
        Self { message: message.into(), blame: Some(Blame::Key(key.into())) }
    }

    /// One that says `path: cause`.
    pub fn of_key(path: &str, cause: impl Display) -> Self {
        Self::about(path, format!("{path}: {cause}"))
    }

    /// One for a key that should have been given.
    pub fn missing_key(key: &str) -> Self {
        Self { message: format!("missing key `{key}`"), blame: Some(Blame::MissingKey) }
    }

    /// The same, with its place before its cause.
    #[must_use]
    pub fn within(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

/// The error for a stored file of another format than the one that is `known`.
pub fn unknown_format(path: &std::path::Path, kind: &str, found: impl Display, known: u64) -> Error {
    at(path.display())(format!(
        "it has {kind} format {found}, and this version of Branchwise reads format {known}; upgrade Branchwise"
    ))
}

/// Puts the place of any error before its cause.
pub fn at<E: Display>(place: impl Display) -> impl FnOnce(E) -> Error {
    move |cause| Error::new(format!("{place}: {cause}"))
}
