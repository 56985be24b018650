//! How a run of an agent ended.

use std::collections::BTreeMap;
use std::path::PathBuf;

use branchwise_lm::Meter;
use serde::{Deserialize, Serialize};

use crate::{Question, State, Turn};

/// Why an agent stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// The verifier passed.
    Verified,
    /// There is no verifier, and the agent has ended by itself. Nothing has checked its answer.
    Answered,
    /// The verifier passes before any change, so it says nothing of the goal. Nothing was tried.
    AlreadyPassing,
    /// The budget of steps was spent.
    Steps,
    /// The budget of tokens was spent.
    Tokens,
    /// The budget of time was spent.
    Seconds,
    /// Its last path kept repeating itself.
    Cycle,
    /// Its attempts, its iterations or its plans were used up.
    Exhausted,
    /// An irreversible call or a plan waits for approval.
    NeedsApproval,
    /// It was killed during an irreversible call, and only the user can tell whether that took effect.
    UnknownOutcome,
}

/// One of a run's searches, for a report.
#[non_exhaustive]
pub struct Trace {
    /// Which attempt, or which step of a plan.
    pub name: String,
    /// Its tree, in which an action is the model's reply.
    pub search: branchwise_search::Outcome<State, String>,
    /// The number under which its root's requests are filed.
    pub first_node: usize,
    /// Its cost, with its prompts and replies.
    pub meter: Meter,
}

/// One step of a plan.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Subtask {
    /// What to do.
    pub goal: String,
    /// The numbers, from 1, of the earlier steps that must be over first.
    pub after: Vec<usize>,
}

/// How a run ended, and its best state.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// Why it stopped.
    pub stop: Stop,
    /// What it answered, if there is no verifier.
    #[serde(default)]
    pub answer: Option<String>,
    /// What the best state changes, as a unified diff.
    pub diff: String,
    /// What it deletes.
    #[serde(default)]
    pub deleted: Vec<String>,
    /// Whether that has been written to the real thing.
    pub applied: bool,
    /// What the verifier said of the best state.
    pub verifier_output: String,
    /// The steps that lead to it.
    pub turns: Vec<Turn>,
    /// The steps taken on all branches.
    pub steps: usize,
    /// Those of them that were refused before anything ran.
    pub refused: usize,
    /// The distinct tokens of its searches.
    pub tokens_distinct: u64,
    /// What the model drew from its failures.
    pub reflections: Vec<String>,
    /// Each plan that was made.
    pub plans: Vec<Vec<Subtask>>,
    /// How often each tool was followed by each other one.
    pub transitions: BTreeMap<String, BTreeMap<String, usize>>,
    /// Fused tools that would have saved at least three steps.
    pub suggested_tools: Vec<String>,
    /// What it waits for, if it stopped to ask.
    pub question: Option<Question>,
    /// The folder of its journal. It is empty if the run kept none.
    pub folder: PathBuf,
}
