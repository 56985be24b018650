//! The marks with which models think and call tools. No other module spells one.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

/// The parts of a message in gpt-oss's format: `<|start|>assistant<|channel|>NAME<|message|>BODY<|end|>`.
pub(crate) mod channel {
    pub(crate) const START: &str = "<|start|>";
    pub(crate) const ASSISTANT: &str = "<|start|>assistant";
    pub(crate) const CHANNEL: &str = "<|channel|>";
    pub(crate) const MESSAGE: &str = "<|message|>";
    pub(crate) const END: &str = "<|end|>";
    pub(crate) const RECIPIENT: &str = "to=functions.";
    pub(crate) const ANALYSIS: &str = "<|channel|>analysis";
    pub(crate) const FINAL: &str = "<|channel|>final<|message|>";
    pub(crate) const CALL: [&str; 2] = ["<|channel|>commentary to=functions.", " <|constrain|>json<|message|>"];
    pub(super) const TOKENS: [&str; 5] = [START, CHANNEL, MESSAGE, END, "<|constrain|>"];
}

/// What stands around the name and the arguments of a call, and around its result.
pub(crate) mod part {
    pub(crate) const FUNCTION: [&str; 2] = ["<function=", "</function>"];
    pub(crate) const PARAMETER: [&str; 2] = ["<parameter=", "</parameter>"];
    pub(crate) const ARGUMENTS: &str = "[ARGS]";
    pub(crate) const RESULT: [&str; 2] = ["<tool_response>\n", "\n</tool_response>"];
    pub(crate) const ID: &str = "[CALL_ID]";
}

/// A way to write a thought.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Thinking {
    /// `<think>`, as Qwen, DeepSeek, OLMo and SmolLM3 write.
    Tags,
    /// `<thinking>`, which prompts often ask for.
    LongTags,
    /// `[THINK]`, as Mistral writes.
    Brackets,
    /// The analysis channel of gpt-oss.
    Channel,
}

impl Thinking {
    /// Every one.
    pub const ALL: [Self; 4] = [Self::Channel, Self::Tags, Self::Brackets, Self::LongTags];

    pub(crate) fn opens(self) -> &'static str {
        match self {
            Self::Tags => "<think>",
            Self::LongTags => "<thinking>",
            Self::Brackets => "[THINK]",
            Self::Channel => "<|channel|>analysis<|message|>",
        }
    }

    pub(crate) fn closes(self) -> &'static str {
        match self {
            Self::Tags => "</think>",
            Self::LongTags => "</thinking>",
            Self::Brackets => "[/THINK]",
            Self::Channel => channel::END,
        }
    }

    /// The token by which a vocabulary shows that its model may think in this way.
    pub fn token(self) -> &'static str {
        if self == Self::Channel { channel::CHANNEL } else { self.opens() }
    }

    /// The end of a thought, with the white space that models put around it.
    pub(crate) fn closing(self) -> String {
        match self {
            Self::Tags | Self::LongTags => format!("\n{}\n\n", self.closes()),
            Self::Brackets | Self::Channel => self.closes().into(),
        }
    }

    /// A whole thought.
    pub fn around(self, thought: &str) -> String {
        let line_break = if matches!(self, Self::Tags | Self::LongTags) { "\n" } else { "" };
        [self.opens(), line_break, thought, &self.closing()].concat()
    }
}

/// A way to write calls.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallForm {
    /// `<tool_call>{"name": …, "arguments": …}</tool_call>`: Qwen, SmolLM3, Granite 4 and most others.
    #[default]
    Json,
    /// `<tool_call><function=name><parameter=key>value</parameter></function></tool_call>`: Qwen3.5 and Qwen3-Coder.
    Parameters,
    /// `<function_calls>name(key=value)</function_calls>`: OLMo 3.
    Python,
    /// `<|tool_call|>[{"name": …, "arguments": …}]`: Granite 3.
    List,
    /// The same with a closing mark: Phi-4-mini.
    ClosedList,
    /// `[TOOL_CALLS][{"name": …, "arguments": …}]`: Mistral's older models.
    MistralList,
    /// `[TOOL_CALLS]name[ARGS]{…}`: its newer ones.
    MistralNamed,
    /// `{"name": …, "parameters": …}`, with or without `<|python_tag|>` before it: Llama 3.
    Bare,
    /// A message to the function: gpt-oss.
    Channel,
}

