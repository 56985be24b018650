//! A run's row for one search.

use std::collections::BTreeMap;

use branchwise_lm::Usage;
use branchwise_task::{CandidateRecord, Graded, SCORE, Scores, main_score};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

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
    #[serde(flatten, deserialize_with = "whole_numbers")]
    pub counts: BTreeMap<String, u64>,
    /// The checker's scores. They are told from the counts by their decimal points.
    #[serde(flatten, deserialize_with = "real_numbers")]
    pub scores: Scores,
}

fn whole_numbers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, u64>, D::Error> {
    let fields = BTreeMap::<String, Value>::deserialize(deserializer)?;
    Ok(fields.into_iter().filter_map(|(name, value)| Some((name, value.as_u64()?))).collect())
}

fn real_numbers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Scores, D::Error> {
    let mut fields = BTreeMap::<String, Value>::deserialize(deserializer)?;
    fields.retain(|name, value| name == SCORE || !value.is_u64());
    Ok(fields.into_iter().filter_map(|(name, value)| Some((name, value.as_f64()?))).collect())
}

fn or_minus_infinity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(f64::NEG_INFINITY))
}

impl Row {
    pub(crate) fn key(&self) -> Key {
        Key { arm: self.arm.clone(), problem: self.problem.clone(), seed: self.seed }
    }

    /// Its main score. A search or a checker that failed has none, and never a zero.
    pub(crate) fn score(&self) -> Option<f64> {
        self.error.is_none().then(|| main_score(&self.scores, self.solved))
    }

    /// A score that is named as one of the row's own fields is kept as `score_NAME`.
    pub(crate) fn set_scores(&mut self, scores: &Scores) {
        let every_field = Self { sample: true, failed_tests: vec![String::new()], ..Self::default() };
        let fields = serde_json::json!(every_field);
        let is_taken = |name: &String| fields.get(name).is_some() || self.counts.contains_key(name);
        let named = |(name, &value): (&String, &f64)| {
            (if is_taken(name) { format!("{SCORE}_{name}") } else { name.clone() }, value)
        };
        self.scores = scores.iter().map(named).collect();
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
                self.set_scores(&graded.scores);
                self.failed_tests.clone_from(&graded.failed_tests);
            }
            Err(error) => {
                self.stop = "error".into();
                self.error = Some(error);
            }
        }
    }
}
