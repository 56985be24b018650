//! What one agent, or one worker, is after, and where it ended.

use futures::future::BoxFuture;

use crate::asker::Account;
use crate::budget::Budget;
use crate::harness::Harness;
use crate::role::Role;
use crate::{Question, QuestionKind, Result, State, Stop};

/// What one agent, or one worker, is after.
pub(crate) struct Assignment<'a> {
    /// Distinct within a run.
    pub(crate) name: &'a str,
    pub(crate) goal: &'a str,
    /// What other workers did before it.
    pub(crate) earlier: &'a str,
    pub(crate) role: &'a Role,
    pub(crate) budget: &'a Budget<'a>,
    /// The search within which it runs, if it does.
    pub(crate) within: Option<Within<'a>>,
}

/// What a worker takes over from its supervisor's search.
#[derive(Clone, Copy)]
pub(crate) struct Within<'a> {
    pub(crate) account: &'a Account,
    /// Whether that search may take the worker's steps back.
    pub(crate) imagines: bool,
}

/// Carries an assignment out from a state. A supervisor's step is given this, to do the same for a worker.
pub(crate) type Pursue = for<'a> fn(&'a Harness, &'a Assignment<'a>, State) -> BoxFuture<'a, Result<Reached>>;

/// Where an assignment ended.
pub(crate) struct Reached {
    pub(crate) state: State,
    pub(crate) stop: Stop,
    pub(crate) question: Option<Question>,
}

impl Reached {
    pub(crate) fn asking(state: State, question: Question) -> Self {
        let stop = if question.kind == QuestionKind::Outcome { Stop::UnknownOutcome } else { Stop::NeedsApproval };
        Self { state, stop, question: Some(question) }
    }
}
