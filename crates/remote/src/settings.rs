use serde::{Deserialize, Serialize};

/// Which server to ask, and how. This is a `[model]` table that has a `url`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ServerSettings {
    /// Its address, with or without `/v1`.
    pub url: String,
    /// Which of its models to use. It is needed only if there are several.
    pub name: Option<String>,
    /// The environment variable that holds its key. Empty, it gets none. Unset, it gets `BRANCHWISE_API_KEY`,
    /// unless that has gone to another host.
    pub key_variable: Option<String>,
    /// Whether its model has a chat template. Without one, a conversation is sent as a plain transcript.
    pub chat: bool,
    /// Further variables for its chat template, such as `enable_thinking`.
    pub chat_template_kwargs: serde_json::Map<String, serde_json::Value>,
    /// The longest sequence to accept, if shorter than the server's own limit or if it names none.
    pub context_tokens: Option<usize>,
    /// The most requests in flight.
    pub connections: usize,
    /// How often a request is repeated after a failure that may pass.
    pub retries: u32,
    /// The seconds after which a request counts as failed.
    pub timeout: f64,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            url: String::new(),
            name: None,
            key_variable: None,
            chat: true,
            chat_template_kwargs: serde_json::Map::new(),
            context_tokens: None,
            connections: 64,
            retries: 6,
            timeout: 300.0,
        }
    }
}

impl ServerSettings {
    /// The default settings for an address.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), ..Self::default() }
    }
}
