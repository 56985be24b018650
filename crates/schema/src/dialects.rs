//! The keywords of older drafts, of OpenAPI 3.0, of BFCL and of Gemini, and their usual slips, in JSON Schema 2020-12.

use serde_json::{Number, Value, json};

use crate::Keywords;

const BOUNDS: &[&str] = &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];
const COUNTS: &[&str] = &["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"];
/// References and `nullable` are dealt with where a schema's parts are joined.
const DROPPED: &[&str] = &["$ref", "$defs", "definitions", "$id", "$anchor", "$schema", "nullable", "additionalItems"];

/// Each type with its other names.
const TYPES: [(&str, &[&str]); 7] = [
    ("string", &["str", "char", "text", "file"]),
    ("integer", &["int", "long", "short", "byte", "int32", "int64", "bigint"]),
    ("number", &["float", "double", "decimal"]),
    ("boolean", &["bool"]),
    ("array", &["list", "tuple", "set", "arraylist", "queue", "stack"]),
    ("object", &["dict", "map", "hashmap", "hashtable"]),
    ("null", &["none", "nonetype"]),
];

/// Whether a flag is set, also if it is written in quotes.
pub fn is_set(flag: &Value) -> bool {
    as_flag(flag) == Some(true)
}

fn as_flag(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| match value.as_str()?.trim().to_lowercase().as_str() {
        "true" | "yes" => Some(true),
        "false" | "no" => Some(false),
        _ => None,
    })
}

fn as_number(value: &Value) -> Option<Number> {
    value.as_number().cloned().or_else(|| value.as_str()?.trim().parse().ok())
}

/// A schema that is not an object.
pub(crate) fn flag_or_any(value: &Value) -> Value {
    as_flag(value).map_or_else(|| json!({}), Value::from)
}

/// One schema's own keywords. Those that hold further schemas are left as they are.
pub(crate) fn standard_keywords(written: &Keywords) -> Keywords {
    let known = written.iter().filter_map(|(key, value)| Some((key.clone(), standard_value(key, value)?)));
    let mut keywords: Keywords = known.collect();
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if written.get(flag).is_some_and(is_set)
            && let Some(bound) = keywords.shift_remove(bound)
        {
            keywords.insert(flag.into(), bound);
        }
    }
    if let Some(tuple) = written.get("items").filter(|items| items.is_array()) {
        keywords.insert("prefixItems".into(), tuple.clone());
        keywords.insert("items".into(), written.get("additionalItems").cloned().unwrap_or(json!({})));
    }
    // Draft 3 marks a property itself as required.
    let marked = written.get("properties").and_then(Value::as_object).into_iter().flatten();
    for (name, _) in marked.filter(|property| is_set(&property.1["required"])) {
        let required = keywords.entry("required").or_insert(json!([])).as_array_mut();
        required.filter(|names| !names.contains(&json!(name))).into_iter().for_each(|names| names.push(json!(name)));
    }
    reconcile_choices(&mut keywords);
    keywords
}

/// `None` for a keyword that says nothing in this form.
fn standard_value(key: &str, value: &Value) -> Option<Value> {
    let is_filled = |items: &&Vec<Value>| !items.is_empty();
    match key {
        _ if DROPPED.contains(&key) => None,
        "multipleOf" => as_number(value).filter(|step| step.as_f64() > Some(0.0)).map(Value::from),
        _ if BOUNDS.contains(&key) => as_number(value).map(Value::from),
        _ if COUNTS.contains(&key) => {
            as_number(value)?.as_f64().filter(|count| *count >= 0.0).map(|count| json!(count as u64))
        }
        "type" => standard_types(value),
        "uniqueItems" | "readOnly" | "writeOnly" | "deprecated" => as_flag(value).map(Value::from),
        "required" => {
            let mut seen = std::collections::HashSet::new();
            Some(
                value
                    .as_array()?
                    .iter()
                    .filter(|name| name.as_str().is_some_and(|name| seen.insert(name)))
                    .cloned()
                    .collect(),
            )
        }
        "enum" | "allOf" | "anyOf" | "oneOf" | "prefixItems" => {
            value.as_array().filter(is_filled).map(|_| value.clone())
        }
        "properties" | "patternProperties" => value.is_object().then(|| value.clone()),
        "examples" => value.is_array().then(|| value.clone()),
        "title" | "description" | "format" => value.is_string().then(|| value.clone()),
        "pattern" if jsonschema::draft202012::new(&json!({"pattern": value})).is_err() => {
            tracing::warn!("the pattern {value} cannot be read, so no value is checked against it");
            None
        }
        _ => Some(value.clone()),
    }
}

/// `None` allows any type.
fn standard_types(written: &Value) -> Option<Value> {
    let standard = |name: &Value| {
        let name = name.as_str().unwrap_or("null").to_lowercase();
        let word = name.trim().split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        let known = TYPES.iter().find(|(own, others)| *own == word || others.contains(&word));
        if known.is_none() && !["any", "type", ""].contains(&word) {
            tracing::warn!("the type `{name}` is not known, so it allows any value");
        }
        known.map(|known| known.0)
    };
    let Some(names) = written.as_array() else { return standard(written).map(Value::from) };
    let names: std::collections::BTreeSet<_> = names.iter().map(standard).collect::<Option<_>>()?;
    (!names.is_empty()).then(|| json!(names))
}

/// Whether the value of a `type` keyword allows this type. Null stands for no such keyword.
pub(crate) fn allows(types: &Value, name: &str) -> bool {
    let has = |name: &str| types == name || types.as_array().is_some_and(|names| names.contains(&name.into()));
    types.is_null() || has(name) || name == "integer" && has("number")
}

pub(crate) fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.as_f64().is_some_and(|number| number.fract() == 0.0) => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// Choices of which none has the stated type are meant for a list's items, or else overrule the type.
fn reconcile_choices(keywords: &mut Keywords) {
    let types = keywords.get("type").cloned().unwrap_or_default();
    let Some(choices) = keywords.get("enum").and_then(Value::as_array).cloned() else { return };
    if choices.iter().any(|choice| allows(&types, type_of(choice))) {
        return;
    }
    if types == "array" {
        keywords.shift_remove("enum");
        keywords.insert("items".into(), json!({"enum": choices}));
    } else {
        keywords.shift_remove("type");
    }
}

/// A standard schema that also allows null.
pub(crate) fn or_null(mut schema: Value) -> Value {
    if ["anyOf", "oneOf", "allOf", "$ref", "const", "not"].iter().any(|key| schema.get(key).is_some()) {
        let mut either = json!({"anyOf": [schema, {"type": "null"}]});
        if let Some(description) = schema.get("description") {
            either["description"] = description.clone();
        }
        return either;
    }
    if !allows(&schema["type"], "null") {
        let types = schema["type"].as_array().cloned().unwrap_or_else(|| vec![schema["type"].clone()]);
        schema["type"] = types.into_iter().chain(["null".into()]).collect();
    }
    if let Some(choices) =
        schema.get_mut("enum").and_then(Value::as_array_mut).filter(|choices| !choices.contains(&Value::Null))
    {
        choices.push(Value::Null);
    }
    schema
}
