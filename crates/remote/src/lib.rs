//! Language models behind an OpenAI-compatible server.
//!
//! vLLM, SGLang and llama.cpp are told by their `/v1/models`, and asked in token ids, so that scores and costs mean
//! what they mean on the local engine. `branchwise serve` is passed the engine's own calls. Any other server is asked in text, and can only generate.

mod connect;
mod constraint;
mod dialect;
mod http;
mod keys;
mod ollama;
mod openings;
mod own;
mod plain;
mod server;
mod settings;

pub use connect::connect;
pub use keys::{KEY_VARIABLE, assign_default_key, key_in};
pub use own::{OWNER, RELAY_PATH};
pub use settings::ServerSettings;
