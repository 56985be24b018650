//! JSON Schemas as documentation has them, made self-contained.

use std::cell::Cell;

use serde_json::{Map, Value, json};

/// References beyond this depth, or beyond this many for one document, become objects without properties.
const MAX_DEPTH: usize = 8;
const MAX_REFERENCES: usize = 200;

/// Follows `$ref` within one file.
pub(super) struct Resolver<'a> {
    root: &'a Value,
    followed: Cell<usize>,
}

impl<'a> Resolver<'a> {
    pub(super) fn new(root: &'a Value) -> Self {
        Self { root, followed: Cell::new(0) }
    }

    /// What a chain of references ends at.
    pub(super) fn target(&self, mut value: &'a Value) -> Result<&'a Value, String> {
        for _ in 0..MAX_DEPTH {
            let Some(reference) = value["$ref"].as_str() else { return Ok(value) };
            let outside = || format!("`{reference}` is in another file; bundle the specification into one");
            let pointer = reference
                .strip_prefix('#')
                .ok_or_else(outside)?
                .replace("%7B", "{")
                .replace("%7D", "}")
                .replace("%20", " ");
            value = self.root.pointer(&pointer).ok_or_else(|| format!("`{reference}` leads nowhere"))?;
        }
        Err("references go round in a circle".into())
    }

    /// The schema with its references put in, and the parts of an `allOf` merged.
    pub(super) fn inline(&self, schema: &'a Value) -> Result<Value, String> {
        self.inline_below(schema, &[])
    }

    fn inline_below(&self, value: &'a Value, above: &[&str]) -> Result<Value, String> {
        let Value::Object(fields) = value else {
            let items = value.as_array().map(|items| items.iter().map(|item| self.inline_below(item, above)).collect());
            return items.unwrap_or_else(|| Ok(value.clone()));
        };
        let mut merged = Map::new();
        if let Some(reference) = value["$ref"].as_str() {
            let followed = self.followed.replace(self.followed.get() + 1);
            if above.contains(&reference) || above.len() >= MAX_DEPTH || followed >= MAX_REFERENCES {
                return Ok(json!({"type": "object"}));
            }
            merge(&mut merged, self.inline_below(self.target(value)?, &[above, &[reference]].concat())?);
        }
        for (key, inner) in fields {
            match key.as_str() {
                "$ref" | "$defs" => {}
                "allOf" => {
                    for part in inner.as_array().into_iter().flatten() {
                        merge(&mut merged, self.inline_below(part, above)?);
                    }
                }
                "example" | "examples" | "default" | "enum" | "const" if !inner["$ref"].is_string() => {
                    merge(&mut merged, json!({key: inner}))
                }
                _ => merge(&mut merged, json!({key: self.inline_below(inner, above)?})),
            }
        }
        Ok(merged.into())
    }
}

pub(super) fn merge(schema: &mut Map<String, Value>, part: Value) {
    let Value::Object(part) = part else { return };
    for (key, value) in part {
        match (schema.get_mut(&key), value) {
            (Some(Value::Object(old)), Value::Object(new)) if key == "properties" => old.extend(new),
            (Some(Value::Array(old)), Value::Array(new)) if key == "required" => {
                old.retain(|name| !new.contains(name));
                old.extend(new);
            }
            (_, value) => _ = schema.insert(key, value),
        }
    }
}

/// A description with the names of the parameters after it.
pub(super) fn with_parameters(description: String, parameters: &Value) -> String {
    let names: Vec<_> = parameters["properties"].as_object().into_iter().flatten().map(|it| it.0.as_str()).collect();
    if names.is_empty() { description } else { format!("{description} ({})", names.join(", ")).trim().into() }
}
