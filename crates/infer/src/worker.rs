//! The thread that owns the model. Each turn it takes requests in, plans a step, runs it and hands
//! the answers out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use branchwise_lm::{Error, Result, Stats, Token};
use branchwise_schedule::{Batch, Drafter, Limits, Scheduler, SequenceId};
use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tch::TchError;
use tokio::sync::oneshot;

use crate::generation::Generation;
use crate::memo::Memo;
use crate::model::{Answer, Ask, Query, Transformer};

/// Requests come in bursts: a node's siblings, or the follow-ups to a step's answers. An unfilled
/// step waits for the burst to pause this long, and at most `LINGER_LIMIT`.
const LINGER: Duration = Duration::from_micros(400);
const LINGER_LIMIT: Duration = Duration::from_millis(4);

pub(crate) enum Message {
    Jobs(Vec<Job>),
    ClearCache(std::sync::mpsc::Sender<()>),
    Drafting(bool),
    Close,
}

/// A result, with the number of tokens that were computed for it.
pub(crate) type Reply<T> = oneshot::Sender<Result<(T, usize)>>;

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
    fn is_abandoned(&self) -> bool {
        match self {
            Self::Read { reply, .. } => reply.is_closed(),
            Self::Generate { reply, .. } => reply.is_closed(),
        }
    }

    fn fail(self, error: Error) {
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
    /// Why the worker ended, if not by being closed.
    pub(crate) failure: Option<String>,
}

pub(crate) struct Options {
    pub(crate) limits: Limits,
    pub(crate) drafting: bool,
    /// A step with fewer rows than this is filled up with drafts.
    pub(crate) draft_rows: usize,
    /// Plan a full step while the device is still running the one before.
    pub(crate) plan_ahead: bool,
}

/// A planned step.
struct Prepared {
    batch: Batch,
    queries: Vec<Query>,
    /// For each ready sequence, its remembered answers; the gaps are in `queries`, in order.
    readers: Vec<(SequenceId, Vec<Option<Answer>>)>,
}

pub(crate) struct Worker {
    model: Transformer,
    options: Options,
    scheduler: Scheduler,
    jobs: FxHashMap<SequenceId, Job>,
    memo: Memo,
    drafter: Drafter,
    /// The generations that are new or have grown since the last step was planned.
    undrafted: Vec<SequenceId>,
    stats: Stats,
    status: Arc<Mutex<Status>>,
    /// Replies that wait until the statistics that count them are visible.
    outbox: Vec<Box<dyn FnOnce()>>,
}

impl Worker {
    pub(crate) fn new(model: Transformer, options: Options, status: Arc<Mutex<Status>>) -> Self {
        let (jobs, memo, drafter, undrafted, stats, outbox) = Default::default();
        Self {
            model,
            scheduler: Scheduler::new(options.limits),
            options,
            jobs,
            memo,
            drafter,
            undrafted,
            stats,
            status,
            outbox,
        }
    }

    /// Works until it is closed, or until the device fails.
    pub(crate) fn run(&mut self, inbox: &Receiver<Message>) -> Result<(), TchError> {
        let mut ahead: Option<Prepared> = None;
        let mut answered = false;
        while ahead.is_some() || self.receive(inbox, answered) {
            let started = Instant::now();
            let step = ahead.take().unwrap_or_else(|| self.prepare());
            let pending = self.model.launch(&step.batch, &step.queries)?;
            self.stats.steps += u64::from(!step.batch.tokens.is_empty());
            self.stats.tokens_computed += step.batch.tokens.len() as u64;
            self.stats.flops += self.model.flops(&step.batch, pending.positions);
            if self.options.plan_ahead && inbox.is_empty() && self.next_batch_is_full() {
                ahead = Some(self.prepare());
            }
            let answers = pending.wait()?;
            for (query, answer) in step.queries.iter().zip(&answers) {
                self.memo.note(query, answer);
            }
            if let Some(next) = &ahead {
                self.memo.forget(&next.batch.slots);
            }
            self.hand_out(step.readers, answers);
            self.stats.busy_seconds += started.elapsed().as_secs_f64();
            answered = !self.outbox.is_empty();
            self.publish();
        }
        Ok(())
    }

    /// Takes in what has arrived, and waits if there is no work. Returns false when it is time to stop.
    fn receive(&mut self, inbox: &Receiver<Message>, mut expect_more: bool) -> bool {
        let mut since = Instant::now();
        loop {
            let message = if let Ok(message) = inbox.try_recv() {
                message
            } else if self.jobs.is_empty() {
                let message = inbox.recv().unwrap_or(Message::Close);
                since = Instant::now();
                message
            } else if expect_more
                && since.elapsed() < LINGER_LIMIT
                && !self.next_batch_is_full()
                && let Ok(message) = inbox.recv_timeout(LINGER)
            {
                message
            } else {
                return true;
            };
            match message {
                Message::Jobs(jobs) => jobs.into_iter().for_each(|job| self.submit(job)),
                Message::ClearCache(_done) => {
                    self.scheduler.clear_cache();
                    self.drafter = Drafter::default();
                }
                Message::Drafting(drafting) => self.options.drafting = drafting,
                Message::Close => return false,
            }
            expect_more = true;
        }
    }

