//! Applying a run's result to the user's folder, and taking that back.

use std::any::Any;
use std::path::{Path, PathBuf};

use branchwise_agent::{
    self as agent, Agent, Archive, DIFF_FILE, Finished, JOURNAL_FORMAT, Outcome, Result, Stop, bad_input, hand_over,
};
use branchwise_input::{at, read_text, replace_private_file, unknown_format};
use branchwise_lm::Model;
use serde::{Deserialize, Serialize};

use crate::Folder;
use crate::apply::{self, hold_applying};
use crate::archive::{FolderArchive, UNDO, recast};
use crate::patch::Patch;

/// What takes the changes that were last applied back.
#[derive(Serialize, Deserialize)]
struct Undo {
    format: u64,
    workspace: PathBuf,
    patch: Patch,
}

fn folder_of(environment: &dyn agent::Environment) -> Option<&Folder> {
    (environment as &dyn Any).downcast_ref()
}

/// Runs an agent. If it works on a folder, the copies are then removed, and a result that an earlier run was killed
/// while applying is applied.
pub async fn work(agent: Agent, model: Model) -> Result<Finished> {
    let mut finished = agent.run(model).await?;
    if let Some(folder) = folder_of(&*finished.environment) {
        folder.bench.checkouts.clear();
        if let Some(patch) = finished.unapplied.take() {
            write(&folder.archive, &mut finished.outcome, patch)?;
        }
    }
    Ok(finished)
}

/// Writes a verified or answered result to its folder, whole or not at all, unless one of those files has changed since
/// it was read.
pub fn apply_result(finished: &mut Finished) -> Result<()> {
    let outcome = &mut finished.outcome;
    if outcome.applied || outcome.stop == Stop::AlreadyPassing {
        return Ok(());
    }
    let Some(Folder { archive, .. }) = folder_of(&*finished.environment) else {
        return Err(bad_input("this run has no workspace, so there is nothing to apply"));
    };
    if !matches!(outcome.stop, Stop::Verified | Stop::Answered) {
        let diff = outcome.folder.join(DIFF_FILE);
        return Err(bad_input(format!("the verifier did not pass; the changes are only in {}", diff.display())));
    }
    write(archive, outcome, archive.patch(&finished.place)?)
}

fn write(archive: &FolderArchive, outcome: &mut Outcome, stored: agent::Patch) -> Result<()> {
    let patch: Patch = recast(&stored)?;
    outcome.deleted = patch.deleted();
    let undo_file = outcome.folder.join(UNDO);
    let keep_undo = |patch| {
        let undo = Undo { format: JOURNAL_FORMAT, workspace: archive.path.clone(), patch };
        let text = serde_json::to_string(&undo).map_err(at(archive.path.display()))?;
        Ok(replace_private_file(&undo_file, text)?)
    };
    hand_over(outcome, stored, &archive.terms(), || apply::apply(&archive.path, &patch, keep_undo))
}

/// Takes back the changes that were last applied from a journal's folder, whole or not at all, unless one of those
/// files has changed since. It gives their paths.
pub fn undo(folder: &Path) -> Result<Vec<String>> {
    let path = folder.join(UNDO);
    if !path.exists() {
        return Err(bad_input(format!("no changes were applied from {}: it has no {UNDO}", folder.display())));
    }
    let Undo { format, workspace, patch } = serde_json::from_str(&read_text(&path)?).map_err(at(path.display()))?;
    if format != JOURNAL_FORMAT {
        return Err(unknown_format(&path, "journal", format, JOURNAL_FORMAT).into());
    }
    apply::apply(&workspace, &patch, |_| Ok(()))?;
    Ok(patch.changes.into_keys().collect())
}

/// For a process that is about to end on a signal: lets changes that are being applied finish, and removes the copies
/// of workspaces. No agent can work after this.
pub fn prepare_to_exit() {
    std::mem::forget(hold_applying());
    branchwise_sandbox::remove_all_in_use();
}
