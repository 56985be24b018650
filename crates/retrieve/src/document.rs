//! A piece of documentation.

use branchwise_input::Table;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A piece of documentation: an API, a row or a section.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Document {
    /// A query that is exactly this finds it first. It may be empty.
    pub name: String,
    /// What it belongs to, such as a domain, a tag or a module. It may be empty.
    pub group: String,
    /// What it says.
    pub text: String,
    /// Where it was read, such as `api.jsonl:12`.
    pub source: String,
    /// Its fields as they were written.
    pub record: Table,
    /// How to call it, if it is an API.
    pub api: Option<Api>,
}

/// How to call what a document describes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Api {
    /// The whole call, where the documentation gives one and no schema.
    pub example: Option<String>,
    /// The JSON Schema of its arguments, which are an object.
    pub parameters: Value,
    /// The JSON Schema of its result, or null.
    pub returns: Value,
}

impl Document {
    /// What is embedded, and searched by its words.
    pub(crate) fn searched_text(&self) -> String {
        let parts = [&self.group, &self.text, &self.name].into_iter().filter(|part| !part.is_empty());
        parts.map(String::as_str).collect::<Vec<_>>().join(". ")
    }

    /// What a model writes to choose it: its whole call, or else its name.
    pub fn label(&self) -> &str {
        self.api.as_ref().and_then(|api| api.example.as_deref()).unwrap_or(&self.name)
    }

    /// Its text on one line, cut after about this many characters.
    pub fn summary(&self, characters: usize) -> String {
        let mut length = 0;
        let words = self.text.split_whitespace().take_while(|word| (length <= characters, length += word.len() + 1).0);
        words.collect::<Vec<_>>().join(" ")
    }

    /// Whether a field has a value, or one of a list of values, in any letter case. A list has its items.
    pub(crate) fn has(&self, field: &str, wanted: &Value) -> bool {
        let own =
            [("name", &self.name), ("group", &self.group)].into_iter().find(|own| own.0.eq_ignore_ascii_case(field));
        let found = self.field(field).cloned().or(own.map(|own| own.1.as_str().into()));
        found.is_some_and(|found| texts(&found).any(|text| texts(wanted).any(|wanted| wanted == text)))
    }

    pub(crate) fn field(&self, name: &str) -> Option<&Value> {
        self.record.iter().find(|field| field.0.eq_ignore_ascii_case(name)).map(|field| field.1)
    }
}

fn texts(value: &Value) -> impl Iterator<Item = String> {
    let items = branchwise_input::items(value).iter();
    items.map(|item| item.as_str().map_or_else(|| item.to_string(), |text| text.trim().into()).to_lowercase())
}
