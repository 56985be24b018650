//! The prompt for a state, within a budget of tokens.

use branchwise_lm::{Message, Model, Prompt, call_id};
use serde_json::{Value, json};

use crate::{Result, Turn, bad_input, shorten};

const COMPACT_BYTES: usize = 160;
/// No real text has more to a token, on average.
const MOST_TOKEN_BYTES: usize = 32;
/// The estimate for a server, which has no tokenizer to ask.
pub(crate) const TOKEN_BYTES: usize = 3;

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

/// The bytes of a message's calls and its reasoning.
fn fields_of(message: &Message) -> usize {
    message.fields.values().map(|value| value.to_string().len()).sum()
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
    /// Whether what the model thought before its calls is shown.
    has_reasoning: bool,
}

impl Cut {
    /// The reasoning goes, the `old` turns become one line each, those lines go, and then the rest is cut ever shorter.
    fn mildest_first(old: usize, has_reasoning: bool) -> impl Iterator<Item = Self> {
        // Steps are compacted four at a time, so that the prompts of neighbouring nodes still start alike.
        let counts = (0..old).step_by(4).chain([old]);
        let bare = Self { dropped: 0, compacted: 0, bytes: usize::MAX, has_reasoning: false };
        let compacting = counts.clone().map(move |compacted| Self { compacted, ..bare });
        let dropping = counts.map(move |dropped| Self { dropped, compacted: old, ..bare });
        let shortening = [2000, 600, 150, 0].map(|bytes| Self { dropped: old, compacted: old, bytes, ..bare });
        let whole = has_reasoning.then_some(Self { has_reasoning, ..bare });
        whole.into_iter().chain(compacting).chain(dropping).chain(shortening)
    }
}

impl Context<'_> {
    /// With the mildest cut that fits. No prompt is built that is much longer than the budget.
    pub(crate) fn prompt(&self, model: &Model, turns: &[&Turn], notes: &[String]) -> Result<Prompt> {
        let has_reasoning = turns.iter().any(|turn| !turn.call.reasoning.is_empty());
        let cuts: Vec<_> = Cut::mildest_first(turns.len().saturating_sub(1), has_reasoning).collect();
        let build = |cut: Cut| {
            let messages = self.messages(turns, notes, cut);
            let tokens_of = |message: &Message| (message.content.len() + fields_of(message)) / TOKEN_BYTES + 8;
            let estimate = messages.iter().map(tokens_of).sum();
            let prompt = model.conversation(messages);
            let tokens = model.encode(prompt.clone()).map_or(estimate, |tokens| tokens.len());
            if tokens <= self.tokens { Ok(prompt) } else { Err(tokens) }
        };
        let least_tokens: usize = turns.iter().map(|turn| 2 + turn.result.len() / MOST_TOKEN_BYTES).sum();
        if least_tokens <= self.tokens
            && let Ok(whole) = build(cuts[0])
        {
            return Ok(whole);
        }
        let mut fitting = cuts.len() - 1;
        let mut prompt = build(cuts[fitting]).map_err(|tokens| {
            bad_input(format!(
                "the goal and the tools alone take {tokens} tokens, and a prompt has room for {}",
                self.tokens
            ))
        })?;
        // From the harshest cut, in strides that double until one is too mild, and then halve.
        let mut too_mild = 0;
        let mut stride = 1;
        while fitting - too_mild > 1 {
            let tried = fitting.saturating_sub(stride).max(too_mild.midpoint(fitting));
            match build(cuts[tried]) {
                Ok(milder) => (fitting, prompt) = (tried, milder),
                Err(_) => too_mild = tried,
            }
            stride *= 2;
        }
        Ok(prompt)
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
        let mut number = dropped + compacted.len();
        for reply in whole.chunk_by(|_, next| next.call.is_beside && !self.tools.is_empty()) {
            messages.extend(self.exchange(reply, number, cut));
            number += reply.len();
        }
        if !self.question.is_empty() {
            match messages.last_mut().filter(|last| last.role == "user") {
                Some(last) => last.content += &format!("\n\n{}", self.question),
                None => messages.push(Message::new("user", self.question)),
            }
        }
        messages
    }

    /// One reply with its results. `number` is that of its first turn.
    fn exchange(&self, turns: &[&Turn], number: usize, cut: Cut) -> Vec<Message> {
        let first = &turns[0].call;
        let result_of = |turn: &Turn| shorten(&turn.result, cut.bytes);
        if self.tools.is_empty() {
            let mut written = json!({"thought": first.thought, "tool": first.tool, "arguments": first.arguments});
            if !self.shows_thoughts {
                written = json!({"tool": first.tool, "arguments": first.arguments});
            }
            let said = Message::new("assistant", shorten(&written.to_string(), cut.bytes));
            return vec![said, Message::new("user", result_of(turns[0]))];
        }
        let mut said = Message::new("assistant", shorten(&first.thought, cut.bytes));
        if first.tool.is_empty() {
            return vec![said, Message::new("user", result_of(turns[0]))];
        } else if cut.has_reasoning && !first.reasoning.is_empty() {
            said = said.with("reasoning_content", &*first.reasoning);
        }
        let mut calls = Vec::new();
        let mut results = Vec::new();
        for (turn, number) in turns.iter().zip(number..) {
            let id = call_id(&number.to_string());
            let function = json!({"name": turn.call.tool, "arguments": turn.call.arguments});
            calls.push(json!({"id": id, "type": "function", "function": function}));
            results.push(Message::new("tool", result_of(turn)).with("tool_call_id", id).with("name", &*turn.call.tool));
        }
        [vec![said.with("tool_calls", calls)], results].concat()
    }
}
