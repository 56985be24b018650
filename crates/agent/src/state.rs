//! Where an agent stands at one node.

use std::sync::Arc;

use branchwise_input::digest;

use crate::{Environment, Place, Question, ToolCall, Turn, Verdict};

/// What became of a proposed call.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    Made,
    /// It was made on a copy's own chance, so the real call may give something else.
    Imagined,
    /// The user did not approve it.
    Declined,
    /// It broke a rule, waits for approval, or only ends the run.
    NotMade,
}

/// A step on the way to a state.
#[derive(Debug)]
pub(crate) struct Past {
    pub(crate) turn: Turn,
    pub(crate) fate: Fate,
    /// Where it was taken.
    pub(crate) place: Place,
}

/// Whether two answers vote together.
pub(crate) fn are_alike(first: &str, second: &str) -> bool {
    first.trim().to_lowercase() == second.trim().to_lowercase()
}

/// Why a path ends short of the goal.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Halt {
    /// Its last call is irreversible, and has not run.
    Waiting,
    /// It has answered, or says that its part is over, or the environment has ended the episode.
    Finished,
    /// A worker has a question that nobody answered.
    Asking(Question),
    Repeating,
}

/// The environment and the history at one node.
#[derive(Debug, Clone)]
pub struct State {
    pub(crate) place: Place,
    pub(crate) verdict: Arc<Verdict>,
    pub(crate) history: Vec<Arc<Past>>,
    /// How often this path has repeated an action or come back to a place.
    pub(crate) repeats: usize,
    /// Its steps that drew from the episode's own chance.
    pub(crate) draws: usize,
    pub(crate) halt: Option<Halt>,
    pub(crate) answer: Option<String>,
    /// What a judge thinks of that answer, or of a call that waits, from 0 to 1.
    pub(crate) approval: Option<f64>,
    /// The tools that it has found in the catalogue.
    pub(crate) found_tools: Vec<String>,
    /// The calls of a planned program that are still to be made.
    pub(crate) pending: Vec<ToolCall>,
}

impl State {
    pub(crate) fn new(place: Place, verdict: Arc<Verdict>) -> Self {
        Self {
            place,
            verdict,
            history: Vec::new(),
            repeats: 0,
            draws: 0,
            halt: None,
            answer: None,
            approval: None,
            found_tools: Vec::new(),
            pending: Vec::new(),
        }
    }

    /// Where the environment stands.
    pub fn place(&self) -> &Place {
        &self.place
    }

    /// The place before each step, and then its own.
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.history.iter().map(|step| &step.place).chain([&self.place])
    }

    /// What the agent has answered, if it has.
    pub fn answer(&self) -> Option<&str> {
        self.answer.as_deref()
    }

    /// What it hands in as an answer: the place, if that is one, or else what the agent said.
    pub(crate) fn answer_in(&self, environment: &dyn Environment) -> Option<String> {
        environment.answer(&self.place).or_else(|| self.answer.clone())
    }

    /// What the agent knows of its progress.
    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    /// The steps that led here.
    pub fn turns(&self) -> impl DoubleEndedIterator<Item = &Turn> {
        self.history.iter().map(|step| &step.turn)
    }

    /// The state after a turn that changed nothing.
    pub(crate) fn after(&self, call: ToolCall, result: String, fate: Fate) -> Self {
        let turn = Turn { call, result, executed: matches!(fate, Fate::Made | Fate::Imagined) };
        let mut next = Self { halt: None, approval: None, ..self.clone() };
        next.history.push(Arc::new(Past { turn, fate, place: self.place.clone() }));
        next
    }

    /// The position of its first step whose result is only imagined.
    pub(crate) fn first_imagined(&self) -> Option<usize> {
        self.history.iter().position(|step| step.fate == Fate::Imagined)
    }

    /// Whether one of its steps was taken at this place.
    pub(crate) fn has_been_at(&self, place: &Place) -> bool {
        self.history.iter().any(|step| step.place.digest() == place.digest())
    }

    /// The same for the same place and the same calls, in any process.
    pub(crate) fn digest(&self) -> String {
        digest(self.turns().map(|turn| turn.call.to_string()).chain([self.place.digest().into()]).collect::<String>())
    }

    /// A state from before a real draw is no longer to be had.
    pub(crate) fn is_better_than(&self, other: &Self) -> bool {
        let rank = |state: &Self| (state.draws, state.verdict.passed, state.verdict.progress);
        rank(self) > rank(other)
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.turns().next_back() {
            Some(turn) if self.verdict.output.is_empty() => f.write_str(&turn.result),
            _ => f.write_str(&self.verdict.output),
        }
    }
}
