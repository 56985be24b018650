//! A run's row for one search.

use std::collections::BTreeMap;

use branchwise_lm::Usage;
use branchwise_task::{CandidateRecord, Graded};
use serde::{Deserialize, Serialize};

use crate::info::Key;

/// One search: a line of `results.jsonl`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Row {
    /// The arm's name.
    pub arm: String,
    /// The problem's name.
    pub problem: String,
    /// The run's seed.
    pub seed: u64,
    /// The verdict of a checker that the search could not consult.
    pub solved: bool,
    /// Why the search ended, or `error`.
    pub stop: String,
    /// What went wrong, in the search if `stop` is `error`, and otherwise in grading it.
    pub error: Option<String>,
    /// The answer's actions.
    pub plan: Vec<String>,
    /// The answer as text, if the task has such answers.
    pub answer: Option<String>,
    /// The answer's reward. JSON has null for minus infinity.
    #[serde(deserialize_with = "or_minus_infinity")]
    pub reward: f64,
    /// The paths that were finished.
    pub candidates: u64,
    /// Those that would have solved the problem.
    pub candidates_right: u64,
    /// The iterations made.
    pub iterations: usize,
    /// The states whose actions were listed.
    pub expansions: usize,
    /// The length of every sequence that it sent or got, summed.
    pub tokens_requested: u64,
    /// Its cost: the nodes in the prefix tree of those sequences.
    pub tokens_distinct: u64,
    /// The tokens in its completions.
    pub tokens_generated: u64,
    /// From its start to its end, while it shared the engine with other searches.
    pub seconds: f64,
    /// The hidden tests that the answer fails, in SWE-bench.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_tests: Vec<String>,
    /// The problem is from a bundled sample, and not from the benchmark whose name its task has.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sample: bool,
    /// The task's own counts.
    #[serde(flatten)]
    pub counts: BTreeMap<String, u64>,
}

fn or_minus_infinity<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(f64::NEG_INFINITY))
}

impl Row {
    pub(crate) fn key(&self) -> Key {
        Key { arm: self.arm.clone(), problem: self.problem.clone(), seed: self.seed }
    }

    pub(crate) fn count_candidates(&mut self, candidates: &[CandidateRecord]) {
        self.candidates = candidates.iter().map(|path| u64::from(path.votes)).sum();
        self.candidates_right = candidates.iter().filter(|path| path.right).map(|path| u64::from(path.votes)).sum();
    }

    pub(crate) fn fill(&mut self, outcome: Result<&Graded, String>, usage: Usage) {
        self.tokens_requested = usage.tokens_requested;
        self.tokens_distinct = usage.tokens_distinct;
        self.tokens_generated = usage.tokens_generated;
        match outcome {
            Ok(graded) => {
                self.stop = serde_json::json!(graded.stop).as_str().unwrap_or_default().into();
                self.solved = graded.solved;
                self.error.clone_from(&graded.error);
                self.plan.clone_from(&graded.plan);
                self.answer.clone_from(&graded.answer);
                self.reward = graded.reward;
                self.count_candidates(&graded.tree.candidates);
                self.iterations = graded.iterations;
                self.expansions = graded.expansions;
                self.counts.clone_from(&graded.counts);
                self.failed_tests.clone_from(&graded.failed_tests);
            }
            Err(error) => {
                self.stop = "error".into();
                self.error = Some(error);
            }
        }
    }
}
