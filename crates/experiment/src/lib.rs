//! Experiment files, the runner, and the run folder.
//!
//! This crate does not know which back end stands behind a model or which kinds of task exist. The
//! caller hands [`Experiment::run`] a way to open models and a registry of tasks.

mod arms;
mod at_k;
mod calibration;
mod credentials;
mod data;
mod detail;
mod ended;
mod faults;
mod file;
mod files_read;
mod fingerprint;
mod folder;
mod info;
mod intervals;
mod ledger;
mod merge;
mod options;
mod overrides;
mod page;
mod paths;
mod place;
mod products;
mod progress;
mod records;
mod regrade;
mod resume;
mod row;
mod runner;
mod scaling;
mod scores;
mod setup;
mod shard;
mod sources;
mod statistics;
mod summary;
mod trees;
mod usage;
mod worker;

pub use at_k::Curves;
pub use calibration::{Bin, Calibration};
pub use file::{Experiment, bundled_experiments};
pub use folder::Run;
pub use info::RunInfo;
pub use merge::merge;
pub use options::{OpenModels, RunOptions};
pub use page::{DEFAULT_PAGE_BYTES, Page};
pub use records::{ArmSummary, AtBudget, AtK, Difference};
pub use regrade::regrade;
pub use row::Row;
pub use runner::Event;
pub use setup::{ArmPreview, Preview, SAMPLE_NOTICE};
pub use shard::Shard;
pub use summary::{EngineSummary, Summary};
// A run joins a worker, which searches, to a ledger, which records. On a cluster the two are in different processes.
pub use {ended::Ended, ledger::Ledger, progress::Progress, worker::Worker, worker::default_concurrency};

pub use branchwise_task::{Error, Result, Table};

use detail::TreeDetail;
use place::{at, within};
