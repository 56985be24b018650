//! When a search must stop.

use super::SearchTree;
use crate::{Error, Interim, Status, Stop};

impl SearchTree<'_> {
    /// Why no new wave may start, if so. It also lets other tasks run, which hooks that never wait would not.
    pub async fn reason_to_stop(&mut self) -> Result<Option<Stop>, Error> {
        if self.problem.keeps_interim_answers {
            Box::pin(self.note_interim_answer()).await?;
        }
        let is_exhausted = self[self.root].exhausted && self.switches.skip_exhausted && !self.can_sample_more();
        Ok(if self.must_halt() {
            Some(Stop::Goal)
        } else if is_exhausted {
            Some(Stop::Exhausted)
        } else if self.iterations_left() == 0 {
            Some(Stop::Iterations)
        } else {
            self.spent_budget().await
        })
    }

    /// The budget other than `iterations` that is spent, if one is.
    pub async fn spent_budget(&self) -> Option<Stop> {
        tokio::task::coop::consume_budget().await;
        if let Some(stop) = self.hooks.ran_out_of() {
            return Some(stop);
        } else if self.hooks.should_stop() {
            return Some(Stop::Tokens);
        }
        self.shares().find(|&(_, share)| share >= 1.0).map(|(stop, _)| stop)
    }

    /// The largest share that is spent of such a budget, if there is any.
    pub fn share_spent(&self) -> Option<f64> {
        self.shares().map(|(_, share)| share).reduce(f64::max)
    }

    fn shares(&self) -> impl Iterator<Item = (Stop, f64)> {
        let Self { settings, hooks, .. } = self;
        let shares = [
            settings.tokens.map(|budget| (Stop::Tokens, hooks.tokens_spent() as f64 / budget as f64)),
            settings
                .generated_tokens
                .map(|budget| (Stop::GeneratedTokens, hooks.generated_tokens_spent() as f64 / budget as f64)),
            settings.flops.map(|budget| (Stop::Flops, hooks.flops_spent().unwrap_or(0.0) / budget)),
            settings.seconds.map(|budget| (Stop::Seconds, self.started.elapsed().as_secs_f64() / budget)),
            settings.expansions.map(|budget| (Stop::Expansions, self.expansions as f64 / budget as f64)),
        ];
        shares.into_iter().flatten()
    }

    /// Whether to break a path off. Only one that no depth limit would end is held to the budgets.
    pub async fn cuts_path(&self) -> bool {
        self.horizon.is_none() && self.spent_budget().await.is_some()
    }

    /// Whether an exhausted tree is to have more actions sampled.
    pub fn can_sample_more(&self) -> bool {
        let samples = self.problem.sampled_actions && !self.problem.random_steps;
        samples && self.settings.keeps_sampling() && self[self.root].status == Status::Expanded
    }

    /// Whether a goal was found, and the search stops at one.
    pub fn must_halt(&self) -> bool {
        self.goal_found && self.switches.stop_at_goal
    }

    /// The iterations made so far.
    pub fn iterations(&self) -> usize {
        self.iterations
    }

    /// Counts iterations as made or, if negative, as not made after all.
    pub fn add_iterations(&mut self, count: isize) {
        self.iterations = self.iterations.saturating_add_signed(count);
    }

    /// The iterations that may still be made.
    pub fn iterations_left(&self) -> usize {
        self.iteration_limit.saturating_sub(self.iterations)
    }

    /// The iterations to make in the next wave.
    pub fn wave_width(&self) -> usize {
        self.settings.parallel_leaves.min(self.iterations_left())
    }

    /// Ends an algorithm that does not watch the budgets itself, if it may start no new wave.
    pub(super) async fn hold_to_budgets(&mut self) -> Result<(), Error> {
        if self.is_in_wave {
            return Ok(());
        }
        self.reason_to_stop().await?.map_or(Ok(()), |stop| Err(Error::Stopped(stop)))
    }

    async fn note_interim_answer(&mut self) -> Result<(), Error> {
        let last = self.interim.last().map_or(0, |last| last.iterations);
        let has_budgets = self.settings.lookahead.is_none() && !self.settings.samples_paths() && !self.traits.is_greedy;
        if has_budgets && !self.traits.plans_by_budget && self.iterations >= Interim::next_budget(last) {
            let (tokens, flops) = (self.hooks.tokens_spent(), self.hooks.flops_spent());
            let path = self.chosen_path().await?;
            self.interim.push(Interim { iterations: self.iterations, tokens, flops, end: path.last().copied() });
        }
        Ok(())
    }
}
