//! BERT-family encoders: sentence-transformers embedders, and cross-encoder rerankers.

mod network;
mod parts;
mod pipeline;
mod service;

use std::sync::Arc;

use async_trait::async_trait;
use branchwise_lm::{EmbedAs, Embedder, EmbedderInfo, Encoders, Reranker, Result};

use self::pipeline::Input;
use self::service::Service;

/// Loads encoders from the Hub or from folders, onto one device. They compute in f32.
#[derive(Debug, Clone)]
pub struct LocalEncoders {
    device: String,
}

impl LocalEncoders {
    /// `device` is `auto`, `cpu` or `cuda:N`.
    pub fn new(device: impl Into<String>) -> Self {
        Self { device: device.into() }
    }
}

impl Encoders for LocalEncoders {
    fn embedder(&self, name: &str, revision: Option<&str>) -> Result<Arc<dyn Embedder>> {
        Ok(Arc::new(Service::start(name, revision, &self.device, pipeline::Pipeline::embedder)?))
    }

    fn reranker(&self, name: &str, revision: Option<&str>) -> Result<Arc<dyn Reranker>> {
        Ok(Arc::new(Service::start(name, revision, &self.device, pipeline::Pipeline::reranker)?))
    }
}

#[async_trait]
impl Embedder for Service {
    fn info(&self) -> EmbedderInfo {
        self.info.clone()
    }

    fn parts<'t>(&self, text: &'t str) -> Vec<&'t str> {
        self.splitter.parts(text)
    }

    fn count_tokens(&self, text: &str) -> usize {
        self.splitter.count_tokens(text)
    }

    async fn embed(&self, texts: Vec<String>, role: EmbedAs) -> Result<Vec<Vec<f32>>> {
        self.ask(texts.into_iter().map(|text| Input::Text(text, role))).await
    }
}

#[async_trait]
impl Reranker for Service {
    async fn rerank(&self, query: &str, documents: Vec<String>) -> Result<Vec<f32>> {
        let scores = self.ask(documents.into_iter().map(|document| Input::Pair(query.into(), document))).await?;
        Ok(scores.concat())
    }
}
