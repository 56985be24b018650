//! The grammar, in llguidance's Lark, of an answer whose calls are in the model's own form and meet their schemas.

use serde_json::{Value, json};

use super::calls::{around_parameter, unquoted};
use crate::marks::{CallForm, channel};
use crate::reading::is_quoted_when_forced;
use crate::sampling::{Constraint, with_fixed_layout};

const ANY_TEXT: &str = "/(?s:.*)/";

/// The calls that an answer may make.
#[derive(Debug, Clone)]
pub struct Calling {
    /// Each tool's name, and the schema of its arguments, without references.
    pub tools: Vec<(String, Value)>,
    /// Whether it must make one.
    pub is_required: bool,
    /// Whether it may make several.
    pub is_parallel: bool,
    /// The JSON Schema of an answer without a call, if that has one.
    pub answer: Option<Value>,
}

impl Calling {
    /// The constraint for a model that writes calls in this form.
    pub fn constraint(&self, form: CallForm) -> Constraint {
        let mut rules = Rules::default();
        let calls: Vec<_> = self.tools.iter().map(|(name, schema)| rules.call(form, name, schema)).collect();
        let call = rules.add(&calls.join(" | "));
        let [before, between, after] = form.frame().map(|text| literal(&text));
        let further =
            if self.is_parallel && form != CallForm::Channel { format!("({between} {call})*") } else { String::new() };
        let calls = rules.add(&format!("{before} {call} {further} {after}"));

        let opens = literal(form.opens());
        let at_once = if form == CallForm::Bare { format!("{opens}? {calls}") } else { format!("{opens} {calls}") };
        let header = literal(if form == CallForm::Channel { channel::FINAL } else { "" });
        let start = match (&self.answer, form) {
            _ if self.is_required => at_once,
            (Some(schema), _) => format!("{at_once} | {header} {}", rules.json(schema)),
            (None, CallForm::Channel) => format!("{at_once} | {header} {ANY_TEXT}"),
            (None, CallForm::Bare) => {
                let like_call = r#"/\s*\{\s*"(name|type|parameters)"(?s:.*)/"#;
                rules.text += &format!("WORDS: {ANY_TEXT} & ~{like_call} & ~({ANY_TEXT} {opens} {ANY_TEXT})\n");
                format!("{at_once} | WORDS")
            }
            (None, _) => format!("{} {calls} | {ANY_TEXT}", rules.up_to(ANY_TEXT, &opens)),
        };
        Constraint::Calls(format!("start: {start}\n{}", rules.text))
    }
}

fn literal(text: &str) -> String {
    if text.is_empty() { String::new() } else { json!(text).to_string() }
}

/// Each method gives an expression, and adds the rules that it needs.
#[derive(Default)]
struct Rules {
    text: String,
    count: usize,
}

impl Rules {
    fn add(&mut self, expression: &str) -> String {
        self.add_with("", expression)
    }

    fn add_with(&mut self, attributes: &str, expression: &str) -> String {
        self.count += 1;
        self.text += &format!("rule{}{attributes}: {expression}\n", self.count);
        format!("rule{}", self.count)
    }

    /// Text up to the first `end`, and that.
    fn up_to(&mut self, text: &str, end: &str) -> String {
        self.add_with("[lazy]", &format!("{text} {end}"))
    }

    fn json(&mut self, schema: &Value) -> String {
        self.add(&format!("%json {}", with_fixed_layout(schema)))
    }

    fn call(&mut self, form: CallForm, name: &str, schema: &Value) -> String {
        let arguments = match form {
            CallForm::Parameters | CallForm::Python => {
                let forms: Vec<_> = alternatives(schema).iter().map(|own| self.arguments(form, own)).collect();
                self.add(&forms.join(" | "))
            }
            _ => self.json(schema),
        };
        let [before, after] = form.around_arguments(name).map(|text| literal(&text));
        self.add(&format!("{before} {arguments} {after}"))
    }

    /// The arguments one by one, in their schema's order.
    fn arguments(&mut self, form: CallForm, schema: &Value) -> String {
        let separator = literal(if form == CallForm::Python { ", " } else { "" });
        // What may come from some property on: where none has been written yet, and where one has.
        let mut as_first = r#""""#.to_owned();
        let mut as_further = String::new();
        let properties = schema["properties"].as_object().into_iter().flatten();
        for (key, own) in properties.filter(|(_, own)| **own != false).rev() {
            let argument = match form {
                CallForm::Python => format!("{} {}", literal(&format!("{key}=")), self.json(own)),
                _ => self.parameter(key, own),
            };
            let is_required = schema["required"].as_array().is_some_and(|all| all.contains(&json!(key)));
            let without = if is_required { String::new() } else { format!("| {as_first}") };
            as_first = self.add(&format!("{argument} {as_further} {without}"));
            let optional = if is_required { "" } else { "?" };
            as_further = self.add(&format!("({separator} {argument}){optional} {as_further}"));
        }
        as_first
    }

    /// A text stands without quotes here.
    fn parameter(&mut self, key: &str, schema: &Value) -> String {
        let [opening, closing] = around_parameter(key);
        let end = literal(&closing);
        let mut values = Vec::new();
        for own in alternatives(schema) {
            let listed = own["enum"].as_array().into_iter().flatten().chain(own.get("const"));
            let listed: Vec<_> = listed.map(|value| literal(&(unquoted(value) + &closing))).collect();
            if !listed.is_empty() {
                values.extend(listed);
            } else if own["type"] == "string" && !is_quoted_when_forced(&own) {
                let least = own["minLength"].as_u64().unwrap_or(0);
                let most = own["maxLength"].as_u64().map(|most| most.to_string()).unwrap_or_default();
                values.push(self.up_to(&format!("/(?s:.{{{least},{most}}})/"), &end));
            } else {
                values.push(format!("{} {end}", self.json(&own)));
            }
        }
        self.add(&format!("{} ({})", literal(&opening), values.join(" | ")))
    }
}

/// Schemas of one type each, one of which a value must meet.
fn alternatives(schema: &Value) -> Vec<Value> {
    if let Some(forms) = schema["anyOf"].as_array() {
        return forms.iter().flat_map(alternatives).collect();
    }
    let Some(types) = schema["type"].as_array() else { return vec![schema.clone()] };
    let with_type = |name: &Value| {
        let mut own = schema.clone();
        own["type"] = name.clone();
        own
    };
    types.iter().map(with_type).collect()
}
