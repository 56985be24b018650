//! The part of a reply in which a grader looks for the answer.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::marks::{Thinking, any_of, channel};

static OPENS: LazyLock<Regex> = LazyLock::new(|| {
    let mark = |thinking: Thinking| if thinking == Thinking::Channel { channel::ANALYSIS } else { thinking.opens() };
    any_of(Thinking::ALL.into_iter().map(mark))
});
static CLOSES: LazyLock<Regex> = LazyLock::new(|| {
    let mark = |thinking: Thinking| if thinking == Thinking::Channel { channel::FINAL } else { thinking.closes() };
    any_of(Thinking::ALL.into_iter().map(mark))
});

/// From the end of a reply's last thought up to one that it never closes. A base model may think several times.
/// `None` if the reply is still within the thought that its prompt opened.
pub fn answer_span(reply: &str, starts_thinking: bool) -> Option<Range<usize>> {
    let start = match CLOSES.find_iter(reply).last() {
        Some(close) => close.end(),
        None if starts_thinking => return None,
        None => 0,
    };
    Some(start..OPENS.find_at(reply, start).map_or(reply.len(), |open| open.start()))
}
