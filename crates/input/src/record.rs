//! One row of a file of records.

use crate::{Error, Result, Table, items};
use serde_json::Value;
use std::collections::BTreeMap;

/// One row of a data set.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Record {
    /// Where it stands, for errors.
    pub place: String,
    /// Its values as text, by their names in lower case. A list has one line for each item.
    pub fields: BTreeMap<String, String>,
    /// Its values as they were written, by their names as they were written.
    pub values: Table,
}

impl Record {
    /// A record of these values. Those that are null count as absent.
    pub fn new(place: String, values: Table) -> Self {
        let present = values.iter().filter(|field| !field.1.is_null());
        let fields = present.map(|(name, value)| (name.trim().to_lowercase(), as_text(value))).collect();
        Self { place, fields, values }
    }

    /// A field as it was written, by its name in any letter case.
    pub fn value(&self, name: &str) -> Option<&Value> {
        let name = name.to_lowercase();
        self.values
            .iter()
            .find(|(key, value)| key.trim().to_lowercase() == name && !value.is_null())
            .map(|(_, value)| value)
    }

    /// A field as text, by its name in any letter case.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields.get(&name.to_lowercase()).map(String::as_str)
    }

    /// A list's items, or else the one value.
    pub fn items(&self, name: &str) -> Vec<String> {
        self.value(name).into_iter().flat_map(items).map(as_text).collect()
    }

    /// An error at this record.
    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(format!("{}: {cause}", self.place))
    }
}

/// What is done with each record.
pub(crate) type Take<'a> = &'a mut dyn FnMut(Record) -> Result<()>;

pub(crate) fn is_comment(line: &str) -> bool {
    ["#", "//", "```"].iter().any(|mark| line.trim_start().starts_with(mark))
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_text).collect::<Vec<_>>().join("\n"),
        other => other.to_string(),
    }
}
