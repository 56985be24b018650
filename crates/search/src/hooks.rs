//! A problem without its types. Its states and actions stay here, and the tree knows them by their slots, so the
//! algorithms are compiled once and not for each problem.

use std::any::Any;

use async_trait::async_trait;
use futures::future::try_join_all;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use rustc_hash::FxHashMap;

use crate::nodes::Slot;
use crate::{Action, Context, Foreseen, HookError, Problem, Standing, Step, Stop};

/// What a problem says of itself.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the method of `Problem` with that name")]
pub struct ProblemTraits {
    pub sampled_actions: bool,
    pub random_steps: bool,
    pub learns_from_paths: bool,
    pub prefers_short_ways: bool,
    pub needs_whole_paths: bool,
    pub keeps_interim_answers: bool,
    pub rates_states: bool,
    pub priors_break_ties: bool,
    pub has_goals: bool,
    pub rewards_are_chances: bool,
}

/// Is told in turn how each path ends, if that is known, and says whether no more are needed.
pub(crate) type IsEnough<'a> = dyn FnMut(Option<Foreseen>) -> bool + Send + 'a;

/// An action to take in a state.
pub(crate) struct Transition {
    pub(crate) state: Slot,
    pub(crate) action: Slot,
    pub(crate) context: Context,
}

/// Each call asks for several nodes at once, and gives the results in that order.
#[async_trait]
pub(crate) trait Hooks: Send + Sync {
    fn traits(&self) -> ProblemTraits;
    async fn initial(&mut self) -> Result<Step<Slot>, HookError>;
    async fn actions(&mut self, calls: &[(Slot, Context)]) -> Result<Vec<Vec<Action<Slot>>>, HookError>;
    /// Gives the results of the first calls only, once those are enough.
    async fn actions_until(
        &mut self,
        calls: &[(Slot, Context)],
        is_enough: &mut IsEnough<'_>,
    ) -> Result<Vec<Vec<Action<Slot>>>, HookError>;
    async fn steps(&mut self, calls: &[Transition]) -> Result<Vec<Step<Slot>>, HookError>;
    async fn act(&mut self, call: Transition) -> Result<Step<Slot>, HookError>;
    async fn values(&self, calls: &[(Slot, Context)]) -> Result<Vec<Option<f64>>, HookError>;
    async fn same_answer(&self, first: &str, second: &str) -> Result<bool, HookError>;
    /// A number that equal states share.
    fn key(&mut self, state: Slot) -> Option<u32>;
    /// Drops the latest state, which no node needs.
    fn drop_last_state(&mut self);
    fn answer(&self, state: Slot) -> Option<String>;
    fn standing(&self, state: Slot) -> Option<Standing>;
    fn show_action(&self, action: Slot) -> String;
    fn export_state(&self, state: Slot) -> Box<dyn Any + Send>;
    fn export_action(&self, action: Slot) -> Box<dyn Any + Send>;
    fn tokens_spent(&self) -> u64;
    fn generated_tokens_spent(&self) -> u64;
    fn flops_spent(&self) -> Option<f64>;
    fn ran_out_of(&self) -> Option<Stop>;
    fn should_stop(&self) -> bool;
}

pub(crate) struct Store<'a, P: Problem> {
    problem: &'a P,
    pub(crate) states: Vec<P::State>,
    pub(crate) actions: Vec<P::Action>,
    keys: FxHashMap<P::Key, u32>,
}

impl<'a, P: Problem> Store<'a, P> {
    pub(crate) fn new(problem: &'a P) -> Self {
        Self { problem, states: Vec::new(), actions: Vec::new(), keys: FxHashMap::default() }
    }

    fn state(&self, slot: Slot) -> &P::State {
        &self.states[slot as usize]
    }

    fn keep_step(&mut self, Step { state, rewards, terminal, goal, candidate }: Step<P::State>) -> Step<Slot> {
        Step { state: state.map(|state| keep(&mut self.states, state)), rewards, terminal, goal, candidate }
    }

    fn keep_actions(&mut self, offers: Vec<Action<P::Action>>) -> Vec<Action<Slot>> {
        let keep_one = |Action { action, prior, confidences }| Action {
            action: keep(&mut self.actions, action),
            prior,
            confidences,
        };
        offers.into_iter().map(keep_one).collect()
    }

    fn offers(
        &self,
        (state, context): (Slot, Context),
    ) -> impl Future<Output = Result<Vec<Action<P::Action>>, HookError>> + Send {
        self.unless_cut(self.problem.actions(self.state(state), context), Vec::new)
    }

    fn step(&self, call: &Transition) -> impl Future<Output = Result<Step<P::State>, HookError>> + Send {
        let step = self.problem.step(self.state(call.state), &self.actions[call.action as usize], call.context);
        self.unless_cut(step, Step::dead_end)
    }

    /// A hook's result, or `nothing` if a budget has cut it off.
    fn unless_cut<T>(
        &self,
        hook: impl Future<Output = Result<T, HookError>> + Send,
        nothing: fn() -> T,
    ) -> impl Future<Output = Result<T, HookError>> + Send {
        hook.map(move |result| match result {
            Err(_) if self.problem.ran_out_of().is_some() => Ok(nothing()),
            result => result,
        })
    }
}

