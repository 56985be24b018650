//! What every task is made of.
//!
//! A task is a [`Benchmark`]: it loads problems, poses each as a search problem, and grades a path. One generic solver
//! does the rest, and leaves a [`TreeRecord`]. The files that it loads with [`read_text`] join the run's fingerprint.

pub mod answers;
mod attempt;
mod benchmark;
mod error;
mod fixes;
mod function;
mod grade;
mod graded;
mod keys;
mod needs;
mod preset;
mod record;
mod registry;
pub mod reply;
pub mod rewards;
mod searchable;
mod solver;
pub mod template;

pub use async_trait::async_trait;
pub use attempt::{Attempt, check_value, stop_for, verifier_among};
pub use benchmark::{Benchmark, Hindsight, Mark, StoredReply};
pub use branchwise_input::{Error as InputError, Record, Table, locate, parse_table, read_records, read_text};
pub use error::{Error, Result};
pub use fixes::Fix;
pub use function::RewardFunction;
pub use grade::{Checker, Counts, Grade, SCORE, Scores, main_score};
pub use graded::{Graded, Grades};
pub use keys::{MAIN_MODEL, SIMULATOR, UNIFORM, arm_keys, read_or_sample, task_keys};
pub use needs::{Needs, check_without_answers};
pub use preset::{Preset, Presets};
pub use record::{CandidateRecord, InterimRecord, MadeBy, NodeRecord, TreeRecord};
pub use registry::{Registry, shuffled};
pub use searchable::{Searchable, Searched, Way};
pub use solver::{Arm, Task};
