//! What a run needs from its caller.

use std::path::PathBuf;

use branchwise_input::Table;
use branchwise_lm::Model;
use branchwise_task::Registry;

use crate::{Error, Result, Shard};

/// Opens the models that these `[model]` tables describe, each as one replica or more.
/// An error comes with its table's position. It may block.
pub type OpenModels = dyn Fn(&[&Table]) -> Result<Vec<Vec<Model>>, (usize, Error)> + Send + Sync;

/// What a run needs from its caller.
#[non_exhaustive]
pub struct RunOptions {
    /// The kinds of task.
    pub registry: Registry,
    /// How models are opened.
    pub open_models: Box<OpenModels>,
    /// The run folder. The default is an unfinished one of this experiment under `runs/`, or else a new one there.
    pub out: Option<PathBuf>,
    /// Run only this part of the problems.
    pub shard: Option<Shard>,
    /// Versions and hardware, for `run.json`.
    pub environment: Table,
    /// The day that chat templates are told. The default is that of the run to be resumed, or else today.
    pub date: Option<String>,
}

impl RunOptions {
    /// Options with these tasks, and this way to open models.
    pub fn new(
        registry: Registry,
        open: impl Fn(&[&Table]) -> Result<Vec<Vec<Model>>, (usize, Error)> + Send + Sync + 'static,
    ) -> Self {
        Self { registry, open_models: Box::new(open), out: None, shard: None, environment: Table::new(), date: None }
    }
}
