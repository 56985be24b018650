//! The `branchwise` command line. It is a library so that the Python package can add its own tasks.

mod agent;
mod agent_report;
mod bench;
mod command;
mod docs;
mod doctor;
mod hosted;
mod models;
mod output;
mod plan;
mod report;
mod run;
mod serve;
mod summary;
mod verdict;
mod watch;

pub use agent_report::write_agent_report;
pub use bench::check_bench_file;
pub use command::{hosted_command, main, registry, start_logging};
pub use run::run_options;
pub use summary::closing;
use verdict::Verdict;
