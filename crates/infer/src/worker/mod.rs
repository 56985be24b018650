//! The thread that owns the model. Each turn it takes requests in, plans a step, runs it and hands
//! the answers out.
//!
//! A GPU computes while this thread goes on. So a step's questions, with their grammar masks, are made
//! during its forward pass, and the next step is planned before this one's tokens are known.

mod answers;
mod jobs;
mod planning;
mod runner;
mod state;

use self::state::check_fit;
pub(crate) use self::state::{Options, Worker};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use branchwise_lm::{Result, Stats};
use branchwise_schedule::{Drafter, Limits, Scheduler, SequenceId};
use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tch::TchError;

pub(crate) use self::jobs::{Computed, Job, Message, Status};
use self::planning::Planned;
use self::runner::Runner;
use crate::device::{Tuning, guarded};
use crate::memo::Memo;
use crate::model::Transformer;

impl Worker {
    /// The model must have a pool of `cache_tokens`.
    pub(crate) fn new(model: Transformer, cache_tokens: usize, options: Options, status: Arc<Mutex<Status>>) -> Self {
        let limits = Limits { cache_tokens: 0, batch_tokens: options.tuning.batch_tokens, sequences: 0 };
        let mut worker = Self {
            runner: Runner::new(model),
            scheduler: Scheduler::new(limits),
            options,
            limits,
            jobs: FxHashMap::default(),
            memo: Memo::default(),
            drafter: Drafter::default(),
            undrafted: Vec::new(),
            started_ahead: None,
            held: VecDeque::new(),
            resize: None,
            is_closed: false,
            stats: Stats::default(),
            status,
            outbox: Vec::new(),
        };
        worker.restart(cache_tokens);
        worker
    }

    /// Works until it is closed. A step that fails takes its requests with it, and nothing else.
    pub(crate) fn run(&mut self, inbox: &Receiver<Message>) {
        let mut has_answered = false;
        loop {
            if self.started_ahead.is_none() {
                self.receive(inbox, has_answered);
            }
            if self.is_closed {
                return;
            }
            if self.started_ahead.is_none() {
                if let Some((bytes, _done)) = self.resize.take() {
                    self.resize_cache(bytes);
                    continue;
                }
                if self.jobs.is_empty() && !self.held.is_empty() {
                    self.replace_weights();
                    continue;
                }
            }
            let started = Instant::now();
            if let Err(error) = guarded(|| self.step(inbox)).flatten() {
                self.give_up_all(&error);
            }
            self.stats.busy_seconds += started.elapsed().as_secs_f64();
            has_answered = !self.outbox.is_empty();
            self.publish();
        }
    }

    fn step(&mut self, inbox: &Receiver<Message>) -> Result<(), TchError> {
        let ready = match self.started_ahead.take() {
            Some(ready) => ready,
            None => {
                self.drop_abandoned();
                let planned = self.plan();
                self.start(planned)?
            }
        };
        let questions = self.ask(ready);
        let reading = self.runner.read(&questions.queries)?;
        let mut ahead = None;
        if self.options.tuning.asynchronous {
            inbox.try_iter().take(inbox.len()).for_each(|message| self.handle(message));
            ahead = self.plan_ahead(&questions);
        }
        let answers = self.collect(questions, reading.wait()?);
        let mut filled = Default::default();
        if let Some(mut planned) = ahead {
            filled = self.fill_blanks(&mut planned, &answers);
            self.started_ahead = Some(self.start(planned)?);
        }
        self.hand_out(answers, &filled);
        Ok(())
    }

    /// Starts a forward pass, and returns the sequences that it makes ready.
    fn start(&mut self, Planned { step, plan, .. }: Planned) -> Result<Vec<SequenceId>, TchError> {
        self.memo.forget(&step.batch.slots);
        self.runner.forward(&step.batch, plan)?;
        self.scheduler.set_batch_tokens(self.runner.most_rows.min(self.limits.batch_tokens));
        self.stats.steps += u64::from(!step.batch.tokens.is_empty());
        Ok(step.ready)
    }

