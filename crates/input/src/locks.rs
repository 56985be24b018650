//! Keeping two writers apart.

use std::fs::{File, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::{Error, Result, at};

/// Held until it is dropped. The kernel releases a dead process's.
pub struct Lock(File);

impl Drop for Lock {
    /// Closing would not do: a child that has just been forked has the file open too.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Keeps other processes from writing `what`.
pub fn lock(path: &Path, what: impl std::fmt::Display) -> Result<Lock> {
    let file = File::options().append(true).create(true).open(path).map_err(cannot_write(path))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Error::new(format!("another process is writing {what}"))),
        Err(TryLockError::Error(error)) => {
            tracing::warn!("{what} cannot be locked ({error}), so see to it that no other process writes there");
            Ok(Lock(file))
        }
        Ok(()) => Ok(Lock(file)),
    }
}

pub(crate) fn cannot_write(path: &Path) -> impl FnOnce(std::io::Error) -> Error {
    at(format!("cannot write {}", path.display()))
}

/// One writer's turn at a path, for as long as it is held.
///
/// It is a locked, hidden file beside the path, which goes with it. The next writer takes over a killed one's.
pub struct Turn {
    path: PathBuf,
    lock: Lock,
    is_moved: bool,
}

impl Turn {
    /// `None` while another writer, in this process or another, has its turn.
    pub fn try_at(path: &Path) -> Result<Option<Self>> {
        Self::take(path, "lock", 0o666, File::try_lock).map_err(cannot_write(path))
    }

    /// Waits for the turn. Its file has this ending, and if it is new this mode.
    pub(crate) fn wait_at(path: &Path, ending: &str, mode: u32) -> std::io::Result<Self> {
        let turn = Self::take(path, ending, mode, |file| file.lock().map_err(TryLockError::Error))?;
        turn.ok_or_else(|| std::io::ErrorKind::WouldBlock.into())
    }

    fn take(
        beside: &Path,
        ending: &str,
        mode: u32,
        lock: fn(&File) -> Result<(), TryLockError>,
    ) -> std::io::Result<Option<Self>> {
        let path = beside.with_file_name(format!(".{}.{ending}", beside.file_name().unwrap_or_default().display()));
        loop {
            let file = File::options().write(true).create(true).truncate(false).mode(mode).open(&path)?;
            // On a file system without locks, writing goes on without one.
            if let Err(TryLockError::WouldBlock) = lock(&file) {
                return Ok(None);
            }
            let lock = Lock(file);
            let own = lock.0.metadata()?.ino();
            // The writer before may have taken this file away meanwhile.
            if path.metadata().is_ok_and(|there| there.ino() == own) {
                return Ok(Some(Self { path, lock, is_moved: false }));
            }
        }
    }

    pub(crate) fn file(&mut self) -> &mut File {
        &mut self.lock.0
    }

    /// Ends the turn by putting its file at a path.
    pub(crate) fn move_to(mut self, path: &Path) -> std::io::Result<()> {
        std::fs::rename(&self.path, path)?;
        self.is_moved = true;
        Ok(())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if !self.is_moved {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replace_file;

    #[test]
    fn writers_take_turns_and_leave_only_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("count");
        std::fs::write(folder.path().join(".count.partial"), "what a killed writer left").unwrap();
        replace_file(&path, "0").unwrap();
        let add_one = || {
            let _turn = std::iter::repeat_with(|| Turn::try_at(&path).unwrap()).flatten().next();
            let count: usize = std::fs::read_to_string(&path).unwrap().parse().unwrap();
            replace_file(&path, (count + 1).to_string()).unwrap();
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| (0..10).for_each(|_| add_one())))));
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "40");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
