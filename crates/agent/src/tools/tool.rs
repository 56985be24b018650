//! The seam for tools that are not an environment's own.

use std::sync::Arc;

use async_trait::async_trait;
use branchwise_input::Table;

use crate::{Contract, Observation, Place, Result};

/// Something more that an agent can do.
#[async_trait]
pub trait Tool: Send + Sync {
    /// Its contract.
    fn contract(&self) -> Contract;

    /// Runs it, with arguments that meet the contract. An error ends the run, so a hint for the model is an observation.
    async fn call(&self, place: &Place, arguments: &Table) -> Result<Observation>;

    /// How the tools from its source have changed since that was last asked. This is asked after each of its calls.
    async fn changes(&self) -> ToolChanges {
        ToolChanges::default()
    }
}

/// How some tools have changed. One whose contract has changed is in both lists.
#[derive(Default)]
pub struct ToolChanges {
    /// The names of those that are gone.
    pub withdrawn: Vec<String>,
    /// Those that are there now.
    pub offered: Vec<Arc<dyn Tool>>,
}
