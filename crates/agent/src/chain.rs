//! A run of several searches has no one tree, so it is recorded as the chain of its steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use branchwise_search::{self as search, Action, Context, HookError, NodeId, Outcome, Problem, Settings, Step};

use crate::episode::{FAULT_COST, STEP_COST};
use crate::{Result, State, Trace};

pub(crate) struct Chain<'a> {
    end: &'a State,
    /// The progress before its first step. All that was gained since counts for its last.
    first_progress: f64,
    /// The model's reply that began each step, by the number of steps before it.
    replies: BTreeMap<usize, &'a str>,
    /// See [`TreeRecord::filing`](branchwise_task::TreeRecord::filing).
    pub(crate) filing: BTreeMap<usize, NodeId>,
}

impl<'a> Chain<'a> {
    /// The steps to a state, which these searches found.
    pub(crate) fn new(end: &'a State, traces: &'a [Trace]) -> Self {
        let start = traces.first().and_then(|trace| trace.search.tree.state(0));
        let first_progress = start.map_or(0.0, |state| state.verdict.progress);
        let mut chain = Self { end, first_progress, replies: BTreeMap::new(), filing: BTreeMap::new() };
        for Trace { search, first_node, .. } in traces {
            let parents = [0].into_iter().chain(search.path.iter().copied());
            for (parent, &child) in parents.zip(&search.path) {
                let states = search.tree.state(parent).zip(search.tree.state(child));
                let Some(position) = states.and_then(|(before, after)| chain.position(before, after)) else { break };
                chain.filing.insert(first_node + parent, position);
                chain.replies.extend(search.tree.action(child).map(|reply| (position, reply.as_str())));
            }
        }
        chain
    }

    /// The number of the chain's steps before the one from `before` to `after`, if it has that one.
    fn position(&self, before: &State, after: &State) -> Option<usize> {
        let history = &self.end.history;
        let find = |wanted| history.iter().position(|step| Arc::ptr_eq(step, wanted));
        let taken = after.history.get(before.history.len())?;
        if let Some(position) = find(taken) {
            return Some(position);
        }
        // It was made again for real, right after the step before it.
        let position = match before.history.last() {
            Some(last) => find(last)? + 1,
            None => 0,
        };
        (history.get(position)?.turn.call == taken.turn.call).then_some(position)
    }

    /// As a tree of one path, in which a node's number is that of the steps to it.
    pub(crate) async fn outcome(&self) -> Result<Outcome<State, String>> {
        let mut settings = Settings::named("greedy")?;
        settings.depth = None;
        let mut outcome = search::search(self, &settings, 0).await?;
        outcome.path = outcome.tree.path_to(outcome.tree.nodes().len() - 1);
        outcome.candidates.clear();
        Ok(outcome)
    }

    /// The state after so many steps. Only the last has its verdict and its answer.
    fn after(&self, steps: usize) -> State {
        match self.end.history.get(steps) {
            Some(next) => {
                State { history: self.end.history[..steps].into(), ..State::new(next.place.clone(), Arc::default()) }
            }
            None => self.end.clone(),
        }
    }
}

impl Problem for Chain<'_> {
    type State = State;
    type Action = String;
    type Key = ();

    async fn initial(&self) -> Result<State, HookError> {
        Ok(self.after(0))
    }

    async fn actions(&self, state: &State, _: Context) -> Result<Vec<Action<String>>, HookError> {
        let position = state.history.len();
        let Some(next) = self.end.history.get(position) else { return Ok(Vec::new()) };
        let reply = self.replies.get(&position).map_or_else(|| next.turn.call.to_string(), |&reply| reply.into());
        Ok(vec![Action::new(reply, 0.0)])
    }

    async fn step(&self, state: &State, _: &String, _: Context) -> Result<Step<State>, HookError> {
        let next = self.after(state.history.len() + 1);
        let is_last = next.history.len() == self.end.history.len();
        let passed = next.verdict.passed;
        let is_fault = next.halt.is_none() && next.turns().next_back().is_some_and(|turn| !turn.executed);
        let progress = if is_last { next.verdict.progress - self.first_progress } else { 0.0 };
        let step =
            Step::new(next).reward("progress", progress).reward("cost", if is_fault { FAULT_COST } else { STEP_COST });
        Ok(step.terminal(is_last).goal(passed))
    }
}
