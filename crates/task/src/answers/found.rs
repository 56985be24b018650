//! What the readers of each kind of answer share.

use regex::Regex;

pub(super) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

/// What a part of a text gives. One that has an answer which cannot be read does not give way to another part.
pub(super) enum Found {
    Nothing,
    Unreadable,
    Answer(String),
}

impl Found {
    pub(super) fn or_nothing(answer: Option<String>) -> Self {
        answer.map_or(Self::Nothing, Self::Answer)
    }

    pub(super) fn answer(self) -> Option<String> {
        if let Self::Answer(answer) = self { Some(answer) } else { None }
    }
}
