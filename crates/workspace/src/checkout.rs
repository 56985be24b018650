//! Snapshots as real folders, for commands to run in. A folder is reused, so only differences are written.

use branchwise_agent::Result;
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use branchwise_input::at;
use parking_lot::Mutex;

use crate::file::{Changes, File, Kind};
use crate::listing;
use crate::snapshot::Snapshot;
use branchwise_sandbox::{FORKING, Scratch};

/// File systems keep times coarsely, so a file that is younger than this may change without its stamp doing so.
const SETTLED: Duration = Duration::from_secs(2);

/// The folders that are not in use.
#[derive(Default)]
pub(crate) struct Checkouts(Mutex<Vec<Checkout>>);

pub(crate) struct Checkout {
    folder: Scratch,
    holds: Snapshot,
    /// The inode and the time of the last change, which no program can set, of files that are known to be as held.
    stamps: HashMap<String, (u64, SystemTime)>,
}

impl Checkouts {
    /// Removes the copies that are not in use.
    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }

    pub(crate) fn take(&self, snapshot: &Snapshot) -> Result<Checkout> {
        let (changes, mut checkout) = match self.0.lock().pop() {
            Some(used) => (snapshot.since(&used.holds), used),
            None => {
                let all = snapshot.files().into_iter().map(|(path, file)| (path.to_owned(), Some(file.clone())));
                (
                    all.collect(),
                    Checkout { folder: Scratch::new()?, holds: Snapshot::default(), stamps: HashMap::new() },
                )
            }
        };
        checkout.write(&changes).map_err(at("cannot copy the workspace"))?;
        checkout.holds = snapshot.clone();
        Ok(checkout)
    }

    /// Gives what a command changed. Ignored files and new links are dropped, so that no other branch sees them.
    pub(crate) fn give_back(&self, mut checkout: Checkout, workspace: &Path) -> Result<Changes> {
        let root = checkout.path().to_owned();
        root.metadata()
            .and_then(|metadata| restore_access(&root, &metadata))
            .map_err(at("cannot read the workspace back"))?;
        let known = checkout.holds.files().into_keys().map(str::to_owned);
        let wanted = listing::of_checkout(&root, workspace)?.into_iter().chain(known).collect();
        let mut present = BTreeSet::new();
        let mut changes = Changes::new();
        checkout.scan(&root, &wanted, &mut present, &mut changes).map_err(at("cannot read the workspace back"))?;
        changes.extend(
            checkout.holds.files().into_keys().filter(|path| !present.contains(*path)).map(|path| (path.into(), None)),
        );
        checkout.holds = checkout.holds.with(changes.clone());
        self.0.lock().push(checkout);
        Ok(changes)
    }
}

/// A snapshot does not record who may read or write, so a command's change to that must not reach the next one.
fn restore_access(path: &Path, metadata: &std::fs::Metadata) -> io::Result<()> {
    let needed = if metadata.is_dir() { 0o700 } else { 0o600 };
    if metadata.is_symlink() || metadata.mode() & needed == needed {
        return Ok(());
    }
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(metadata.mode() | needed))
}

impl Checkout {
    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// All old files go first, so that nothing is written through a link.
    fn write(&mut self, changes: &Changes) -> io::Result<()> {
        let root = self.folder.path();
        for name in changes.keys().filter(|name| self.holds.get(name).is_some()) {
            self.stamps.remove(name);
            std::fs::remove_file(root.join(name))?;
            let folders = Path::new(name).ancestors().skip(1).filter(|folder| *folder != Path::new(""));
            let _ = folders.into_iter().try_for_each(|folder| std::fs::remove_dir(root.join(folder)));
        }
        for (path, file) in changes.iter().filter_map(|(name, file)| Some((root.join(name), file.as_ref()?))) {
            std::fs::create_dir_all(path.parent().unwrap_or(root))?;
            let mode = if file.kind == Kind::Executable { 0o755 } else { 0o644 };
            let _alone = (file.kind == Kind::Executable).then(|| FORKING.lock());
            match file.kind {
                Kind::Link => std::os::unix::fs::symlink(OsStr::from_bytes(&file.bytes), &path)?,
                _ => std::fs::File::options()
                    .write(true)
                    .create_new(true)
                    .mode(mode)
                    .open(&path)?
                    .write_all(&file.bytes)?,
            }
        }
        Ok(())
    }

    fn scan(
        &mut self,
        folder: &Path,
        wanted: &BTreeSet<String>,
        present: &mut BTreeSet<String>,
        changes: &mut Changes,
    ) -> io::Result<()> {
        for entry in folder.read_dir()? {
            let (path, metadata) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
            restore_access(&path, &metadata)?;
            if metadata.is_dir() {
                self.scan(&path, wanted, present, changes)?;
                let _ = std::fs::remove_dir(&path);
                continue;
            }
            let name = path.strip_prefix(self.path()).ok().and_then(Path::to_str).and_then(|name| wanted.get(name));
            let changed = SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32);
            match name {
                Some(name) if self.stamps.get(name) == Some(&(metadata.ino(), changed)) => {
                    _ = present.insert(name.clone())
                }
                Some(name) if self.take_in(name, File::read(&path)?, changes) => {
                    present.insert(name.clone());
                    self.stamps.extend(
                        changed
                            .elapsed()
                            .is_ok_and(|age| age > SETTLED)
                            .then(|| (name.clone(), (metadata.ino(), changed))),
                    );
                }
                _ => std::fs::remove_file(&path)?,
            }
        }
        Ok(())
    }

    /// Whether this is a file to keep.
    fn take_in(&self, name: &str, file: Option<File>, changes: &mut Changes) -> bool {
        match file {
            Some(file) if self.holds.get(name) == Some(&file) => true,
            Some(file) if file.kind != Kind::Link => changes.insert(name.into(), Some(file)).is_none(),
            _ => false,
        }
    }
}
