//! Temporary folders that only the user can read, and that outlive no run for long.
//!
//! A folder is locked while it is in use. The kernel frees a killed process's locks, so a later run can tell what
//! was left behind.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use branchwise_input::at;
use parking_lot::Mutex;

use crate::Result;

const PREFIX: &str = "branchwise-scratch-";

static IN_USE: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// A folder that is removed when this is dropped.
pub struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    /// A new, empty one.
    pub fn new() -> Result<Self> {
        let mut in_use = IN_USE.lock();
        loop {
            let made = tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir();
            let path = made.map_err(at("cannot make a temporary folder"))?.keep();
            let lock = File::open(&path).inspect(|folder| drop(folder.lock()));
            // Until it was locked, another run may have taken it for one that was left behind.
            if path.exists() {
                in_use.insert(path.clone());
                return Ok(Self { _lock: lock.map_err(at(format!("cannot read {}", path.display())))?, path });
            }
        }
    }

    /// Writes a file in it, with the folders on the way. Its name must not lead out.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
        let name = name.as_ref();
        let fault = || at(format!("cannot write {}", name.display()));
        if !name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(at(name.display())("a file's name must be relative, and have no `..`"));
        }
        let path = self.path.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.path)).map_err(fault())?;
        fs::write(path, contents).map_err(fault())
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.path);
        IN_USE.lock().remove(&self.path);
    }
}

/// Removes the user's folders that no process is using.
pub(super) fn remove_abandoned() {
    // SAFETY: this call has no requirements.
    let user = unsafe { libc::geteuid() };
    for entry in std::env::temp_dir().read_dir().into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == user)
            && let Ok(folder) = File::open(entry.path())
            && folder.try_lock().is_ok()
        {
            remove(&entry.path());
        }
    }
}

/// Removes this process's folders and lets it make no more, since it is about to end.
pub fn remove_all_in_use() {
    let in_use = IN_USE.lock();
    in_use.iter().for_each(|path| remove(path));
    std::mem::forget(in_use);
}

fn remove(path: &Path) {
    if fs::remove_dir_all(path).is_ok() {
        return;
    }
    // A command may have taken the owner's rights away.
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = folder.read_dir().into_iter().flatten().flatten();
        folders.extend(entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())).map(|entry| entry.path()));
    }
    let _ = fs::remove_dir_all(path);
}
