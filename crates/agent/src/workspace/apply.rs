//! Showing changes as a diff, and writing them to the user's folder.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};
use std::time::Duration;

use branchwise_input::at;
use serde::{Deserialize, Serialize};

use super::{Changes, File, Kind, Snapshot};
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
}

/// A unified diff, as `patch -p1` and `git apply` take it.
pub(crate) fn diff(from: &Snapshot, to: &Snapshot) -> String {
    let of_file = |(path, new): (String, Option<File>)| {
        let (old, new) = (from.get(&path), new.as_ref());
        // A tab ends a name that has spaces.
        let end = if path.contains(' ') { "\t" } else { "" };
        let name = |side: &str, file: Option<&File>| file.map_or("/dev/null".into(), |_| format!("{side}/{path}{end}"));
        let Some((before, after)) = old.map_or(Some(""), File::text).zip(new.map_or(Some(""), File::text)) else {
            return format!("Binary files {} and {} differ\n", name("a", old), name("b", new));
        };
        let mode = |file: &File| if file.kind == Kind::Executable { "100755" } else { "100644" };
        let modes = match (old.map(mode), new.map(mode)) {
            (None, Some(new)) => format!("new file mode {new}\n"),
            (Some(old), None) => format!("deleted file mode {old}\n"),
            (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
            _ => String::new(),
        };
        let lines = similar::TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(before, after);
        format!(
            "diff --git a/{path} b/{path}\n{modes}{}",
            lines.unified_diff().header(&name("a", old), &name("b", new))
        )
    };
    to.since(from).into_iter().map(of_file).collect()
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
