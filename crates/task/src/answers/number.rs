//! Numbers as models and data sets write them. One is read whole or not at all.

use std::sync::LazyLock;

use num_rational::BigRational;
use regex::{Captures, Regex};

use super::found::{Found, pattern};
use super::place::without_markup;

/// The most digits in a number, and its largest exponent.
const MOST_DIGITS: usize = 400;
/// How far around a number we look for what it may be a part of.
const NEARBY_CHARACTERS: usize = 12;

/// Other spellings of the signs that [`NUMBER`] knows, and marks that mean nothing. They are replaced in this order.
static SPELLINGS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let spellings = [
        (r"\{,\}|,\\!\s*", ","),
        (r"([0-9])\*\*([0-9])", "$1^$2"),
        (r"\\!|\*\*|`|[€£₹¥°]|\\left|\\right\b|\\displaystyle|\^\{?\\circ\}?", ""),
        (r"\\[,;: ]|~|[\p{Zs}--[ ]]", " "),
        (r"\\[dtc]frac", r"\frac"),
        (r"\\times|\\cdot|[×·]", "*"),
        (r"\\div|[÷⁄]", "/"),
        (r"[−–]", "-"),
        (r" {2,}", " "),
    ];
    spellings.map(|(source, plain)| (pattern(source), plain)).into()
});
static SUPERSCRIPTS: LazyLock<Regex> = LazyLock::new(|| pattern("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+"));
const FRACTION_SIGNS: [(char, u8, u8); 9] = [
    ('½', 1, 2),
    ('⅓', 1, 3),
    ('⅔', 2, 3),
    ('¼', 1, 4),
    ('¾', 3, 4),
    ('⅛', 1, 8),
    ('⅜', 3, 8),
    ('⅝', 5, 8),
    ('⅞', 7, 8),
];

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    // Digits with whatever joins them into one number in some country.
    let digits = r"(?:[0-9]{1,3}(?:\ [0-9]{3})+\b(?:[.,][0-9]+)?|[0-9]+(?:[.,'][0-9]+)*|\B\.[0-9]+)";
    let part = |name: &str| format!(r"(?<{name}>\{{\ ?-?{digits}\ ?\}}|[0-9])");
    let exponent = |name: &str| format!(r"\ ?\^\ ?(?<{name}>\{{[+-]?[0-9]+\}}|\([+-]?[0-9]+\)|[+-]?[0-9]+)");
    let above = part("above");
    let below = part("below");
    let tens = exponent("tens");
    let power = exponent("power");
    pattern(&format!(
        r"(?x) (?: (?:(?<whole>[0-9]+)\ ?)? \\frac\ ?{above}\ ?{below}
                 | (?:(?<mixed>[0-9]+)\ )? (?<over>{digits})\ ?/\ ?(?<under>{digits})
                 | (?<digits>{digits}) (?: [eE](?<e>[+-]?[0-9]+) | \ ?[*x]\ ?10{tens} | {power} )? )
               (?:\ (?<scale>(?i:thousand|million|billion|trillion))\b)?"
    ))
});
/// Digits that can be read in only one way. The second form is India's.
static CLEAR_DIGITS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:[1-9][0-9]{0,2}(?:[, ][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}|[0-9]*)(?:\.[0-9]+)?$")
});
/// Before digits that belong to a name or a unit, as in `m2`, `cm^2` and `x_1`.
static NAME_BEFORE: LazyLock<Regex> = LazyLock::new(|| pattern(r"[A-Za-z]\}?(?:[\^_]\{?-?)?$"));
/// Around a number that is only a part of an expression.
static OPERATOR_BEFORE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) (?: (?:[0-9)}]|\b[a-z]) (?:\ [-+*/]\ |[-+*/]) | [0-9](?::|\ x\ ) | [0-9)}][\^_]\(? | [√±{]
                 | \\(?:sqrt|pi|pm|ln|log|sin|cos|tan)\ ? ) \(?-?$",
    )
});
static OPERATOR_AFTER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) ^(?: (?:\ [-+*/]\ |[-+*/]) (?:[0-9(√]|\\[a-z]|[xyzi]\b) | (?::|\ x\ )[0-9] | [xyzikK]\b | [\^_}]
                  | \ ?(?:[√π]|\\(?:sqrt|pi|frac|ln|log|sin|cos|tan)) | \.?\\(?:overline|bar|dot\b) )",
    )
});
static MINUS_BEFORE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:^|[^\w])-$|[=(] ?- $"));
/// Where an announced answer gives way to remarks about it.
static REMARK: LazyLock<Regex> = LazyLock::new(|| pattern(r"[,.;]\s|[a-z0-9%] \(|\b(?:because|since|as|which)\b"));
/// In a cell: a spreadsheet's error, accountants' negative numbers, a dash that may be a bullet, and spaced digits.
static UNCLEAR_CELL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:#\p{L}|\([0-9.,]+\)$|- [0-9])|[0-9]-$|[0-9] [0-9]{3}\b"));

/// The one number in a box, which may be the result of an equation.
pub(super) fn only(part: &str) -> Found {
    let text = plain(part);
    let result = text.rsplit('=').next().unwrap_or_default().trim();
    let mut numbers = numbers(&result.replacen("- ", "-", usize::from(result.starts_with("- ")))).into_iter();
    match (numbers.next(), numbers.next()) {
        (Some(only), None) => found(Some(only)),
        _ => Found::Unreadable,
    }
}

/// The number that an announcement starts with, or that its first equation ends in.
pub(super) fn first(part: &str) -> Found {
    let text = plain(part);
    let start = NUMBER.find(&text).map_or(0, |number| number.start());
    let end = REMARK.find_at(&text, start).map_or(text.len(), |remark| remark.start());
    found(numbers(&text[text[..end].rfind('=').unwrap_or(0)..]).into_iter().next())
}

pub(super) fn last(text: &str) -> Found {
    found(numbers(&plain(text)).pop())
}

/// A data set's number: the only one in the field's last sentence, or after its last equals sign.
pub(super) fn gold(part: &str, is_announced: bool) -> Option<String> {
    let text = plain(part.trim());
    let sentences = text.trim_end_matches('.').split('\n').flat_map(|line| line.split(". "));
    let sentence = if is_announced { sentences.take(1).last() } else { sentences.last() }?;
    if UNCLEAR_CELL.is_match(sentence) { None } else { only(sentence).answer() }
}

fn found(number: Option<Option<BigRational>>) -> Found {
    number.map_or(Found::Nothing, |value| value.map_or(Found::Unreadable, |value| Found::Answer(spell(&value))))
}

fn plain(text: &str) -> String {
    let ordinary = |raised: char| {
        "⁻⁰¹²³⁴⁵⁶⁷⁸⁹".chars().zip("-0123456789".chars()).find(|&(high, _)| high == raised).map(|(_, low)| low)
    };
    let raise = |found: &Captures| format!("^{{{}}}", found[0].chars().filter_map(ordinary).collect::<String>());
    let mut text = SUPERSCRIPTS.replace_all(text, raise).into_owned();
    for (sign, above, below) in FRACTION_SIGNS {
        text = text.replace(sign, &format!(r"\frac{above}{below}"));
    }
    let text = without_markup(&SPELLINGS[0].0.replace_all(&text, SPELLINGS[0].1));
    SPELLINGS[1..].iter().fold(text, |text, (spelling, plain)| spelling.replace_all(&text, *plain).into_owned())
}

/// Each number of a plain text, or `None` for one that is a part of an expression or can be read in two ways.
fn numbers(text: &str) -> Vec<Option<BigRational>> {
    let read = |number: Captures| {
        let before = &text[..number.get_match().start()];
        let after = &text[number.get_match().end()..];
        let before = &before[before.char_indices().nth_back(NEARBY_CHARACTERS).map_or(0, |(at, _)| at)..];
        let is_operand = OPERATOR_BEFORE.is_match(before);
        if NAME_BEFORE.is_match(before) && (!is_operand || before.contains(['^', '_'])) {
            return None;
        }
        let value = if is_operand || OPERATOR_AFTER.is_match(after) { None } else { value(&number) };
        let is_negative = MINUS_BEFORE.is_match(before) || before.ends_with("- ") && number[0].starts_with('\\');
        Some(value.map(|value| if is_negative { -value } else { value }))
    };
    NUMBER.captures_iter(text).filter_map(read).collect()
}

fn value(number: &Captures) -> Option<BigRational> {
    let text = |name: &str| number.name(name).map(|part| part.as_str().trim_matches(['{', '}', '(', ')', ' ']));
    let exponent = |part: &str| part.parse::<i32>().ok().filter(|power| power.unsigned_abs() as usize <= MOST_DIGITS);
    let mut value = match (text("above").or(text("over")), text("below").or(text("under"))) {
        (Some(above), Some(below)) => {
            let whole = text("whole").or(text("mixed")).map_or(Some(integer(0)), decimal)?;
            whole + decimal(above)? / decimal(below).filter(|below| *below != integer(0))?
        }
        _ => decimal(text("digits")?)?,
    };
    if let Some(tens) = text("e").or(text("tens")) {
        value *= integer(10).pow(exponent(tens)?);
    }
    if let Some(power) = text("power") {
        value = Some(value).filter(|value| *value != integer(0) && number[0].len() < 30)?.pow(exponent(power)?);
    }
    let scales = ["", "thousand", "million", "billion", "trillion"];
    let thousands = scales.iter().position(|scale| scale.eq_ignore_ascii_case(text("scale").unwrap_or_default()))?;
    Some(value * integer(1000).pow(thousands as i32))
}

fn integer(value: i32) -> BigRational {
    BigRational::from_integer(value.into())
}

fn decimal(text: &str) -> Option<BigRational> {
    let digits = text.trim_start_matches('-');
    if digits.len() > MOST_DIGITS || !CLEAR_DIGITS.is_match(digits) {
        return None;
    }
    let places = digits.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    Some(text.replace([',', ' ', '.'], "").parse::<BigRational>().ok()? / integer(10).pow(places as i32))
}

/// With a decimal point if its decimals end, and otherwise as a fraction in lowest terms.
fn spell(value: &BigRational) -> String {
    let most_places = value.denom().bits() as usize;
    let scaled = value * integer(10).pow(most_places as i32);
    if !scaled.is_integer() {
        return value.to_string();
    }
    let digits = format!("{:0>width$}", scaled.numer().magnitude().to_string(), width = most_places + 1);
    let (whole, decimals) = digits.split_at(digits.len() - most_places);
    let sign = if *value < integer(0) { "-" } else { "" };
    format!("{sign}{whole}.{decimals}").trim_end_matches('0').trim_end_matches('.').to_owned()
}
