//! A Python function as a tool declares itself.

use std::time::Duration;

use branchwise_agent::{Contract, Effect};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::bridge::InputError;

#[derive(Deserialize)]
pub(crate) struct Declaration {
    name: String,
    description: String,
    parameters: serde_json::Value,
    effect: Effect,
    timeout: f64,
    shown_bytes: usize,
    pub(crate) takes_workspace: bool,
}

impl Declaration {
    pub(crate) fn contract(self) -> PyResult<Contract> {
        let Self { name, description, parameters, effect, timeout, shown_bytes, .. } = self;
        let mut contract = Contract::new(name, description, parameters, effect);
        contract.timeout =
            Duration::try_from_secs_f64(timeout).map_err(|error| InputError::new_err(format!("timeout: {error}")))?;
        contract.shown_bytes = shown_bytes;
        Ok(contract)
    }
}
