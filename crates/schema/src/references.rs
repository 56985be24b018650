//! Makes the schemas of a document self-contained.

use std::collections::HashSet;
use std::error::Error;

use referencing::{Draft, Registry, Resolved, Resolver, Retrieve, Uri};
use serde_json::{Value, json};

use crate::combine::both;
use crate::{Keywords, dialects};

const BASE: &str = "json-schema:///";
/// A reference that is circular, deeper than this, or one of more than so many, is not put in but kept under `$defs`.
const MAX_DEPTH: usize = 8;
const MAX_PUT_IN: usize = 200;

/// The keywords that hold one schema, a list of them, and named ones.
#[rustfmt::skip]
const ONE: &[&str] = &[
    "items", "additionalProperties", "contains", "propertyNames", "not", "if", "then", "else", "unevaluatedProperties",
    "unevaluatedItems",
];
const LISTED: &[&str] = &["allOf", "anyOf", "oneOf", "prefixItems"];
const NAMED: &[&str] = &["properties", "patternProperties", "dependentSchemas"];

/// Follows the references within one document. It reads no other file, and nothing from the network.
pub struct References {
    registry: Registry,
    /// Tells this document's definitions from those of others.
    digest: blake3::Hash,
}

/// Stands in for other files, so that only a reference that is followed into one is an error.
struct Elsewhere;

impl Retrieve for Elsewhere {
    fn retrieve(&self, _: &Uri<String>) -> Result<Value, Box<dyn Error + Send + Sync>> {
        Ok(Value::Null)
    }
}

impl References {
    /// Takes a schema, or a specification that holds some.
    pub fn new(document: &Value) -> Result<Self, String> {
        let mut contents = document.clone();
        // The dialect is told from the keywords themselves.
        contents.as_object_mut().map(|keywords| keywords.shift_remove("$schema"));
        let resource = Draft::Draft202012.create_resource(contents);
        let registry = Registry::options().retriever(Elsewhere).build([(BASE, resource)]);
        Ok(Self {
            registry: registry.map_err(|error| error.to_string())?,
            digest: blake3::hash(document.to_string().as_bytes()),
        })
    }

    /// A schema that stands alone, as [`of_input`](Self::of_input) gives it.
    pub fn standard(schema: &Value) -> Result<Value, String> {
        Self::new(schema)?.of_input(schema)
    }

    /// What a chain of references ends at.
    pub fn target<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value, String> {
        for _ in 0..MAX_DEPTH {
            let Some(reference) = value["$ref"].as_str() else { return Ok(value) };
            value = look_up(&self.resolver()?, reference)?.contents();
        }
        Err("references go round in a circle".into())
    }

    /// The schema of something that is sent, in JSON Schema 2020-12 and with no reference to anything outside it.
    /// The parts of an `allOf` are joined, and a property that is `readOnly` cannot be sent.
    pub fn of_input(&self, schema: &Value) -> Result<Value, String> {
        let mut reading = self.reading(true);
        let mut standard = reading.schema(schema, &self.resolver()?)?;
        let mut definitions = Keywords::new();
        while let Some((name, target)) = reading.to_define.pop() {
            definitions.insert(name, reading.schema(target.contents(), target.resolver())?);
        }
        if let Some(keywords) = standard.as_object_mut()
            && !definitions.is_empty()
        {
            keywords.insert("$defs".into(), definitions.into());
        }
        Ok(standard)
    }

    /// Likewise for something that is received. It only informs, so references that are not put in are left open.
    pub fn of_output(&self, schema: &Value) -> Result<Value, String> {
        self.reading(false).schema(schema, &self.resolver()?)
    }

    fn resolver(&self) -> Result<Resolver<'_>, String> {
        self.registry.try_resolver(BASE).map_err(|error| error.to_string())
    }

    fn reading(&self, is_input: bool) -> Reading<'_> {
        Reading {
            digest: self.digest,
            is_input,
            above: Vec::new(),
            put_in: 0,
            to_define: Vec::new(),
            named: HashSet::new(),
        }
    }
}

fn look_up<'a>(resolver: &Resolver<'a>, reference: &str) -> Result<Resolved<'a>, String> {
    match resolver.lookup(reference) {
        Ok(found) if !found.contents().is_null() => Ok(found),
        _ if reference.starts_with('#') => Err(format!("`{reference}` leads nowhere")),
        _ => Err(format!("`{reference}` is in another file; bundle the specification into one")),
    }
}

struct Reading<'a> {
    digest: blake3::Hash,
    is_input: bool,
    /// The targets of the references that are being put in.
    above: Vec<&'a Value>,
    put_in: usize,
    to_define: Vec<(String, Resolved<'a>)>,
    named: HashSet<String>,
}

impl<'a> Reading<'a> {
    fn schema(&mut self, written: &Value, resolver: &Resolver<'a>) -> Result<Value, String> {
        let Some(keywords) = written.as_object() else { return Ok(dialects::flag_or_any(written)) };
        let inner = resolver.in_subresource(Draft::Draft202012.create_resource_ref(written));
        let resolver = inner.as_ref().unwrap_or(resolver);
        let mut own = dialects::standard_keywords(keywords);
        for (key, value) in &mut own {
            let schemas: Vec<&mut Value> = match value {
                value if ONE.contains(&&**key) => vec![value],
                Value::Array(listed) if LISTED.contains(&&**key) => listed.iter_mut().collect(),
                Value::Object(named) if NAMED.contains(&&**key) => named.values_mut().collect(),
                _ => Vec::new(),
            };
            for schema in schemas {
                *schema = self.schema(schema, resolver)?;
                if self.is_input && key == "properties" && schema["readOnly"] == true {
                    *schema = false.into();
                }
            }
        }
        let parts = own.shift_remove("allOf").and_then(|parts| parts.as_array().cloned()).unwrap_or_default();
        let referred = written["$ref"].as_str().map(|reference| self.follow(reference, resolver)).transpose()?;
        let mut joined = referred.into_iter().chain(parts).chain([own.into()]).reduce(both).unwrap_or_default();
        if let Some(required) = joined["required"].as_array() {
            let sent = required.iter().filter(|name| joined["properties"][name.as_str().unwrap_or_default()] != false);
            joined["required"] = sent.cloned().collect();
        }
        Ok(if dialects::is_set(&written["nullable"]) { dialects::or_null(joined) } else { joined })
    }

    fn follow(&mut self, reference: &str, resolver: &Resolver<'a>) -> Result<Value, String> {
        let target = look_up(resolver, reference)?;
        let is_circular = self.above.iter().any(|above| std::ptr::eq(*above, target.contents()));
        if !is_circular && self.above.len() < MAX_DEPTH && self.put_in < MAX_PUT_IN {
            self.put_in += 1;
            self.above.push(target.contents());
            let schema = self.schema(target.contents(), target.resolver());
            self.above.pop();
            return schema;
        } else if is_circular
            && self.above.iter().all(|above| {
                above.as_object().is_some_and(|keywords| keywords.len() == 1 && keywords.contains_key("$ref"))
            })
        {
            return Err("references go round in a circle".into());
        } else if !self.is_input {
            return Ok(json!({}));
        }
        let place = format!("{} {} {reference}", self.digest, resolver.base_uri());
        let name = blake3::hash(place.as_bytes()).to_hex()[..12].to_owned();
        if self.named.insert(name.clone()) {
            self.to_define.push((name.clone(), target));
        }
        Ok(json!({"$ref": format!("#/$defs/{name}")}))
    }
}
