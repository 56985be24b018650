//! Runs every arm on every problem, many searches at once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use crate::{Experiment, Ledger, Result, Row, Run, RunOptions, Worker, at};

/// How far a run has got.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The models are loaded, and this many searches are still to run.
    Started(usize),
    /// A search ended and its row is written.
    Finished(&'a Row),
}

/// One replica's share of the work. All arms and seeds of a problem run on one, while its prefixes are in that cache.
#[derive(Clone, Default)]
struct Lane {
    running: usize,
    waiting: VecDeque<usize>,
}

impl Experiment {
    /// Runs the experiment, or what its folder still lacks. A search that fails becomes a row with an error.
    /// Dropping the future stops every search and keeps the rows written so far.
    ///
    /// It needs a tokio runtime with timers, and blocks its thread while the task and the models load.
    pub async fn run(&self, options: &RunOptions, mut on_event: impl FnMut(Event<'_>)) -> Result<Run> {
        options.out.as_deref().map(Ledger::check_free).transpose()?;
        let worker = Arc::new(Worker::load(self, options)?);
        // A run that was cancelled while it loaded ends here, before it has a folder.
        tokio::task::yield_now().await;
        let mut ledger = Ledger::open(options.out.as_deref(), worker.info())?;
        let mut problems = ledger.pending().into_iter();
        on_event(Event::Started(problems.as_slice().iter().map(Vec::len).sum()));

        let mut lanes = vec![Lane::default(); worker.replicas()];
        let mut running = JoinSet::new();
        let mut ticks = tokio::time::interval(Duration::from_millis(250));
        loop {
            while let Some((replica, index)) = next_search(&mut lanes, &mut problems, worker.info().concurrency) {
                let worker = worker.clone();
                running.spawn(async move { (replica, worker.solve(index, replica).await) });
            }
            tokio::select! {
                joined = running.join_next() => {
                    let Some(joined) = joined else { break };
                    let (replica, ended) = joined.map_err(at("a search was interrupted"))?;
                    lanes[replica].running -= 1;
                    if let Some(row) = ledger.record(ended?)? {
                        on_event(Event::Finished(row));
                    }
                }
                _ = ticks.tick() => ledger.sample(&worker.progress())?,
            }
        }
        ledger.sample(&worker.progress())?;
        ledger.finish()
    }
}

/// The next search of the least busy replica that has room and work.
fn next_search(
    lanes: &mut [Lane],
    problems: &mut std::vec::IntoIter<Vec<usize>>,
    concurrency: usize,
) -> Option<(usize, usize)> {
    let can_start = |lane: &Lane| lane.running < concurrency && lane.waiting.len() + problems.len() > 0;
    let ready = lanes.iter_mut().enumerate().filter(|(_, lane)| can_start(lane));
    let (replica, lane) = ready.min_by_key(|(_, lane)| lane.running + lane.waiting.len())?;
    if lane.waiting.is_empty() {
        lane.waiting = problems.next()?.into();
    }
    lane.running += 1;
    Some((replica, lane.waiting.pop_front()?))
}
