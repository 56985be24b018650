//! The letter that a text chooses.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::found::pattern;

/// A small letter counts only alone or in brackets, and a leading "I" only if no word follows.
static LEADING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^\W*(?:(?i:option|choice|letter)\W+)?(?:([A-H]|J)\b|(I)(?:[^\w ']|$)|([a-j])(?:\)|\W*$))")
});
static RULED_OUT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) \b(?i:not|than|unlike)\ (?:(?i:option|choice)\ )?\(?[A-J]\b\)?
        | \(?\b[A-J]\)?\.?\ is(?:n't|\ (?:not|too|wrong|incorrect|false))\b",
    )
});
static PICKED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) \b(?i:choose|pick|select|go\ with|(?:option|choice)\ is)[\s:*]+(?:(?i:option|choice)\ )?(?:\(([A-Ja-j])\)|([A-J])\b)
        | \b([A-J])[)*]*\ is\ (?:the\ )?(?:correct|right|best|answer)\b",
    )
});
static ALONE_OR_LAST: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\W*([A-Ja-j])\W*$|\b([A-J])\W*$|\(([a-j])\)\W*$"));
static LABEL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)\(([A-Ja-j])\)|^\W*([A-J])[.:)]|\b(?i:option|choice) ([A-J])\b"));

fn letter(found: Captures) -> Option<String> {
    found.iter().skip(1).flatten().next().map(|letter| letter.as_str().to_uppercase())
}

pub(super) fn announced(part: &str) -> Option<String> {
    LEADING.captures(part).and_then(letter).or_else(|| chosen(part))
}

/// The last letter that is picked in so many words, or else the only one that is named, or else one that ends the text.
pub(super) fn chosen(text: &str) -> Option<String> {
    let text = RULED_OUT.replace_all(text.trim(), "…");
    let only_label = || {
        let mut labels = LABEL.captures_iter(&text).filter_map(letter);
        labels.next().filter(|first| labels.all(|other| other == *first))
    };
    let picked = PICKED.captures_iter(&text).last().and_then(letter);
    picked.or_else(only_label).or_else(|| ALONE_OR_LAST.captures(&text).and_then(letter))
}
