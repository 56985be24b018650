//! Why a search gave no outcome.

use crate::{HookError, Stop};

/// Why a search gave no outcome.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The settings make no sense.
    #[error("{0}")]
    Settings(String),
    /// One key of the settings is wrong.
    #[error(transparent)]
    Key(#[from] branchwise_input::Error),
    /// One of the problem's hooks failed.
    #[error("{0}")]
    Hook(HookError),
    /// A hook gave a prior, a reward or a value that cannot be compared.
    #[error("{0}")]
    Number(String),
    /// A budget is spent. An algorithm passes this on, and the search then ends as usual.
    #[error("the search has stopped")]
    Stopped(Stop),
}
