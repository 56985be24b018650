//! Finding the answer in a text, in a form in which equal answers are equal strings.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

/// `####` is GSM8K's marker, and before words a heading.
static ANNOUNCED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)\A(?s:.*)(?:(?:answer is\b|answer\**:)[\s:*]*([^\s:*].*)|####[ \t]*([^\p{L}\s]+)[ \t]*(?:\n|\z))")
});
/// A minus right after a digit is a subtraction or a range.
static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:\B([-−–])[$€£]?)?([0-9]{1,3}(?:,[0-9]{3})+\b|[0-9]+|\B)(?:\.([0-9]+))?(/[0-9]+)?"));
/// Digits with whatever joins them into one number in some country.
static DIGITS: LazyLock<Regex> = LazyLock::new(|| pattern(r"[0-9]+(?:[.,/'\p{Zs}][0-9]+)*(?:[eE][+-]?[0-9]+)?"));
/// Such digits, if they can be read in only one way.
static PLAIN_DIGITS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]+)(?:[./][0-9]+)?$"));
/// A spreadsheet's error, an accountant's negative number, and a dash that may be a bullet.
static UNCLEAR_CELL: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:#\p{L}|\([0-9.,]+\)$|[-−–] )"));
static LETTER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\W*([A-Ja-j])\W*$|\(([A-Ja-j])\)|^\W*([A-J])[.:)]|\b([A-J])\W*$"));
/// Without an announcement, a leading "A" or "I" may be a word.
static LEADING_LETTER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\W*([A-J])\b"));

/// How answers are compared.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Grader {
    /// The same words, whatever their letter case and the punctuation around them.
    #[default]
    Exact,
    /// The same number, whatever its separators, units and trailing zeros.
    Number,
    /// The same letter, from A to J.
    Choice,
}

pub(super) struct Reader {
    pub(super) grader: Grader,
    /// Its first group, or else all of it, is the answer. Without it, a phrase such as "the answer is" announces one.
    pub(super) extract: Option<Regex>,
}

impl Reader {
    /// The last answer that the text announces.
    pub(super) fn announced<'t>(&self, text: &'t str) -> Option<&'t str> {
        let found = self.extract.as_ref().unwrap_or(&ANNOUNCED).captures_iter(text).last()?;
        found.iter().skip(1).flatten().next().or(found.get(0)).map(|part| part.as_str())
    }

    /// The answer in a model's text.
    pub(super) fn answer(&self, text: &str) -> Option<String> {
        // In a whole text, a last line after `####` heads nothing.
        let marked = || text.trim_end().lines().last()?.trim_start().strip_prefix("####");
        match self.announced(text).or_else(|| marked().filter(|_| self.extract.is_none())) {
            Some(part) => self.grader.normalise(part, true),
            None => self.extract.is_none().then(|| self.grader.normalise(text, false))?,
        }
    }

    /// The answer in a data set's field. A number is read whole or not at all.
    pub(super) fn gold(&self, text: &str) -> Option<String> {
        let reader = Self { extract: None, ..*self };
        if matches!(self.grader, Grader::Number) {
            let announced = reader.announced(text);
            let part = announced.unwrap_or(text).trim();
            if let Some(number) = part.parse::<f64>().ok().filter(|_| part.contains(['e', 'E'])) {
                return reader.answer(&number.to_string());
            }
            let digits = if announced.is_some() { DIGITS.find(part) } else { DIGITS.find_iter(part).last() }?;
            if !PLAIN_DIGITS.is_match(digits.as_str()) || UNCLEAR_CELL.is_match(part) {
                return None;
            }
        }
        reader.answer(text)
    }
}

