//! Several calls from one reply. In ReWOO (Xu et al. 2023) they are a whole program, whose arguments may name the results
//! of earlier calls, and one more reply then gives the answer.

use std::collections::VecDeque;
use std::sync::LazyLock;

use futures::future::try_join_all;
use regex::Regex;
use serde_json::{Value, json};

use super::Episode;
use crate::state::Halt;
use crate::tools::{Menu, Runner};
use crate::{Effect, Result, State, ToolCall};

/// The action that goes on with a program after an irreversible call.
pub(super) const GO_ON: &str = "(the rest of the program)";
const MAX_CALLS: usize = 8;

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"#E([1-9][0-9]?)").expect("it is valid"));

impl Episode<'_> {
    /// The schema of the next reply and the question before it: first the program, and then the answer, if one is wanted.
    pub(super) fn program_schema(&self, state: &State) -> Result<Option<(Value, &'static str)>> {
        if state.history.is_empty() {
            let mut tools = self.role.known(state);
            tools.0.retain(|tool| !matches!(tool.runner, Runner::Finish | Runner::FindTools));
            let call = tools.schema(None, true)?;
            return Ok(Some((json!({"type": "array", "items": call, "minItems": 1, "maxItems": MAX_CALLS}), "")));
        }
        let ending: Menu = self.role.ending();
        let question = "The calls have been made. Now reply with one JSON object that finishes with your answer.";
        (!ending.0.is_empty()).then(|| Ok((ending.schema(None, true)?, question))).transpose()
    }

    /// Makes the calls, until one ends the path. Neighbours that only read, and need nothing of each other, run at once.
    /// `None` if no step is left for the first.
    pub(super) async fn run_in_order(&self, start: &State, calls: Vec<ToolCall>, seed: u64) -> Result<Option<State>> {
        let mut state = start.clone();
        let mut calls = VecDeque::from(calls);
        while state.halt.is_none() && !state.verdict.passed && !calls.is_empty() {
            let count = calls.iter().take_while(|call| self.can_run_beside_others(call, &state)).count().max(1);
            let granted = calls.drain(..count).take_while(|_| self.asker.budget.take_step());
            let together: Vec<_> = granted.map(|call| self.filled_in(call, &state)).collect();
            let mut results =
                try_join_all(together.into_iter().map(|call| self.make(&state, call, seed))).await?.into_iter();
            let Some(mut next) = results.next() else { break };
            for other in results {
                next.history.extend(other.history.last().cloned());
            }
            state = next;
        }
        let goes_on = self.writes_programs() && state.halt == Some(Halt::Waiting);
        state.pending = if goes_on { calls.into() } else { Vec::new() };
        Ok((state.history.len() > start.history.len()).then_some(state))
    }

    /// Rules of order are checked against the call before, so under them calls take turns.
    fn can_run_beside_others(&self, call: &ToolCall, state: &State) -> bool {
        let tool = self.role.all().0.into_iter().find(|tool| tool.name() == call.tool);
        let only_reads = tool.is_some_and(|tool| {
            tool.contract.effect == Effect::ReadOnly && !matches!(tool.runner, Runner::Finish | Runner::FindTools)
        });
        let is_known =
            |found: regex::Captures<'_>| found[1].parse().is_ok_and(|number: usize| number <= state.history.len());
        only_reads
            && self.harness.settings.follows.is_empty()
            && VARIABLE.captures_iter(&call.to_string()).all(is_known)
    }

    /// With the results in the place of their variables. One that names no earlier call stays as it is.
    fn filled_in(&self, mut call: ToolCall, state: &State) -> ToolCall {
        if !self.writes_programs() {
            return call;
        }
        let result = |found: &regex::Captures<'_>| {
            let turn = found[1].parse().ok().and_then(|number: usize| state.history.get(number - 1));
            turn.map_or_else(|| found[0].to_owned(), |step| step.turn.result.trim().to_owned())
        };
        let mut values: Vec<_> = call.arguments.values_mut().collect();
        while let Some(value) = values.pop() {
            match value {
                Value::String(text) => *text = VARIABLE.replace_all(text, result).into_owned(),
                Value::Array(items) => values.extend(items),
                Value::Object(fields) => values.extend(fields.values_mut()),
                _ => {}
            }
        }
        call
    }
}
