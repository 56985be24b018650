//! From a model's reply to the calls that are made for it.

use branchwise_lm::{Completion, FinishReason, Reader, Said};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Episode;
use crate::tools::Runner;
use crate::{Effect, Result, State, ToolCall};

const CUT_OFF: &str = "Your reply was cut off. Make a smaller call.";

/// The calls of a reply, or a hint for the model.
type Reading = Result<Vec<ToolCall>, String>;

/// The action for a reply whose text alone would be misread: one that was cut off, or that only spelt a mark.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Annotated {
    reply: String,
    read_as: Reading,
}

impl Episode<'_> {
    /// The text that stands for a reply in the tree and in the journal. [`read`](Self::read) needs nothing else.
    pub(super) fn as_action(&self, completion: &Completion) -> String {
        let said = completion.read(Some(&self.role.all().definitions()));
        let is_cut = completion.finish_reason != FinishReason::Stop;
        let read_as = self.read_with(&completion.text, said, is_cut);
        let reply = completion.text.clone();
        if self.read(&reply) == read_as { reply } else { json!(Annotated { reply, read_as }).to_string() }
    }

    pub(super) fn read(&self, action: &str) -> Reading {
        if let Ok(Annotated { read_as, .. }) = serde_json::from_str(action) {
            return read_as;
        }
        let tools = self.role.all().definitions();
        self.read_with(action, Reader { tools: Some(&tools), ..Reader::default() }.read(action), false)
    }

    fn read_with(&self, text: &str, said: Said, is_cut: bool) -> Reading {
        let is_program = self.writes_programs() && text.trim_start().starts_with('[');
        let ours =
            if is_program { serde_json::from_str(text) } else { serde_json::from_str(text).map(|call| vec![call]) };
        match ours {
            Ok(calls) => Ok(self.without_early_answer(calls)),
            Err(_) if self.is_native() => self.read_native(said, is_cut),
            Err(error) if error.is_eof() => Err(CUT_OFF.into()),
            Err(error) => Err(format!("Your reply is no tool call: {error}.")),
        }
    }

    /// A whole reply without a call is the answer, where one may be given.
    fn read_native(&self, said: Said, is_cut: bool) -> Reading {
        let mut calls: Vec<_> = said.calls.iter().map(|call| ToolCall::new(&call.name, call.values().into())).collect();
        if is_cut || said.has_broken_call {
            calls.retain(|call| !self.finishes(call));
        }
        let mut calls = self.without_early_answer(calls);
        match (calls.first_mut(), self.role.ending().0.first()) {
            (Some(first), _) if said.has_broken_call => first.thought.clear(),
            (Some(first), _) => first.thought = said.content.trim().into(),
            (None, _) if is_cut => return Err(CUT_OFF.into()),
            (None, Some(finish)) if !said.has_broken_call && !said.content.trim().is_empty() => {
                let takes_answer = finish.contract.parameters["properties"].get("answer").is_some();
                let arguments = if takes_answer { json!({"answer": said.content.trim()}) } else { json!({}) };
                calls.push(ToolCall::new(finish.name(), arguments));
            }
            (None, _) => return Err("Your reply has no whole tool call.".into()),
        }
        calls[0].reasoning = said.thought;
        calls.iter_mut().skip(1).for_each(|call| call.is_beside = true);
        Ok(calls)
    }

    /// An answer that is written beside a call is a guess, since the model has not seen the result.
    fn without_early_answer(&self, mut calls: Vec<ToolCall>) -> Vec<ToolCall> {
        if !calls.iter().all(|call| self.finishes(call)) {
            calls.retain(|call| !self.finishes(call));
        }
        calls
    }

    /// The calls before the first that may depend on a result which the model has not seen: it follows a call of another
    /// tool that only reads, and has a value that the model was never shown or that is built on that call's.
    pub(super) fn without_guesses(&self, state: &State, mut calls: Vec<ToolCall>) -> Vec<ToolCall> {
        let results = state.turns().map(|turn| turn.result.as_str());
        let shown: Vec<_> =
            [self.context.goal, &self.context.opening, &self.context.system].into_iter().chain(results).collect();
        let tools = self.role.all();
        let tool_of = |call: &ToolCall| tools.0.iter().find(|tool| tool.name() == call.tool);
        let only_reads = |call: &ToolCall| tool_of(call).is_some_and(|tool| tool.contract.effect == Effect::ReadOnly);
        let is_guess = |index: &usize| {
            let call = &calls[*index];
            let schema = tool_of(call).map(|tool| tool.contract.parameters.to_string()).unwrap_or_default();
            let earlier_texts =
                calls[..*index].iter().flat_map(|earlier| earlier.arguments.values().filter_map(Value::as_str));
            // Such as "Ann's doctor", after a call that looks Ann's doctor up.
            let stands_in =
                |text: &str| earlier_texts.clone().any(|own| !own.is_empty() && text != own && text.contains(own));
            let is_shown = |text: &str| {
                !stands_in(text) && (schema.contains(text) || shown.iter().any(|seen| seen.contains(text)))
            };
            calls[..*index].iter().any(|earlier| earlier.tool != call.tool && only_reads(earlier))
                && !call.arguments.values().all(|value| is_made_of(value, &is_shown))
        };
        if let Some(first_guess) = (1..calls.len()).find(is_guess) {
            calls.truncate(first_guess);
        }
        calls
    }

    fn finishes(&self, call: &ToolCall) -> bool {
        self.role.all().0.iter().any(|tool| tool.name() == call.tool && matches!(tool.runner, Runner::Finish))
    }
}

/// Whether every text and number in a value is one that has been shown.
fn is_made_of(value: &Value, is_shown: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => is_shown(text),
        Value::Number(number) => is_shown(&number.to_string()),
        Value::Array(items) => items.iter().all(|item| is_made_of(item, is_shown)),
        Value::Object(fields) => fields.values().all(|field| is_made_of(field, is_shown)),
        Value::Bool(_) | Value::Null => true,
    }
}
