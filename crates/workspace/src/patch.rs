//! Changes that know which files they replace.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::file::Changes;
use crate::snapshot::{Snapshot, in_the_way};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Patch {
    pub(crate) changes: Changes,
    /// The digests of the files that are replaced or removed.
    pub(crate) before: BTreeMap<String, String>,
    /// The permissions that files get. Others keep theirs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) modes: BTreeMap<String, u32>,
}

impl Patch {
    pub(crate) fn new(from: &Snapshot, to: &Snapshot) -> Self {
        let changes = to.since(from);
        let before = changes.keys().filter_map(|path| Some((path.clone(), from.get(path)?.digest.clone()))).collect();
        Self { changes, before, modes: BTreeMap::new() }
    }

    /// The snapshot with these changes, if the files that they replace are still the same.
    pub(crate) fn on(&self, snapshot: &Snapshot) -> Option<Snapshot> {
        let changed = snapshot.with(self.changes.clone());
        let files = changed.files();
        let fits = |(path, file): (&String, &Option<_>)| {
            let has_room = file.is_none() || in_the_way(&files, path).is_none();
            has_room && snapshot.get(path).map(|old| &old.digest) == self.before.get(path)
        };
        self.changes.iter().all(fits).then(|| changed.clone())
    }

    /// The paths that it removes.
    pub(crate) fn deleted(&self) -> Vec<String> {
        self.changes.iter().filter(|(_, file)| file.is_none()).map(|(path, _)| path.clone()).collect()
    }
}