fn keep<T>(all: &mut Vec<T>, one: T) -> Slot {
    all.push(one);
    (all.len() - 1) as Slot
}

/// Most calls are for a single node, and joining one future would cost as much as a cheap hook does.
#[async_trait]
impl<P: Problem> Hooks for Store<'_, P> {
    fn traits(&self) -> ProblemTraits {
        ProblemTraits {
            sampled_actions: self.problem.sampled_actions(),
            random_steps: self.problem.random_steps(),
            learns_from_paths: self.problem.learns_from_paths(),
            prefers_short_ways: self.problem.prefers_short_ways(),
            needs_whole_paths: self.problem.needs_whole_paths(),
            keeps_interim_answers: self.problem.keeps_interim_answers(),
            rates_states: self.problem.rates_states(),
            priors_break_ties: self.problem.priors_break_ties(),
            has_goals: self.problem.has_goals(),
            rewards_are_chances: self.problem.rewards_are_chances(),
        }
    }

    async fn initial(&mut self) -> Result<Step<Slot>, HookError> {
        let state = self.problem.initial().await?;
        let goal = self.problem.starts_at_goal(&state);
        Ok(self.keep_step(Step::new(state).goal(goal)))
    }

    async fn actions(&mut self, calls: &[(Slot, Context)]) -> Result<Vec<Vec<Action<Slot>>>, HookError> {
        let ask = |call: &(Slot, Context)| self.offers(*call);
        if let [only] = calls {
            let offers = ask(only).await?;
            return Ok(vec![self.keep_actions(offers)]);
        }
        let replies = try_join_all(calls.iter().map(ask)).await?;
        Ok(replies.into_iter().map(|offers| self.keep_actions(offers)).collect())
    }

    async fn actions_until(
        &mut self,
        calls: &[(Slot, Context)],
        is_enough: &mut IsEnough<'_>,
    ) -> Result<Vec<Vec<Action<Slot>>>, HookError> {
        let mut in_flight = FuturesOrdered::new();
        for &call in calls {
            in_flight.push_back(self.offers(call));
        }
        let mut replies = Vec::new();
        while let Some(offers) = in_flight.next().await {
            let offers = offers?;
            let state = self.state(calls[replies.len()].0);
            let end = offers.first().and_then(|offer| self.problem.foresee(state, &offer.action));
            replies.push(offers);
            if is_enough(end) {
                self.problem.call_off();
                break;
            }
        }
        // Were they dropped instead, what they have cost so far would not be counted.
        in_flight.count().await;
        Ok(replies.into_iter().map(|offers| self.keep_actions(offers)).collect())
    }

    async fn steps(&mut self, calls: &[Transition]) -> Result<Vec<Step<Slot>>, HookError> {
        if let [only] = calls {
            let step = self.step(only).await?;
            return Ok(vec![self.keep_step(step)]);
        }
        let steps = try_join_all(calls.iter().map(|call| self.step(call))).await?;
        Ok(steps.into_iter().map(|step| self.keep_step(step)).collect())
    }

    async fn act(&mut self, call: Transition) -> Result<Step<Slot>, HookError> {
        let acting = self.problem.act(self.state(call.state), &self.actions[call.action as usize], call.context);
        let step = self.unless_cut(acting, Step::dead_end).await?;
        Ok(self.keep_step(step))
    }

    async fn values(&self, calls: &[(Slot, Context)]) -> Result<Vec<Option<f64>>, HookError> {
        let ask = |&(state, context): &(Slot, Context)| {
            self.unless_cut(self.problem.value(self.state(state), context), || None)
        };
        if let [only] = calls { Ok(vec![ask(only).await?]) } else { try_join_all(calls.iter().map(ask)).await }
    }

    async fn same_answer(&self, first: &str, second: &str) -> Result<bool, HookError> {
        self.unless_cut(self.problem.same_answer(first, second), || false).await
    }

    fn key(&mut self, state: Slot) -> Option<u32> {
        let key = self.problem.key(self.state(state))?;
        let next = self.keys.len() as u32;
        Some(*self.keys.entry(key).or_insert(next))
    }

    fn drop_last_state(&mut self) {
        self.states.pop();
    }

    fn answer(&self, state: Slot) -> Option<String> {
        self.problem.answer(self.state(state))
    }

    fn standing(&self, state: Slot) -> Option<Standing> {
        self.problem.standing(self.state(state))
    }

    fn export_state(&self, state: Slot) -> Box<dyn Any + Send> {
        self.problem.export_state(self.state(state))
    }

    fn show_action(&self, action: Slot) -> String {
        self.problem.show_action(&self.actions[action as usize])
    }

    fn export_action(&self, action: Slot) -> Box<dyn Any + Send> {
        self.problem.export_action(&self.actions[action as usize])
    }

    fn tokens_spent(&self) -> u64 {
        self.problem.tokens_spent()
    }

    fn flops_spent(&self) -> Option<f64> {
        self.problem.flops_spent()
    }

    fn generated_tokens_spent(&self) -> u64 {
        self.problem.generated_tokens_spent()
    }

    fn ran_out_of(&self) -> Option<Stop> {
        self.problem.ran_out_of()
    }

    fn should_stop(&self) -> bool {
        self.problem.should_stop()
    }
}
