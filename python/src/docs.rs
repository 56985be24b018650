//! Encoders and the documentation index. Vectors cross as the bytes of f32 values.

use std::path::PathBuf;
use std::sync::Arc;

use branchwise_infer::LocalEncoders;
use branchwise_input::{Record, Table};
use branchwise_lm::{self as lm, EmbedAs, Encoders};
use branchwise_retrieve::{self as retrieve, CallOptions, DEFAULT_EMBEDDER, Document, Fields, Query, Ranking};
use pyo3::prelude::*;
use serde::Deserialize;

use crate::bridge::{from_json, raise, settings_from_json, start, start_blocking, to_json};
use crate::model::Model;

fn raise_of_index(error: retrieve::Error) -> PyErr {
    raise(branchwise_tasks::retrieval_error(error))
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect()
}

#[pyclass(frozen)]
pub(crate) struct Embedder(Arc<dyn lm::Embedder>);

#[pymethods]
impl Embedder {
    #[staticmethod]
    fn load(future: &Bound<'_, PyAny>, name: Option<String>, revision: Option<String>, device: String) -> PyResult<()> {
        start_blocking(future, async move {
            LocalEncoders::new(device)
                .embedder(name.as_deref().unwrap_or(DEFAULT_EMBEDDER), revision.as_deref())
                .map(Self)
                .map_err(raise)
        })
    }

    fn info(&self) -> PyResult<String> {
        to_json(self.0.info())
    }

    fn embed(&self, future: &Bound<'_, PyAny>, texts: Vec<String>, query: bool) -> PyResult<()> {
        let embedder = self.0.clone();
        let role = if query { EmbedAs::Query } else { EmbedAs::Document };
        start(future, async move {
            let vectors = embedder.embed(texts, role).await.map_err(raise)?;
            Ok(vectors.iter().flatten().flat_map(|value| value.to_ne_bytes()).collect::<Vec<u8>>())
        })
    }
}

#[pyclass(frozen, from_py_object)]
#[derive(Clone)]
pub(crate) struct Reranker(Arc<dyn lm::Reranker>);

#[pymethods]
impl Reranker {
    #[staticmethod]
    fn load(future: &Bound<'_, PyAny>, name: String, revision: Option<String>, device: String) -> PyResult<()> {
        start_blocking(future, async move {
            LocalEncoders::new(device).reranker(&name, revision.as_deref()).map(Self).map_err(raise)
        })
    }

    fn rerank(&self, future: &Bound<'_, PyAny>, query: String, documents: Vec<String>) -> PyResult<()> {
        let reranker = self.0.clone();
        start(future, async move { reranker.rerank(&query, documents).await.map_err(raise) })
    }
}

/// Files, and rows with their places.
#[derive(Deserialize)]
struct Sources {
    paths: Vec<PathBuf>,
    rows: Vec<(String, Table)>,
    fields: Fields,
}

impl Sources {
    fn read(self) -> retrieve::Result<Vec<Document>> {
        let rows = self.rows.into_iter().map(|(place, row)| Record::new(place, row)).collect();
        Ok([retrieve::read_documents(&self.paths, &self.fields)?, retrieve::documents_of(rows, &self.fields)?].concat())
    }
}

#[derive(Deserialize)]
struct QueryArguments {
    text: String,
    vector: Option<Vec<f32>>,
    k: usize,
    ranking: Ranking,
    filter: Table,
}

fn read_query(json: &str, reranker: Option<Reranker>) -> PyResult<Query> {
    let QueryArguments { text, vector, k, ranking, filter } = settings_from_json(json)?;
    let mut query = Query::new(text, k);
    query.vector = vector;
    query.ranking = ranking;
    query.filter = filter;
    query.reranker = reranker.map(|reranker| reranker.0);
    Ok(query)
}

#[pyclass(frozen)]
pub(crate) struct DocIndex(Arc<retrieve::DocIndex>);

impl DocIndex {
    fn made(index: retrieve::Result<retrieve::DocIndex>) -> PyResult<Self> {
        index.map(|index| Self(Arc::new(index))).map_err(raise_of_index)
    }
}

