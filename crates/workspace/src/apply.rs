//! Writing changes to the user's folder: all of them, or none.
//!
//! The new files are first written to a stage within the folder, so a full disk stops nothing halfway. Then a list of
//! the changes is put there, and each file is swapped by renaming. While that list is there, all can be swapped back:
//! at once after an error, and by the next run after a kill.

use branchwise_agent::{Result, bad_input};
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use branchwise_input::{at, read_text, replace_file};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::file::{File, Kind};
use crate::listing::STAGE;
use crate::patch::Patch;

const LIST: &str = "swaps.json";

static APPLYING: Mutex<()> = Mutex::new(());

/// Waits until no changes are being written, and lets none start.
pub(crate) fn hold_applying() -> MutexGuard<'static, ()> {
    APPLYING.lock()
}

/// A path that changes, with the digest of its new file if it gets one.
#[derive(Serialize, Deserialize)]
struct Swap {
    name: String,
    new: Option<String>,
}

/// Writes nothing unless every file is still as it was, or already as it will be. Before it touches any, it hands
/// `keep_undo` the patch that would take the changes back.
pub(crate) fn apply(folder: &Path, patch: &Patch, keep_undo: impl FnOnce(Patch) -> Result<()>) -> Result<()> {
    let stage = Stage::take(folder)?;
    stage.roll_back()?;
    let mut undo = Patch::default();
    let mut swaps = Vec::new();
    for (name, new) in &patch.changes {
        let path = stage.path_of(name)?;
        let now = File::read(&path).map_err(at(format!("cannot read {}", path.display())))?;
        if now == *new {
            continue;
        } else if now.as_ref().map(|file| &file.digest) != patch.before.get(name) {
            return Err(bad_input(format!("{} is not as the agent read it, so nothing was applied", path.display())));
        }
        undo.before.extend(new.as_ref().map(|file| (name.clone(), file.digest.clone())));
        undo.modes.extend(mode_of(&path).map(|mode| (name.clone(), mode)));
        undo.changes.insert(name.clone(), now);
        swaps.push(Swap { name: name.clone(), new: new.as_ref().map(|file| file.digest.clone()) });
    }
    // Removals go first, since a file may give way to a folder.
    swaps.sort_by_key(|swap| swap.new.is_some());
    let keep_undo = || if swaps.is_empty() { Ok(()) } else { keep_undo(undo) };
    let swapped = stage.fill(&swaps, patch).and_then(|()| keep_undo()).and_then(|()| stage.swap(&swaps));
    stage.roll_back()?;
    swapped.map_err(|error| bad_input(format!("{error}; nothing was applied")))
}

/// Takes back what a killed process had begun to write.
pub(crate) fn recover(folder: &Path) -> Result<()> {
    if folder.join(STAGE).symlink_metadata().is_ok() { Stage::take(folder)?.roll_back() } else { Ok(()) }
}

fn mode_of(path: &Path) -> Option<u32> {
    path.symlink_metadata()
        .ok()
        .filter(|metadata| metadata.is_file())
        .map(|metadata| metadata.permissions().mode() & 0o777)
}

struct Stage<'a> {
    folder: &'a Path,
    path: PathBuf,
    _lock: fs::File,
    _applying: MutexGuard<'static, ()>,
}

impl<'a> Stage<'a> {
    /// Waits for any other process that is writing to this folder.
    fn take(folder: &'a Path) -> Result<Self> {
        let _applying = hold_applying();
        let _lock = fs::File::open(folder).map_err(at(format!("cannot read {}", folder.display())))?;
        // Some network file systems have no locks.
        let _ = _lock.lock();
        let path = folder.join(STAGE);
        if path.is_symlink() {
            return Err(bad_input(format!("{} is in the way", path.display())));
        }
        Ok(Self { folder, path, _lock, _applying })
    }

    /// Fails for a name that would lead out of the folder.
    fn path_of(&self, name: &str) -> Result<PathBuf> {
        let path = self.folder.join(name);
        let leads_out = Path::new(name).components().any(|part| !matches!(part, Component::Normal(_)))
            || path.ancestors().skip(1).take_while(|above| *above != self.folder).any(Path::is_symlink);
        if leads_out {
            return Err(bad_input(format!("{} is not as the agent read it, so nothing was applied", path.display())));
        }
        Ok(path)
    }

    fn kept(&self, side: &str, number: usize) -> PathBuf {
        self.path.join(format!("{side}-{number}"))
    }

    fn fill(&self, swaps: &[Swap], patch: &Patch) -> Result<()> {
        let made = fs::DirBuilder::new().mode(0o700).create(&self.path);
        made.map_err(at(format!("cannot write in {}", self.folder.display())))?;
        for (number, Swap { name, .. }) in swaps.iter().enumerate() {
            let (Some(file), path) = (&patch.changes[name], self.folder.join(name)) else { continue };
            let mode = patch.modes.get(name).copied().or_else(|| mode_of(&path)).unwrap_or(0o644);
            write(&self.kept("new", number), file, mode).map_err(at(format!("cannot write {}", path.display())))?;
        }
        Ok(())
    }

