//! Answers in mathematics, which only a computer algebra system can compare.

use std::sync::LazyLock;

use async_trait::async_trait;
use regex::Regex;

use super::found::pattern;
use crate::Result;

static FORMULA: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$+([^$]+)\$|\\\((.+?)\\\)"));
static ESCAPED: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\."));
/// AIME's answers are often written with three digits.
static PADDED: LazyLock<Regex> = LazyLock::new(|| pattern(r"^0+([0-9]+)$"));

/// Compares formulas in LaTeX.
#[async_trait]
pub trait Symbolic: Send + Sync {
    /// Fails, saying what to install, if it cannot run.
    fn check_installed(&self) -> Result<()>;

    /// Whether an answer equals the right one. `None` if that took too long to tell.
    async fn equal(&self, gold: &str, answer: &str) -> Result<Option<bool>>;
}

pub(super) fn tidy(text: &str) -> Option<String> {
    let spaced = text.split_whitespace().collect::<Vec<_>>().join(" ");
    (!spaced.is_empty()).then(|| PADDED.replace(&spaced, "$1").into_owned())
}

/// The first formula of an announcement, or else its first sentence.
pub(super) fn announced(text: &str) -> Option<String> {
    match FORMULA.captures(text) {
        Some(found) => tidy(found.iter().skip(1).flatten().next()?.as_str()),
        None => tidy(text.split(". ").next()?.trim_start_matches(['*', ' ']).trim_end_matches(['*', '.', ' '])),
    }
}

/// `None` if its braces do not match.
pub(super) fn gold(text: &str) -> Option<String> {
    let bare = ESCAPED.replace_all(text, "");
    if bare.matches('{').count() == bare.matches('}').count() { tidy(text) } else { None }
}
