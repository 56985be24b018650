//! What can go wrong in a run.

/// The result of setting an agent up or running it.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words for the user.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file, a setting or the machine is not as it must be.
    #[error(transparent)]
    Input(#[from] branchwise_input::Error),
    /// A model failed.
    #[error(transparent)]
    Model(#[from] branchwise_lm::Error),
    /// The memory or the documentation could not be searched.
    #[error(transparent)]
    Retrieve(#[from] branchwise_retrieve::Error),
    /// A search failed.
    #[error(transparent)]
    Search(branchwise_search::Error),
}

impl From<branchwise_search::Error> for Error {
    /// The errors of our own hooks come back as they were.
    fn from(error: branchwise_search::Error) -> Self {
        use branchwise_search::Error::Hook;
        match error {
            Hook(error) => error.downcast().map_or_else(|other| Self::Search(Hook(other)), |own| *own),
            other => Self::Search(other),
        }
    }
}

impl From<branchwise_task::Error> for Error {
    fn from(error: branchwise_task::Error) -> Self {
        match error {
            branchwise_task::Error::Model(error) => Self::Model(error),
            branchwise_task::Error::Search(error) => error.into(),
            branchwise_task::Error::Setting(error) => Self::Input(error),
            other => bad_input(other.to_string()),
        }
    }
}

impl From<Error> for branchwise_task::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Model(error) => Self::Model(error),
            Error::Input(error) => Self::Setting(error),
            other => Self::Input(other.to_string()),
        }
    }
}

/// An error in what the user gave.
pub fn bad_input(message: impl Into<String>) -> Error {
    branchwise_input::Error::new(message).into()
}
