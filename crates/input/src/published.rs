//! Data as the Hub publishes it: Parquet files, and `hf://` addresses. The Python package lends its libraries for them.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::{Error, Result};

/// What reads published data.
pub struct Publisher {
    /// The local files of an address, which are fetched if need be.
    pub fetch: fn(&str) -> Result<Vec<PathBuf>, String>,
    /// A Parquet file's rows, as JSON Lines of at most so many bytes.
    pub read_parquet: fn(&Path, u64) -> Result<String, String>,
}

static PUBLISHER: OnceLock<Publisher> = OnceLock::new();

impl Publisher {
    /// Has it used from now on.
    pub fn announce(self) {
        PUBLISHER.get_or_init(|| self);
    }

    /// Asks the one that was announced about a path.
    pub(crate) fn ask<T>(path: &Path, work: impl FnOnce(&Self) -> Result<T, String>) -> Result<T> {
        let missing = || "it needs the `branchwise` command of the Python package".to_owned();
        let outcome = PUBLISHER.get().ok_or_else(missing).and_then(work);
        outcome.map_err(|cause| Error::new(format!("cannot read {}: {cause}", path.display())))
    }
}

pub(crate) fn is_address(path: &str) -> bool {
    path.starts_with("hf://")
}

pub(crate) fn is_parquet(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("parquet"))
}
