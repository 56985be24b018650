//! What every workload is made of.

use branchwise_lm::Token;
use branchwise_task::Result;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, try_join_all};
use std::time::Instant;

pub(super) const PROMPT_TOKENS: usize = 1024;

/// Whether the large workloads keep their size, or shrink to what a CPU does in seconds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scale {
    Full,
    Small,
}

/// The timed part of a workload. It gives the latency of each of its calls or searches.
pub(super) type Work<'a> = LocalBoxFuture<'a, Result<Vec<f64>>>;

/// Makes token sequences that differ from their first token on.
#[derive(Clone, Copy)]
pub(super) struct Text {
    pub(super) vocab_size: usize,
}

impl Text {
    pub(super) fn of(self, variant: usize, length: usize) -> Vec<Token> {
        (0..length)
            .map(|at| ((variant + at * (7919 + 2 * variant) + at * at * 31) % self.vocab_size) as Token)
            .collect()
    }

    pub(super) fn prompt(self) -> Vec<Token> {
        self.of(200, PROMPT_TOKENS)
    }
}

/// Runs the calls together.
pub(super) fn timed<'a, T: 'a, E: Into<branchwise_task::Error> + 'a>(
    calls: impl IntoIterator<Item = impl Future<Output = Result<T, E>> + 'a>,
) -> Work<'a> {
    let time = |call| async {
        let started = Instant::now();
        FutureExt::map(call, |result: Result<T, E>| result.map_err(Into::into)).await?;
        Ok(started.elapsed().as_secs_f64())
    };
    try_join_all(calls.into_iter().map(time)).boxed_local()
}
