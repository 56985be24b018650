//! Writing changes to the user's folder.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use branchwise_input::at;
use serde::{Deserialize, Serialize};

use super::{Changes, File, Kind, Snapshot, in_the_way};
use crate::{Result, bad_input};

/// Changes, with the digests of the files that they replace.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Patch {
    pub(crate) changes: Changes,
    before: BTreeMap<String, String>,
}

impl Patch {
    pub(crate) fn new(from: &Snapshot, to: &Snapshot) -> Self {
        let changes = to.since(from);
        let before = changes.keys().filter_map(|path| Some((path.clone(), from.get(path)?.digest.clone()))).collect();
        Self { changes, before }
    }

    /// The snapshot with these changes, if the files that they replace are still the same.
    pub(crate) fn on(&self, snapshot: &Snapshot) -> Option<Snapshot> {
        let files = snapshot.files();
        let fits = |path: &String| {
            snapshot.get(path).map(|it| &it.digest) == self.before.get(path) && in_the_way(&files, path).is_none()
        };
        self.changes.keys().all(fits).then(|| snapshot.with(self.changes.clone()))
    }
}

/// Writes nothing unless every file is still as it was, or already as it will be. So it can be repeated after a crash.
pub(crate) fn apply(folder: &Path, patch: &Patch) -> Result<()> {
    for (name, new) in &patch.changes {
        let path = folder.join(name);
        let now = File::read(&path).map_err(at(format!("cannot read {}", path.display())))?;
        let leads_out = Path::new(name).components().any(|part| !matches!(part, Component::Normal(_)))
            || path.ancestors().skip(1).take_while(|above| *above != folder).any(Path::is_symlink);
        if leads_out || now != *new && now.as_ref().map(|it| &it.digest) != patch.before.get(name) {
            return Err(bad_input(format!("{} is not as the agent read it, so nothing was applied", path.display())));
        }
    }
    let (removed, written): (Vec<_>, Vec<_>) = patch.changes.iter().partition(|change| change.1.is_none());
    for (name, new) in removed.into_iter().chain(written) {
        let path = folder.join(name);
        replace(&path, new.as_ref()).map_err(at(format!("cannot write {}", path.display())))?;
    }
    Ok(())
}

fn replace(path: &Path, new: Option<&File>) -> std::io::Result<()> {
    let old = path.symlink_metadata().ok().filter(|old| !old.is_dir());
    let Some(new) = new else { return old.map_or(Ok(()), |_| std::fs::remove_file(path)) };
    let (folder, mode) =
        (path.parent().unwrap_or(path), old.filter(|old| old.is_file()).map_or(0o644, |old| old.permissions().mode()));
    let mode = match (new.kind, mode & 0o100) {
        (Kind::Executable, 0) => mode | (mode & 0o444) >> 2,
        (Kind::Plain, 1..) => mode & !0o111,
        _ => mode,
    };
    std::fs::create_dir_all(folder)?;
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    partial.write_all(&new.bytes)?;
    partial.as_file().set_permissions(Permissions::from_mode(mode))?;
    partial.as_file().sync_all()?;
    // A folder whose files were all removed may give way to a file.
    let _ = std::fs::remove_dir(path);
    partial.persist(path).map(drop).map_err(|failure| failure.error)
}
