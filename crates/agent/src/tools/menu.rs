//! The tools that may be called at one point: how the model is told of them, and how its proposals are checked.

use branchwise_input::Table;
use std::sync::Arc;

use branchwise_schema::listed_values;
use serde_json::{Value, json};

use super::{Offered, Runner};
use crate::{Contract, Environment, Place, Result, ToolCall, bad_input, object};

const THOUGHT_CHARACTERS: u64 = 200;

/// The schema of the calls that a state has not had yet.
pub(crate) struct Untried {
    /// `None` if it has had them all.
    pub(crate) schema: Option<Value>,
    /// Whether every tool but the one that ends the run has only listed arguments.
    pub(crate) is_all_listed: bool,
    /// Those whose arguments are all listed.
    pub(crate) listed: Vec<ToolCall>,
}

/// The schema of a tool's arguments, as the environment narrows it at a place.
fn arguments_at(offered: &Offered, environment: &dyn Environment, place: &Place) -> Result<Value> {
    let mut arguments = offered.decoding.clone();
    environment.narrow(place, &offered.contract, &mut arguments)?;
    Ok(arguments)
}

/// The schema of arguments of which only some are listed, without the values that those have had. `None` if that leaves
/// out none or all, since the other arguments may still differ.
fn with_untried_choices(arguments: &Value, earlier: &[&Table]) -> Option<Value> {
    let mut narrower = arguments.clone();
    for (name, property) in narrower["properties"].as_object_mut()? {
        let Some(all) = property["enum"].as_array() else { continue };
        let left: Vec<_> = all.iter().filter(|value| earlier.iter().all(|old| old.get(name) != Some(value))).collect();
        if !left.is_empty() {
            *property = json!({"enum": left});
        }
    }
    (narrower != *arguments && !earlier.is_empty()).then_some(narrower)
}

fn proposal(tool: &str, arguments: Value, with_thought: bool) -> Value {
    let thought = json!({"type": "string", "maxLength": THOUGHT_CHARACTERS});
    let mut proposal = if with_thought {
        object(json!({"thought": thought, "tool": {"const": tool}, "arguments": arguments}), 3)
    } else {
        object(json!({"tool": {"const": tool}, "arguments": arguments}), 2)
    };
    proposal["additionalProperties"] = false.into();
    proposal
}

/// The schema of these arguments and no others.
fn exactly(arguments: &Value) -> Value {
    let given = arguments.as_object().into_iter().flatten();
    let properties = Value::Object(given.map(|(name, value)| (name.clone(), json!({"const": value}))).collect());
    let mut schema = object(properties, usize::MAX);
    schema["additionalProperties"] = false.into();
    schema
}

#[derive(Clone, Default)]
pub(crate) struct Menu(pub(crate) Vec<Arc<Offered>>);

impl Menu {
    /// One line for each tool.
    pub(crate) fn describe(&self) -> String {
        let parameter = |(name, schema): (&String, &Value)| {
            let notes = [&schema["enum"], &schema["description"]].into_iter().filter(|note| !note.is_null());
            notes.fold(name.clone(), |text, note| format!("{text} {note}"))
        };
        let line = |Contract { name, description, parameters, .. }: &Contract| {
            let listed: Vec<_> = parameters["properties"].as_object().into_iter().flatten().map(parameter).collect();
            format!("- {name}({}): {description}", listed.join(", "))
        };
        self.0.iter().map(|offered| line(&offered.contract)).collect::<Vec<_>>().join("\n")
    }

    /// The tools as a chat template takes them.
    pub(crate) fn definitions(&self) -> Vec<Value> {
        let define = |Contract { name, description, parameters, .. }: &Contract| json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}});
        self.0.iter().map(|offered| define(&offered.contract)).collect()
    }

    /// The schema under which a proposal is decoded, at a place if that is known.
    pub(crate) fn schema(&self, at: Option<(&dyn Environment, &Place)>, with_thought: bool) -> Result<Value> {
        let mut options = Vec::new();
        for offered in &self.0 {
            let arguments = match at {
                Some((environment, place)) => arguments_at(offered, environment, place)?,
                None => offered.decoding.clone(),
            };
            options.push(proposal(offered.name(), arguments, with_thought));
        }
        Ok(json!({"anyOf": options}))
    }

    /// Every call that may be made at a place. Fails if a tool takes arguments that are not listed.
    pub(crate) fn listed(&self, environment: &dyn Environment, place: &Place) -> Result<Vec<ToolCall>> {
        let mut calls = Vec::new();
        for offered in &self.0 {
            let name = offered.name();
            let Some(all) = listed_values(&arguments_at(offered, environment, place)?) else {
                return Err(bad_input(format!(
                    "calls = \"listed\", but the tool `{name}` takes arguments that are not"
                )));
            };
            calls.extend(all.into_iter().map(|arguments| ToolCall::new(name, arguments)));
        }
        Ok(calls)
    }

    /// Like [`schema`](Self::schema), without the listed calls that were tried. `None` if that leaves none out.
    pub(crate) fn untried(
        &self,
        environment: &dyn Environment,
        place: &Place,
        with_thought: bool,
        tried: &[ToolCall],
    ) -> Result<Option<Untried>> {
        let mut options = Vec::new();
        let mut is_all_listed = true;
        let mut is_narrower = false;
        let mut listed = Vec::new();
        for offered in &self.0 {
            let mut arguments = arguments_at(offered, environment, place)?;
            let earlier: Vec<_> =
                tried.iter().filter(|call| call.tool == offered.name()).map(|call| &call.arguments).collect();
            match listed_values(&arguments) {
                None => {
                    is_all_listed &= matches!(offered.runner, Runner::Finish);
                    if let Some(narrower) = with_untried_choices(&arguments, &earlier) {
                        is_narrower = true;
                        arguments = narrower;
                    }
                }
                Some(all) => {
                    let left: Vec<_> =
                        all.iter().filter(|given| !earlier.iter().any(|old| given.as_object() == Some(old))).collect();
                    listed.extend(left.iter().map(|&given| ToolCall::new(offered.name(), given.clone())));
                    is_narrower |= left.len() < all.len();
                    if left.is_empty() {
                        continue;
                    } else if left.len() < all.len() {
                        arguments = json!({"anyOf": Vec::from_iter(left.into_iter().map(exactly))});
                    }
                }
            }
            options.push(proposal(offered.name(), arguments, with_thought));
        }
        let schema = (!options.is_empty()).then(|| json!({"anyOf": options}));
        Ok(is_narrower.then_some(Untried { schema, is_all_listed, listed }))
    }

    /// The call's tool, or a hint that says exactly what is wrong. `all` are those that may be called at some point.
    pub(crate) fn check(
        &self,
        call: &mut ToolCall,
        all: &Self,
        environment: &dyn Environment,
    ) -> Result<Arc<Offered>, String> {
        let names = || self.0.iter().map(|offered| offered.name()).collect::<Vec<_>>().join(", ");
        let Some(offered) = self.0.iter().find(|offered| offered.name() == call.tool) else {
            return Err(if all.0.iter().any(|offered| offered.name() == call.tool) {
                format!("`{}` cannot come now. The next tool must be one of {}.", call.tool, names())
            } else {
                format!("There is no tool `{}`. The tools are {}.", call.tool, names())
            });
        };
        let unfit = |causes| format!("The call does not fit `{}`. {causes}.", offered.name());
        offered.schema.check(&json!(call.arguments)).map_err(unfit)?;
        environment.check(&offered.contract, call).map(|()| offered.clone())
    }
}