impl Grader {
    /// An announced number comes first. In a text that announces none, the last number is the result.
    fn normalise(self, text: &str, announced: bool) -> Option<String> {
        match self {
            Self::Exact => {
                let words = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
                let bare = words.trim_start_matches(|c| "\"'*([ ".contains(c));
                let bare = bare.trim_end_matches(|c| "\"'*)].,;:!? ".contains(c));
                (!bare.is_empty()).then(|| bare.to_owned())
            }
            Self::Number => {
                let mut numbers = NUMBER.captures_iter(text).filter(|it| !it[2].is_empty() || it.get(3).is_some());
                let found = if announced { numbers.next() } else { numbers.last() }?;
                let part = |index: usize| found.get(index).map_or("", |part| part.as_str());
                let (whole, decimals) = (part(2).replace(',', ""), part(3).trim_end_matches('0'));
                let whole = Some(whole.trim_start_matches('0')).filter(|digits| !digits.is_empty()).unwrap_or("0");
                let sign = if part(1).is_empty() || (whole, decimals) == ("0", "") { "" } else { "-" };
                Some([sign, whole, if decimals.is_empty() { "" } else { "." }, decimals, part(4)].concat())
            }
            Self::Choice => LEADING_LETTER
                .captures(text)
                .filter(|_| announced)
                .or_else(|| LETTER.captures(text.trim()))?
                .iter()
                .skip(1)
                .flatten()
                .next()
                .map(|it| it.as_str().to_uppercase()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gold_number_is_read_whole_or_refused() {
        let gold = |text| Reader { grader: Grader::Number, extract: None }.gold(text);
        for (text, expected) in [
            ("1,250.50", "1250.5"),
            ("1.25E+03", "1250"),
            ("1e-6", "0.000001"),
            ("–7 %", "-7"),
            ("The answer is **₹42**!", "42"),
        ] {
            assert_eq!(gold(text).as_deref(), Some(expected));
        }
        for text in [
            "1250,5",
            "0,125",
            "1 250",
            "1.250,50",
            "1 1/2",
            "#DIV/0!",
            "(7)",
            "2,5 kg",
            "1,5E+03",
            "- 5",
            "So #### 2,5",
            "",
        ] {
            assert_eq!(gold(text), None, "{text}");
        }
    }

    #[test]
    fn answers_are_found_and_normalised() {
        for (grader, text, expected) in [
            (Grader::Number, "3 + 4 = 7\n#### 1,250", Some("1250")),
            (Grader::Number, "The answer is $18.00, for 2 days.", Some("18")),
            (Grader::Number, "The answer is -$5.", Some("-5")),
            (Grader::Number, "So 9-4", Some("4")),
            (Grader::Number, "It is 2 - 2.50 = -.50 in all.", Some("-0.5")),
            (Grader::Number, "The answer is 3/4.", Some("3/4")),
            (Grader::Number, "1,2345", Some("2345")),
            (Grader::Number, "The answer is unknown.", None),
            (Grader::Number, "The answer is:\n**42** or 7", Some("42")),
            (Grader::Number, "#### Step 3: add\n9 + 9 = 18", Some("18")),
            (Grader::Number, "The answer is 5. No, the answer is 7 of 9.", Some("7")),
            (Grader::Exact, "**Answer:** (Paris)", Some("paris")),
            (Grader::Choice, "The answer is B, not C.", Some("B")),
            (Grader::Exact, "It lies on the Seine.\n#### Paris\n", Some("paris")),
            (Grader::Number, "#### 18 dollars for 2 days", Some("18")),
            (Grader::Exact, "#### Answer: Paris", Some("paris")),
            (Grader::Exact, " New  York. ", Some("new york")),
            (Grader::Exact, "Hm. Answer: \"C++\"", Some("c++")),
            (Grader::Choice, "I think the answer is (b), a cat", Some("B")),
            (Grader::Choice, " C. Paris", Some("C")),
            (Grader::Choice, "A cat is an animal, so D.", Some("D")),
            (Grader::Choice, "I do not know", None),
        ] {
            assert_eq!(Reader { grader, extract: None }.answer(text).as_deref(), expected, "{text}");
        }
        let reader = Reader { grader: Grader::Number, extract: Some(pattern("<a>(.*?)</a>")) };
        assert_eq!(
            [reader.answer("<a>1</a> <a>2</a> 3"), reader.answer("3"), reader.gold("3")],
            [Some("2".into()), None, Some("3".into())]
        );
    }
}
