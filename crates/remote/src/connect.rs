//! Finding out what kind of server answers at an address, and which model it has.

use std::sync::Arc;

use branchwise_lm::{Error, Model, ModelInfo, Result};
use serde_json::Value;

use crate::ServerSettings;
use crate::dialect::{Dialect, LlamaCpp, Sglang, Vllm};
use crate::http::Http;
use crate::own::{OWNER, Own};
use crate::server::{Kind, Server};

/// Asks a server which model it has, and gives the handle to that. It needs a tokio runtime with IO and timers.
pub async fn connect(settings: &ServerSettings) -> Result<Model> {
    if settings.context_tokens == Some(0) {
        return Err(Error::Load("context_tokens must be at least 1".into()));
    }
    let mut http = Http::new(settings)?;
    let listed = http.find_models().await.map_err(|error| Error::Load(error.to_string()))?;
    // Our own server also lists its embedder, and a name for each search.
    let main = |entry: &Value| entry["owned_by"] != OWNER || entry["kind"] == "model";
    let listed: Vec<_> = listed.into_iter().filter(main).collect();
    let entry = match (&settings.name, &listed[..]) {
        (None, [only]) => Some(only),
        (name, _) => listed.iter().find(|entry| name.is_some() && entry["id"].as_str() == name.as_deref()),
    };
    let entry = entry.ok_or_else(|| {
        let names: Vec<_> = listed.iter().filter_map(|entry| entry["id"].as_str()).take(20).collect();
        Error::Load(format!(
            "name (or --model-name) must be one of the models of {}, or absent if there is one: {}",
            http.root,
            names.join(", ")
        ))
    })?;
    if entry["owned_by"] == OWNER {
        return Ok(Model::new(Arc::new(Own::connect(http, settings).await?)));
    }
    let mut info = ModelInfo::default();
    info.name = entry["id"].as_str().unwrap_or_default().into();
    info.device.clone_from(&http.root);
    info.chat = settings.chat;
    let limit = entry["max_model_len"].as_u64().or(entry["meta"]["n_ctx"].as_u64()).map(|limit| limit as usize);
    info.context_tokens = limit.into_iter().chain(settings.context_tokens).min().unwrap_or(0);

    // What it says of its weights. vLLM and SGLang give the checkpoint as `root`, and an adapter's base as `parent`.
    let base = listed.iter().find(|base| entry["parent"].is_string() && base["id"] == entry["parent"]);
    let mut weights: Vec<_> = [entry].into_iter().chain(base).map(|it| it["root"].clone()).collect();
    let tokenising = |dialect: Box<dyn Dialect>| Kind::Tokenising(dialect);
    let kind = match entry["owned_by"].as_str().unwrap_or_default() {
        "vllm" => tokenising(Box::new(Vllm)),
        "sglang" => {
            let about = http.optional("/get_model_info").await?;
            weights.extend([about["model_path"].clone(), about["weight_version"].clone()]);
            tokenising(Box::new(Sglang { adapter: entry["parent"].is_string().then(|| info.name.clone()) }))
        }
        "llamacpp" => {
            weights.extend([entry["meta"]["n_params"].clone(), entry["meta"]["size"].clone()]);
            tokenising(Box::new(LlamaCpp))
        }
        owner if owner == "library" || info.name.contains(':') && is_ollama(&http).await => {
            // Ollama gives the time at which the model was last changed.
            weights.push(entry["created"].clone());
            Kind::Ollama { context_tokens: settings.context_tokens }
        }
        _ => Kind::Plain,
    };
    let said = weights.iter().filter(|it| !it.is_null() && **it != *info.name && **it != "default");
    let said = said.map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned));
    info.digest = [info.name.clone()].into_iter().chain(said).collect::<Vec<_>>().join(", ");
    info.coarse_digest.clone_from(&info.name);
    Ok(Model::new(Arc::new(Server::new(http, kind, info, settings))))
}

async fn is_ollama(http: &Http) -> bool {
    http.optional("/api/version").await.is_ok_and(|reply: Value| reply["version"].is_string())
}
