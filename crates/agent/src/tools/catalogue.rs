//! Added tools that are too many for a prompt. The model is shown those that the retriever finds.

use std::sync::Arc;

use branchwise_lm::Encoders;
use branchwise_retrieve::{DEFAULT_EMBEDDER, DocIndex, Document, Query};
use serde_json::json;

use super::{Menu, Offered, Runner};
use crate::{Contract, Effect, Result, object, phrase};

/// Up to this many added tools are all shown.
const SHOWN_WHOLE: usize = 20;
/// The tools that a search finds.
const FOUND: usize = 5;

pub(crate) struct Catalogue {
    tools: Vec<Arc<Offered>>,
    index: DocIndex,
    /// The tool that searches it.
    pub(crate) finder: Arc<Offered>,
}

impl Catalogue {
    pub(super) async fn new(
        offered: &[Arc<Offered>],
        finder: String,
        encoders: Option<&dyn Encoders>,
    ) -> Result<Option<Self>> {
        let tools: Vec<_> = offered.iter().filter(|tool| matches!(tool.runner, Runner::Added(_))).cloned().collect();
        let Some(encoders) = encoders else { return Ok(None) };
        if tools.len() <= SHOWN_WHOLE {
            return Ok(None);
        }
        let document = |offered: &Arc<Offered>| {
            let mut document = Document::default();
            document.name = offered.name().into();
            document.text = offered.contract.description.clone();
            document
        };
        let index =
            DocIndex::build(tools.iter().map(document).collect(), encoders.embedder(DEFAULT_EMBEDDER, None)?).await?;
        let parameters = object(json!({"need": phrase(200)}), 1);
        let description = format!("Find those of {} tools that serve a need. You can then call them.", tools.len());
        let finder = Offered::new(Runner::FindTools, Contract::new(finder, description, parameters, Effect::ReadOnly))?;
        Ok(Some(Self { tools, index, finder }))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.tools.iter().any(|tool| tool.name() == name)
    }

    /// The best for a need, among those that are allowed.
    pub(crate) async fn find(&self, need: &str, is_allowed: impl Fn(&str) -> bool) -> Result<Menu> {
        if need.trim().is_empty() {
            return Ok(Menu::default());
        }
        let hits = self.index.search(&Query::new(need, self.tools.len())).await?;
        let tools = hits.iter().map(|hit| self.tools[hit.position].clone());
        Ok(Menu(tools.filter(|tool| is_allowed(tool.name())).take(FOUND).collect()))
    }
}
