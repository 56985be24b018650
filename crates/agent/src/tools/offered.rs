//! A tool as it is offered to the model.

use std::sync::Arc;

use branchwise_schema::Schema;
use serde_json::Value;

use super::Tool;
use crate::contract::LONGEST_WRITTEN;
use crate::{Contract, Result, bad_input};

/// What carries a call out.
#[derive(Clone)]
pub(crate) enum Runner {
    Environment,
    Added(Arc<dyn Tool>),
    /// Shows the verdict.
    Test,
    Fused(Arc<Offered>, Arc<Offered>),
    /// Searches the catalogue.
    FindTools,
    /// Ends the run with an answer, or a worker's part of it.
    Finish,
    /// Puts a question to the model itself, within a planned program.
    Ask,
    /// Hands a task to the worker of this name.
    Worker,
}

pub(crate) struct Offered {
    pub(crate) runner: Runner,
    pub(crate) contract: Contract,
    pub(super) schema: Schema,
    /// The schema under which its arguments are decoded.
    pub(super) decoding: Value,
}

impl Offered {
    pub(crate) fn new(runner: Runner, mut contract: Contract) -> Result<Arc<Self>> {
        let fault = |cause: String| bad_input(format!("the tool `{}` has a bad schema: {cause}", contract.name));
        if !contract.parameters.is_object() {
            return Err(fault("it must be an object".into()));
        }
        let properties = contract.parameters.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten();
        let limits: Vec<_> = properties
            .filter_map(|(name, property)| {
                Some((name.clone(), property.as_object_mut()?.shift_remove(LONGEST_WRITTEN)?))
            })
            .collect();
        let schema = Schema::of_arguments(&contract.parameters).map_err(fault)?;
        let mut decoding = schema.for_decoding();
        for (name, longest) in limits {
            if let Some(Value::Object(property)) = decoding.get_mut("properties").and_then(|all| all.get_mut(name)) {
                property.insert("maxLength".into(), longest);
            }
        }
        contract.parameters = schema.json().clone();
        Ok(Arc::new(Self { runner, contract, decoding, schema }))
    }

    pub(crate) fn name(&self) -> &str {
        &self.contract.name
    }
}
