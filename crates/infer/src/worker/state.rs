//! What the worker holds.

use super::jobs::{Job, Message, Status};
use super::runner::Runner;
use crate::device::Tuning;
use crate::memo::Memo;
use crate::model::LONG;
use branchwise_lm::{Error, Result, Stats, Token};
use branchwise_schedule::{Drafter, Limits, Scheduler, SequenceId};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::{Arc, mpsc};

pub(crate) struct Options {
    pub(crate) drafting: bool,
    /// Whether the device computes nothing, so that its answers mean nothing.
    pub(crate) is_hollow: bool,
    pub(crate) tuning: Tuning,
    /// See [`ModelSpec::long_beyond`](crate::families::ModelSpec::long_beyond).
    pub(crate) long_beyond: Option<usize>,
}

impl Options {
    pub(super) fn is_long(&self, length: usize) -> bool {
        self.long_beyond.is_some_and(|beyond| length > beyond)
    }

    /// Some tokens of a sequence of this length, as the scheduler gets them.
    pub(super) fn marked(&self, length: usize, mut tokens: Vec<Token>) -> Vec<Token> {
        if self.is_long(length) {
            tokens.iter_mut().for_each(|token| *token |= LONG);
        }
        tokens
    }
}

pub(crate) struct Worker {
    pub(super) runner: Runner,
    pub(super) options: Options,
    pub(super) limits: Limits,
    pub(super) scheduler: Scheduler,
    pub(super) jobs: FxHashMap<SequenceId, Job>,
    pub(super) memo: Memo,
    pub(super) drafter: Drafter,
    /// The generations that are new or have grown since the last step was planned.
    pub(super) undrafted: Vec<SequenceId>,
    /// If a forward pass was started ahead, the sequences that it makes ready.
    pub(super) started_ahead: Option<Vec<SequenceId>>,
    /// A replacement of the weights that waits for the jobs in flight, and the messages that came after it.
    pub(super) held: VecDeque<Message>,
    /// The bytes that the cache is to have once the running step has ended, and who waits for that.
    pub(super) resize: Option<(u64, mpsc::Sender<()>)>,
    pub(super) is_closed: bool,
    pub(super) stats: Stats,
    pub(super) status: Arc<Mutex<Status>>,
    /// Replies that wait until the statistics that count them are visible.
    pub(super) outbox: Vec<Box<dyn FnOnce()>>,
}

impl Worker {
    pub(super) fn fail(&mut self, id: SequenceId, error: Error) {
        self.scheduler.remove(id);
        if let Some(job) = self.jobs.remove(&id) {
            job.fail(error);
        }
    }
}

pub(super) fn check_fit(tokens: usize, Limits { cache_tokens, .. }: Limits) -> Result<()> {
    if tokens <= cache_tokens {
        return Ok(());
    }
    Err(Error::Request(format!(
        "the request needs {tokens} tokens in the KV cache, which holds {cache_tokens}: raise kv_cache"
    )))
}
