//! Runs steps on the model, in smaller parts when the device is short of memory.

use std::borrow::Cow;

use branchwise_lm::Error;
use branchwise_schedule::Batch;
use tch::TchError;

use crate::device::{guarded, is_out_of_memory};
use crate::model::{Answer, PendingAnswers, Plan, Progress, Query, Transformer};
use crate::torch_message;

/// The memory may only have been lent to another process, so the limits double again after this many steps.
const CALM_STEPS: usize = 256;

pub(super) struct Runner {
    pub(super) model: Transformer,
    /// The most rows in a forward pass, and the most queries that are read at once.
    pub(super) most_rows: usize,
    most_queries: usize,
    calm_steps: usize,
}

/// The answers to a step's queries, of which the device may still be computing the last.
pub(super) struct Reading {
    known: Vec<Result<Answer, Error>>,
    pending: Option<PendingAnswers>,
}

impl Reading {
    /// Waits for the device.
    pub(super) fn wait(mut self) -> Result<Vec<Result<Answer, Error>>, TchError> {
        if let Some(pending) = self.pending {
            self.known.extend(pending.wait()?.into_iter().map(Ok));
        }
        Ok(self.known)
    }
}

impl Runner {
    pub(super) fn new(model: Transformer) -> Self {
        Self { model, most_rows: usize::MAX, most_queries: usize::MAX, calm_steps: 0 }
    }

    pub(super) fn forward(&mut self, batch: &Batch, mut plan: Plan) -> Result<(), TchError> {
        self.calm_steps += 1;
        if self.calm_steps.is_multiple_of(CALM_STEPS) {
            self.most_rows = self.most_rows.saturating_mul(2);
            self.most_queries = self.most_queries.saturating_mul(2);
        }
        // The last of these runs next.
        let mut to_run = vec![Cow::Borrowed(batch)];
        let mut is_last_try = false;
        while let Some(batch) = to_run.pop() {
            let rows = batch.tokens.len();
            if rows == 0 {
                continue;
            }
            match self.model.forward(&batch, std::mem::take(&mut plan), self.most_rows) {
                Ok(Progress::Rows(done)) => {
                    is_last_try = false;
                    if done < rows {
                        to_run.push(Cow::Owned(batch.part(done..rows)));
                    }
                }
                Ok(Progress::Lacks(earlier)) => to_run.extend([batch, Cow::Owned(earlier)]),
                Err(error) if is_out_of_memory(&error) && !is_last_try => {
                    let tokens = self.model.last_pass_tokens;
                    is_last_try = tokens == 1;
                    self.most_rows = self.most_rows.min(tokens.div_ceil(2));
                    self.make_room(&format!("a step of {tokens} tokens"));
                    let half = rows.div_ceil(2);
                    to_run.extend([batch.part(half..rows), batch.part(0..half)].map(Cow::Owned));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// After any failure it takes half as many queries at a time, so that one which cannot be answered fails alone.
    pub(super) fn read(&mut self, queries: &[Query]) -> Result<Reading, TchError> {
        let mut known = Vec::new();
        let mut most = self.most_queries;
        let mut is_last_try = false;
        while known.len() < queries.len() {
            let rest = &queries[known.len()..];
            let count = self.model.readable(&rest[..rest.len().min(most)]);
            match self.model.read(&rest[..count]) {
                Ok(pending) if count == rest.len() => return Ok(Reading { known, pending: Some(pending) }),
                Ok(pending) => known.extend(pending.wait()?.into_iter().map(Ok)),
                Err(error) if is_last_try => known.push(Err(failure(&error))),
                Err(error) => {
                    most = count.div_ceil(2);
                    is_last_try = count == 1;
                    if is_out_of_memory(&error) {
                        self.most_queries = most;
                        self.make_room(&format!("the answers to {count} questions"));
                    }
                    continue;
                }
            }
            is_last_try = false;
        }
        Ok(Reading { known, pending: None })
    }

    /// Makes an empty pool for so many tokens, or for as many as there is memory for. Returns their number.
    pub(super) fn make_pool(&mut self, mut tokens: usize) -> usize {
        while let Err(error) = guarded(|| self.model.make_pool(tokens)).flatten() {
            tracing::warn!("a KV cache of {tokens} tokens cannot be made, so it gets half: {}", torch_message(&error));
            tokens /= 2;
        }
        tokens
    }

    fn make_room(&mut self, what: &str) {
        tracing::warn!(
            "the device has no memory for {what}, so it takes half at a time; a smaller kv_cache leaves more"
        );
        self.calm_steps = 0;
        self.model.free_buffers();
    }
}

/// What a request is told of a failure that no smaller step avoids.
pub(super) fn failure(error: &TchError) -> Error {
    let cause = torch_message(error);
    if is_out_of_memory(error) {
        Error::Backend(format!("the device has no memory for even one token; lower kv_cache: {cause}"))
    } else {
        Error::Backend(format!("the engine could not compute this: {cause}"))
    }
}
