//! The user's folder as immutable snapshots. A branch holds only its own changes, and shares the rest.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Bound;
use std::path::Path;
use std::sync::Arc;

use branchwise_agent::{Place, Result};
use branchwise_input::{at, digest, holds_secrets};

use crate::file::{Changes, File};
use crate::listing;
use crate::secrets::Secrets;

/// The workspace at one node.
#[derive(Debug, Clone, Default)]
pub(crate) struct Snapshot {
    base: Arc<BTreeMap<String, File>>,
    /// Only real differences from the base, so that equal workspaces have equal changes.
    changes: Arc<Changes>,
    secrets: Arc<Secrets>,
}

impl Snapshot {
    /// Reads what git tracks in a folder and what it would not ignore, without anything below `except`.
    /// A file with secrets is left out or, if it is tracked, hidden, unless the user has asked for it.
    pub(crate) fn read(
        folder: &Path,
        except: &[std::path::PathBuf],
        is_asked_for: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let mut base = BTreeMap::new();
        let mut secret_paths = BTreeSet::new();
        for (name, is_tracked) in listing::of_workspace(folder, &is_asked_for)? {
            let path = folder.join(&name);
            if except.iter().any(|except| path.starts_with(except)) {
                continue;
            }
            let Some(file) = File::read(&path).map_err(at(format!("cannot read {}", path.display())))? else {
                continue;
            };
            let is_secret = holds_secrets(Path::new(&name), &file.bytes) && !is_asked_for(&name);
            if is_secret {
                secret_paths.insert(name.clone());
            }
            if is_tracked || !is_secret {
                base.insert(name, file);
            }
        }
        let secrets = Arc::new(Secrets::new(secret_paths, &base)?);
        Ok(Self { base: Arc::new(base), changes: Arc::default(), secrets })
    }

    pub(crate) fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// The lines that their files did not have when the workspace was read, each with its path.
    pub(crate) fn new_lines(&self) -> impl Iterator<Item = (&str, &str)> {
        self.changes.iter().flat_map(|(path, file)| {
            let old: HashSet<_> = self.base.get(path).and_then(File::text).unwrap_or_default().lines().collect();
            let lines = file.as_ref().and_then(File::text).unwrap_or_default().lines();
            lines.filter(move |line| !old.contains(line)).map(|line| (path.as_str(), line))
        })
    }

    /// The files that the model may see, in the order of their paths.
    pub(crate) fn visible_files(&self) -> BTreeMap<&str, &File> {
        let mut files = self.files();
        files.retain(|path, _| !self.secrets.paths.contains(*path));
        files
    }

    pub(crate) fn get(&self, path: &str) -> Option<&File> {
        self.changes.get(path).map_or_else(|| self.base.get(path), Option::as_ref)
    }

    /// In the order of their paths.
    pub(crate) fn files(&self) -> BTreeMap<&str, &File> {
        self.base.keys().chain(self.changes.keys()).filter_map(|path| Some((path.as_str(), self.get(path)?))).collect()
    }

    pub(crate) fn with(&self, changes: Changes) -> Self {
        let mut all = Changes::clone(&self.changes);
        all.extend(changes);
        all.retain(|path, file| self.base.get(path) != file.as_ref());
        Self { changes: Arc::new(all), ..self.clone() }
    }

    /// What turns an earlier snapshot of the same workspace into this one.
    pub(crate) fn since(&self, earlier: &Self) -> Changes {
        let touched = self.changes.keys().chain(earlier.changes.keys());
        touched
            .filter(|path| self.get(path) != earlier.get(path))
            .map(|path| (path.clone(), self.get(path).cloned()))
            .collect()
    }

    /// Tells the snapshots of one workspace apart.
    pub(crate) fn digest(&self) -> String {
        digest_of(self.changes.iter().map(|(path, file)| (path, file.as_ref())))
    }

    /// Tells one workspace from another.
    pub(crate) fn base_digest(&self) -> String {
        digest_of(self.base.iter().map(|(path, file)| (path, Some(file))))
    }
}

impl From<Snapshot> for Place {
    fn from(snapshot: Snapshot) -> Self {
        Self::new(snapshot.digest(), snapshot)
    }
}

fn digest_of<'a>(files: impl Iterator<Item = (&'a String, Option<&'a File>)>) -> String {
    digest(
        files
            .flat_map(|(path, file)| [path.as_str(), "\0", file.map_or("", |file| &file.digest), "\0"])
            .collect::<String>(),
    )
}

/// A file or a link that stands where `path` needs a folder, or a file in a folder that stands where it is to go.
pub(crate) fn in_the_way<'a>(files: &BTreeMap<&'a str, &File>, path: &str) -> Option<&'a str> {
    let folder = format!("{path}/");
    let mut above = path.match_indices('/').filter_map(|(end, _)| files.get_key_value(&path[..end]));
    let below = files
        .range::<str, _>((Bound::Included(&*folder), Bound::Unbounded))
        .next()
        .filter(|(inner, _)| inner.starts_with(&folder));
    above.next().or(below).map(|(other, _)| *other)
}