impl CallForm {
    /// Those that have an opening mark. Of two with the same, the one that also closes comes first.
    pub(crate) const MARKED: [Self; 5] = [Self::Json, Self::Python, Self::ClosedList, Self::MistralList, Self::Bare];

    pub(crate) fn opens(self) -> &'static str {
        match self {
            Self::Json | Self::Parameters => "<tool_call>",
            Self::Python => "<function_calls>",
            Self::List | Self::ClosedList => "<|tool_call|>",
            Self::MistralList | Self::MistralNamed => "[TOOL_CALLS]",
            Self::Bare => "<|python_tag|>",
            Self::Channel => "",
        }
    }

    pub(crate) fn closes(self) -> &'static str {
        match self {
            Self::Json | Self::Parameters => "</tool_call>",
            Self::Python => "</function_calls>",
            Self::ClosedList => "<|/tool_call|>",
            _ => "",
        }
    }

    /// The form that a template's output shows or asks for.
    pub(crate) fn shown_in(text: &str) -> Option<Self> {
        let signs = [
            (channel::RECIPIENT, Self::Channel),
            (part::FUNCTION[0], Self::Parameters),
            (Self::Python.opens(), Self::Python),
            (part::ARGUMENTS, Self::MistralNamed),
            (Self::MistralList.opens(), Self::MistralList),
            ("<|/tool|>", Self::ClosedList),
            (Self::List.opens(), Self::List),
            (Self::Json.opens(), Self::Json),
        ];
        signs.into_iter().find(|(sign, _)| text.contains(sign)).map(|(_, form)| form)
    }
}

/// The marks that give a reply its structure.
pub static MARKS: LazyLock<Vec<&'static str>> = LazyLock::new(|| {
    let thoughts = Thinking::ALL.into_iter().filter(|&thinking| thinking != Thinking::Channel);
    let thoughts = thoughts.flat_map(|thinking| [thinking.opens(), thinking.closes()]);
    let calls = CallForm::MARKED.into_iter().flat_map(|form| [form.opens(), form.closes()]);
    let all = thoughts.chain(calls).chain(channel::TOKENS).chain([part::ARGUMENTS, part::ID]);
    all.filter(|mark| !mark.is_empty()).collect()
});

/// Those of the [`MARKS`] that a vocabulary has as tokens. It may call them special, but they belong to a reply's text.
pub fn marks_among(is_token: impl Fn(&str) -> bool) -> Vec<&'static str> {
    // In other vocabularies, gpt-oss's names stand for the ends of turns.
    let is_meant = |mark: &str| !channel::TOKENS.contains(&mark) || is_token(channel::CHANNEL);
    MARKS.iter().copied().filter(|mark| is_token(mark) && is_meant(mark)).collect()
}

/// Finds any of the [`MARKS`].
pub(crate) static MARK: LazyLock<Regex> = LazyLock::new(|| any_of(MARKS.iter().copied()));

pub(crate) fn any_of<'a>(marks: impl Iterator<Item = &'a str>) -> Regex {
    Regex::new(&marks.map(regex::escape).collect::<Vec<_>>().join("|")).expect("the marks are escaped")
}

/// The text without an end that may be the start of one of these marks.
pub(crate) fn without_partial<'a>(text: &'a str, marks: &[&str]) -> &'a str {
    let starts = marks.iter().flat_map(|mark| (1..mark.len()).map(move |length| &mark[..length]));
    let longest = starts.filter(|start| text.ends_with(start)).map(str::len).max();
    &text[..text.len() - longest.unwrap_or(0)]
}
