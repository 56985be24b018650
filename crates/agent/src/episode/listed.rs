//! Calls that the environment lists, and the model only scores, as the next line of a plain transcript.

use branchwise_lm::Prompt;
use branchwise_search::Action;
use serde_json::Value;

use super::Episode;
use crate::context::TOKEN_BYTES;
use crate::{CallFormat, Result, State, ToolCall, bad_input};

/// Old turns are left out so many at a time, so that the prompts of neighbouring nodes still start alike.
const DROPPED_TOGETHER: usize = 8;

impl Episode<'_> {
    pub(super) fn scores_calls(&self) -> bool {
        let settings = &self.harness.settings;
        settings.calls == CallFormat::Listed && !settings.is_uniform()
    }

    /// A call's tool, unless there is only one, and its arguments.
    fn line_of(&self, call: &ToolCall) -> String {
        let in_words = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let is_named = self.role.all().0.len() > 1 || call.arguments.is_empty();
        let tool = is_named.then(|| call.tool.clone());
        let words: Vec<_> = tool.into_iter().chain(call.arguments.values().map(in_words)).collect();
        let line = words.join(" ");
        if line.contains('\n') { Value::from(line).to_string() } else { line }
    }

    /// Each with its line. Those whose lines would be equal are written out in full.
    fn listed_calls(&self, state: &State) -> Result<Vec<(String, ToolCall)>> {
        let calls = self.role.next(self.harness, state).listed(&*self.harness.environment, &state.place)?;
        let lines: Vec<_> = calls.iter().map(|call| self.line_of(call)).collect();
        let are_distinct = lines.iter().collect::<std::collections::HashSet<_>>().len() == lines.len();
        let with_line = |(line, call): (String, ToolCall)| (if are_distinct { line } else { call.to_string() }, call);
        Ok(lines.into_iter().zip(calls).map(with_line).collect())
    }

    /// The call that an action's line stands for.
    pub(super) fn listed_call(&self, state: &State, line: &str) -> Result<ToolCall> {
        let found = self.listed_calls(state)?.into_iter().find(|(own, _)| own == line);
        found.map(|(_, call)| call).ok_or_else(|| bad_input(format!("the environment no longer lists `{line}`")))
    }

    /// The goal, the opening, and as many of the latest turns as fit. A result's own lines cannot pass for calls.
    pub(super) fn transcript(&self, state: &State) -> Result<Prompt> {
        let as_data = |text: &str| text.trim().replace("\n>", "\n >");
        let head = format!("Goal: {}\n{}\n>", self.context.goal, as_data(&self.context.opening));
        let turns: Vec<_> =
            state.turns().map(|turn| format!(" {}\n{}\n>", self.line_of(&turn.call), as_data(&turn.result))).collect();
        for dropped in (0..turns.len()).step_by(DROPPED_TOGETHER).chain([turns.len()]) {
            let text = head.clone() + &turns[dropped..].concat();
            let tokens = self.model.encode(text.clone()).map_or(text.len() / TOKEN_BYTES, |tokens| tokens.len());
            if tokens <= self.context.tokens {
                return Ok(text.into());
            }
        }
        let room = self.context.tokens;
        Err(bad_input(format!("the goal and the opening alone take more than the {room} tokens of a prompt")))
    }

    /// The calls that the path has not made here, with their log-probabilities among themselves. Under a guide, there
    /// is only its next call.
    pub(super) async fn offer_listed(&self, state: &State) -> Result<Vec<Action<String>>> {
        let mut calls = self.listed_calls(state)?;
        calls.retain(|(_, call)| !self.has_made(state, call, true));
        if let Some(guide) = &self.harness.guide {
            calls.retain(|(_, call)| guide.get(state.history.len()) == Some(call));
        }
        if calls.is_empty() {
            return Ok(Vec::new());
        }
        let continuations = calls.iter().map(|(line, _)| format!(" {line}\n")).collect();
        let turn = self.harness.reply_id(format_args!("listed {} {}", state.digest(), self.context.goal));
        let logprobs = self.asker.choose(&self.model, &turn, self.transcript(state)?, continuations).await?;
        Ok(calls.into_iter().zip(logprobs).map(|((line, _), logprob)| Action::new(line, logprob)).collect())
    }
}
