//! What all requests share.

use std::sync::Arc;

use axum::extract::{FromRequest, Request, State};
use branchwise_remote::OWNER;
use branchwise_search::algorithms::built_in;
use serde_json::{Value, json};

use crate::fault::{Fault, Result};
use crate::metrics::Metrics;
use crate::queue::{Body, Queue};
use crate::{Limits, Offer};

pub(crate) struct Service {
    pub(crate) offer: Offer,
    pub(crate) limits: Limits,
    pub(crate) key: Option<blake3::Hash>,
    pub(crate) queue: Queue,
    pub(crate) metrics: Metrics,
    pub(crate) started: u64,
}

pub(crate) type Shared = State<Arc<Service>>;

impl Service {
    /// The longest sequence.
    pub(crate) fn context_tokens(&self) -> usize {
        let info = self.offer.model.info();
        info.context_tokens.min(info.cache_tokens)
    }

    /// The model, a name for it under each search, and the embedder.
    pub(crate) fn models(&self) -> Vec<Value> {
        let Offer { name, model, embedder, .. } = &self.offer;
        let entry = |id: &str, kind: &str| json!({"id": id, "object": "model", "created": self.started, "owned_by": OWNER, "kind": kind});
        let mut listed = vec![entry(name, "model")];
        listed[0]["max_model_len"] = model.info().context_tokens.into();
        if self.limits.search_width > 0 {
            listed.extend(built_in().iter().map(|algorithm| entry(&format!("{name}:{}", algorithm.name()), "search")));
        }
        listed.extend(embedder.iter().map(|(name, _)| entry(name, "embedder")));
        listed
    }
}

impl FromRequest<Arc<Service>> for Body {
    type Rejection = Fault;

    async fn from_request(request: Request, service: &Arc<Service>) -> Result<Self> {
        service.queue.receive(request, &service.limits).await
    }
}
