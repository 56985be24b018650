//! What callers send to the worker, and what they can see of it.

use branchwise_lm::{Error, Result, Stats, Tally, Token};
use tokio::sync::oneshot;

use crate::generation::Generation;
use crate::model::{Answer, Ask};
use crate::replace::{Replacement, WeightsInUse};

pub(crate) enum Message {
    /// With their client, if they have one.
    Jobs(Vec<Job>, Option<u64>),
    ClearCache(std::sync::mpsc::Sender<()>),
    Drafting(bool),
    Replace(Replacement, std::sync::mpsc::Sender<Result<()>>),
    /// Gives the cache at most so many bytes. The sender is dropped when that is done.
    Resize(u64, std::sync::mpsc::Sender<()>),
    Close,
}

/// A result, with what was computed for it.
pub(crate) type Reply<T> = oneshot::Sender<Result<(T, Computed)>>;

/// The tokens that a job was the first to need.
#[derive(Default)]
pub(crate) struct Computed {
    pub(crate) tokens: usize,
    /// The position of the first of them.
    pub(crate) first: Option<usize>,
}

impl Computed {
    pub(crate) fn record(self, tally: &Tally, tokens: &[Token], generated: usize) {
        tally.record(tokens, generated, self.tokens);
        self.first.inspect(|&position| tally.record_cache_miss(position));
    }
}

pub(crate) enum Job {
    /// Questions about fixed tokens, by ascending position.
    Read {
        tokens: Vec<Token>,
        questions: Vec<(usize, Ask)>,
        reply: Reply<Vec<Answer>>,
    },
    Generate {
        generation: Box<Generation>,
        reply: Reply<Box<Generation>>,
    },
}

impl Job {
    pub(super) fn is_abandoned(&self) -> bool {
        match self {
            Self::Read { reply, .. } => reply.is_closed(),
            Self::Generate { reply, .. } => reply.is_closed(),
        }
    }

    pub(super) fn fail(self, error: Error) {
        match self {
            Self::Read { reply, .. } => drop(reply.send(Err(error))),
            Self::Generate { reply, .. } => drop(reply.send(Err(error))),
        }
    }
}

/// What callers can see of the worker.
#[derive(Default)]
pub(crate) struct Status {
    pub(crate) stats: Stats,
    pub(crate) weights: WeightsInUse,
    pub(crate) cache_tokens: usize,
    pub(crate) cache_bytes: u64,
    /// What the longest sequence in flight needs of that.
    pub(crate) needed_cache_bytes: u64,
    /// Why the worker ended, if not by being closed.
    pub(crate) failure: Option<String>,
}
