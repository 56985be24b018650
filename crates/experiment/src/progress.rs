//! What the engine did over time: `engine.jsonl`.

use std::collections::BTreeMap;

use branchwise_lm::{Stats, Usage};
use serde::{Deserialize, Serialize};

/// What was done in a stretch of time. A run's totals are the sum of these, over all its workers and restarts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub(crate) seconds: f64,
    pub(crate) usage: Usage,
    pub(crate) models: BTreeMap<String, Stats>,
    /// The tokens that the steps had room for.
    pub(crate) batch_room: u64,
    /// The tokens computed for each arm's searches that ended.
    pub(crate) computed: BTreeMap<String, u64>,
}

impl Progress {
    pub(crate) fn add(&mut self, other: &Self) {
        self.seconds += other.seconds;
        self.usage += other.usage;
        self.batch_room += other.batch_room;
        other.models.iter().for_each(|(name, stats)| *self.models.entry(name.clone()).or_default() += *stats);
        other.computed.iter().for_each(|(name, tokens)| *self.computed.entry(name.clone()).or_default() += tokens);
    }

    /// What these totals have grown by since `earlier`.
    pub(crate) fn since(mut self, earlier: &Self) -> Self {
        (self.usage, self.batch_room) = (self.usage - earlier.usage, self.batch_room - earlier.batch_room);
        for (name, stats) in &mut self.models {
            *stats = *stats - earlier.models.get(name).copied().unwrap_or_default();
        }
        self
    }
}
