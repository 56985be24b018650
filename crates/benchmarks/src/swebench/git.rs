//! What git is asked of a clone and of a patch.

use std::path::Path;
use std::process::{Command, Stdio};

use branchwise_input::at;
use branchwise_sandbox::Scratch;
use branchwise_task::{Error, Result};

/// Its output. If it fails, the error starts with `failure`.
fn run(git: &mut Command, failure: &str) -> Result<String> {
    let started = {
        let _alone = branchwise_sandbox::FORKING.lock();
        git.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    };
    let done = started.and_then(std::process::Child::wait_with_output).map_err(at("cannot run git"))?;
    if !done.status.success() {
        return Err(Error::Input(format!("{failure}: {}", String::from_utf8_lossy(&done.stderr).trim())));
    }
    Ok(String::from_utf8_lossy(&done.stdout).into_owned())
}

fn empty_repository() -> Result<Scratch> {
    let folder = Scratch::new()?;
    run(Command::new("git").args(["init", "--quiet"]).arg(folder.path()), "cannot make a repository")?;
    Ok(folder)
}

/// The files of a commit, without the history, which has the fix in it. The clone itself is only read.
pub(super) fn export(clone: &Path, commit: &str) -> Result<Scratch> {
    // Its own index says which files are tracked, so that the agent gets those that a rule ignores too.
    let folder = empty_repository()?;
    let mut git = Command::new("git");
    git.arg("-C").arg(clone).arg("--work-tree").arg(folder.path()).args(["read-tree", "--reset", "-u", commit]);
    git.env("GIT_INDEX_FILE", folder.path().join(".git/index"));
    run(&mut git, &format!("cannot take the commit {commit} from {}", clone.display()))?;
    Ok(folder)
}

/// Every file that a patch adds, changes, deletes or renames, under its old name and its new one.
pub(super) fn files_touched_by(patch: &str) -> Result<Vec<String>> {
    let folder = empty_repository()?;
    std::fs::write(folder.path().join("patch"), patch).map_err(at("cannot write a patch"))?;
    let mut files = Vec::new();
    for direction in ["--no-reverse", "--reverse"] {
        let mut git = Command::new("git");
        git.current_dir(folder.path()).args(["apply", "--numstat", "-z", direction, "patch"]);
        let counts = run(&mut git, "`test_patch` is no patch")?;
        files.extend(counts.split('\0').filter_map(|line| Some(line.splitn(3, '\t').nth(2)?.to_owned())));
    }
    Ok(files)
}

/// The files that a patch leaves behind.
pub(super) fn files_left_by(patch: &str) -> Vec<String> {
    let named = patch.lines().filter_map(|line| line.strip_prefix("+++ b/").or(line.strip_prefix("rename to ")));
    named.map(|path| path.trim().into()).collect()
}
