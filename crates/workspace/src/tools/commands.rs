//! Running commands, in the sandbox.

use std::time::Duration;

use async_trait::async_trait;
use branchwise_agent::{Contract, Effect, object, text};
use branchwise_input::Table;
use serde_json::json;

use super::context::{FileTool, ToolContext};

/// The sandbox keeps the time of these, from when their turn comes.
pub(crate) const SANDBOXED: Duration = Duration::MAX;

pub(super) struct Run;

#[async_trait]
impl FileTool for Run {
    fn contract(&self) -> Contract {
        let parameters = object(json!({"command": {"type": "string", "minLength": 1}}), 1);
        let mut contract =
            Contract::new("run", "Run a shell command, without a network.", parameters, Effect::Reversible);
        contract.timeout = SANDBOXED;
        contract
    }

    async fn run(&self, arguments: &Table, context: &mut ToolContext<'_>) -> Result<String, String> {
        let bench = context.bench;
        let command = text(arguments, "command");
        if command.contains('\0') || command.len() > 100_000 {
            return Err("A command cannot hold a null character, or be that long.".into());
        }
        let execution = bench.sandbox.run(command, context.folder()?, bench.limits).await;
        Ok(context.fatal(execution.map_err(Into::into))?.to_string())
    }
}
