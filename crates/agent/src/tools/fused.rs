//! Two tools as one, which saves the model a turn.

use branchwise_input::Table;
use branchwise_schema::References;
use serde_json::Value;

use crate::{Contract, Effect, Result, bad_input};

pub(super) const AND: &str = "_and_";

/// A parameter that both have is given to both.
pub(super) fn contract(a: &Contract, b: &Contract) -> Result<Contract> {
    if a.name == b.name || a.effect.max(b.effect) == Effect::Irreversible {
        return Err(bad_input("tools: only two different tools that are not irreversible can be fused"));
    }
    let mut properties = Table::new();
    let mut required = Vec::<Value>::new();
    let mut definitions = Table::new();
    for given in [&a.parameters, &b.parameters] {
        // A bad schema stays as it is, to be refused when the tool is offered.
        let schema = References::standard(given).unwrap_or_else(|_| given.clone());
        definitions.extend(schema["$defs"].as_object().cloned().unwrap_or_default());
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            // A path is held to the stricter of the two.
            if property["format"] == "writable-path" || !properties.contains_key(name) {
                properties.insert(name.clone(), property.clone());
            }
        }
        let new: Vec<_> = schema["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|name| !required.contains(name))
            .cloned()
            .collect();
        required.extend(new);
    }
    Ok(Contract {
        name: format!("{}{AND}{}", a.name, b.name),
        description: format!("{} Then: {}", a.description, b.description),
        parameters: serde_json::json!({"type": "object", "properties": properties, "required": required, "$defs": definitions}),
        effect: a.effect.max(b.effect),
        timeout: a.timeout.saturating_add(b.timeout),
        shown_bytes: a.shown_bytes + b.shown_bytes,
    })
}
