//! Which folder an agent works on, and what it may do there.

use std::path::PathBuf;

use branchwise_agent::{Result, bad_input};
use branchwise_input::to_table;
use branchwise_sandbox::Limits;
use serde::{Deserialize, Serialize};

/// The command's flags and Python's keywords for a folder are these.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct FolderSettings {
    /// The folder to work on. It is only read, until the result is applied
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// The shell command whose exit status 0 means that the goal is met. Without one, the run ends with an answer
    #[arg(long, value_name = "COMMAND")]
    pub verify: Option<String>,
    /// Let it change only paths that match
    #[arg(long, value_name = "PATTERN")]
    pub write: Vec<String>,
    /// Keep it from changing paths that match. This replaces the default: tests, their settings and expected
    /// outputs, and the files that the verifier's command names
    #[arg(long, value_name = "PATTERN")]
    pub protect: Option<Vec<String>>,
    /// Give it these files too although they may hold secrets, such as .env.test
    #[arg(long, value_name = "PATTERN")]
    pub with_secrets: Vec<String>,
    /// Let commands read this too, such as a toolchain. Its bin folder comes first in PATH
    #[arg(long, value_name = "PATH")]
    pub read: Vec<PathBuf>,
    /// Run model-written commands with all your rights
    #[arg(long)]
    pub unconfined: bool,
    /// What each command may use
    #[command(flatten)]
    pub limits: Limits,
}

impl FolderSettings {
    /// The default settings for a folder.
    pub fn new(workspace: impl Into<PathBuf>) -> Self {
        Self { workspace: Some(workspace.into()), ..Self::default() }
    }

    /// Fails if one is out of range, or would have no effect for want of a workspace.
    pub fn check(&self) -> Result<()> {
        let Limits { timeout, memory_mib, processes, output_bytes, files_mib, .. } = self.limits;
        if self.verify.as_ref().is_some_and(|command| command.trim().is_empty()) {
            return Err(bad_input("the verifier's command cannot be empty"));
        } else if self.workspace.as_ref().is_some_and(|path| path.as_os_str().is_empty()) {
            return Err(bad_input("the workspace cannot be empty"));
        } else if [processes, output_bytes].contains(&0)
            || [memory_mib, files_mib].contains(&0)
            || !(1e-3..1e9).contains(&timeout)
        {
            return Err(bad_input("every budget and limit must be above zero"));
        } else if self.workspace.is_some() {
            return Ok(());
        } else if self.verify.is_some() {
            return Err(bad_input("a verifier's command needs a workspace to run in"));
        }
        let defaults = to_table(Self::default());
        match to_table(self).iter().find(|(key, value)| defaults[*key] != **value) {
            Some((key, _)) => Err(bad_input(format!("`{key}` is for a workspace, and there is none"))),
            None => Ok(()),
        }
    }
}
