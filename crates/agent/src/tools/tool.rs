//! The seam for tools that are not an environment's own.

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
}
