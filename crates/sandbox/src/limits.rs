//! What a command may use, and how it ended.

use serde::{Deserialize, Serialize};

/// What one command may use, with all the processes that it starts.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct Limits {
    /// The seconds after which a command is ended
    #[arg(long = "command-timeout", value_name = "S", default_value_t = Self::default().timeout)]
    pub timeout: f64,
    /// The memory that each command may use
    #[arg(long = "command-memory-mib", value_name = "N", default_value_t = Self::default().memory_mib)]
    pub memory_mib: u64,
    /// Processes at one time.
    #[arg(skip = Self::default().processes)]
    pub processes: usize,
    /// What it may print, in bytes.
    #[arg(skip = Self::default().output_bytes)]
    pub output_bytes: usize,
    /// What each command may write to files, on disk or in memory
    #[arg(long = "command-files-mib", value_name = "N", default_value_t = Self::default().files_mib)]
    pub files_mib: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout: 60.0, memory_mib: 2048, processes: 64, output_bytes: 4 << 20, files_mib: 2048 }
    }
}

impl Limits {
    /// What journals know them by. A limit that is added must leave this as it is, unless it is set.
    pub fn id(self) -> String {
        let files =
            if self.files_mib == Self::default().files_mib { String::new() } else { format!(" {}", self.files_mib) };
        format!("{} {} {} {}{files}", self.timeout, self.memory_mib, self.processes, self.output_bytes)
    }
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// By itself, with this status. A signal gives 128 and its number.
    Exited(i32),
    /// It was ended at the limit on `time`, `memory`, `processes`, `output` or `files`.
    Limit(&'static str),
}

/// A command that has ended.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Execution {
    /// How it ended.
    pub ending: Ending,
    /// What it printed, on both streams.
    pub output: String,
}

impl std::fmt::Display for Execution {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let output = self.output.trim_end();
        let gap = if output.is_empty() { "" } else { "\n" };
        match self.ending {
            Ending::Exited(status) => write!(f, "{output}{gap}[exit status {status}]"),
            Ending::Limit(limit) => write!(f, "{output}{gap}[stopped at the limit on {limit}]"),
        }
    }
}
