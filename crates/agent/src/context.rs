//! The prompt for a state, within a budget of tokens.

use branchwise_lm::{Message, Model, Prompt, call_id};
use serde_json::{Value, json};

use crate::{Result, Turn, bad_input, shorten};

const COMPACT_BYTES: usize = 160;

/// What every prompt of one search has. What changes least comes first, so that it stays cached.
#[derive(Clone)]
pub(crate) struct Context<'a> {
    pub(crate) system: String,
    /// It is never cut.
    pub(crate) goal: &'a str,
    /// The environment at the start.
    pub(crate) opening: String,
    pub(crate) tokens: usize,
    /// The tools for the chat template, if calls are in the model's own format.
    pub(crate) tools: Vec<Value>,
    pub(crate) shows_thoughts: bool,
    /// Follows the last message.
    pub(crate) question: &'a str,
}

/// A turn in one line.
pub(crate) fn compact(turn: &Turn) -> String {
    let line = |text: &str| {
        text.split_whitespace().flat_map(|word| word.chars().chain([' '])).take(COMPACT_BYTES).collect::<String>()
    };
    format!("- {}-> {}", line(&turn.call.to_string()), line(&turn.result))
}

/// How much of a history is left out.
#[derive(Clone, Copy)]
struct Cut {
    /// So many of the first turns are not shown.
    dropped: usize,
    /// So many of the first turns are not shown whole.
    compacted: usize,
    /// The most of any one text.
    bytes: usize,
}

impl Cut {
    /// The `old` turns become one line each, those lines go, and then the rest is cut ever shorter.
    fn mildest_first(old: usize) -> impl Iterator<Item = Self> {
        // Steps are compacted four at a time, so that the prompts of neighbouring nodes still start alike.
        let counts = (0..old).step_by(4).chain([old]);
        let compacting = counts.clone().map(|compacted| Self { dropped: 0, compacted, bytes: usize::MAX });
        let dropping = counts.map(move |dropped| Self { dropped, compacted: old, bytes: usize::MAX });
        let shortening = [2000, 600, 150, 0].map(|bytes| Self { dropped: old, compacted: old, bytes });
        compacting.chain(dropping).chain(shortening)
    }
}

impl Context<'_> {
    pub(crate) fn prompt(&self, model: &Model, turns: &[&Turn], notes: &[String]) -> Result<Prompt> {
        let mut tokens = 0;
        for cut in Cut::mildest_first(turns.len().saturating_sub(1)) {
            let messages = self.messages(turns, notes, cut);
            // A server has no tokenizer to ask here.
            let estimate = messages.iter().map(|message| message.content.len() / 3 + 8).sum();
            let prompt = model.conversation(messages);
            tokens = model.encode(prompt.clone()).map_or(estimate, |tokens| tokens.len());
            if tokens <= self.tokens {
                return Ok(prompt);
            }
        }
        Err(bad_input(format!(
            "the goal and the tools alone take {tokens} tokens, and a prompt has room for {}",
            self.tokens
        )))
    }

    fn messages(&self, turns: &[&Turn], notes: &[String], cut: Cut) -> Vec<Message> {
        let Cut { dropped, bytes, .. } = cut;
        let compacted = &turns[dropped..cut.compacted];
        let whole = &turns[cut.compacted..];
        let mut opening = format!("Goal: {}\n\n{}", self.goal, shorten(&self.opening, bytes));
        if !notes.is_empty() {
            opening += &shorten(&format!("\n\nLessons from earlier attempts:\n- {}", notes.join("\n- ")), bytes);
        }
        if dropped + compacted.len() > 0 {
            let lines = (dropped > 0)
                .then(|| format!("- ({dropped} steps left out)"))
                .into_iter()
                .chain(compacted.iter().map(|turn| compact(turn)));
            opening += &format!("\n\nEarlier steps:\n{}", lines.collect::<Vec<_>>().join("\n"));
        }
        let mut messages = vec![Message::new("system", &self.system), Message::new("user", opening.trim_end())];
        messages[0].tools.clone_from(&self.tools);
        for (turn, number) in whole.iter().zip(dropped + compacted.len()..) {
            messages.extend(self.exchange(turn, number, bytes));
        }
        if !self.question.is_empty() {
            match messages.last_mut().filter(|last| last.role == "user") {
                Some(last) => last.content += &format!("\n\n{}", self.question),
                None => messages.push(Message::new("user", self.question)),
            }
        }
        messages
    }

    fn exchange(&self, Turn { call, result, .. }: &Turn, number: usize, bytes: usize) -> [Message; 2] {
        let result = shorten(result, bytes);
        if self.tools.is_empty() {
            let written =
                if self.shows_thoughts { json!(call) } else { json!({"tool": call.tool, "arguments": call.arguments}) };
            return [Message::new("assistant", shorten(&written.to_string(), bytes)), Message::new("user", result)];
        }
        let said = Message::new("assistant", shorten(&call.thought, bytes));
        if call.tool.is_empty() {
            return [said, Message::new("user", result)];
        }
        let id = call_id(&number.to_string());
        let function = json!({"name": call.tool, "arguments": call.arguments});
        [
            said.with("tool_calls", json!([{"id": id, "type": "function", "function": function}])),
            Message::new("tool", result).with("tool_call_id", id).with("name", call.tool.as_str()),
        ]
    }
}