    /// Takes in what has arrived, and waits if there is no work.
    fn receive(&mut self, inbox: &Receiver<Message>, mut expects_more: bool) {
        let Tuning { linger, linger_limit, asynchronous, .. } = self.options.tuning;
        // A card with work at hand does not wait: what comes later joins the next step.
        let may_linger = !asynchronous || self.jobs.is_empty();
        let mut since = Instant::now();
        while !self.is_closed && self.resize.is_none() {
            let message = if let Ok(message) = inbox.try_recv() {
                message
            } else if self.jobs.is_empty() && self.held.is_empty() {
                let message = inbox.recv().unwrap_or(Message::Close);
                since = Instant::now();
                message
            } else if may_linger
                && expects_more
                && since.elapsed() < linger_limit
                && !self.scheduler.next_batch_is_full()
                && let Ok(message) = inbox.recv_timeout(linger)
            {
                message
            } else {
                return;
            };
            self.handle(message);
            expects_more = true;
        }
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Replace(..) => self.held.push_back(message),
            Message::Jobs(..) if !self.held.is_empty() => self.held.push_back(message),
            Message::Jobs(jobs, client) => jobs.into_iter().for_each(|job| self.submit(job, client)),
            Message::ClearCache(_done) => {
                self.scheduler.clear_cache();
                self.drafter = Drafter::default();
            }
            Message::Drafting(drafting) => self.options.drafting = drafting,
            Message::Resize(bytes, done) => self.resize = Some((bytes, done)),
            Message::Close => self.is_closed = true,
        }
    }

    /// With no job in flight, carries out the replacement that waits, and takes in what came after it.
    fn replace_weights(&mut self) {
        let mut held = std::mem::take(&mut self.held);
        if let Some(Message::Replace(replacement, done)) = held.pop_front() {
            self.drafter = Drafter::default();
            let mut in_use = self.status.lock().weights.clone();
            // The pool lends its memory to the new weights.
            self.runner.make_pool(0);
            let outcome = replacement.apply(&mut self.runner.model.network, &mut in_use);
            self.status.lock().weights = in_use;
            let tokens = self.runner.make_pool(self.limits.cache_tokens);
            self.restart(tokens);
            let _ = done.send(outcome);
        }
        held.into_iter().for_each(|message| self.handle(message));
    }

    fn resize_cache(&mut self, bytes: u64) {
        let tokens = self.runner.make_pool(self.runner.model.cost.tokens_within(bytes));
        let before = self.limits.cache_tokens;
        if tokens < before {
            tracing::info!("a KV cache goes from {before} to {tokens} tokens, as another model comes to its card");
        }
        self.restart(tokens);
        self.publish();
    }

    /// Goes on with an empty pool of this size. The jobs in flight are computed again.
    fn restart(&mut self, cache_tokens: usize) {
        let cost = self.runner.model.cost;
        self.limits.cache_tokens = cache_tokens;
        self.limits.sequences = self.options.tuning.sequences.min(cost.most_sequences(cache_tokens));
        self.memo = Memo::default();
        for (id, length) in self.scheduler.restart(self.limits) {
            if let Err(error) = check_fit(length, self.limits) {
                self.fail(id, error);
            }
        }
        let mut status = self.status.lock();
        status.cache_tokens = cache_tokens;
        status.cache_bytes = cost.bytes(cache_tokens);
    }

    fn submit(&mut self, mut job: Job, client: Option<u64>) {
        let mut tokens = match &mut job {
            Job::Read { tokens, .. } => std::mem::take(tokens),
            Job::Generate { generation, .. } => generation.tokens.clone(),
        };
        self.stats.tokens_requested += tokens.len() as u64;
        tokens = self.options.marked(tokens.len(), tokens);
        if let Job::Read { questions, .. } = &job {
            tokens.truncate(questions.last().map_or(0, |last| last.0 + 1));
        }
        if let Err(error) = check_fit(tokens.len(), self.limits) {
            return job.fail(error);
        }
        let id = self.scheduler.submit_for(client, tokens);
        self.undrafted.extend(matches!(job, Job::Generate { .. }).then_some(id));
        self.jobs.insert(id, job);
    }

    fn drop_abandoned(&mut self) {
        for (id, _) in self.jobs.extract_if(|_, job| job.is_abandoned()) {
            self.scheduler.remove(id);
        }
    }

    /// After a step has failed, the cache counts tokens as computed that are not, so it is emptied too.
    fn give_up_all(&mut self, cause: &TchError) {
        let error = runner::failure(cause);
        for id in self.jobs.keys().copied().collect::<Vec<_>>() {
            self.fail(id, error.clone());
        }
        self.started_ahead = None;
        self.restart(self.limits.cache_tokens);
        self.runner.model.free_buffers();
    }

    fn publish(&mut self) {
        let counters = self.scheduler.counters();
        let work = self.runner.model.work();
        self.stats.tokens_evicted = counters.evicted_tokens;
        self.stats.preemptions = counters.preemptions;
        self.stats.in_flight = counters.sequences as u64;
        self.stats.tokens_computed = work.tokens;
        self.stats.flops = work.flops;
        self.stats.bytes_read = work.bytes_read;
        self.stats.keys_copied = work.keys_copied;
        self.stats.kernel_launches = work.launches;
        self.stats.device_waits = work.waits;
        let mut status = self.status.lock();
        status.stats = self.stats;
        status.needed_cache_bytes = self.runner.model.cost.bytes(self.scheduler.longest());
        drop(status);
        self.outbox.drain(..).for_each(|send| send());
    }
}
