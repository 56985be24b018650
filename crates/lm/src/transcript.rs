//! The prompts and replies behind each node of a search.
//!
//! Prompts are long and nearly alike, so each is stored as a chain of [`Line`]s that it shares with others: one chain
//! for its text, and one for its tokens.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::{Message, Prompt, Token};

const TOKENS_IN_A_LINE: usize = 64;

/// A request and its replies.
#[derive(Debug, Clone, PartialEq, PartialOrd, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exchange {
    /// The hook that made it.
    pub hook: String,
    /// `score`, `generate`, `reward` or `value`.
    pub kind: String,
    /// The model's name.
    pub model: String,
    /// The id of the last [`Line`] of the prompt's text. A chat is spelt as `[role]`, a line break and the content.
    pub prompt: String,
    /// For a chat, each message's role and the bytes of its content.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub turns: Vec<(String, usize)>,
    /// What was scored, generated or judged.
    pub replies: Vec<Reply>,
}

/// One reply of an [`Exchange`].
#[derive(Debug, Clone, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reply {
    /// The continuation, the completion or the verdict.
    pub text: String,
    /// Its log-probability, if it has one.
    pub logprob: Option<f64>,
    /// See [`Completion::ending`](crate::Completion::ending).
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub ending: String,
    /// Its tokens, where the back end tells them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub token_ids: Vec<Token>,
    /// The id of the last [`Line`] of the tokens that those follow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
}

/// A part of a prompt: a line of its text, or a run of its tokens.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Line {
    /// A hash of the prompt up to the end of this line, so it is the same in every process.
    pub id: String,
    /// The id of the line before it.
    pub after: Option<String>,
    /// Its text, with its line end.
    pub text: String,
    /// Its tokens.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub token_ids: Vec<Token>,
}

/// The requests of one search.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Transcript {
    /// By node, in an order that does not depend on timing.
    pub exchanges: BTreeMap<usize, Vec<Exchange>>,
    /// The lines of their prompts. Each comes after the one before it.
    pub lines: Vec<Line>,
    known: rustc_hash::FxHashSet<u64>,
}

/// A request that has been answered.
pub(crate) struct Request<'a> {
    pub(crate) kind: &'static str,
    pub(crate) model: String,
    pub(crate) prompt: &'a Prompt,
    /// All the tokens of each sequence that the back end answered for it.
    pub(crate) sequences: Vec<Vec<Token>>,
}

impl Transcript {
    pub(crate) fn add(&mut self, node: usize, hook: &str, request: Request<'_>, mut replies: Vec<Reply>) {
        let (text, turns) = spell(request.prompt);
        let mut last = None;
        for line in text.split_inclusive('\n').chain(text.is_empty().then_some("")) {
            last = Some(self.add_line(last, line, &[]));
        }
        let mut previous: Option<(&[Token], Option<String>)> = None;
        for reply in replies.iter_mut().filter(|reply| !reply.token_ids.is_empty()) {
            let starts = request.sequences.iter().filter_map(|tokens| tokens.strip_suffix(&reply.token_ids[..]));
            let Some(start) = starts.min_by_key(|start| start.len()) else { continue };
            if previous.as_ref().is_none_or(|previous| previous.0 != start) {
                let end =
                    start.chunks(TOKENS_IN_A_LINE).fold(None, |after, tokens| Some(self.add_line(after, "", tokens)));
                previous = Some((start, end.map(name)));
            }
            reply.after = previous.as_ref().and_then(|previous| previous.1.clone());
        }
        let hook = hook.into();
        let kind = request.kind.into();
        let prompt = last.map(name).unwrap_or_default();
        let exchange = Exchange { hook, kind, model: request.model, prompt, turns, replies };
        let exchanges = self.exchanges.entry(node).or_default();
        exchanges.insert(exchanges.partition_point(|other| *other < exchange), exchange);
    }

    fn add_line(&mut self, after: Option<u64>, text: &str, tokens: &[Token]) -> u64 {
        // No text has the byte 0xFF, so a run of tokens has an id of its own.
        let spelt: Vec<u8> = tokens.iter().flat_map(|token| token.to_le_bytes().into_iter().chain([0xFF])).collect();
        let mut hasher = blake3::Hasher::new();
        let hash = hasher.update(&after.unwrap_or(0).to_le_bytes()).update(text.as_bytes()).update(&spelt).finalize();
        let id = u64::from_le_bytes(hash.as_bytes().as_chunks().0[0]);
        if self.known.insert(id) {
            self.lines.push(Line { id: name(id), after: after.map(name), text: text.into(), token_ids: tokens.into() });
        }
        id
    }
}

fn name(id: u64) -> String {
    format!("{id:016x}")
}

/// A prompt's text, and its turns if it is a chat.
fn spell(prompt: &Prompt) -> (String, Vec<(String, usize)>) {
    match prompt {
        Prompt::Text(text) => (text.clone(), Vec::new()),
        Prompt::Tokens(tokens) => (format!("{tokens:?}"), Vec::new()),
        Prompt::Chat(turns) => (
            turns.iter().map(|turn| format!("[{}]\n{}\n", turn.role, turn.spelt())).collect(),
            turns.iter().map(|turn| (turn.role.clone(), turn.spelt().len())).collect(),
        ),
        Prompt::Continued(start, written) => match start.with_text(&written.text) {
            Some(whole) => spell(&whole),
            None => (spell(start).0 + &written.text, Vec::new()),
        },
    }
}

/// Stored lines, from which prompts are put together again.
#[derive(Debug, Clone, Default)]
pub struct Prompts(HashMap<String, Line>);

impl FromIterator<Line> for Prompts {
    fn from_iter<I: IntoIterator<Item = Line>>(lines: I) -> Self {
        Self(lines.into_iter().map(|line| (line.id.clone(), line)).collect())
    }
}

impl Prompts {
    /// The lines up to this one, from the first. `None` if one is missing.
    fn chain(&self, last: &str) -> Option<Vec<&Line>> {
        let mut lines = vec![self.0.get(last)?];
        while let Some(before) = lines.last()?.after.as_ref()
            && lines.len() <= self.0.len()
        {
            lines.push(self.0.get(before)?);
        }
        lines.reverse();
        Some(lines)
    }

    /// The text that ends in this line.
    pub fn text(&self, last: &str) -> Option<String> {
        Some(self.chain(last)?.into_iter().map(|line| line.text.as_str()).collect())
    }

    /// The tokens that end in this line.
    pub fn token_ids(&self, last: &str) -> Option<Vec<Token>> {
        Some(self.chain(last)?.into_iter().flat_map(|line| &line.token_ids).copied().collect())
    }

    /// The chat whose text ends in this line, and which has these [turns](Exchange::turns).
    pub fn messages(&self, last: &str, turns: &[(String, usize)]) -> Option<Vec<Message>> {
        let text = self.text(last)?;
        let mut at = 0usize;
        let next_message = |(role, bytes): &(String, usize)| {
            let start = at.checked_add(role.len() + "[]\n".len())?;
            at = start.checked_add(*bytes)?.checked_add(1)?;
            Some(Message::new(role, text.get(start..at - 1)?))
        };
        turns.iter().map(next_message).collect()
    }
}
