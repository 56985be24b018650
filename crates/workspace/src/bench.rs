//! The folder as it was read, with all that is needed to run a command in a copy of it.

use std::path::PathBuf;

use branchwise_agent::{Result, bad_input};
use branchwise_sandbox::{Execution, Limits, Sandbox};

use crate::FolderSettings;
use crate::apply::recover;
use crate::checkout::Checkouts;
use crate::file::{File, Kind};
use crate::scope::{self, Scope};
use crate::snapshot::Snapshot;

pub(crate) struct Bench {
    pub(crate) path: PathBuf,
    /// Empty if there is no verifier.
    pub(crate) verify: String,
    pub(crate) limits: Limits,
    pub(crate) start: Snapshot,
    pub(crate) scope: Scope,
    pub(crate) sandbox: Sandbox,
    pub(crate) checkouts: Checkouts,
}

impl Bench {
    /// Reads the workspace, without anything below `ours`, and checks the scope and the sandbox.
    pub(crate) async fn open(settings: &FolderSettings, ours: &[PathBuf]) -> Result<Self> {
        settings.check()?;
        let given = settings.workspace.clone().unwrap_or_default();
        let path = given.canonicalize().ok().filter(|folder| folder.is_dir());
        let path = path.ok_or_else(|| bad_input(format!("the workspace {} is not a folder", given.display())))?;
        recover(&path)?;
        let ours: Vec<_> = ours.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let asked_for = scope::patterns("with_secrets", &settings.with_secrets, &path)?;
        let start = Snapshot::read(&path, &ours, |path| scope::matches(&asked_for, path))?;
        if !start.secrets().paths.is_empty() {
            let paths = Vec::from_iter(start.secrets().paths.iter().cloned()).join(", ");
            tracing::warn!("these may hold secrets, so the model does not see them (see `with_secrets`): {paths}");
        }
        let sandbox = Sandbox::new(&settings.read, settings.unconfined).await?.with_packages_of(&path);
        Ok(Self {
            scope: Scope::new(settings, &path, &start, &sandbox.import_roots)?,
            verify: settings.verify.as_deref().unwrap_or_default().trim().into(),
            limits: settings.limits,
            checkouts: Checkouts::default(),
            path,
            start,
            sandbox,
        })
    }

    /// Runs a command in a copy of a snapshot, with these further files in it. What it changes is thrown away.
    pub(crate) async fn run_in(
        &self,
        snapshot: &Snapshot,
        command: &str,
        files: &[(&str, &str)],
        limits: Limits,
    ) -> Result<Execution> {
        let further = files.iter().map(|&(path, text)| (path.into(), Some(File::new(Kind::Plain, text.into()))));
        let checkout = self.checkouts.take(&snapshot.with(further.collect()))?;
        let mut execution = self.sandbox.run(command, checkout.path(), limits).await?;
        let _ = self.checkouts.give_back(checkout, &self.path);
        execution.output = snapshot.secrets().mask(&execution.output);
        Ok(execution)
    }
}
