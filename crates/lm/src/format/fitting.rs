//! Rewrites a conversation so that its template drops nothing. One that the template prints whole stays as it is.
//!
//! Earlier thoughts are the exception: templates leave those out on purpose, as the model was trained.

use serde_json::{Value, json};

use super::calls::spaced;
use super::description::{Feature, Format, ToolPlace};
use crate::chat::{call_id, function_of};
use crate::marks::{Thinking, part};
use crate::{Error, Message, Place, Result};

/// The keys under which clients send a thought back.
const THOUGHT_KEYS: [&str; 3] = ["reasoning_content", "reasoning", "thinking"];
const USUAL_ROLES: [&str; 4] = ["system", "user", "assistant", "tool"];

impl Format {
    /// The conversation in the form that the template needs. Fails if it offers tools that have no place.
    pub fn fit(&self, mut turns: Vec<Message>) -> Result<Vec<Message>> {
        let Some(first) = turns.first_mut() else { return Ok(turns) };
        let tools = std::mem::take(&mut first.tools);
        let variables = std::mem::take(&mut first.template_variables);
        turns.iter_mut().for_each(|turn| self.tidy(turn));
        if self.prints(Feature::Calls) && !self.prints(Feature::SeveralCalls) {
            turns = with_one_call_each(turns);
        }
        self.place_calls(&mut turns);
        turns = self.with_instructions_placed(turns);
        if !self.prints(Feature::RepeatedRoles) {
            turns.dedup_by(|turn, before| join_if_alike(before, turn));
        }
        if !tools.is_empty() {
            self.offer(tools, &mut turns)?;
        }
        turns[0].template_variables = variables;
        Ok(turns)
    }

    /// Fails if a turn from a role that no probe has is missing from what the template printed.
    pub fn check_printed(turns: &[Message], printed: &str) -> Result<()> {
        let is_printed =
            |text: &str| printed.contains(text) || printed.contains(json!(text).to_string().trim_matches('"'));
        match turns.iter().find(|turn| !USUAL_ROLES.contains(&&*turn.role) && !is_printed(turn.content.trim())) {
            Some(turn) => Err(Error::Request(format!(
                "the model's chat template has no place for the role `{}`: use one of {}",
                turn.role,
                USUAL_ROLES.join(", ")
            ))),
            None => Ok(()),
        }
    }

    fn tidy(&self, turn: &mut Message) {
        if turn.calls().is_empty() {
            turn.fields.shift_remove("tool_calls");
        }
        if let Some(key) = &self.thought_key
            && let Some(mut thought) = take_thought(turn)
        {
            let takes_only_one = self.prints(Feature::WordsBesideCalls) && !self.prints(Feature::WordsBesideThought);
            if takes_only_one && !turn.calls().is_empty() {
                thought = joined(&thought, &std::mem::take(&mut turn.content));
            }
            turn.fields.insert(key.clone(), thought.into());
        }
        if self.prints(Feature::Calls) && !self.prints(Feature::LongIds) {
            for (key, value) in &mut turn.fields {
                match (&**key, value) {
                    ("tool_call_id", id) => shorten(id),
                    (_, Value::Array(calls)) => {
                        calls.iter_mut().filter_map(|call| call.get_mut("id")).for_each(shorten)
                    }
                    _ => {}
                }
            }
        }
    }

    /// Calls that the template would drop go into their turn's text. A result that it would drop, or pass off as the
    /// user's words, goes between marks in a turn of the user's.
    fn place_calls(&self, turns: &mut [Message]) {
        let last_question = turns.iter().rposition(|turn| turn.role == "user");
        let mut follows_calls = false;
        let mut follows_text_calls = false;
        for (index, turn) in turns.iter_mut().enumerate() {
            if turn.role == "tool" {
                let is_dropped = !follows_calls && !self.prints(Feature::LooseResults);
                if is_dropped || follows_text_calls && !self.prints(Feature::ResultsApart) {
                    *turn = Message::new("user", part::RESULT.join(&turn.content));
                }
                continue;
            }
            let loses_words = !turn.content.trim().is_empty() && !self.prints(Feature::WordsBesideCalls);
            follows_text_calls = !turn.calls().is_empty() && (loses_words || !self.prints(Feature::Calls));
            if follows_text_calls {
                self.write_out(turn, Some(index) > last_question);
            }
            follows_calls = !turn.calls().is_empty();
        }
    }

