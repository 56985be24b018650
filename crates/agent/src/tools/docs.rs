//! Searching documentation.

use async_trait::async_trait;
use branchwise_input::Table;
use branchwise_retrieve::{DocIndex, Query};
use serde_json::json;

use super::Tool;
use crate::{Contract, Effect, Observation, Place, Result, object, phrase, text};

pub(crate) struct Docs(pub(crate) DocIndex);

#[async_trait]
impl Tool for Docs {
    fn contract(&self) -> Contract {
        let parameters = object(json!({"query": phrase(300)}), 1);
        Contract::new("docs", "Search the documentation.", parameters, Effect::ReadOnly)
    }

    async fn call(&self, _: &Place, arguments: &Table) -> Result<Observation> {
        let hits = match self.0.search(&Query::new(text(arguments, "query"), 3)).await {
            Ok(hits) => hits,
            Err(error) => return Ok(Observation::hint(error.to_string())),
        };
        let documents = hits.iter().map(|hit| hit.document);
        let lines = documents.map(|found| format!("{} ({}): {}\n", found.label(), found.source, found.summary(700)));
        Ok(Observation::new(lines.collect::<String>()))
    }
}
