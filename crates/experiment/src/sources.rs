//! The code that a run was made with: the user's own Python files, and the commit that they are from.

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::process::Command;

use branchwise_input::{read_text, replace_file};

use crate::setup::Setup;
use crate::{Result, at};

pub(crate) const FOLDER: &str = "source";

/// The Python files that the task and the arms read, by their paths from the experiment's folder.
pub(crate) fn of(setup: &Setup, base: &Path) -> Result<BTreeMap<String, String>> {
    let base = std::path::absolute(Path::new(".").join(base)).map_err(at(base.display()))?;
    let is_installed = |path: &Path| path.iter().any(|part| part == "site-packages" || part == "dist-packages");
    let mut sources = BTreeMap::new();
    for file in setup.files.iter().chain(setup.arms.iter().flat_map(|arm| &arm.files)) {
        if file.path.extension().is_some_and(|extension| extension == "py") && !is_installed(&file.path) {
            let name = match file.path.strip_prefix(&base) {
                Ok(within) if is_plain(within) => within.to_owned(),
                _ => Path::new("elsewhere").join(&file.digest).join(file.path.file_name().unwrap_or_default()),
            };
            sources.insert(name.to_string_lossy().into_owned(), read_text(&file.path)?);
        }
    }
    Ok(sources)
}

/// Whether a path stays below where it starts.
fn is_plain(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}

/// The commit of the repository that holds this folder, with `-dirty` after it if tracked files have changed.
pub(crate) fn commit(base: &Path) -> Option<String> {
    let mut git = Command::new("git");
    git.current_dir(Path::new(".").join(base)).env("GIT_OPTIONAL_LOCKS", "0");
    let output = git.args(["describe", "--always", "--dirty", "--abbrev=64", "--exclude=*"]).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Writes texts below a folder, by their names. Those of a run that someone else has made may be any.
pub(crate) fn write(folder: &Path, files: &BTreeMap<String, String>) -> Result<()> {
    for (name, text) in files.iter().filter(|(name, _)| is_plain(Path::new(name))) {
        let path = folder.join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(folder))
            .map_err(at(format!("cannot write {}", path.display())))?;
        replace_file(&path, text)?;
    }
    Ok(())
}
