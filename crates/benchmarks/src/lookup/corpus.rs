//! Pages on our index, with the tools `search` and `lookup` of ReAct (Yao et al. 2023).

use crate::retrieval::retrieval_error;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_agent::{
    Branching, Contract, Effect, Environment, Observation, Place, Result, Table, object, phrase, text,
};
use branchwise_lm::{Embedder, Encoders};
use branchwise_retrieve::{DEFAULT_EMBEDDER, DocIndex, Document, Fields, Query, read_documents};
use branchwise_task::locate;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

/// A search shows this much of the best page, and the titles of so many.
const SHOWN_CHARACTERS: usize = 500;
const TITLES: usize = 4;
const LOOKED_UP_SENTENCES: usize = 5;

/// Its index is built when it is first searched.
pub(crate) struct Corpus {
    pages: Vec<Document>,
    embedder: Option<Arc<dyn Embedder>>,
    index: OnceCell<DocIndex>,
}

impl Corpus {
    pub(super) fn of_pages(pages: Vec<Document>, embedder: Arc<dyn Embedder>) -> Self {
        Self { pages, embedder: Some(embedder), index: OnceCell::new() }
    }

    /// An index from `docs index`, whose name ends in `.index`, or else anything that can be indexed.
    pub(crate) fn read(base: &Path, path: &str, encoders: &dyn Encoders) -> branchwise_task::Result<Self> {
        let path = locate(base, path);
        if path.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("index")) {
            return Ok(Self::of_pages(
                read_documents(&[path], &Fields::default()).map_err(retrieval_error)?,
                encoders.embedder(DEFAULT_EMBEDDER, None)?,
            ));
        }
        branchwise_input::note_file(&path).map_err(branchwise_input::at(path.display()))?;
        let index =
            DocIndex::open(&path).map_err(retrieval_error)?.with_embedder(encoders, None).map_err(retrieval_error)?;
        Ok(Self { pages: Vec::new(), embedder: None, index: OnceCell::from(index) })
    }

    async fn index(&self) -> Result<&DocIndex> {
        let build =
            || DocIndex::build(self.pages.clone(), self.embedder.clone().expect("an index is there, or can be made"));
        Ok(self.index.get_or_try_init(build).await?)
    }

    pub(crate) fn search_tool() -> Contract {
        let parameters = object(json!({"query": phrase(200)}), 1);
        slow(Contract::new(
            "search",
            "Show the start of the best page for a title or some words.",
            parameters,
            Effect::ReadOnly,
        ))
    }

    pub(crate) async fn search(&self, query: &str) -> Result<String> {
        let hits = self.find(query, TITLES).await?;
        let Some((best, others)) = hits.split_first() else { return Ok("Nothing was found.".into()) };
        let titles: Vec<_> = others.iter().map(|page| title(page)).collect();
        let others = if titles.is_empty() { String::new() } else { format!("\nOther pages: {}", titles.join("; ")) };
        Ok(format!("{}: {}{others}", title(best), best.summary(SHOWN_CHARACTERS)))
    }

    async fn lookup(&self, wanted: &str, keyword: &str) -> Result<String> {
        let Some(page) = self.find(wanted, 1).await?.pop() else { return Ok("There is no such page.".into()) };
        let keyword = keyword.trim().to_lowercase();
        let sentences = page.text.split_inclusive(". ").flat_map(str::lines).map(str::trim);
        let found: Vec<_> =
            sentences.filter(|sentence| sentence.to_lowercase().contains(&keyword)).take(LOOKED_UP_SENTENCES).collect();
        Ok(format!(
            "{}: {}",
            title(page),
            if found.is_empty() { "no sentence has that.".into() } else { found.join(" ") }
        ))
    }

    async fn find(&self, query: &str, count: usize) -> Result<Vec<&Document>> {
        if query.trim().is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.index().await?.search(&Query::new(query, count)).await?.iter().map(|hit| hit.document).collect())
    }
}

fn title(page: &Document) -> &str {
    [&page.name, &page.group].into_iter().find(|title| !title.is_empty()).unwrap_or(&page.source)
}

/// The first call may have to wait until a whole corpus is embedded.
fn slow(mut contract: Contract) -> Contract {
    contract.timeout = std::time::Duration::MAX;
    contract
}

pub(super) struct Library {
    pub(super) corpus: Arc<Corpus>,
    pub(super) answer_schema: Value,
}

#[async_trait]
impl Environment for Library {
    fn branching(&self) -> Branching {
        Branching::Stateless
    }

    fn tools(&self) -> Vec<Contract> {
        let word = phrase(100);
        let parameters = object(json!({"title": word, "keyword": word}), 2);
        let description = "Show a page's sentences that have a keyword.";
        vec![Corpus::search_tool(), slow(Contract::new("lookup", description, parameters, Effect::ReadOnly))]
    }

    async fn call(&self, _: &Place, tool: &str, arguments: &Table) -> Result<Observation> {
        Ok(Observation::new(match tool {
            "search" => self.corpus.search(text(arguments, "query")).await?,
            _ => self.corpus.lookup(text(arguments, "title"), text(arguments, "keyword")).await?,
        }))
    }

    fn answer_schema(&self) -> Value {
        self.answer_schema.clone()
    }
}
