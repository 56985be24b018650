//! Experiment files, the runner, and the run folder.
//!
//! This crate does not know which back end stands behind a model or which kinds of task exist. The
//! caller hands [`Experiment::run`] a way to open models and a registry of tasks. A run joins a [`Worker`],
//! which searches, to a [`Ledger`], which records. On a cluster the two are in different processes.

mod arms;
mod file;
mod fingerprint;
mod folder;
mod info;
mod ledger;
mod merge;
mod overrides;
mod page;
mod progress;
mod records;
mod resume;
mod runner;
mod setup;
mod shard;
mod statistics;
mod trees;
mod worker;

pub use file::{Experiment, bundled_experiments};
pub use folder::Run;
pub use info::RunInfo;
pub use ledger::Ledger;
pub use merge::merge;
pub use page::{DEFAULT_PAGE_BYTES, Page};
pub use progress::Progress;
pub use records::{ArmSummary, Difference, EngineSummary, Row, Summary};
pub use runner::{Event, OpenModels, RunOptions};
pub use setup::{ArmPreview, Preview};
pub use shard::Shard;
pub use trees::TreeDetail;
pub use worker::{Ended, Worker, default_concurrency};

pub use branchwise_tasks::{Error, Result};

/// Puts the place of an error before its cause.
fn at<E: std::fmt::Display>(place: impl std::fmt::Display) -> impl FnOnce(E) -> Error {
    move |cause| branchwise_input::at(place)(cause).into()
}
