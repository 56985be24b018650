//! Running a model's Python in the sandbox.

use std::path::{Path, PathBuf};

use branchwise_sandbox::{Ending, Execution, Limits, Sandbox};
use branchwise_task::{Error, Result, locate};
use tokio::sync::OnceCell;

/// A sandbox with Python, which is started when it is first needed.
pub(crate) struct Python {
    pub(crate) limits: Limits,
    pub(crate) read: Vec<PathBuf>,
    unconfined: bool,
    /// How many commands may run at once, if not one for each core.
    pub(crate) slots: Option<usize>,
    sandbox: OnceCell<Sandbox>,
}

impl Python {
    /// Takes a task's keys of those names.
    pub(crate) fn new(base: &Path, timeout: Option<f64>, read: &[String], unconfined: bool) -> Self {
        let mut limits = Limits::default();
        let read = read.iter().map(|path| locate(base, path)).collect();
        limits.timeout = timeout.unwrap_or(10.0);
        limits.memory_mib = 1024;
        Self { limits, read, unconfined, slots: None, sandbox: OnceCell::new() }
    }

    /// A checker that cannot run is an error, never a zero.
    pub(crate) async fn start(&self) -> Result<&Sandbox> {
        let start = async || {
            let mut sandbox = Sandbox::new(&self.read, self.unconfined).await?;
            if let Some(slots) = self.slots {
                sandbox = sandbox.with_slots(slots);
            }
            match sandbox.run_files("python3 -c 'zip(strict=True)'", &[], Limits::default()).await? {
                probe if probe.ending == Ending::Exited(0) => Ok(sandbox),
                probe => Err(Error::Input(format!(
                    "Python 3.10 or later must run in the sandbox; name its folder in `read`: {probe}"
                ))),
            }
        };
        self.sandbox.get_or_try_init(start).await
    }

    /// Runs the first of these files, as (name, text), beside the others.
    pub(crate) async fn run(&self, files: &[(&'static str, &str)]) -> Result<Execution> {
        Ok(self.start().await?.run_files(&format!("python3 -I {}", files[0].0), files, self.limits).await?)
    }
}
