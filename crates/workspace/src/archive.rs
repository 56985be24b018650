//! Snapshots as an agent's journal keeps them.

use std::path::PathBuf;

use branchwise_agent::{self as agent, Archive, Place, Result, Terms};
use branchwise_input::{Table, at, to_table};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::FolderSettings;
use crate::bench::Bench;
use crate::file::File;
use crate::patch::Patch;
use crate::snapshot::Snapshot;

/// The file beside the journal that takes the last applied changes back.
pub(crate) const UNDO: &str = "undo.json";
/// A file of this size is stored once, and named by its digest after that.
const STORED_ONCE_BYTES: usize = 4096;

pub(crate) struct FolderArchive {
    pub(crate) path: PathBuf,
    start: Snapshot,
    settings: Table,
    limits: String,
}

impl FolderArchive {
    pub(crate) fn new(bench: &Bench, settings: &FolderSettings) -> Self {
        let FolderSettings { verify, write, protect, read, unconfined, .. } = settings;
        let shared = json!({"verify": verify.as_deref().unwrap_or_default(), "write": write, "protect": protect,
                            "read": read, "unconfined": unconfined});
        Self {
            path: bench.path.clone(),
            start: bench.start.clone(),
            settings: to_table(shared),
            limits: bench.limits.id(),
        }
    }
}

/// The agent's and our own forms of changes are the same JSON.
pub(crate) fn recast<T: DeserializeOwned>(value: impl Serialize) -> Result<T> {
    Ok(serde_json::to_value(value).and_then(serde_json::from_value).map_err(at("the journal's changes"))?)
}

fn digest_of(stored: &Value) -> Option<String> {
    let file = File::deserialize(stored).ok()?;
    (file.bytes.len() >= STORED_ONCE_BYTES).then_some(file.digest)
}

impl Archive for FolderArchive {
    fn terms(&self) -> Terms {
        Terms {
            settings: self.settings.clone(),
            limits: self.limits.clone(),
            start: Some(self.start.base_digest()),
            home: Some(self.path.clone()),
            files: &[UNDO],
            digest_of,
        }
    }

    fn changes(&self, before: &Place, after: &Place) -> Result<agent::Changes> {
        recast(after.get::<Snapshot>()?.since(before.get()?))
    }

    fn changed(&self, before: &Place, changes: &agent::Changes) -> Result<Place> {
        Ok(before.get::<Snapshot>()?.with(recast(changes)?).into())
    }

    fn patch(&self, result: &Place) -> Result<agent::Patch> {
        recast(Patch::new(&self.start, result.get()?))
    }

    fn patched(&self, patch: &agent::Patch) -> Result<Option<Place>> {
        Ok(recast::<Patch>(patch)?.on(&self.start).map(Place::from))
    }
}
