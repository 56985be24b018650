//! The tools of MCP servers, through the protocol's official SDK.

mod process;
mod results;
mod server;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use branchwise_input::Table;
use parking_lot::Mutex;
use rmcp::service::ServiceError;
use serde_json::{Value, json};

use self::server::{Server, keys_for, without_addresses};
use super::{Offered, Runner, Tool, ToolChanges};
use crate::{AgentSettings, Contract, Effect, Observation, Place, Result, bad_input, shorten};

const START_LIMIT: Duration = Duration::from_secs(60);
const LISTING_LIMIT: Duration = Duration::from_secs(10);
const DESCRIPTION_BYTES: usize = 1000;

/// A server, with what is known of its tools. It ends when the last of them is dropped.
struct Source {
    server: Server,
    /// Messages call it by this, since its address or its command may hold a key.
    number: usize,
    read_only: Vec<String>,
    /// By the server's own names.
    listed: Mutex<BTreeMap<String, Listed>>,
    /// The names that the tools of all servers have been given.
    taken: Arc<Mutex<BTreeSet<String>>>,
}

struct Listed {
    name: String,
    /// Null once the server has withdrawn it.
    definition: Value,
}

struct Remote {
    source: Arc<Source>,
    /// The server's own name for it.
    name: String,
    contract: Contract,
}

/// Connects to the settings' servers. A tool whose name an earlier one has gets its server's number behind it.
pub(crate) async fn connect(settings: &AgentSettings) -> Result<Vec<Arc<dyn Tool>>> {
    let mut tools = Vec::new();
    let mut may_change = false;
    let taken = Arc::<Mutex<BTreeSet<String>>>::default();
    for ((place, key), number) in settings.mcp.iter().zip(keys_for(&settings.mcp)?).zip(1..) {
        let place = place.trim();
        let starting = async {
            let server = Server::start(place, key).await?;
            let definitions = server.tools().await.map_err(without_addresses)?;
            Ok((server, definitions))
        };
        let started = tokio::time::timeout(START_LIMIT, starting).await;
        let (server, definitions) =
            started.unwrap_or_else(|_| Err(format!("{START_LIMIT:?} have passed"))).map_err(|cause: String| {
                bad_input(format!("MCP server {number} does not answer: {}", cause.replace(place, "its address")))
            })?;
        if definitions.is_empty() {
            tracing::warn!("MCP server {number} has no tools");
        }
        may_change |= server.announces_changes();
        let read_only = settings.read_only.clone();
        let source = Arc::new(Source { server, number, read_only, listed: Mutex::default(), taken: taken.clone() });
        tools.extend(source.take_in(definitions).offered);
    }
    if let Some(name) = settings.read_only.iter().find(|given| *given != "*" && !taken.lock().contains(*given)) {
        let cause = format!("read_only: no MCP server has a tool `{name}`");
        if !may_change {
            return Err(bad_input(cause));
        }
        tracing::warn!("{cause} yet");
    }
    Ok(tools)
}

impl Source {
    /// How this list differs from the last. A tool that cannot be used is left out, with a warning.
    fn take_in(self: &Arc<Self>, definitions: Vec<Value>) -> ToolChanges {
        let mut changes = ToolChanges::default();
        let mut listed = self.listed.lock();
        let mut present = BTreeSet::new();
        for definition in definitions {
            let own = definition["name"].as_str().unwrap_or_default().to_owned();
            if !present.insert(own.clone()) {
                continue;
            }
            let known = listed
                .entry(own.clone())
                .or_insert_with(|| Listed { name: self.free_name(&own), definition: Value::Null });
            if known.definition == definition {
                continue;
            } else if !known.definition.is_null() {
                changes.withdrawn.push(known.name.clone());
            }
            known.definition = definition;
            match self.tool(own, known) {
                Ok(tool) => changes.offered.push(tool),
                Err(error) => tracing::warn!("a tool of MCP server {} is left out: {error}", self.number),
            }
        }
        for (_, gone) in listed.iter_mut().filter(|(own, known)| !present.contains(*own) && !known.definition.is_null())
        {
            gone.definition = Value::Null;
            changes.withdrawn.push(gone.name.clone());
        }
        changes
    }

    fn free_name(&self, own: &str) -> String {
        let mut taken = self.taken.lock();
        let name = if taken.contains(own) { format!("{own}_{}", self.number) } else { own.to_owned() };
        taken.insert(name.clone());
        name
    }

    fn tool(self: &Arc<Self>, own: String, Listed { name, definition }: &Listed) -> Result<Arc<dyn Tool>> {
        if own.is_empty() {
            return Err(bad_input("it has no name"));
        }
        // A server's own word that a tool only reads is not taken for it.
        let reads = self.read_only.iter().any(|given| given == "*" || given == name);
        let effect = if reads { Effect::ReadOnly } else { Effect::Irreversible };
        let description = shorten(definition["description"].as_str().unwrap_or_default(), DESCRIPTION_BYTES);
        let description = description.split_whitespace().collect::<Vec<_>>().join(" ");
        let parameters = match &definition["inputSchema"] {
            Value::Null => json!({"type": "object"}),
            given => given.clone(),
        };
        let contract = Contract::new(name, description, parameters, effect);
        let tool = Arc::new(Remote { source: self.clone(), name: own, contract });
        Offered::new(Runner::Added(tool.clone()), tool.contract())?;
        Ok(tool)
    }
}

#[async_trait]
impl Tool for Remote {
    fn contract(&self) -> Contract {
        self.contract.clone()
    }

    async fn call(&self, _: &Place, arguments: &Table) -> Result<Observation> {
        match self.source.server.call(&self.name, arguments).await {
            Ok(result) => {
                Ok(Observation { is_hint: result["isError"] == true, ..Observation::new(results::text_of(&result)) })
            }
            Err(ServiceError::McpError(refusal)) => Ok(Observation::hint(refusal.message)),
            // The journal then has the call without a result, so a resumed run knows that it may have taken effect.
            Err(error) => {
                let cause = without_addresses(error);
                Err(bad_input(format!("MCP server {} was lost during `{}`: {cause}", self.source.number, self.name)))
            }
        }
    }

    /// The server is always asked, since its notice of a change may be handled only after the call's result.
    async fn changes(&self) -> ToolChanges {
        match tokio::time::timeout(LISTING_LIMIT, self.source.server.tools()).await {
            Ok(Ok(definitions)) => self.source.take_in(definitions),
            _ => ToolChanges::default(),
        }
    }
}
