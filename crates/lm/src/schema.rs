//! Makes a documented JSON Schema fit for decoding under.

use serde_json::{Map, Value, json};

/// The keywords that constrain a value and that decoders implement.
#[rustfmt::skip]
const KEPT: [&str; 14] = [
    "type", "enum", "const", "required", "pattern", "minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum",
    "exclusiveMaximum", "multipleOf", "minItems", "maxItems",
];
const FORMATS: [&str; 6] = ["date", "date-time", "time", "email", "uuid", "ipv4"];
const MAX_ITEMS: u64 = 16;
const SMALLEST_FRACTION: f64 = 1e-6;
const MAX_WHOLE: i64 = 999_999_999_999_999;

/// A schema that allows only the properties that `schema` names, and values of bounded size, so that decoding ends.
/// Only an object that names none and asks for `additionalProperties` may have any.
/// A text without a limit of its own gets `max_characters`. Keywords that decoders lack are left out, and so is `$ref`.
pub fn decoding_schema(schema: &Value, max_characters: u64) -> Value {
    let inner = |schema: &Value| decoding_schema(schema, max_characters);
    let options = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
    if let Some(options) = options.filter(|_| schema["properties"].is_null()) {
        return json!({"anyOf": options.iter().map(inner).collect::<Value>()});
    }
    // OpenAPI 3.0 has flags where JSON Schema has numbers and lists.
    let kept = KEPT.into_iter().filter(|&key| !schema[key].is_null() && (key == "const" || !schema[key].is_boolean()));
    let mut closed: Map<_, _> = kept.map(|key| (key.to_owned(), schema[key].clone())).collect();
    if closed.contains_key("enum") || closed.contains_key("const") {
        closed.retain(|key, _| key == "enum" || key == "const");
        return closed.into();
    }
    let implied = match (&schema["properties"], &schema["items"]) {
        (Value::Object(_), _) => json!("object"),
        (_, Value::Object(_)) => json!("array"),
        _ => json!(["string", "integer", "boolean"]),
    };
    let types = closed.entry("type").or_insert(implied).clone();
    let may_be = |name: &str| types == name || types.as_array().is_some_and(|names| names.contains(&name.into()));
    if may_be("object") {
        let named = schema["properties"].as_object().into_iter().flatten();
        let mut properties: Map<_, _> = named.map(|(name, value)| (name.clone(), inner(value))).collect();
        for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            properties.entry(name).or_insert_with(|| inner(&Value::Null));
        }
        let values = &schema["additionalProperties"];
        let is_map = properties.is_empty() && (values.is_object() || values == true);
        closed.insert("properties".into(), properties.into());
        closed.insert("additionalProperties".into(), if is_map { inner(values) } else { false.into() });
        closed.extend(is_map.then(|| ("maxProperties".into(), MAX_ITEMS.into())));
    }
    if may_be("array") {
        closed.insert("items".into(), inner(&schema["items"]));
        closed.entry("maxItems").or_insert(schema["minItems"].as_u64().unwrap_or(0).max(MAX_ITEMS).into());
    }
    match schema["format"].as_str().filter(|format| FORMATS.contains(format)) {
        Some(format) => _ = closed.insert("format".into(), format.into()),
        None if may_be("string") => {
            closed.entry("maxLength").or_insert(schema["minLength"].as_u64().unwrap_or(0).max(max_characters).into());
        }
        None => {}
    }
    if may_be("number") {
        closed.entry("multipleOf").or_insert(SMALLEST_FRACTION.into());
    }
    if may_be("integer") || may_be("number") {
        closed.entry("minimum").or_insert((-MAX_WHOLE).into());
        closed.entry("maximum").or_insert(MAX_WHOLE.into());
    }
    closed.into()
}
