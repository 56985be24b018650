//! The one answer reader: where a reply gives its answer, and a form in which equal answers are equal strings.

mod choice;
mod formula;
mod found;
mod number;
mod place;
#[cfg(test)]
mod tests;

use regex::Regex;
use serde::Deserialize;

pub use self::formula::Symbolic;
use self::found::Found;
pub use self::place::{Reply, last_box};

/// How answers are compared.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grader {
    /// The same words, whatever their letter case and the punctuation around them.
    #[default]
    Exact,
    /// The same number, however it is written.
    Number,
    /// The same letter, from A to J.
    Choice,
    /// The same formula. Its text is only tidied here, and a [`Symbolic`] checker compares it.
    Math,
}

/// Finds the answer in a reply, and compares it.
#[derive(Clone, Default)]
pub struct Reader {
    /// What kind of answer is expected.
    pub grader: Grader,
    /// Its first group, or else all of it, is the answer. It replaces our own search for the place.
    pub extract: Option<Regex>,
    /// The replies are a base model's, which goes on to other things once it has answered.
    pub runs_on: bool,
}

impl Reader {
    /// The answer in a model's reply.
    pub fn answer(&self, reply: Reply) -> Option<String> {
        let mut text = reply.said();
        let mut is_cut = reply.is_cut;
        if self.runs_on
            && let Some(end) = self.end_of_answer(text)
        {
            text = &text[..end];
            is_cut = false;
        }
        match self.stated(text) {
            Some(found) => found.answer(),
            None if self.extract.is_some() => None,
            None if self.grader == Grader::Exact && self.runs_on => {
                let (first, rest) = text.trim_start().split_once("\n\n").unzip();
                if is_cut && rest.is_none() { None } else { self.grader.in_whole(first.unwrap_or(text)) }
            }
            None if is_cut => None,
            None => self.grader.in_whole(text),
        }
    }

    /// Whether a reply has boxed or announced its answer by now.
    pub fn has_stated(&self, reply: Reply) -> bool {
        self.is_stated_in(reply.said())
    }

    /// A solution in mathematics often speaks of "the answer" on its way to the box.
    fn is_stated_in(&self, text: &str) -> bool {
        let needs_box = self.grader == Grader::Math && self.extract.is_none();
        matches!(self.stated(text), Some(Found::Answer(_) | Found::Unreadable))
            && (!needs_box || last_box(text).is_some())
    }

    /// What the last box has, or else the last announcement that has anything. `None` if there is neither.
    fn stated(&self, text: &str) -> Option<Found> {
        if let Some(extract) = &self.extract {
            let found = extract.captures_iter(text).last()?;
            let part = found.iter().skip(1).flatten().next().unwrap_or(found.get_match()).as_str();
            return Some(self.grader.in_announcement(part));
        }
        if let Some(boxed) = last_box(text) {
            return Some(self.grader.in_box(boxed));
        }
        let mut found = place::announcements(text).map(|part| self.grader.in_announcement(part)).peekable();
        found.peek()?;
        Some(found.find(|found| !matches!(found, Found::Nothing)).unwrap_or(Found::Nothing))
    }

    /// The first blank line before which the text is a bare answer, or has stated one.
    fn end_of_answer(&self, text: &str) -> Option<usize> {
        let mut start = 0;
        text.match_indices("\n\n").map(|(at, _)| at).find(|&end| {
            let is_first = text[..start].trim().is_empty();
            let paragraph = &text[std::mem::replace(&mut start, end)..end];
            let is_bare = is_first && self.extract.is_none() && self.grader.is_bare(paragraph.trim());
            is_bare || self.is_stated_in(paragraph)
        })
    }

    /// The answer in a data set's field, if it can be read in only one way.
    pub fn gold(&self, text: &str) -> Option<String> {
        let part = last_box(text).or_else(|| place::announcements(text).next());
        match (self.grader, part) {
            (Grader::Number, _) => number::gold(part.unwrap_or(text), part.is_some()),
            (Grader::Math, _) => formula::gold(last_box(text).unwrap_or(text)),
            (_, Some(part)) => self.grader.in_announcement(part).answer(),
            (_, None) => self.grader.in_whole(text),
        }
    }
}

impl Grader {
    fn in_box(self, part: &str) -> Found {
        match self {
            Self::Number => number::only(part),
            Self::Math => Found::or_nothing(formula::tidy(part)),
            Self::Exact | Self::Choice => self.in_announcement(part),
        }
    }

    fn in_announcement(self, part: &str) -> Found {
        match self {
            Self::Exact => Found::or_nothing(words(part)),
            Self::Number => number::first(part),
            Self::Math => Found::or_nothing(formula::announced(part)),
            Self::Choice => Found::or_nothing(choice::announced(&place::without_markup(part))),
        }
    }

    /// In a text that states no answer.
    fn in_whole(self, text: &str) -> Option<String> {
        match self {
            Self::Exact => words(text),
            Self::Number => number::last(text).answer(),
            Self::Math => None,
            Self::Choice => choice::chosen(&place::without_markup(text)),
        }
    }

    /// Whether a text is an answer and nothing more, and so no step on the way to one.
    fn is_bare(self, text: &str) -> bool {
        let word_count = text.split_whitespace().count();
        match self {
            Self::Exact => {
                word_count == 1 && !text.ends_with(':') || word_count <= 4 && text.ends_with(char::is_alphanumeric)
            }
            Self::Number => {
                word_count <= 2 && !text.starts_with(char::is_alphabetic) && number::only(text).answer().is_some()
            }
            Self::Math => false,
            Self::Choice => word_count == 1 && choice::chosen(text).is_some(),
        }
    }
}

fn words(text: &str) -> Option<String> {
    let words = place::without_markup(text).split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    let bare = words.trim_start_matches(|c| "\"'“‘`*([ ".contains(c));
    let bare = bare.trim_end_matches(|c| "\"'”’`*)].,;:!?。 ".contains(c));
    (!bare.is_empty()).then(|| bare.to_owned())
}
