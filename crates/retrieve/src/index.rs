//! An index, and building one.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use branchwise_lm::{EmbedAs, Embedder, EmbedderInfo, Encoders};
use serde::Serialize;

use crate::learning::Learned;
use crate::vectors::{DEFAULT_EFFORT, Matrix, Vectors, normalise};
use crate::words::Words;
use crate::{Document, Result, bad_input};

/// Documents with their vectors and their words.
pub struct DocIndex {
    documents: Vec<Document>,
    pub(crate) vectors: Vectors,
    /// `None` for the user's own vectors.
    pub(crate) embedder_info: Option<EmbedderInfo>,
    /// Whether long documents were embedded in parts. If not, only their starts were.
    pub(crate) in_parts: bool,
    pub(crate) learned: Option<Learned>,
    embedder: Option<Arc<dyn Embedder>>,
    words: OnceLock<Words>,
}

/// What indexing again had to do, in documents.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Changes {
    /// Those that were new or changed.
    pub embedded: usize,
    /// Those whose vectors were taken over.
    pub kept: usize,
    /// Those of the old index that are gone or changed.
    pub dropped: usize,
}

impl DocIndex {
    pub(crate) fn assemble(documents: Vec<Document>, vectors: Vectors, embedder_info: Option<EmbedderInfo>) -> Self {
        Self {
            documents,
            vectors,
            embedder_info,
            in_parts: true,
            learned: None,
            embedder: None,
            words: OnceLock::new(),
        }
    }

    /// Embeds documents. For thousands of them, this blocks while it builds the graph.
    pub async fn build(documents: Vec<Document>, embedder: Arc<dyn Embedder>) -> Result<Self> {
        Ok(Self::rebuild(documents, embedder, None).await?.0)
    }

    pub(crate) async fn rebuild(
        documents: Vec<Document>,
        embedder: Arc<dyn Embedder>,
        old: Option<Self>,
    ) -> Result<(Self, Changes)> {
        if documents.is_empty() {
            return Err(bad_input("there are no documents to index"));
        }
        let info = embedder.info();
        let old_count = old.as_ref().map_or(0, |old| old.documents.len());
        let old = old.filter(|old| old.embedder_info.as_ref().is_some_and(|stored| info.is(stored)));
        let texts: Vec<_> = documents.iter().map(Document::searched_text).collect();
        let old_texts: Vec<_> = old.iter().flat_map(|old| &old.documents).map(Document::searched_text).collect();
        let is_whole = |text: &str| old.as_ref().is_some_and(|old| old.in_parts) || embedder.parts(text).len() == 1;
        let mut old_rows: HashMap<&str, Vec<usize>> = HashMap::new();
        for (row, text) in old_texts.iter().enumerate().rev().filter(|(_, text)| is_whole(text)) {
            old_rows.entry(text).or_default().push(row);
        }
        let old_vectors =
            old.iter().flat_map(|old| old_rows.iter().map(|(text, rows)| (*text, old.vectors.matrix.row(rows[0]))));
        let mut known: HashMap<&str, &[f32]> = old_vectors.collect();

        let kept = texts.iter().filter(|text| known.contains_key(text.as_str())).count();
        let mut seen = HashSet::new();
        let missing: Vec<_> =
            texts.iter().map(String::as_str).filter(|text| seen.insert(*text) && !known.contains_key(text)).collect();
        let dropped = old_count
            - old_rows.iter().filter(|(text, _)| seen.contains(*text)).map(|(_, rows)| rows.len()).sum::<usize>();
        let embedded = embed_in_parts(&*embedder, &missing, EmbedAs::Document).await?;
        known.extend(missing.into_iter().zip(embedded.iter().map(Vec::as_slice)));
        let values = texts.iter().filter_map(|text| known.get(text.as_str()).copied()).flatten().copied().collect();
        let matrix = Matrix::new(values, texts.len())?;
        let vectors = match &old {
            Some(old) => {
                let was_at: Vec<_> = texts.iter().map(|text| old_rows.get_mut(text.as_str())?.pop()).collect();
                old.vectors.updated(matrix, &was_at)
            }
            None => Vectors::new(matrix),
        };
        let index = Self { embedder: Some(embedder), ..Self::assemble(documents, vectors, Some(info)) };
        Ok((index, Changes { embedded: texts.len() - kept, kept, dropped }))
    }

