//! Tools as contracts.

use std::time::Duration;

use branchwise_input::Table;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// A keyword of our own, which becomes `maxLength` for decoding alone.
pub(crate) const LONGEST_WRITTEN: &str = "x-longest-written";

/// What a tool does to the world.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Effect {
    /// Nothing.
    ReadOnly,
    /// It changes only the environment's place, so a search can take it back.
    Reversible,
    /// Anything else. It never runs during a search, and only once it is approved.
    Irreversible,
}

/// What the harness holds a tool, and every call of it, to.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Contract {
    /// Its name.
    pub name: String,
    /// What the model is told of it.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
    /// What it does to the world.
    pub effect: Effect,
    /// After this long it is given up.
    pub timeout: Duration,
    /// The model sees this many bytes of its result: the start and the end.
    pub shown_bytes: usize,
}

impl Contract {
    /// A contract with a timeout of a minute and 3,000 bytes of output.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value, effect: Effect) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            parameters,
            effect,
            timeout: Duration::from_secs(60),
            shown_bytes: 3000,
        }
    }
}

/// The schema of an object with these properties, of which the first `required` must be there.
pub fn object(properties: Value, required: usize) -> Value {
    let names: Vec<_> = properties.as_object().into_iter().flat_map(Table::keys).take(required).collect();
    json!({"type": "object", "properties": properties, "required": names})
}

/// The schema of a few words, of which a model may write `longest` characters. A call may have more, as it does when a
/// planned program puts a result in the place of a variable.
pub fn phrase(longest: usize) -> Value {
    json!({"type": "string", "minLength": 1, LONGEST_WRITTEN: longest})
}

/// An argument that is text, or else an empty one.
pub fn text<'a>(arguments: &'a Table, name: &str) -> &'a str {
    arguments.get(name).and_then(Value::as_str).unwrap_or_default()
}
