//! Multiple choice as it is published. The model is shown a letter for each option, and each right answer becomes one.

use branchwise_input::{Record, Result};
use serde_json::Value;

/// The reader of answers knows no others.
const LETTERS: [&str; 10] = ["A", "B", "C", "D", "E", "F", "G", "H", "I", "J"];
/// What files call their lists of options.
const USUAL_FIELDS: [&str; 3] = ["options", "choices", "endings"];

/// One question's options.
pub(super) struct Options {
    /// What stands before them in their field.
    stem: Option<String>,
    /// The file's own name for each, if it has any.
    labels: Vec<String>,
    texts: Vec<String>,
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// An option that starts with its letter, as in "B) copper", without that.
fn without_letter<'a>(text: &'a str, letter: &str) -> Option<&'a str> {
    Some(text.trim_start_matches('(').strip_prefix(letter)?.strip_prefix([')', '.', ':'])?.trim_start())
}

impl Options {
    /// The options of a record, and the position of their field among the template's.
    pub(super) fn of(record: &Record, fields: &[&str]) -> Result<Option<(usize, Self)>> {
        let in_field = |field: &str| Self::read(record.value(field)?).filter(|options| options.texts.len() > 1);
        let is_usual = |field: &str| USUAL_FIELDS.contains(&&*field.to_lowercase());
        let shown = fields.iter().enumerate().filter_map(|(position, field)| Some((position, in_field(field)?)));
        let shown = shown.max_by_key(|(position, _)| is_usual(fields[*position]));
        if let Some((position, options)) = &shown
            && options.texts.len() > LETTERS.len()
        {
            return Err(record.error(format!("`{}` has more than {} options", fields[*position], LETTERS.len())));
        }
        let is_in_prompt =
            |text: &String| fields.iter().any(|field| record.get(field).is_some_and(|value| value.contains(text)));
        let is_hidden = |field: &&str| in_field(field).is_some_and(|options| !options.texts.iter().all(is_in_prompt));
        if shown.is_none()
            && let Some(field) = USUAL_FIELDS.into_iter().find(is_hidden)
        {
            return Err(record.error(format!("the model would not see the options: put {{{field}}} in the template")));
        }
        Ok(shown)
    }

    fn read(value: &Value) -> Option<Self> {
        let all = |values: &Value| Some(values.as_array()?.iter().map(text_of).collect::<Vec<_>>());
        let each =
            |items: &[Value], key: &str| items.iter().map(|item| item.get(key).map(text_of)).collect::<Option<_>>();
        let (labels, texts) = match value {
            // A spreadsheet holds a list as text.
            Value::String(text) if text.starts_with(['[', '{']) => {
                return Self::read(&serde_json::from_str(text).ok()?);
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                (each(items, "label").unwrap_or_default(), each(items, "text")?)
            }
            Value::Array(_) => (Vec::new(), all(value)?),
            Value::Object(table) if table.contains_key("choices") => {
                return Some(Self { stem: table.get("stem").map(text_of), ..Self::read(&table["choices"])? });
            }
            Value::Object(table) if table.contains_key("text") => {
                (all(&value["label"]).unwrap_or_default(), all(&value["text"])?)
            }
            Value::Object(table) if table.keys().all(|label| label.chars().count() == 1) => table
                .iter()
                .filter(|(_, text)| !text.is_null())
                .map(|(label, text)| (label.clone(), text_of(text)))
                .unzip(),
            _ => return None,
        };
        let bare = texts.iter().zip(LETTERS).map(|(text, letter)| without_letter(text, letter).map(str::to_owned));
        let bare = bare.collect::<Option<Vec<_>>>().filter(|bare| bare.len() == texts.len());
        Some(Self { stem: None, labels, texts: bare.unwrap_or(texts) })
    }

    /// A line for each, behind its letter.
    pub(super) fn shown(&self) -> String {
        let lines = LETTERS.iter().zip(&self.texts).map(|(letter, text)| format!("{letter}. {text}"));
        self.stem.iter().cloned().chain(lines).collect::<Vec<_>>().join("\n")
    }
}

/// How a file names the right option.
#[derive(Clone, Copy, PartialEq)]
enum Naming {
    Label,
    Letter,
    Text,
    FromZero,
    FromOne,
}

/// A question's right answers as they are written, beside its options.
pub(super) struct Key {
    pub(super) options: Options,
    pub(super) given: Vec<String>,
    /// They are numbers in JSON, which are positions even if the options are numbers too.
    pub(super) are_numbers: bool,
    pub(super) place: String,
}

impl Key {
    fn letters(&self, naming: Naming) -> Option<Box<[String]>> {
        let Options { labels, texts, .. } = &self.options;
        let position = |given: &str| match naming {
            Naming::Label => labels.iter().position(|label| label.eq_ignore_ascii_case(given)),
            Naming::Letter => LETTERS
                .iter()
                .position(|letter| letter.eq_ignore_ascii_case(given) || without_letter(given, letter).is_some()),
            Naming::Text if self.are_numbers => None,
            Naming::Text => texts.iter().position(|text| text.trim() == given),
            Naming::FromZero => given.parse().ok(),
            Naming::FromOne => given.parse::<usize>().ok()?.checked_sub(1),
        };
        self.given.iter().map(|given| Some(LETTERS[..texts.len()].get(position(given.trim())?)?.to_string())).collect()
    }
}

/// The letters of each key, by the one way of naming that fits them all. `None` if no way fits even the first.
pub(super) fn letters_of(keys: &[Key], field: &str) -> Result<Option<Vec<Box<[String]>>>> {
    let namings = [Naming::Label, Naming::Letter, Naming::Text, Naming::FromZero, Naming::FromOne];
    let fault = |key: &Key, cause: &str| branchwise_input::Error::new(format!("{}: `{field}` {cause}", key.place));
    let mut fitting = namings.to_vec();
    for (key, number) in keys.iter().zip(0..) {
        fitting.retain(|&naming| key.letters(naming).is_some());
        if fitting.is_empty() && number == 0 {
            return Ok(None);
        } else if fitting.is_empty() {
            return Err(fault(key, "names none of the options in the way that the rows before it do"));
        }
    }
    if fitting == [Naming::FromZero, Naming::FromOne] {
        let cause = "is a position, and no row shows whether the first option is 0 or 1: give letters";
        return Err(fault(&keys[0], cause));
    }
    Ok(keys.iter().map(|key| key.letters(fitting[0])).collect())
}
