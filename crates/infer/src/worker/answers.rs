//! What the sequences that are ready ask of the model, and what becomes of the answers.

use branchwise_lm::{Error, Result};
use branchwise_schedule::SequenceId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::state::{Worker, check_fit};
use super::{Computed, Job};
use crate::generation::Generation;
use crate::model::{Answer, Query};
use rayon::prelude::*;

/// The questions of one step.
pub(super) struct Questions {
    /// Those that the device must answer.
    pub(super) queries: Vec<Query>,
    /// For each sequence, its remembered answers. The gaps are in `queries`, in order.
    remembered: Vec<(SequenceId, Vec<Option<Answer>>)>,
}

pub(super) type Answers = Vec<(SequenceId, Result<Vec<Answer>>)>;

impl Questions {
    pub(super) fn askers(&self) -> impl Iterator<Item = SequenceId> {
        self.remembered.iter().map(|entry| entry.0)
    }
}

impl Worker {
    pub(super) fn ask(&mut self, mut ready: Vec<SequenceId>) -> Questions {
        // Since a step was planned ahead, a sequence may have ended, or been given forced tokens.
        ready.retain(|&id| self.scheduler.is_resting(id));
        let is_constrained =
            |id: &SequenceId| matches!(&self.jobs[id], Job::Generate { generation, .. } if generation.is_constrained());
        let constrained: Vec<_> = ready.iter().copied().filter(is_constrained).collect();
        let mut masked: FxHashMap<_, _> =
            for_generations(&mut self.jobs, &constrained, Generation::questions).into_iter().collect();

        let mut queries = Vec::new();
        let mut remembered = Vec::new();
        for id in ready {
            let questions = match self.jobs.get_mut(&id).expect("every sequence has a job") {
                Job::Read { questions, .. } => Ok(std::mem::take(questions)),
                Job::Generate { generation, .. } => masked.remove(&id).unwrap_or_else(|| generation.questions()),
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
            remembered.push((id, known.collect()));
        }
        Questions { queries, remembered }
    }

    /// Joins the device's answers with the remembered ones.
    pub(super) fn collect(&mut self, questions: Questions, mut fresh: Vec<Result<Answer>>) -> Answers {
        for (query, answer) in questions.queries.iter().zip(&mut fresh) {
            let Ok(answer) = answer else { continue };
            if self.options.is_hollow
                && let Some(mask) = query.ask.pick().and_then(|pick| pick.allowed.as_ref())
            {
                // Any token will do, but it must keep to the constraint.
                answer.tokens = Vec::from_iter(mask.first_token());
            }
            self.memo.note(query, answer);
        }
        let mut fresh = fresh.into_iter();
        let mut answers = Vec::new();
        for (id, known) in questions.remembered {
            let own: Vec<_> = known.into_iter().filter_map(|known| known.map(Ok).or_else(|| fresh.next())).collect();
            answers.push((id, own.into_iter().collect()));
        }
        answers
    }

    /// The scheduler already has the next token of the sequences in `filled`.
    pub(super) fn hand_out(&mut self, answers: Answers, filled: &FxHashSet<SequenceId>) {
        for (id, answers) in answers {
            if let Err(error) = answers.and_then(|answers| self.take_answers(id, answers, filled.contains(&id))) {
                self.fail(id, error);
            }
        }
    }

    /// Ends the job, or queues its next tokens.
    fn take_answers(&mut self, id: SequenceId, answers: Vec<Answer>, is_filled: bool) -> Result<()> {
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
                check_fit(generation.tokens.len(), self.limits)?;
                let length = generation.tokens.len();
                let starts_again = self.options.is_long(length) != self.options.is_long(before);
                let queued = if starts_again { 0 } else { before + accepted + usize::from(is_filled) };
                if !is_filled || queued < generation.tokens.len() {
                    self.scheduler.rewrite(
                        id,
                        queued,
                        &self.options.marked(length, generation.tokens[queued..].into()),
                    );
                    self.undrafted.push(id);
                }
                return Ok(());
            }
            self.drafter.remember(&generation.tokens, generation.generated());
            self.stats.tokens_generated += generation.generated() as u64;
            self.stats.tokens_requested += generation.generated() as u64;
        }
        let computed = Computed { first: self.scheduler.first_computed(id), tokens: self.scheduler.remove(id) };
        let Some(job) = self.jobs.remove(&id) else { return Ok(()) };
        self.stats.requests += 1;
        self.outbox.push(Box::new(move || match job {
            Job::Read { reply, .. } => drop(reply.send(Ok((answers, computed)))),
            Job::Generate { generation, reply } => drop(reply.send(Ok((generation, computed)))),
        }));
        Ok(())
    }
}

/// Fewer masks or drafts than this are not worth waking other threads for.
const PARALLEL_FROM: usize = 8;

/// Works on those of `ids` that are generations, on several threads if they are many. Results are by ascending id.
pub(super) fn for_generations<T: Send>(
    jobs: &mut FxHashMap<SequenceId, Job>,
    ids: &[SequenceId],
    work: impl Fn(&mut Generation) -> Result<T> + Sync,
) -> Vec<(SequenceId, Result<T>)> {
    if ids.is_empty() {
        return Vec::new();
    }
    let wanted: FxHashSet<_> = ids.iter().collect();
    let mut generations: Vec<(SequenceId, &mut Generation)> = Vec::new();
    for (id, job) in jobs.iter_mut().filter(|(id, _)| wanted.contains(id)) {
        if let Job::Generate { generation, .. } = job {
            generations.push((*id, generation));
        }
    }
    generations.sort_unstable_by_key(|entry| entry.0);
    if generations.len() < PARALLEL_FROM {
        return generations.into_iter().map(|(id, generation)| (id, work(generation))).collect();
    }
    generations.into_par_iter().map(|(id, generation)| (id, work(generation))).collect()
}
