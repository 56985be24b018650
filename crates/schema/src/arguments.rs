//! The schema of a call's arguments.

use serde_json::{Value, json};

use crate::{References, decoding};

/// How many faults of a value are named.
const FAULTS: usize = 5;

/// The schema of a call's arguments.
pub struct Schema {
    json: Value,
    validator: jsonschema::Validator,
}

impl Schema {
    /// Reads the schema of an object that may have only the properties which it names.
    pub fn of_arguments(documented: &Value) -> Result<Self, String> {
        let mut json = References::standard(documented)?;
        if !json.is_object() {
            json = json!({});
        }
        json["type"] = "object".into();
        if json["properties"].is_null() {
            json["properties"] = json!({});
        }
        let unnamed = json["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        for name in unnamed.filter(|name| json["properties"][name].is_null()).map(str::to_owned).collect::<Vec<_>>() {
            json["properties"][name] = json!({});
        }
        let has_forms = ["anyOf", "oneOf", "allOf", "$ref", "if"].iter().any(|key| json.get(key).is_some());
        let closing = if has_forms { "unevaluatedProperties" } else { "additionalProperties" };
        json.as_object_mut().map(|keywords| keywords.shift_remove("additionalProperties"));
        json[closing] = false.into();
        let validator = jsonschema::draft202012::options().should_validate_formats(true).build(&json);
        Ok(Self { validator: validator.map_err(|error| error.to_string())?, json })
    }

    /// In JSON Schema 2020-12, with all but its circular references put in.
    pub fn json(&self) -> &Value {
        &self.json
    }

    /// As much of it as decoders can enforce. It adds no limit on a value's size, so that none is ever cut.
    pub fn for_decoding(&self) -> Value {
        decoding::schema(&self.json)
    }

    /// Fails, saying where and how, unless the arguments meet the whole schema.
    pub fn check(&self, arguments: &Value) -> Result<(), String> {
        let faults = self.validator.iter_errors(arguments).take(FAULTS);
        let mut faults: Vec<_> = faults.map(|fault| format!("arguments{}: {fault}", fault.instance_path)).collect();
        if has_lost_digits(arguments) {
            faults.push("a number is beyond 64 bits, and would lose digits".into());
        }
        if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
    }
}

/// A whole number that is too large is read as the nearest float. One with few digits, such as 6.02e23, loses none.
fn has_lost_digits(value: &Value) -> bool {
    match value {
        Value::Number(number) if number.is_f64() => {
            let float = number.as_f64().unwrap_or_default().abs();
            let digits = format!("{float:e}").chars().take_while(|&c| c != 'e').filter(char::is_ascii_digit).count();
            float >= i64::MAX as f64 && digits >= f64::DIGITS as usize
        }
        Value::Array(items) => items.iter().any(has_lost_digits),
        Value::Object(fields) => fields.values().any(has_lost_digits),
        _ => false,
    }
}
