//! Reading tables of settings, with errors that name the key.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::reading::{Cause, Fault, KeyLister, Reader};
use crate::{Error, Result};

/// A table of settings.
pub type Table = serde_json::Map<String, Value>;

/// The table that some settings serialise to.
pub fn to_table(settings: impl Serialize) -> Table {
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
    T::deserialize(Reader(&Value::Object(table.clone()))).map_err(|fault| explain(fault, siblings))
}

/// The keys of a group of settings.
pub fn keys_of<T: DeserializeOwned>() -> &'static [&'static str] {
    match T::deserialize(KeyLister) {
        Err(Fault { cause: Cause::UnknownKey { known }, .. }) => known,
        _ => &[],
    }
}

/// Takes one group's keys out of a table that has several groups, and reads them.
pub fn take_group<T: DeserializeOwned>(table: &mut Table) -> Result<T> {
    let own = keys_of::<T>().iter().filter_map(|key| table.shift_remove_entry(*key));
    parse_table(&own.collect(), &[])
}

fn explain(Fault { mut keys, cause }: Fault, siblings: &[&str]) -> Error {
    keys.reverse();
    let path = keys.join(".");
    match cause {
        Cause::UnknownKey { known } if keys.len() == 1 => unknown_key(&path, &[known, siblings].concat()),
        Cause::UnknownKey { known } => unknown_key(&path, known),
        Cause::MissingKey(key) if keys.is_empty() => Error::missing_key(key),
        Cause::MissingKey(key) => Error::missing_key(key).within(path),
        Cause::BadValue(message) if keys.is_empty() => Error::new(message),
        Cause::BadValue(message) => Error::of_key(&path, message),
    }
}

/// The error for a dotted key that is none of those known in its table.
pub fn unknown_key(path: &str, known: &[&str]) -> Error {
    let key = path.rsplit('.').next().unwrap_or(path).to_lowercase();
    let likeness = |candidate: &str| strsim::jaro_winkler(&key, candidate);
    let message = match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.8 => format!("unknown key `{path}`: did you mean `{nearest}`?"),
        _ => format!("unknown key `{path}`: the keys here are {}", known.join(", ")),
    };
    Error::about(path, message)
}
