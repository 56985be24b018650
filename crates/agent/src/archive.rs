//! How an environment's places are kept in a journal.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use branchwise_input::{Table, to_table};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Place, Result};

/// The parts of a place that have changed, by name, in the environment's own form.
pub type Changes = BTreeMap<String, Arc<Value>>;

/// What leads from the first place to a run's result.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Patch {
    /// The changes.
    pub changes: Changes,
    /// Whatever else the environment needs to tell whether they still fit.
    #[serde(flatten)]
    pub conditions: Table,
}

/// What a journal must know of an environment.
pub struct Terms {
    /// The settings that a resumed run must share with the first.
    pub settings: Table,
    /// The limits on a call. Under others, its result is not reused.
    pub limits: String,
    /// Tells one first place from another. The default is that place's digest.
    pub start: Option<String>,
    /// Where the environment is on disk. A run in one that has such a place keeps a journal unasked.
    pub home: Option<PathBuf>,
    /// The names of the files that it writes beside the journal.
    pub files: &'static [&'static str],
    /// Names a changed part that is large enough to be stored only once.
    pub digest_of: fn(&Value) -> Option<String>,
}

/// Format 1 has these values for an environment that has no such settings or limits.
impl Default for Terms {
    fn default() -> Self {
        Self {
            settings: to_table(json!({"verify": "", "write": [], "protect": null, "read": [], "unconfined": false})),
            limits: "60 2048 64 4194304".into(),
            start: None,
            home: None,
            files: &[],
            digest_of: |_| None,
        }
    }
}

/// Writes places down. In an environment without one, a resumed run makes its reversible calls again.
pub trait Archive: Send + Sync {
    /// What a journal must know.
    fn terms(&self) -> Terms;

    /// What a call changed.
    fn changes(&self, before: &Place, after: &Place) -> Result<Changes>;

    /// A place with such changes.
    fn changed(&self, before: &Place, changes: &Changes) -> Result<Place>;

    /// What leads from the first place to this one.
    fn patch(&self, result: &Place) -> Result<Patch>;

    /// The first place with an earlier run's patch, if that still fits.
    fn patched(&self, patch: &Patch) -> Result<Option<Place>>;
}
