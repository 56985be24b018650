//! Reading tables of settings, with errors that name the key.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Result};

/// A table of settings.
pub type Table = serde_json::Map<String, Value>;

/// The table that some settings serialise to.
pub fn to_table(settings: impl serde::Serialize) -> Table {
    serde_json::to_value(settings).and_then(serde_json::from_value).unwrap_or_default()
}

/// A list's items, or else the one value.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Reads a table into a type that denies unknown fields. For an unknown key, the nearest known one is
/// suggested; `siblings` are further keys that are valid in the same place.
/// A choice may be written in any letter case, and with hyphens.
pub fn parse_table<T: DeserializeOwned>(table: &Table, siblings: &[&str]) -> Result<T> {
    let mut value = Value::Object(table.clone());
    loop {
        let (path, message) = match serde_path_to_error::deserialize(value.clone()) {
            Ok(parsed) => return Ok(parsed),
            Err(error) => (error.path().to_string(), error.into_inner().to_string()),
        };
        let plain = |text: &str| text.trim().to_lowercase().replace('-', "_");
        match value.pointer_mut(&format!("/{}", path.replace('.', "/"))) {
            Some(Value::String(text)) if message.starts_with("unknown variant") && plain(text) != *text => {
                *text = plain(text)
            }
            _ => return Err(explain(&path, &message, siblings)),
        }
    }
}

fn explain(path: &str, message: &str, siblings: &[&str]) -> Error {
    let Some(rest) = message.strip_prefix("unknown field ") else {
        let message = message.replace("missing field", "missing key").replace("unknown variant", "unknown value");
        let message =
            message.replace("usize", "a whole number").replace("u64", "a whole number").replace("f64", "a number");
        return Error(if path == "." { message } else { format!("{path}: {message}") });
    };
    let mut quoted = rest.split('`').skip(1).step_by(2);
    let key = quoted.next().unwrap_or_default();
    unknown_key(path, &quoted.chain(siblings.iter().copied().filter(|_| path == key)).collect::<Vec<_>>())
}

/// The error for a dotted key that is none of those known in its table.
pub fn unknown_key(path: &str, known: &[&str]) -> Error {
    let key = path.rsplit('.').next().unwrap_or(path).to_lowercase();
    let likeness = |candidate: &str| strsim::jaro_winkler(&key, candidate);
    Error(match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.8 => format!("unknown key `{path}`: did you mean `{nearest}`?"),
        _ => format!("unknown key `{path}`: the keys here are {}", known.join(", ")),
    })
}
