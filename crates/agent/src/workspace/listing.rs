//! Which of a folder's files belong to a snapshot: those that git would not ignore. Links are not followed.

use std::path::Path;

use branchwise_input::at;
use ignore::WalkBuilder;

use crate::{Result, bad_input};

const MAX_FILES: usize = 100_000;
const MAX_BYTES: u64 = 1 << 30;
/// What tools leave behind, whether or not a `.gitignore` says so.
const LITTER: [&str; 5] = [".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"];

/// The user's folder, which is also under the rules of a repository around it.
pub(super) fn of_workspace(folder: &Path) -> Result<Vec<String>> {
    match list(folder, in_repository(folder))? {
        names if names.is_empty() && !list(folder, false)?.is_empty() => Err(bad_input(format!(
            "the repository around {} ignores all its files; run `git init` there, or move it out",
            folder.display()
        ))),
        names => Ok(names),
    }
}

/// A copy of the user's folder, under the same rules as that.
pub(super) fn of_checkout(copy: &Path, workspace: &Path) -> Result<Vec<String>> {
    let (mut names, mut rules) = (list(copy, false)?, walk(workspace, in_repository(workspace)).build_matchers());
    names.retain(|name| !rules.iter_mut().any(|rules| rules.matched(name, false).is_ignore()));
    Ok(names)
}

fn in_repository(folder: &Path) -> bool {
    folder.ancestors().any(|above| above.join(".git").exists())
}

fn walk(folder: &Path, in_repository: bool) -> WalkBuilder {
    let mut walk = WalkBuilder::new(folder);
    walk.standard_filters(in_repository).require_git(in_repository).git_ignore(true).hidden(false).ignore(false);
    walk.current_dir(folder).filter_entry(|entry| {
        let is_environment = entry.depth() > 0 && entry.path().join("pyvenv.cfg").is_file();
        !is_environment && !LITTER.iter().any(|name| entry.file_name() == *name)
    });
    walk
}

fn list(folder: &Path, in_repository: bool) -> Result<Vec<String>> {
    let (mut names, mut bytes) = (Vec::new(), 0);
    for entry in walk(folder, in_repository).build() {
        let entry = entry.map_err(at("cannot read the workspace"))?;
        if let Some(name) = entry.path().strip_prefix(folder).ok().and_then(Path::to_str)
            && let Some(file) = entry.metadata().ok().filter(|it| !it.is_dir())
        {
            bytes += file.len();
            names.push(name.to_owned());
        }
        if names.len() > MAX_FILES || bytes > MAX_BYTES {
            let advice = "list what it does not need in .gitignore";
            return Err(bad_input(format!("the workspace is over the limit of {MAX_FILES} files or 1 GiB; {advice}")));
        }
    }
    Ok(names)
}
