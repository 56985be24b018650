//! The socket, and which path leads where.

use crate::size::Size;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::response::Response;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use branchwise_input::{Error, at};
use branchwise_lm::Relayed;
use branchwise_remote::RELAY_PATH;
use serde_json::json;
use tokio::net::TcpListener;

use crate::fault::{Fault, Result, json_response};
use crate::metrics::Metrics;
use crate::queue::{Body, Queue};
use crate::service::{Service, Shared};
use crate::{Limits, Offer, chat, completions, embeddings, guard, monitoring, response, responses};

/// An address that is being listened on.
pub struct Listener {
    socket: TcpListener,
    key: Option<blake3::Hash>,
    /// With the port that was chosen.
    pub address: SocketAddr,
}

impl Listener {
    /// Fails if other machines could reach the address, and there is no key.
    pub async fn bind(host: &str, port: u16, key: Option<&str>) -> Result<Self, Error> {
        let place = format!("cannot listen on {host}, port {port}");
        let addresses: Vec<_> = tokio::net::lookup_host((host, port)).await.map_err(at(&place))?.collect();
        if key.is_none() && !addresses.iter().all(|address| address.ip().is_loopback()) {
            return Err(Error::new(format!(
                "other machines can reach {host}, so it needs a key in BRANCHWISE_API_KEY"
            )));
        }
        let socket = TcpListener::bind(&addresses[..]).await.map_err(at(&place))?;
        let address = socket.local_addr().map_err(at(&place))?;
        Ok(Self { socket, address, key: key.map(|key| blake3::hash(key.as_bytes())) })
    }

    /// Answers requests until `stop` is ready, and then finishes those that it has.
    pub async fn serve(
        self,
        offer: Offer,
        limits: Limits,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> Result<(), Error> {
        let queue = Queue::new(&limits);
        let metrics = Metrics::new();
        let started = response::now();
        let service = Arc::new(Service { offer, limits, key: self.key, queue, metrics, started });
        let routes = Router::new()
            .route("/v1/models", get(list_models))
            .route("/v1/models/{*name}", get(one_model))
            .route("/v1/completions", post(completions::complete))
            .route("/v1/chat/completions", post(chat::complete))
            .route("/v1/responses", post(responses::respond))
            .route("/v1/embeddings", post(embeddings::embed))
            .route(RELAY_PATH, post(relay))
            .route("/health", get(health))
            .route("/metrics", get(monitoring::show))
            .fallback(async |uri: Uri| Fault::new(StatusCode::NOT_FOUND, format!("there is no {}", uri.path())))
            .method_not_allowed_fallback(async || {
                Fault::new(StatusCode::METHOD_NOT_ALLOWED, "this takes another method")
            })
            .layer(from_fn_with_state(service.clone(), guard::check))
            .layer(from_fn_with_state(service.clone(), monitoring::count))
            .with_state(service);
        let socket = self.socket.tap_io(|stream| _ = stream.set_nodelay(true));
        axum::serve(socket, routes).with_graceful_shutdown(stop).await.map_err(at("the server has stopped"))
    }
}

async fn list_models(State(service): Shared) -> Response {
    json_response(&json!({"object": "list", "data": service.models()}))
}

async fn one_model(State(service): Shared, Path(name): Path<String>) -> Result<Response> {
    let found = service.models().into_iter().find(|entry| entry["id"] == name);
    Ok(json_response(&found.ok_or_else(|| Fault::no_model(&name, &service.offer.name))?))
}

/// An engine that has stopped refuses even an empty call.
async fn health(State(service): Shared) -> Result<Response> {
    match service.offer.model.score("", Vec::<String>::new()).await {
        Err(error @ branchwise_lm::Error::Backend(_)) => Err(error.into()),
        _ => Ok(json_response(&json!({"status": "ok"}))),
    }
}

async fn relay(State(service): Shared, body: Body) -> Result<Response> {
    let call: Relayed = body.read()?;
    let mut ticket = service.queue.admit(body, call.sequences())?;
    let model = service.offer.model.for_client();
    let prompt_tokens = model.relayed_length(&call).min(service.context_tokens());
    let room = service.context_tokens() - prompt_tokens;
    let (size, max_tokens) = Size::of_call(&call, prompt_tokens, room, model.info().vocab_size);
    size.check(max_tokens, &service.limits)?;
    service.queue.hold(&mut ticket, size)?;
    Ok(json_response(&model.answer(call).await?))
}
