//! Keeps data from becoming marks.
//!
//! Before a conversation goes through its template, a guard is put into every mark that its data spells. So neither the
//! template nor the tokenizer finds a mark there. The back end takes the guards out as it tokenises.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::marks::MARKS;
use crate::marks::channel::{CHANNEL, END, MESSAGE, START};
use crate::{Error, Message, Result};

/// It is drawn anew in each process, so no data has it. Its letters and digits pass through any template unchanged.
pub static GUARD: LazyLock<String> = LazyLock::new(|| format!("q{:016x}", RandomState::new().hash_one(0)));
/// Where the tokenizer is out of reach, this stays in the mark.
const ZERO_WIDTH_SPACE: &str = "\u{200B}";

/// What the common templates mark turns with.
const TURN_MARKS: &str = concat!(
    r"<[|｜][^\s<>]+>|</?(?:s|bos|eos|tool_response|start_of_turn|end_of_turn)>",
    r"|\[/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]+)\]"
);

static COMMON: LazyLock<Shield> = LazyLock::new(|| Shield::of(&[]).expect("the patterns are valid"));

/// A text whose common marks are broken for good, for a prompt that is tokenised as it stands.
pub fn defused(text: &str) -> String {
    COMMON.broken(text, ZERO_WIDTH_SPACE, Kept::Nothing)
}

#[derive(Clone, Copy, PartialEq)]
enum Kept {
    Nothing,
    /// Those of thoughts and calls, which instructions may name and the assistant may have written.
    ReplyMarks,
}

/// Finds a model's marks.
#[derive(Debug, Clone)]
pub struct Shield(Regex);

impl Shield {
    /// For a model that has these marks beside the common ones.
    pub fn new<'a>(marks: impl Iterator<Item = &'a str>) -> Result<Self> {
        let is_common = |mark: &str| COMMON.0.find(mark).is_some_and(|found| found.len() == mark.len());
        let own: Vec<_> = marks.filter(|mark| mark.chars().count() > 1 && !is_common(mark)).collect();
        Self::of(&own).map_err(|error| Error::Load(format!("the model has too many special tokens: {error}")))
    }

    fn of(marks: &[&str]) -> Result<Self, regex::Error> {
        let escaped = marks.iter().chain(MARKS.iter()).map(|mark| regex::escape(mark));
        Regex::new(&escaped.chain([TURN_MARKS.into()]).collect::<Vec<_>>().join("|")).map(Self)
    }

    /// The conversation with a [`GUARD`] in each mark that it spells.
    pub fn guard(&self, messages: &[Message]) -> Vec<Message> {
        let mut guarded = messages.to_vec();
        for message in &mut guarded {
            let is_taken_apart = !message.calls().is_empty() || serde_json::from_str::<Value>(&message.content).is_ok();
            let kept = match &*message.role {
                "system" => Kept::ReplyMarks,
                "assistant" if !is_taken_apart => Kept::ReplyMarks,
                _ => Kept::Nothing,
            };
            message.content = self.broken(&message.content, &GUARD, kept);
            message.role = self.guard_text(&message.role);
            message.parse_arguments();
            message.fields.values_mut().chain(&mut message.tools).for_each(|value| self.guard_value(value));
            if let Some(documents) = message.template_variables.get_mut("documents") {
                self.guard_value(documents);
            }
        }
        guarded
    }

    /// Likewise for one text.
    pub fn guard_text(&self, text: &str) -> String {
        self.broken(text, &GUARD, Kept::Nothing)
    }

    fn guard_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.guard_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.guard_value(item)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| self.guard_value(field));
                *fields =
                    std::mem::take(fields).into_iter().map(|(key, field)| (self.guard_text(&key), field)).collect();
            }
            _ => {}
        }
    }

    /// With `filling` after the first character of each mark. One mark may hold another.
    fn broken(&self, text: &str, filling: &str, kept: Kept) -> String {
        let mut broken = String::with_capacity(text.len());
        let mut copied = 0;
        while let Some(mark) = self.0.find_at(text, copied) {
            let cut = mark.start() + mark.as_str().chars().next().map_or(0, char::len_utf8);
            broken += &text[copied..cut];
            copied = cut;
            let is_kept = kept == Kept::ReplyMarks && MARKS.contains(&mark.as_str()) && !is_turn_mark(mark.as_str());
            if !is_kept {
                broken += filling;
            }
        }
        broken + &text[copied..]
    }
}

/// In gpt-oss's format the marks of a reply also begin and end turns, as `<|end|>` does for Phi.
fn is_turn_mark(mark: &str) -> bool {
    [START, CHANNEL, MESSAGE, END].contains(&mark)
}
