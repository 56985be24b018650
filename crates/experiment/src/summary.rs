//! `summary.json`.

use std::collections::BTreeMap;

use branchwise_lm::{Stats, Usage};
use serde::{Deserialize, Serialize};

use crate::info::ArmInfo;
use crate::{ArmSummary, Difference, Progress, Row, RunInfo, statistics};

/// `summary.json`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The arms, in the order of the experiment.
    pub arms: Vec<ArmSummary>,
    /// Each arm against each one before it.
    pub differences: Vec<Difference>,
    /// All models together.
    pub engine: EngineSummary,
    /// The time that the searches took, without loading, summed over restarts and shards.
    pub seconds: f64,
    /// The problems are a bundled sample, and not the benchmark whose name the task has.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sample: bool,
}

impl Summary {
    pub(crate) fn new(info: &RunInfo, rows: &[Row], progress: &[Progress]) -> Self {
        let mut total = Progress::default();
        progress.iter().for_each(|sample| total.add(sample));
        let start = |arm: &ArmInfo| {
            let mut summary = ArmSummary { name: arm.name.clone(), given: arm.given.clone(), ..ArmSummary::default() };
            summary.usage.tokens_computed = total.computed.get(&arm.name).copied().unwrap_or(0);
            summary
        };
        let mut arms: Vec<_> = info.arms.iter().map(start).collect();
        let differences = statistics::estimate(&mut arms, rows);
        Self {
            arms,
            differences,
            engine: EngineSummary { usage: total.usage, models: total.models },
            seconds: total.seconds,
            sample: info.is_sample,
        }
    }
}

/// What the models did in a run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EngineSummary {
    /// The run's tokens. `tokens_distinct` counts the prefix tree of all its requests together.
    #[serde(flatten)]
    pub usage: Usage,
    /// Each model's own statistics.
    pub models: BTreeMap<String, Stats>,
}
