//! Where a reply gives its answer: outside its thinking, in a box or after an announcement.

use std::sync::LazyLock;

use branchwise_lm::answer_span;
use regex::Regex;

use super::found::pattern;

static BOX: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\(?:boxed|fbox|framebox)(?:\s*(\{)|[ \t]*([^\s${}\[]+))"));
/// The first group is an answer that is only talked about. `####` is GSM8K's marker.
static ANNOUNCEMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?ixm) ( \b(?:this|that|your)\ answer\ is\b | \banswer\ is\ (?:not|correct|right|wrong|incorrect)\b )
        | \banswer\ (?:is|would\ be|should\ be|must\ be)\b | \banswer\**\ ?: | <answer>
        | ^[\ \t\#*]*(?:final\ )?answer[\ \t*]*$ | \#\#\#\#",
    )
});
/// Between an announcement and its answer.
static LEAD: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:[\s:*]|\\\[|\$\$)*"));
static HEADING: LazyLock<Regex> = LazyLock::new(|| pattern(r"\p{L}{2}|^[0-9]+[.)] \S"));
static TEXT_COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\\(?:text|textbf|textit|textrm|mathbf|mathrm|mathit|mbox|boxed|operatorname)\s*\{([^{}]*)\}")
});
static MATH_MARKS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\[()\[\]]|\\?\$"));

/// A model's reply, as far as it has got.
#[derive(Debug, Clone, Copy)]
pub struct Reply<'a> {
    /// All its text.
    pub text: &'a str,
    /// The prompt opened a thought, which lasts until the reply closes it.
    pub starts_thinking: bool,
    /// It was cut off, so its last word may be a part of one, and its last number is no result.
    pub is_cut: bool,
}

impl<'a> Reply<'a> {
    /// A reply that ended by itself, to a prompt that opened no thought.
    pub fn whole(text: &'a str) -> Self {
        Self { text, starts_thinking: false, is_cut: false }
    }

    /// What it says after its thinking.
    pub fn said(self) -> &'a str {
        let Some(span) = answer_span(self.text, self.starts_thinking) else { return "" };
        let is_cut = self.is_cut && span.end == self.text.len();
        let said = &self.text[span];
        if is_cut { said.trim_end_matches(|c: char| c.is_alphanumeric() || ".,/^".contains(c)) } else { said }
    }

    /// Whether it is still within a thought that its prompt opened.
    pub fn is_in_opened_thought(self) -> bool {
        answer_span(self.text, self.starts_thinking).is_none()
    }
}

/// What the last box holds that is closed and not empty.
pub fn last_box(text: &str) -> Option<&str> {
    let mut end = text.len();
    let boxes = BOX.captures_iter(text).collect::<Vec<_>>();
    boxes.iter().rev().find_map(|found| {
        // A box that holds an unclosed one is not closed either.
        let rest = &text[found.get_match().end().min(end)..std::mem::replace(&mut end, found.get_match().start())];
        let content = match found.get(2) {
            Some(bare) => bare.as_str().trim_end_matches(['.', ',']),
            None => &rest[..closing_brace(rest)?],
        };
        Some(content.trim()).filter(|content| !content.is_empty())
    })
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    let mut is_escaped = false;
    text.bytes().position(|byte| {
        match byte {
            b'{' if !is_escaped => depth += 1,
            b'}' if !is_escaped => depth -= 1,
            _ => {}
        }
        is_escaped = byte == b'\\' && !is_escaped;
        depth < 0
    })
}

/// What follows each announcement, from the last to the first: the rest of its line, or else the next line.
pub(super) fn announcements(text: &str) -> impl Iterator<Item = &str> {
    let marks: Vec<_> = ANNOUNCEMENT
        .captures_iter(text)
        .filter(|found| found.get(1).is_none())
        .map(|found| found.get_match())
        .collect();
    let mut end = text.len();
    marks.into_iter().rev().filter_map(move |mark| {
        let rest = &text[mark.end()..std::mem::replace(&mut end, mark.start())];
        let rest = &rest[LEAD.find(rest).map_or(0, |lead| lead.end())..];
        let (line, below) = rest.split_once('\n').unwrap_or((rest, ""));
        let part = line.split("</answer>").next().unwrap_or(line).trim();
        // Before words and further lines, `####` is a heading.
        let is_heading = mark.as_str() == "####" && !below.trim().is_empty() && HEADING.is_match(part);
        (!part.is_empty() && !is_heading).then_some(part)
    })
}

/// Without LaTeX's marks for maths and for text within it.
pub(super) fn without_markup(text: &str) -> String {
    let inner = TEXT_COMMAND.replace_all(text, "$1");
    MATH_MARKS.replace_all(&TEXT_COMMAND.replace_all(&inner, "$1"), "").into_owned()
}