#[pymethods]
impl DocIndex {
    #[staticmethod]
    fn build(
        future: &Bound<'_, PyAny>,
        sources: &str,
        out: Option<PathBuf>,
        embedder: Option<String>,
        device: String,
    ) -> PyResult<()> {
        let sources: Sources = from_json(sources)?;
        let encoders = LocalEncoders::new(device);
        start_blocking(future, async move {
            let documents = sources.read().map_err(raise_of_index)?;
            let name = embedder.as_deref();
            Self::made(match out {
                Some(out) => {
                    retrieve::DocIndex::update(&out, documents, &encoders, name).await.map(|updated| updated.0)
                }
                None => {
                    retrieve::DocIndex::build(
                        documents,
                        encoders.embedder(name.unwrap_or(DEFAULT_EMBEDDER), None).map_err(raise)?,
                    )
                    .await
                }
            })
        })
    }

    #[staticmethod]
    fn from_vectors(future: &Bound<'_, PyAny>, sources: &str, vectors: &[u8]) -> PyResult<()> {
        let sources: Sources = from_json(sources)?;
        let vectors = floats(vectors);
        start_blocking(future, async move {
            Self::made(sources.read().and_then(|documents| retrieve::DocIndex::from_vectors(documents, vectors)))
        })
    }

    #[staticmethod]
    fn open(future: &Bound<'_, PyAny>, path: PathBuf, embedder: Option<String>, device: String) -> PyResult<()> {
        start_blocking(future, async move {
            Self::made(
                retrieve::DocIndex::open(&path)
                    .and_then(|index| index.with_embedder(&LocalEncoders::new(device), embedder.as_deref())),
            )
        })
    }

    /// The future gets a new index, and how learning went.
    fn learn(&self, future: &Bound<'_, PyAny>, path: Option<PathBuf>, rows: &str) -> PyResult<()> {
        let mut index = self.0.duplicate();
        let rows: Vec<(String, Table)> = from_json(rows)?;
        start_blocking(future, async move {
            let mut records: Vec<_> = rows.into_iter().map(|(place, row)| Record::new(place, row)).collect();
            if let Some(path) = path {
                let text = branchwise_input::read_text(&path).map_err(raise)?;
                records.extend(branchwise_input::read_records(&path.display().to_string(), &text, &[]).map_err(raise)?);
            }
            let lesson = index.learn(&records).await.map_err(raise_of_index)?;
            Ok((Self(Arc::new(index)), to_json(lesson)?))
        })
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(&path)).map_err(raise_of_index)
    }

    fn __len__(&self) -> usize {
        self.0.documents().len()
    }

    fn search(&self, future: &Bound<'_, PyAny>, query: &str, reranker: Option<Reranker>) -> PyResult<()> {
        let index = self.0.clone();
        let query = read_query(query, reranker)?;
        start(future, async move { to_json(index.search(&query).await.map_err(raise_of_index)?) })
    }

    fn call(
        &self,
        future: &Bound<'_, PyAny>,
        query: &str,
        reranker: Option<Reranker>,
        model: Model,
        min_similarity: f32,
    ) -> PyResult<()> {
        let index = self.0.clone();
        let query = read_query(query, reranker)?;
        let asked = model.0.clone();
        let mut options = CallOptions::default();
        options.min_similarity = min_similarity;
        model.start(future, async move { to_json(index.call(&query, &asked, options).await.map_err(raise_of_index)?) })
    }

    /// For each of `count` queries, `k` positions as i64 and `k` cosines. What is not found is -1 and NaN.
    fn nearest(
        &self,
        py: Python<'_>,
        vectors: &[u8],
        count: usize,
        k: usize,
        effort: Option<usize>,
    ) -> PyResult<(Vec<u8>, Vec<u8>)> {
        let vectors = floats(vectors);
        let mut positions = Vec::new();
        let mut cosines = Vec::new();
        py.detach(|| {
            for vector in vectors.chunks((vectors.len() / count.max(1)).max(1)) {
                let found = self
                    .0
                    .nearest(vector, k, effort)
                    .map_err(raise_of_index)?
                    .into_iter()
                    .map(|(position, cosine)| (position as i64, cosine));
                for (position, cosine) in found.chain(std::iter::repeat((-1, f32::NAN))).take(k) {
                    positions.extend(position.to_ne_bytes());
                    cosines.extend(cosine.to_ne_bytes());
                }
            }
            Ok((positions, cosines))
        })
    }
}