    /// Indexes the user's own vectors: one for each document, laid end to end. This blocks.
    pub fn from_vectors(documents: Vec<Document>, vectors: Vec<f32>) -> Result<Self> {
        let vectors = Vectors::new(Matrix::new(vectors, documents.len())?);
        Ok(Self::assemble(documents, vectors, None))
    }

    /// Loads the embedder that made its vectors: by the stored name, or by `name` if it has moved. This blocks.
    pub fn with_embedder(self, encoders: &dyn Encoders, name: Option<&str>) -> Result<Self> {
        let Some(info) = &self.embedder_info else { return Ok(self) };
        let name = name.unwrap_or(&info.name);
        let revision = if name == info.name { info.revision.as_deref() } else { None };
        let embedder = encoders.embedder(name, revision)?;
        match embedder.info() {
            found if found.is(info) => Ok(Self { embedder: Some(embedder), ..self }),
            branchwise_lm::EmbedderInfo { digest, .. } => Err(bad_input(format!(
                "the index was made with {} ({}), but {name} has other weights ({digest}); index the documents again",
                info.name, info.digest
            ))),
        }
    }

    /// Another index of the same contents, with the same embedder.
    pub fn duplicate(&self) -> Self {
        let copy = Self::assemble(self.documents.clone(), self.vectors.clone(), self.embedder_info.clone());
        Self { in_parts: self.in_parts, learned: self.learned.clone(), embedder: self.embedder.clone(), ..copy }
    }

    /// The documents, in the order in which they were given.
    pub fn documents(&self) -> &[Document] {
        &self.documents
    }

    /// The positions of the `k` documents nearest to a vector, with their cosines, best first. In an index of more than
    /// a thousand documents, a higher `effort` (by default 64) misses fewer and takes longer.
    pub fn nearest(&self, vector: &[f32], k: usize, effort: Option<usize>) -> Result<Vec<(usize, f32)>> {
        Ok(self.vectors.nearest(&self.unit(vector.into())?, k, effort.unwrap_or(DEFAULT_EFFORT).max(1)))
    }

    pub(crate) fn unit(&self, mut vector: Vec<f32>) -> Result<Vec<f32>> {
        let given = vector.len();
        let own = self.vectors.matrix.dimensions();
        if given != own {
            return Err(bad_input(format!("the query has {given} dimensions, and the index has {own}")));
        }
        normalise(&mut vector).map_err(|cause| bad_input(format!("the query's vector {cause}")))?;
        Ok(vector)
    }

    /// Their unit vectors.
    pub(crate) async fn embed_queries(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
        let missing = || bad_input("this index has no embedder: search it by a vector, or with the ranking bm25");
        let vectors = embed_in_parts(self.embedder.as_deref().ok_or_else(missing)?, texts, EmbedAs::Query).await?;
        vectors.into_iter().map(|vector| self.unit(vector)).collect()
    }

    pub(crate) fn words(&self) -> &Words {
        self.words.get_or_init(|| Words::new(&self.documents))
    }
}

/// A vector for each text. That of a long one is the sum of its parts' unit vectors.
async fn embed_in_parts(embedder: &dyn Embedder, texts: &[&str], role: EmbedAs) -> Result<Vec<Vec<f32>>> {
    let parts: Vec<_> = texts.iter().map(|text| embedder.parts(text)).collect();
    let mut vectors =
        embedder.embed(parts.iter().flatten().map(|&part| part.into()).collect(), role).await?.into_iter();
    let add = |mut sum: Vec<f32>, part: Vec<f32>| {
        sum.iter_mut().zip(part).for_each(|(sum, value)| *sum += value);
        sum
    };
    let unit = |mut vector: Vec<f32>| {
        // A vector that cannot be scaled is refused later, by its row.
        let _ = normalise(&mut vector);
        vector
    };
    Ok(parts.iter().filter_map(|own| vectors.by_ref().take(own.len()).map(unit).reduce(add)).collect())
}
