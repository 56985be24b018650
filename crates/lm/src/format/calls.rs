//! Writes calls as a model would have.

use serde_json::{Value, json};

use crate::chat::{arguments_of, function_of};
use crate::marks::{CallForm, channel, part};

impl CallForm {
    /// The text for calls that are given as in OpenAI's API.
    pub fn write(self, calls: &[Value]) -> String {
        let bodies: Vec<_> = calls.iter().map(|call| self.body(function_of(call))).collect();
        let [before, between, after] = self.frame();
        let opening = if self == Self::Bare { "" } else { self.opens() };
        [opening, &before, &bodies.join(&between), &after].concat()
    }

    /// What stands between the opening mark and the first call, between two calls, and after the last.
    pub(super) fn frame(self) -> [String; 3] {
        let opens = self.opens();
        let closes = self.closes();
        match self {
            Self::Json | Self::Parameters => ["\n".into(), format!("\n{closes}\n{opens}\n"), format!("\n{closes}")],
            Self::List | Self::ClosedList | Self::MistralList => ["[".into(), ", ".into(), format!("]{closes}")],
            Self::Python => ["", "\n", closes].map(str::to_owned),
            Self::MistralNamed => ["", opens, ""].map(str::to_owned),
            Self::Bare => ["", "; ", ""].map(str::to_owned),
            Self::Channel => ["", channel::ASSISTANT, ""].map(str::to_owned),
        }
    }

    /// What stands before and after a call's arguments.
    pub(super) fn around_arguments(self, name: &str) -> [String; 2] {
        let key = if self == Self::Bare { "parameters" } else { "arguments" };
        match self {
            Self::Parameters => [format!("{}{name}>\n", part::FUNCTION[0]), part::FUNCTION[1].into()],
            Self::Python => [format!("{name}("), ")".into()],
            Self::MistralNamed => [[name, part::ARGUMENTS].concat(), String::new()],
            Self::Channel => [channel::CALL.join(name), String::new()],
            _ => [format!(r#"{{"name": {}, "{key}": "#, json!(name)), "}".into()],
        }
    }

    fn body(self, function: &Value) -> String {
        let arguments = arguments_of(function);
        let each = |write: fn(&str, &Value) -> String| -> Vec<String> {
            arguments.as_object().into_iter().flatten().map(|(key, value)| write(key, value)).collect()
        };
        let written = match self {
            Self::Parameters => each(|key, value| around_parameter(key).join(&unquoted(value))).concat(),
            Self::Python => each(|key, value| format!("{key}={}", spaced(value))).join(", "),
            _ => spaced(&arguments),
        };
        self.around_arguments(function["name"].as_str().unwrap_or_default()).join(&written)
    }
}

pub(super) fn around_parameter(key: &str) -> [String; 2] {
    [format!("{}{key}>\n", part::PARAMETER[0]), format!("\n{}\n", part::PARAMETER[1])]
}

pub(super) fn unquoted(value: &Value) -> String {
    value.as_str().map_or_else(|| spaced(value), str::to_owned)
}

/// JSON with a space after each comma and colon, as models write it.
pub(super) fn spaced(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(spaced).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| format!("{}: {}", json!(key), spaced(value)));
            format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
        }
        simple => simple.to_string(),
    }
}
