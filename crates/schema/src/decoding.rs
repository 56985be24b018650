//! The part of a standard schema that decoders can enforce. What is left out here is checked afterwards.

use serde_json::{Value, json};

use crate::Keywords;
use crate::combine::both;
use crate::dialects::{allows, type_of};

const FORMATS: &[&str] = &["date", "date-time", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid"];
/// Decoders take bounds as floats, which are exact only up to about this. Larger ones stand for a machine type's range.
const LARGEST_BOUND: f64 = 1e15;
const LARGEST_COUNT: f64 = 10_000.0;
/// Below this many references, and after this many schemas, values are left open.
const MAX_DEPTH: usize = 3;
const MAX_SCHEMAS: usize = 5000;

/// An object that names its properties may have no others, so a model cannot invent any.
pub(crate) fn schema(standard: &Value) -> Value {
    Decoding { root: standard, schemas: 0 }.of(standard.clone(), 0)
}

struct Decoding<'a> {
    root: &'a Value,
    schemas: usize,
}

impl Decoding<'_> {
    fn of(&mut self, schema: Value, depth: usize) -> Value {
        self.schemas += 1;
        let mut keywords = match schema {
            Value::Object(keywords) if self.schemas <= MAX_SCHEMAS => keywords,
            Value::Bool(false) => return false.into(),
            _ => return json!({}),
        };
        keywords.shift_remove("$defs");
        if let Some(reference) = keywords.shift_remove("$ref") {
            let target = reference.as_str().and_then(|pointer| self.root.pointer(pointer.strip_prefix('#')?));
            let target = match target {
                Some(target) if depth < MAX_DEPTH => target.clone(),
                _ => json!({}),
            };
            return self.of(both(target, keywords.into()), depth + 1);
        }
        if let Some(Value::Array(forms)) = keywords.shift_remove("anyOf").or_else(|| keywords.shift_remove("oneOf")) {
            let forms = forms.into_iter().map(|form| self.of(both(keywords.clone().into(), form), depth));
            let possible: Vec<_> = forms.filter(|form| *form != false).collect();
            return if possible.is_empty() { false.into() } else { json!({"anyOf": possible}) };
        }
        if let Some(Value::Array(parts)) = keywords.shift_remove("allOf") {
            let has_forms = |part: &Value| ["anyOf", "oneOf", "$ref"].iter().any(|key| part.get(key).is_some());
            let mut parts = parts.into_iter().filter(has_forms);
            if let Some(next) = parts.next() {
                keywords.insert("allOf".into(), parts.collect());
                return self.of(both(keywords.into(), next), depth);
            }
        }
        self.of_single(&keywords.into(), depth)
    }

    /// A schema without alternatives.
    fn of_single(&mut self, schema: &Value, depth: usize) -> Value {
        if let Some(only) = schema.get("const") {
            return json!({"const": only});
        } else if let Some(choices) = schema["enum"].as_array() {
            let fitting: Vec<_> = choices.iter().filter(|choice| allows(&schema["type"], type_of(choice))).collect();
            return if fitting.is_empty() { false.into() } else { json!({"enum": fitting}) };
        }
        let has = |keys: &[&str]| keys.iter().any(|key| schema.get(key).is_some());
        let types = match schema.get("type") {
            Some(types) => types.clone(),
            None if has(&["properties", "required"]) => "object".into(),
            None if has(&["items", "prefixItems"]) => "array".into(),
            None => return json!({}),
        };
        let mut kept = Keywords::from_iter([("type".into(), types.clone())]);
        let mut keep = |keys: &[&str], largest: f64| {
            let small = keys.iter().filter(|key| schema[key].as_f64().is_some_and(|bound| bound.abs() <= largest));
            kept.extend(small.map(|&key| (key.to_owned(), schema[key].clone())));
        };
        keep(&["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], LARGEST_BOUND);
        keep(&["minLength", "maxLength", "minItems", "maxItems"], LARGEST_COUNT);
        if schema["multipleOf"].as_f64() >= Some(1e-4) {
            keep(&["multipleOf"], LARGEST_COUNT);
        }
        let format = schema["format"].as_str().filter(|format| FORMATS.contains(format));
        kept.extend(format.map(|format| ("format".into(), format.into())));
        kept.extend(
            schema["pattern"]
                .as_str()
                .filter(|pattern| is_regular(pattern))
                .map(|pattern| ("pattern".into(), pattern.into())),
        );
        if allows(&types, "object") {
            kept.extend(self.of_properties(schema, depth));
        }
        if allows(&types, "array") {
            kept.insert("items".into(), self.of(schema["items"].clone(), depth));
            if let Some(tuple) = schema["prefixItems"].as_array() {
                kept.insert("prefixItems".into(), tuple.iter().map(|item| self.of(item.clone(), depth)).collect());
            }
        }
        kept.into()
    }

    fn of_properties(&mut self, schema: &Value, depth: usize) -> Keywords {
        let named = schema["properties"].as_object().into_iter().flatten();
        let mut properties: Keywords =
            named.map(|(name, inner)| (name.clone(), self.of(inner.clone(), depth))).collect();
        let others = &schema["additionalProperties"];
        let is_open = *others != false
            && schema["unevaluatedProperties"] != false
            && (properties.is_empty() || !others.is_null() || schema.get("patternProperties").is_some());
        let others = if is_open { self.of(others.clone(), depth) } else { false.into() };
        properties.retain(|_, schema| *schema != false);
        let required = schema["required"].as_array().cloned().unwrap_or_default();
        for name in required.iter().filter_map(Value::as_str) {
            properties.entry(name).or_insert_with(|| if is_open { others.clone() } else { json!({}) });
        }
        let keywords =
            [("properties", properties.into()), ("required", required.into()), ("additionalProperties", others)];
        keywords.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }
}

/// Decoders have no look-around, back-reference or word boundary, and anchors only at a pattern's ends.
fn is_regular(pattern: &str) -> bool {
    let inner = pattern.strip_prefix('^').unwrap_or(pattern);
    let inner = inner.strip_suffix('$').filter(|rest| !rest.ends_with('\\')).unwrap_or(inner);
    regex_syntax::parse(inner).is_ok_and(|parsed| parsed.properties().look_set().is_empty())
}