    fn submit(&mut self, mut job: Job) {
        let tokens = match &mut job {
            Job::Read { tokens, .. } => std::mem::take(tokens),
            Job::Generate { generation, .. } => generation.tokens.clone(),
        };
        self.stats.tokens_requested += tokens.len() as u64;
        let needed = match &job {
            Job::Read { questions, .. } => questions.last().map_or(0, |last| last.0 + 1),
            Job::Generate { .. } => tokens.len(),
        };
        if let Err(error) = check_fit(needed, self.options.limits) {
            return job.fail(error);
        }
        let id = self.scheduler.submit(tokens[..needed].to_vec());
        self.undrafted.extend(matches!(job, Job::Generate { .. }).then_some(id));
        self.jobs.insert(id, job);
    }

    /// Fills a small step up with drafts. A step that needs no forward pass is left without one.
    fn draft(&mut self) {
        let ids = std::mem::take(&mut self.undrafted);
        self.scheduler.admit();
        let rows = self.scheduler.counters().uncomputed_tokens;
        if !self.options.drafting || rows == 0 {
            return;
        }
        let share = self.options.draft_rows.saturating_sub(rows) / ids.len().max(1);
        for id in ids {
            let Some(Job::Generate { generation, .. }) = self.jobs.get_mut(&id) else { continue };
            let length = generation.tokens.len();
            match generation.guess(&self.drafter, share.min(self.options.limits.cache_tokens - length)) {
                Ok(draft) => {
                    self.stats.tokens_drafted += draft.len() as u64;
                    self.scheduler.rewrite(id, length, draft);
                }
                Err(error) => self.fail(id, error),
            }
        }
    }

    fn next_batch_is_full(&mut self) -> bool {
        self.scheduler.admit();
        self.scheduler.counters().uncomputed_tokens >= self.options.limits.batch_tokens
    }

    fn prepare(&mut self) -> Prepared {
        for (id, _) in self.jobs.extract_if(|_, job| job.is_abandoned()) {
            self.scheduler.remove(id);
        }
        self.draft();
        let step = self.scheduler.plan();
        self.memo.forget(&step.batch.slots);
        let (mut queries, mut readers) = (Vec::new(), Vec::new());
        for id in step.ready {
            let questions = match self.jobs.get_mut(&id).expect("every sequence has a job") {
                Job::Read { questions, .. } => Ok(std::mem::take(questions)),
                Job::Generate { generation, .. } => generation.questions(),
            };
            let Ok(questions) = questions.map_err(|error| self.fail(id, error)) else { continue };
            let first = questions.first().map_or(0, |question| question.0);
            let slots = self.scheduler.slots(id, first).expect("a ready sequence is in the cache");
            let known = questions.into_iter().map(|(position, ask)| {
                let query = Query { slot: slots[position - first], ask };
                let answer = self.memo.recall(&query);
                queries.extend(answer.is_none().then_some(query));
                answer
            });
            readers.push((id, known.collect()));
        }
        Prepared { batch: step.batch, queries, readers }
    }

    fn hand_out(&mut self, readers: Vec<(SequenceId, Vec<Option<Answer>>)>, fresh: Vec<Answer>) {
        let mut fresh = fresh.into_iter();
        for (id, known) in readers {
            let answers: Vec<_> = known.into_iter().filter_map(|answer| answer.or_else(|| fresh.next())).collect();
            if let Err(error) = self.take_answers(id, answers) {
                self.fail(id, error);
            }
        }
    }

    /// Ends the job, or queues its next tokens.
    fn take_answers(&mut self, id: SequenceId, answers: Vec<Answer>) -> Result<()> {
        if answers.iter().flat_map(|answer| &answer.values).any(|value| value.is_nan()) {
            return Err(Error::Request(
                "the model's output is NaN: its weights are damaged, or its dtype overflows".into(),
            ));
        }
        if let Some(Job::Generate { generation, .. }) = self.jobs.get_mut(&id) {
            let before = generation.tokens.len();
            let accepted = generation.advance(&answers)?;
            self.stats.tokens_accepted += accepted as u64;
            if !generation.is_finished() {
                check_fit(generation.tokens.len(), self.options.limits)?;
                self.scheduler.rewrite(id, before + accepted, &generation.tokens[before + accepted..]);
                self.undrafted.push(id);
                return Ok(());
            }
            self.drafter.remember(&generation.tokens, generation.generated());
            self.stats.tokens_generated += generation.generated() as u64;
            self.stats.tokens_requested += generation.generated() as u64;
        }
        let computed = self.scheduler.remove(id);
        let Some(job) = self.jobs.remove(&id) else { return Ok(()) };
        self.stats.requests += 1;
        self.outbox.push(Box::new(move || match job {
            Job::Read { reply, .. } => drop(reply.send(Ok((answers, computed)))),
            Job::Generate { generation, reply } => drop(reply.send(Ok((generation, computed)))),
        }));
        Ok(())
    }

    fn fail(&mut self, id: SequenceId, error: Error) {
        self.scheduler.remove(id);
        if let Some(job) = self.jobs.remove(&id) {
            job.fail(error);
        }
    }

    fn publish(&mut self) {
        let counters = self.scheduler.counters();
        self.stats.tokens_evicted = counters.evicted_tokens;
        self.stats.preemptions = counters.preemptions;
        self.stats.in_flight = counters.sequences as u64;
        self.status.lock().stats = self.stats;
        self.outbox.drain(..).for_each(|send| send());
    }
}

fn check_fit(tokens: usize, Limits { cache_tokens, .. }: Limits) -> Result<()> {
    if tokens <= cache_tokens {
        return Ok(());
    }
    Err(Error::Request(format!(
        "the request needs {tokens} tokens in the KV cache, which holds {cache_tokens}: raise kv_cache"
    )))
}
