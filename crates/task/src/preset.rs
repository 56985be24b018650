//! A word that stands for an arm's search, as an agent's `strategy` does.

use branchwise_input::{Table, to_table};
use serde::Serialize;

use crate::Result;

/// The search of an arm that names no `algorithm`. A key that the arm sets itself takes the place of its value here.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[allow(missing_docs, reason = "the others are the search's settings of those names")]
pub struct Preset {
    /// What an arm without a name is called.
    #[serde(skip)]
    pub name: &'static str,
    /// A built-in algorithm.
    #[serde(skip)]
    pub algorithm: &'static str,
    pub iterations: Option<usize>,
    pub depth: Option<usize>,
    pub samples: Option<usize>,
    pub widening: Option<f64>,
    pub parallel_leaves: Option<usize>,
    pub variety: Option<f64>,
}

impl Preset {
    /// The settings that it gives a value.
    pub fn keys(&self) -> Table {
        let mut keys = to_table(self);
        keys.retain(|_, value| !value.is_null());
        keys
    }
}

/// The presets that one key of an arm chooses among.
#[derive(Clone, Copy)]
pub struct Presets {
    /// That key.
    pub key: &'static str,
    /// Gives the preset of an arm that has it, from those of its keys that are the task's.
    pub read: fn(&Table) -> Result<Preset>,
}
