//! The tools of MCP servers, through the protocol's official SDK.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use branchwise_input::Table;
use regex::Regex;
use rmcp::ServiceExt;
use rmcp::model::{CallToolRequestParams, ContentBlock};
use rmcp::service::{RoleClient, RunningService, ServiceError};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{StreamableHttpClientTransport, TokioChildProcess};
use serde_json::json;

use super::Tool;
use crate::{AgentSettings, Contract, Effect, Observation, Place, Result, bad_input};

/// The variable with the key for servers that are reached by HTTP.
const KEY_VARIABLE: &str = "BRANCHWISE_MCP_KEY";
const START_LIMIT: Duration = Duration::from_secs(60);
const DESCRIPTION_BYTES: usize = 1000;

/// It ends, with its process, when its last tool is dropped.
struct Server {
    /// What messages call it. Its address or its command may hold a key.
    label: String,
    service: RunningService<RoleClient, ()>,
}

struct Remote {
    server: Arc<Server>,
    /// The server's own name for it.
    name: String,
    contract: Contract,
}

/// Connects to the settings' servers. A tool whose name an earlier one has gets its server's number behind it.
pub(crate) async fn connect(settings: &AgentSettings) -> Result<Vec<Arc<dyn Tool>>> {
    let mut tools = Vec::<Arc<dyn Tool>>::new();
    let mut names = Vec::new();
    for (place, number) in settings.mcp.iter().zip(1..) {
        let label = format!("MCP server {number}");
        let fault = |cause: String| {
            bad_input(format!("{label} does not answer: {}", cause.replace(place.trim(), "its address")))
        };
        let listing = async {
            let service = start(place.trim()).await?;
            let listed = service.list_all_tools().await.map_err(|error| error.to_string())?;
            Ok((service, listed))
        };
        let listing =
            tokio::time::timeout(START_LIMIT, listing).await.map_err(|_| fault(format!("{START_LIMIT:?} have passed")));
        let (service, listed) = listing?.map_err(fault)?;
        let server = Arc::new(Server { label, service });
        for tool in listed {
            let own = tool.name.to_string();
            let name = if names.contains(&own) { format!("{own}_{number}") } else { own };
            // A server's own word that a tool only reads is not taken for it.
            let reads = settings.read_only.iter().any(|given| given == "*" || *given == name);
            let description = crate::shorten(tool.description.as_deref().unwrap_or_default(), DESCRIPTION_BYTES);
            let parameters = json!(tool.input_schema);
            let effect = if reads { Effect::ReadOnly } else { Effect::Irreversible };
            let contract =
                Contract::new(&name, description.split_whitespace().collect::<Vec<_>>().join(" "), parameters, effect);
            tools.push(Arc::new(Remote { server: server.clone(), name: tool.name.into(), contract }));
            names.push(name);
        }
    }
    match settings.read_only.iter().find(|given| *given != "*" && !names.contains(given)) {
        Some(name) => Err(bad_input(format!("read_only: no MCP server has a tool `{name}`"))),
        None => Ok(tools),
    }
}

async fn start(place: &str) -> Result<RunningService<RoleClient, ()>, String> {
    if !place.starts_with("http://") && !place.starts_with("https://") {
        let mut command = tokio::process::Command::new("/bin/sh");
        command.args(["-c", place]).kill_on_drop(true);
        let spawned = {
            let _alone = branchwise_sandbox::FORKING.lock();
            TokioChildProcess::builder(command).process_tree_cleanup(true).spawn()
        };
        return ().serve(spawned.map_err(|error| error.to_string())?.0).await.map_err(|error| error.to_string());
    }
    // Starting a new session would send a call again.
    let mut config = StreamableHttpClientTransportConfig::with_uri(place).reinit_on_expired_session(false);
    if let Ok(key) = std::env::var(KEY_VARIABLE) {
        config = config.auth_header(key);
    }
    ().serve(StreamableHttpClientTransport::from_config(config))
        .await
        .map_err(|error| without_addresses(&error.to_string()))
}

fn without_addresses(message: &str) -> String {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"https?://[^\s)]+").expect("it is valid"));
    ADDRESS.replace_all(message, "its address").into_owned()
}

#[async_trait]
impl Tool for Remote {
    fn contract(&self) -> Contract {
        self.contract.clone()
    }

    async fn call(&self, _: &Place, arguments: &Table) -> Result<Observation> {
        let request = CallToolRequestParams::new(self.name.clone()).with_arguments(arguments.clone());
        let result = match self.server.service.call_tool(request).await {
            Ok(result) => result,
            Err(ServiceError::McpError(refusal)) => return Ok(Observation::hint(refusal.message)),
            // The journal then has the call without a result, so a resumed run knows that it may have taken effect.
            Err(error) => {
                let label = &self.server.label;
                let cause = without_addresses(&error.to_string());
                return Err(bad_input(format!("{label} was lost during `{}`: {cause}", self.name)));
            }
        };
        let part = |block: &ContentBlock| match block {
            ContentBlock::Text(text) => text.text.clone(),
            other => json!(other)["resource"]["text"].as_str().unwrap_or("[content that is not text]").into(),
        };
        let text = match (&result.content[..], &result.structured_content) {
            ([], Some(structured)) => structured.to_string(),
            (content, _) => content.iter().map(part).collect::<Vec<_>>().join("\n"),
        };
        Ok(Observation { is_hint: result.is_error == Some(true), ..Observation::new(text) })
    }
}
