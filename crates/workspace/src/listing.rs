//! Which of a folder's files belong to a snapshot: those that git tracks or would not ignore. Links are not followed.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use branchwise_input::at;
use ignore::WalkBuilder;

use branchwise_agent::{Result, bad_input};

const MAX_FILES: usize = 100_000;
const MAX_BYTES: u64 = 1 << 30;
/// The folder in the workspace in which changes wait to be swapped in.
pub(crate) const STAGE: &str = ".branchwise-apply";
/// What tools leave behind, whether or not a `.gitignore` says so.
const LITTER: [&str; 6] = [".git", STAGE, "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"];

/// The user's folder, which is also under the rules of a repository around it. Each name comes with whether git tracks
/// it. An ignored file beside the others is listed too if the user has asked for it.
pub(crate) fn of_workspace(folder: &Path, is_asked_for: impl Fn(&str) -> bool) -> Result<BTreeMap<String, bool>> {
    let mut names: BTreeMap<_, _> =
        list(folder, in_repository(folder))?.into_iter().map(|name| (name, false)).collect();
    let folders: std::collections::BTreeSet<_> = names.keys().filter_map(|name| Path::new(name).parent()).collect();
    let beside = folders.into_iter().flat_map(|inner| {
        folder.join(inner).read_dir().into_iter().flatten().flatten().map(|entry| inner.join(entry.file_name()))
    });
    let asked_for: Vec<_> =
        beside.filter_map(|path| Some(path.to_str()?.to_owned())).filter(|path| is_asked_for(path)).collect();
    names.extend(asked_for.into_iter().map(|name| (name, false)));
    names.extend(tracked(folder).into_iter().map(|name| (name, true)));
    check_size(
        names.len(),
        names.keys().filter_map(|name| folder.join(name).symlink_metadata().ok()).map(|metadata| metadata.len()).sum(),
    )?;
    if names.is_empty() && !list(folder, false)?.is_empty() {
        let folder = folder.display();
        return Err(bad_input(format!(
            "the repository around {folder} ignores all its files; run `git init` there, or move it out"
        )));
    }
    Ok(names)
}

/// Only git knows these: a rule may ignore a file that is tracked all the same.
fn tracked(folder: &Path) -> Vec<String> {
    if !in_repository(folder) {
        return Vec::new();
    }
    // A repository's own settings could name a program as its monitor.
    let arguments = ["-c", "core.fsmonitor=false", "ls-files", "-z", "--recurse-submodules"];
    let cause = match Command::new("git").args(arguments).current_dir(folder).output() {
        Ok(output) if output.status.success() => {
            let names = output.stdout.split(|&byte| byte == 0).filter_map(|name| str::from_utf8(name).ok());
            let is_behind_link =
                |name: &str| Path::new(name).ancestors().skip(1).any(|above| folder.join(above).is_symlink());
            return names.filter(|name| !name.is_empty() && !is_behind_link(name)).map(str::to_owned).collect();
        }
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    tracing::warn!("git cannot list what it tracks ({cause}), so the agent gets no file that a rule ignores");
    Vec::new()
}

fn check_size(files: usize, bytes: u64) -> Result<()> {
    if files <= MAX_FILES && bytes <= MAX_BYTES {
        return Ok(());
    }
    let advice = "list what it does not need in .gitignore";
    Err(bad_input(format!("the workspace is over the limit of {MAX_FILES} files or 1 GiB; {advice}")))
}

/// A copy of the user's folder, under the same rules as that.
pub(crate) fn of_checkout(copy: &Path, workspace: &Path) -> Result<Vec<String>> {
    let mut names = list(copy, false)?;
    let mut rules = walk(workspace, in_repository(workspace)).build_matchers();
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
    let mut names = Vec::new();
    let mut bytes = 0;
    for entry in walk(folder, in_repository).build() {
        let entry = entry.map_err(at("cannot read the workspace"))?;
        if let Some(name) = entry.path().strip_prefix(folder).ok().and_then(Path::to_str)
            && let Some(file) = entry.metadata().ok().filter(|metadata| !metadata.is_dir())
        {
            bytes += file.len();
            names.push(name.to_owned());
        }
        check_size(names.len(), bytes)?;
    }
    Ok(names)
}
