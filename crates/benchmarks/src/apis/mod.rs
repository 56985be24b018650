//! Tasks on documentation: one call for a request (`apibench`), and several that depend on each other (`api_plan`).

mod apibench;
mod matching;
mod plan;

use crate::retrieval::retrieval_error;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use branchwise_lm::{Embedder, Encoders};
use branchwise_retrieve::{DEFAULT_EMBEDDER, DocIndex, Document, Fields, documents_of, read_documents};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub(crate) use self::apibench::ApiBench;
pub(crate) use self::plan::ApiPlan;
use branchwise_task::{Error, Record, Result, locate, read_records};

/// A task's documents, with an index for each embedder that its arms name.
struct Library {
    documents: Vec<Document>,
    /// Those from which each index learns.
    examples: Vec<Record>,
    encoders: Arc<dyn Encoders>,
    shelves: Mutex<BTreeMap<String, Arc<Shelf>>>,
}

/// An index that is built when the first search needs it.
struct Shelf {
    embedder: Arc<dyn Embedder>,
    documents: Vec<Document>,
    examples: Vec<Record>,
    index: OnceCell<DocIndex>,
}

impl Library {
    /// Reads the APIs at `docs`, or else those of the bundled sample.
    fn read(base: &Path, docs: Option<&str>, sample: &str, encoders: Arc<dyn Encoders>) -> Result<Self> {
        let mut documents = match docs {
            Some(path) => read_documents(&[locate(base, path)], &Fields::default()).map_err(retrieval_error)?,
            None => documents_of(read_records("the bundled sample", sample, &[])?, &Fields::default())
                .map_err(retrieval_error)?,
        };
        documents.retain(|document| document.api.is_some());
        if documents.is_empty() {
            return Err(Error::of_key("docs", "none of the documents describes an API"));
        }
        Ok(Self { documents, examples: Vec::new(), encoders, shelves: Mutex::default() })
    }

    fn shelf(&self, embedder: Option<&str>) -> Result<Arc<Shelf>> {
        let name = embedder.unwrap_or(DEFAULT_EMBEDDER);
        let mut shelves = self.shelves.lock();
        if !shelves.contains_key(name) {
            let embedder = self.encoders.embedder(name, None)?;
            let documents = self.documents.clone();
            shelves.insert(
                name.into(),
                Arc::new(Shelf { embedder, documents, examples: self.examples.clone(), index: OnceCell::new() }),
            );
        }
        Ok(shelves[name].clone())
    }
}

impl Shelf {
    async fn index(&self) -> Result<&DocIndex> {
        let build = async || {
            let mut index =
                DocIndex::build(self.documents.clone(), self.embedder.clone()).await.map_err(retrieval_error)?;
            if !self.examples.is_empty() {
                index.learn(&self.examples).await.map_err(retrieval_error)?;
            }
            Ok(index)
        };
        self.index.get_or_try_init(build).await
    }
}

/// `docs` and `problems` come together, or else both are the bundled sample's.
fn check_paired(docs: &Option<String>, problems: &Option<String>) -> Result<()> {
    if docs.is_some() != problems.is_some() {
        return Err(Error::Input("give both `docs` and `problems`, or neither for the bundled sample".into()));
    }
    Ok(())
}
