//! What a server offers, and within which limits.

use std::sync::Arc;

use branchwise_lm::{Embedder, Model};

/// What a server offers.
pub struct Offer {
    /// The name under which the model is listed.
    pub name: String,
    /// The model.
    pub model: Model,
    /// For `/v1/embeddings`, with its name.
    pub embedder: Option<(String, Arc<dyn Embedder>)>,
    /// The reward model that rates a search's steps.
    pub judge: Option<Model>,
}

/// What the operator allows.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The most sequences that run or wait, over all requests.
    pub queue: usize,
    /// The largest body of a request.
    pub body_bytes: usize,
    /// The most memory that one request's sequences and replies may take.
    pub reply_bytes: usize,
    /// The most sequences that one search has at a time. Zero allows no search.
    pub search_width: usize,
    /// The most distinct tokens of one search.
    pub search_tokens: u64,
    /// The most time of one search.
    pub search_seconds: f64,
}
