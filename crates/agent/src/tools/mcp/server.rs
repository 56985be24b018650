//! The connection to one server. Its replies are read as plain JSON, so that one faulty part spoils no other.

use std::collections::BTreeSet;
use std::error::Error;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use branchwise_input::Table;
use regex::Regex;
use rmcp::ServiceExt;
use rmcp::model::{CallToolRequest, CallToolRequestParams, ClientRequest, ListToolsRequest, PaginatedRequestParams};
use rmcp::service::{ClientInitializeError, RoleClient, RunningService, ServiceError};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use serde_json::{Value, json};

use super::process::{Leash, spawn};
use crate::{Result, bad_input};

/// The variable with the key for servers that are reached by HTTP. With `_N` behind it, it is for the Nth alone.
const KEY_VARIABLE: &str = "BRANCHWISE_MCP_KEY";

/// It ends, with its process, when it is dropped.
pub(super) struct Server {
    service: RunningService<RoleClient, ()>,
    leash: Option<Leash>,
    unanswered: AtomicUsize,
}

impl Drop for Server {
    /// A call that was given up must not go on and take effect.
    fn drop(&mut self) {
        if let Some(leash) = &mut self.leash
            && self.unanswered.load(Relaxed) == 0
        {
            leash.slacken();
        }
    }
}

/// The host and port, if the place is an address and no command.
fn authority(place: &str) -> Option<&str> {
    let rest = place.trim().strip_prefix("http://").or(place.trim().strip_prefix("https://"))?;
    rest.split(['/', '?']).next()
}

/// Each server's key. Fails if it is not clear which of them the one without a number is for.
pub(super) fn keys_for(places: &[String]) -> Result<Vec<Option<String>>> {
    let key_in = |variable: &str| std::env::var(variable).ok().filter(|key| !key.is_empty());
    let own: Vec<_> = (1..=places.len()).map(|number| key_in(&format!("{KEY_VARIABLE}_{number}"))).collect();
    let without_own = places.iter().zip(&own).filter(|(_, key)| key.is_none());
    let hosts: BTreeSet<_> = without_own.filter_map(|(place, _)| authority(place)).collect();
    let shared = key_in(KEY_VARIABLE);
    if shared.is_some() && hosts.len() > 1 {
        return Err(bad_input(format!(
            "{KEY_VARIABLE} is set, and the MCP servers are on several hosts: \
             put it in {KEY_VARIABLE}_N instead, where N is its server's place in the list, from 1"
        )));
    }
    Ok(own.into_iter().map(|key| key.or(shared.clone())).collect())
}

/// An address may hold a key.
pub(super) fn without_addresses(message: impl ToString) -> String {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"https?://[^\s)]+").expect("it is valid"));
    ADDRESS.replace_all(&message.to_string(), "its address").into_owned()
}

/// The SDK's own message names its types, and leaves out why a connection failed.
fn cause_of(error: ClientInitializeError) -> String {
    let ClientInitializeError::TransportError { error: transport, .. } = &error else {
        return without_addresses(error);
    };
    let outermost: &dyn Error = match transport.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(request)) => request,
        _ => &*transport.error,
    };
    without_addresses(std::iter::successors(Some(outermost), |&cause| cause.source()).last().unwrap_or(outermost))
}

impl Server {
    pub(super) async fn start(place: &str, key: Option<String>) -> Result<Self, String> {
        let unanswered = AtomicUsize::new(0);
        if authority(place).is_none() {
            let (process, leash) = spawn(place).map_err(without_addresses)?;
            let service = ().serve(process).await.map_err(without_addresses)?;
            return Ok(Self { service, leash: Some(leash), unanswered });
        }
        // Starting a new session would send a call again.
        let mut config = StreamableHttpClientTransportConfig::with_uri(place).reinit_on_expired_session(false);
        if let Some(key) = key {
            config = config.auth_header(key);
        }
        let service = ().serve(StreamableHttpClientTransport::from_config(config)).await.map_err(cause_of)?;
        Ok(Self { service, leash: None, unanswered })
    }

    /// Whether it has said that its tools may change.
    pub(super) fn announces_changes(&self) -> bool {
        json!(self.service.peer_info().as_deref())["capabilities"]["tools"]["listChanged"] == true
    }

    /// Its tools as it describes them. One that offers only resources or prompts has none.
    pub(super) async fn tools(&self) -> Result<Vec<Value>, ServiceError> {
        let mut tools = Vec::new();
        let mut cursor = None;
        loop {
            let page = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
            let page = match self.service.send_request(ClientRequest::ListToolsRequest(page)).await {
                Err(ServiceError::McpError(refusal)) if refusal.code == rmcp::model::ErrorCode::METHOD_NOT_FOUND => {
                    return Ok(tools);
                }
                reply => json!(reply?),
            };
            tools.extend(page["tools"].as_array().into_iter().flatten().cloned());
            cursor = page["nextCursor"].as_str().filter(|next| !next.is_empty()).map(str::to_owned);
            if cursor.is_none() {
                return Ok(tools);
            }
        }
    }

    pub(super) async fn call(&self, tool: &str, arguments: &Table) -> Result<Value, ServiceError> {
        let call = CallToolRequest::new(CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments.clone()));
        self.unanswered.fetch_add(1, Relaxed);
        let reply = self.service.send_request(ClientRequest::CallToolRequest(call)).await;
        self.unanswered.fetch_sub(1, Relaxed);
        Ok(json!(reply?))
    }
}