    /// Templates that know thoughts keep those since the user's last turn, and so does this.
    fn write_out(&self, turn: &mut Message, keeps_thought: bool) {
        let mut text = String::new();
        if let Some(thought) = take_thought(turn)
            && keeps_thought
        {
            let thinking = self.thinking.unwrap_or(Thinking::Tags);
            text += &thinking.around(&thought);
            if thinking == Thinking::Channel {
                text += &Place::Between.way_to_answer();
            }
        }
        if !turn.content.trim().is_empty() {
            text.extend([turn.content.trim_end(), "\n"]);
        }
        *turn = Message::new(&turn.role, text + &self.calls.write(turn.calls()));
    }

    /// System messages that the template would drop join the first, or else become the user's.
    fn with_instructions_placed(&self, turns: Vec<Message>) -> Vec<Message> {
        let ends_with_question = turns.last().is_some_and(|last| last.role == "user");
        let prints_first = self.prints(Feature::System)
            && (ends_with_question || !self.prints(Feature::Calls) || self.prints(Feature::SystemBeforeResults));
        let has_several = turns.iter().filter(|turn| turn.role == "system").count() > 1;
        let prints_later = self.prints(if has_several { Feature::SeveralSystems } else { Feature::LateSystem });
        let mut placed: Vec<Message> = Vec::new();
        let mut has_just_moved = false;
        for mut turn in turns {
            let is_printed = prints_first && (placed.is_empty() || prints_later);
            let moves = turn.role == "system" && !is_printed;
            if moves && !matches!(&placed[..], [only] if only.role == "system") {
                turn.role = "user".into();
            }
            let has_joined =
                (moves || has_just_moved) && placed.last_mut().is_some_and(|before| join_if_alike(before, &turn));
            if !has_joined {
                placed.push(turn);
            }
            has_just_moved = moves;
        }
        placed
    }

    fn offer(&self, mut tools: Vec<Value>, turns: &mut Vec<Message>) -> Result<()> {
        match &self.tools {
            ToolPlace::Nowhere => {
                return Err(Error::Request("the model's chat template has no place for tools".into()));
            }
            ToolPlace::SystemKey(key) => {
                if turns[0].role != "system" {
                    turns.insert(0, Message::new("system", ""));
                }
                let functions: Value = tools.iter().map(function_of).cloned().collect();
                turns[0].fields.insert(key.clone(), spaced(&functions).into());
            }
            ToolPlace::Variable | ToolPlace::Unknown => {
                if !self.prints(Feature::ToolsWithoutDescription) {
                    for function in tools.iter_mut().filter_map(|tool| tool.get_mut("function")?.as_object_mut()) {
                        function.entry("description").or_insert("".into());
                    }
                }
                turns[0].tools = tools;
            }
        }
        Ok(())
    }
}

fn take_thought(turn: &mut Message) -> Option<String> {
    let given = THOUGHT_KEYS.map(|key| turn.fields.shift_remove(key));
    given.iter().flatten().filter_map(Value::as_str).find(|thought| !thought.is_empty()).map(str::to_owned)
}

fn shorten(id: &mut Value) {
    let text = id.as_str().unwrap_or_default();
    if text.len() != call_id("").len() || !text.chars().all(|c| c.is_ascii_alphanumeric()) {
        *id = call_id(text).into();
    }
}

fn joined(first: &str, second: &str) -> String {
    let gap = if first.is_empty() || second.is_empty() { "" } else { "\n\n" };
    [first, gap, second].concat()
}

/// Adds a turn's text to the one before it, if both are only words from one role.
fn join_if_alike(before: &mut Message, turn: &Message) -> bool {
    let is_alike =
        before.role == turn.role && turn.role != "tool" && before.calls().is_empty() && turn.calls().is_empty();
    if is_alike {
        before.content = joined(&before.content, &turn.content);
    }
    is_alike
}

/// Each call in a turn of its own, followed by its result.
fn with_one_call_each(turns: Vec<Message>) -> Vec<Message> {
    let mut single = Vec::new();
    let mut turns = turns.into_iter().peekable();
    while let Some(mut turn) = turns.next() {
        let calls = turn.calls().to_vec();
        if calls.len() < 2 {
            single.push(turn);
            continue;
        }
        let mut results: Vec<_> = std::iter::from_fn(|| turns.next_if(|next| next.role == "tool")).collect();
        for call in calls {
            let answers = |result: &Message| result.fields.get("tool_call_id").is_none_or(|id| *id == call["id"]);
            let result = results.iter().position(answers).map(|at| results.remove(at));
            single.push(std::mem::replace(&mut turn, Message::new("assistant", "")).with("tool_calls", json!([call])));
            single.extend(result);
        }
        single.extend(results);
    }
    single
}
