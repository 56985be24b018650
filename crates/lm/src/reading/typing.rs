//! The type of an argument that is written without quotes. Only its schema tells the text `7` from the number.

use serde_json::Value;

use super::literal;

/// How many schemas are looked at for one argument. References may go round in a circle.
const MAX_SCHEMAS: usize = 256;

/// What a tool's schema allows for one argument.
#[derive(Default)]
pub(super) struct Allowed<'a> {
    types: Vec<&'a str>,
    listed: Vec<&'a Value>,
    may_be_quoted: bool,
}

/// Decoding can hold a text to a pattern or a format only as a JSON string.
pub(crate) fn is_quoted_when_forced(schema: &Value) -> bool {
    schema.get("pattern").or(schema.get("format")).is_some()
}

/// A schema, and those that it refers to or combines.
fn forms<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    let mut found = vec![schema];
    let mut visited = 0;
    while visited < found.len().min(MAX_SCHEMAS) {
        let form = found[visited];
        found.extend(form["$ref"].as_str().and_then(|pointer| root.pointer(pointer.strip_prefix('#')?)));
        found.extend(["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| form[key].as_array()).flatten());
        visited += 1;
    }
    found
}

impl<'a> Allowed<'a> {
    pub(super) fn of(parameters: &'a Value, key: &str) -> Self {
        let mut allowed = Self::default();
        let own = forms(parameters, parameters).into_iter().filter_map(|form| form["properties"].get(key));
        let mut schemas: Vec<_> = own.collect();
        if schemas.is_empty() {
            schemas.extend(parameters.get("additionalProperties"));
        }
        for form in schemas.into_iter().flat_map(|schema| forms(schema, parameters)) {
            let types = form["type"].as_array().into_iter().flatten().chain([&form["type"]]);
            allowed.types.extend(types.filter_map(Value::as_str));
            allowed.listed.extend(form["enum"].as_array().into_iter().flatten().chain(form.get("const")));
            allowed.may_be_quoted |= is_quoted_when_forced(form);
        }
        allowed
    }

    /// Whether the argument is the text that is written, whatever that is.
    pub(super) fn is_always_text(&self) -> bool {
        let is_known = !self.types.is_empty() || !self.listed.is_empty();
        is_known
            && !self.may_be_quoted
            && self.types.iter().all(|&name| name == "string")
            && self.listed.iter().all(|value| value.is_string())
    }

    /// The argument as JSON.
    pub(super) fn read(&self, text: &str) -> String {
        let as_text = Value::from(text);
        if self.is_always_text() || self.listed.contains(&&as_text) {
            return as_text.to_string();
        }
        let Some(json) = literal::whole(text) else { return as_text.to_string() };
        let may_be = |name: &str| self.types.contains(&name);
        let value: Value = serde_json::from_str(&json).unwrap_or_default();
        let is_value = match &value {
            Value::String(_) => self.may_be_quoted,
            _ if !may_be("string") || self.listed.contains(&&value) => true,
            Value::Null => may_be("null"),
            Value::Array(_) => may_be("array"),
            Value::Object(_) => may_be("object"),
            Value::Bool(_) | Value::Number(_) => false,
        };
        if is_value { json } else { as_text.to_string() }
    }
}
