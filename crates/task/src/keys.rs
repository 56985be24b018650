//! Reading a task's and an arm's keys, and the names that have a meaning in them.

use branchwise_input::{Table, locate, parse_table, read_text};
use branchwise_search::SHARED_KEYS;

use crate::Result;

/// The name under which an experiment's `[model]` is known.
pub const MAIN_MODEL: &str = "model";

/// The policy that has no opinion of any action.
pub const UNIFORM: &str = "uniform";

/// The world model that is exact.
pub const SIMULATOR: &str = "simulator";

/// Reads the keys of `[task]`.
pub fn task_keys<T: serde::de::DeserializeOwned>(options: &Table) -> Result<T> {
    Ok(parse_table(options, &["kind", "limit", "shuffle"])?)
}

/// Reads those of an arm's keys that are the task's.
pub fn arm_keys<T: serde::de::DeserializeOwned>(arm: &Table) -> Result<T> {
    Ok(parse_table(arm, &[&SHARED_KEYS[..], &["name"]].concat())?)
}

/// The name and the text of a task's data: the user's file, or else the bundled sample.
pub fn read_or_sample(base: &std::path::Path, path: Option<&str>, sample: &str) -> Result<(String, String)> {
    match path.map(|path| locate(base, path)) {
        Some(path) => Ok((path.display().to_string(), read_text(&path)?)),
        None => Ok(("the bundled sample".into(), sample.into())),
    }
}
