//! One schema for the values that meet two.

use serde_json::{Value, json};

use crate::Keywords;
use crate::dialects::allows;

const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];
/// Where both schemas have one of these, the second's is kept apart, under `allOf`.
const KEPT_APART: &[&str] = &["anyOf", "oneOf", "$ref", "not", "pattern", "multipleOf", "prefixItems", "contains"];
const CONDITION: [&str; 3] = ["if", "then", "else"];

/// Joins two standard schemas. Unlike in JSON Schema, but as specifications mean it, a part that forbids further
/// properties does not forbid those of the other part. Of two descriptions, the second stays.
pub(crate) fn both(first: Value, second: Value) -> Value {
    let (mut joined, mut second) = match (first, second) {
        (Value::Object(first), Value::Object(second)) => (first, second),
        (Value::Bool(false), _) | (_, Value::Bool(false)) => return false.into(),
        (Value::Object(only), _) | (_, Value::Object(only)) => return only.into(),
        _ => return json!({}),
    };
    let mut apart = Keywords::new();
    if joined.contains_key("if") {
        apart.extend(CONDITION.into_iter().filter_map(|key| second.shift_remove_entry(key)));
    }
    for (key, new) in second {
        let Some(old) = joined.get_mut(&key) else {
            joined.insert(key, new);
            continue;
        };
        if *old == new {
            continue;
        } else if KEPT_APART.contains(&&*key) {
            apart.insert(key, new);
            continue;
        }
        match both_values(&key, old.take(), new) {
            Some(value) => *old = value,
            None => return false.into(),
        }
    }
    if !apart.is_empty() {
        joined
            .entry("allOf")
            .or_insert(json!([]))
            .as_array_mut()
            .into_iter()
            .for_each(|list| list.push(apart.clone().into()));
    }
    joined.into()
}

/// `None` if no value can meet both.
fn both_values(key: &str, old: Value, new: Value) -> Option<Value> {
    let is_higher = new.as_f64() > old.as_f64();
    Some(match (key, old, new) {
        ("type", old, new) => {
            let mut types: Vec<_> = TYPES.into_iter().filter(|name| allows(&old, name) && allows(&new, name)).collect();
            let has_numbers = types.contains(&"number");
            types.retain(|name| *name != "integer" || !has_numbers);
            if types.len() > 1 { json!(types) } else { json!(types.first()?) }
        }
        ("const", ..) => return None,
        ("enum", Value::Array(mut old), Value::Array(new)) => {
            old.retain(|choice| new.contains(choice));
            (!old.is_empty()).then_some(old)?.into()
        }
        ("required" | "allOf", Value::Array(mut old), Value::Array(mut new)) => {
            new.retain(|item| !old.contains(item));
            old.extend(new);
            old.into()
        }
        ("properties" | "patternProperties", Value::Object(mut old), Value::Object(new)) => {
            for (name, schema) in new {
                let known = old.entry(name).or_insert(json!({}));
                *known = both(known.take(), schema);
            }
            old.into()
        }
        ("items" | "additionalProperties" | "propertyNames", old, new) => both(old, new),
        ("uniqueItems" | "readOnly", ..) => true.into(),
        (_, old, new) if key.starts_with("min") || key == "exclusiveMinimum" => {
            if is_higher {
                new
            } else {
                old
            }
        }
        (_, old, new) if key.starts_with("max") || key == "exclusiveMaximum" => {
            if is_higher {
                old
            } else {
                new
            }
        }
        (.., new) => new,
    })
}
