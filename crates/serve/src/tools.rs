//! The tools that a request offers, and what it allows the model to do with them.

use branchwise_lm::{Calling, Constraint, Format};
use branchwise_schema::Schema;
use serde_json::{Value, json};

use crate::{Fault, Result};

/// As in a request for a chat completion.
pub(crate) struct Tools {
    pub(crate) offered: Vec<Value>,
    pub(crate) choice: Option<Value>,
    pub(crate) is_parallel: bool,
}

impl Tools {
    /// The constraint on the whole answer, where `form` is that on an answer without a call. If no call may be made,
    /// the tools are withdrawn.
    pub(crate) fn constrain(&mut self, form: Option<Constraint>, format: &Format) -> Result<Option<Constraint>> {
        if !self.offered.iter().all(|tool| tool["function"]["name"].is_string()) {
            return Err(Fault::of("tools", "each must be a function with a `name`"));
        }
        let choice = self.choice.clone().unwrap_or("auto".into());
        let wanted = choice["function"]["name"].as_str();
        let is_required = match choice.as_str() {
            Some("none") => {
                self.offered.clear();
                false
            }
            Some("auto") => false,
            Some("required") => true,
            None if wanted.is_some() => true,
            _ => return Err(Fault::of("tool_choice", "expected none, auto, required, or a function")),
        };
        let functions = self.offered.iter().map(|tool| &tool["function"]);
        let functions: Vec<_> =
            functions.filter(|function| wanted.is_none_or(|name| function["name"] == name)).collect();
        let answer = match form {
            _ if is_required && functions.is_empty() => return Err(Fault::of("tool_choice", "there is no such tool")),
            _ if is_required => None,
            Some(Constraint::JsonSchema(schema)) if !functions.is_empty() => Some(schema),
            Some(_) if !functions.is_empty() => {
                return Err(Fault::of("tools", "beside a choice or a pattern, no call could be made"));
            }
            None if functions.iter().any(|function| function["strict"] == true) => None,
            form => return Ok(form),
        };
        let tools = functions.into_iter().map(for_decoding).collect::<Result<_>>()?;
        // A function that is named is called once.
        let is_parallel = self.is_parallel && wanted.is_none();
        Ok(Some(Calling { tools, is_required, is_parallel, answer }.constraint(format.calls)))
    }
}

fn for_decoding(function: &Value) -> Result<(String, Value)> {
    let name = function["name"].as_str().unwrap_or_default();
    let parameters = function.get("parameters").filter(|given| !given.is_null()).cloned().unwrap_or(json!({}));
    let schema = Schema::of_arguments(&parameters).map_err(|cause| Fault::of("tools", format!("{name}: {cause}")))?;
    Ok((name.into(), schema.for_decoding()))
}