    fn swap(&self, swaps: &[Swap]) -> Result<()> {
        replace_file(&self.path.join(LIST), serde_json::json!(swaps).to_string())?;
        for (number, swap) in swaps.iter().enumerate() {
            let path = self.folder.join(&swap.name);
            let swap_one = || {
                if path.symlink_metadata().is_ok_and(|old| !old.is_dir()) {
                    fs::rename(&path, self.kept("old", number))?;
                }
                match swap.new {
                    Some(_) => put(&self.kept("new", number), &path),
                    None => {
                        self.remove_empty_folders_above(&path);
                        Ok(())
                    }
                }
            };
            swap_one().map_err(at(format!("cannot write {}", path.display())))?;
        }
        Ok(fs::remove_file(self.path.join(LIST)).map_err(at(format!("cannot write {}", self.path.display())))?)
    }

    fn remove_empty_folders_above(&self, path: &Path) {
        let _ = path.ancestors().skip(1).take_while(|above| *above != self.folder).try_for_each(fs::remove_dir);
    }

    /// Swaps back whatever is still listed, and clears the stage.
    fn roll_back(&self) -> Result<()> {
        let list = self.path.join(LIST);
        let swaps: Vec<Swap> = if list.exists() {
            serde_json::from_str(&read_text(&list)?).map_err(at(list.display()))?
        } else {
            Vec::new()
        };
        for (number, swap) in swaps.iter().enumerate().rev() {
            let path = self.path_of(&swap.name)?;
            let old = self.kept("old", number);
            let fail = || at(format!("cannot restore {}", path.display()));
            let is_swapped_in = swap.new.is_some() && self.kept("new", number).symlink_metadata().is_err();
            if is_swapped_in && File::read(&path).map_err(fail())?.map(|file| file.digest) == swap.new {
                fs::rename(&path, self.kept("new", number)).map_err(fail())?;
                self.remove_empty_folders_above(&path);
            }
            if old.symlink_metadata().is_err() {
                continue;
            } else if path.symlink_metadata().is_ok_and(|other| !other.is_dir()) {
                let path = path.display();
                let old = old.display();
                return Err(bad_input(format!(
                    "{path} has changed since a run was killed while it wrote there. What it held before is in {old}: \
                     put that back or delete it"
                )));
            }
            put(&old, &path).map_err(fail())?;
        }
        // Without the list, nothing that is left on the stage is needed.
        let _ = fs::remove_file(list);
        let _ = fs::remove_dir_all(&self.path);
        Ok(())
    }
}

fn put(staged: &Path, path: &Path) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    // An empty folder may give way to a file.
    let _ = fs::remove_dir(path);
    fs::rename(staged, path)
}

fn write(path: &Path, file: &File, mode: u32) -> io::Result<()> {
    let is_executable = mode & 0o100 != 0;
    let mode = match file.kind {
        Kind::Link => return std::os::unix::fs::symlink(OsStr::from_bytes(&file.bytes), path),
        Kind::Executable if !is_executable => mode | (mode & 0o444) >> 2,
        Kind::Plain if is_executable => mode & !0o111,
        _ => mode,
    };
    let mut staged = fs::File::create_new(path)?;
    staged.write_all(&file.bytes)?;
    staged.set_permissions(Permissions::from_mode(mode))?;
    staged.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::Snapshot;

    #[test]
    fn a_kill_after_any_swap_is_taken_back() {
        for swaps_done in 0..=3 {
            let folder = tempfile::tempdir().unwrap();
            let read = || Snapshot::read(folder.path(), &[], |_| false).unwrap();
            fs::write(folder.path().join("gone"), "1").unwrap();
            fs::write(folder.path().join("kept"), "2").unwrap();
            let before = read();
            let new = Some(File::new(Kind::Plain, b"3".into()));
            let changes = [("gone".to_owned(), None), ("gone/new".into(), new.clone()), ("kept".into(), new)];
            let swaps = changes.clone().map(|(name, file)| Swap { name, new: file.map(|file| file.digest) });

            let stage = Stage::take(folder.path()).unwrap();
            stage.fill(&swaps, &Patch::new(&before, &before.with(changes.into()))).unwrap();
            stage.swap(&swaps[..swaps_done]).unwrap();
            fs::write(stage.path.join(LIST), serde_json::json!(swaps).to_string()).unwrap();
            drop(stage);
            assert_eq!(read().base_digest() == before.base_digest(), swaps_done == 0);

            recover(folder.path()).unwrap();
            assert_eq!(read().base_digest(), before.base_digest());
            assert!(!folder.path().join(STAGE).exists());
        }
    }
}
