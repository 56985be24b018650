//! Searching an index, and the ways to rank what is found.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use branchwise_input::Table;
use branchwise_lm::Reranker;
use serde::{Deserialize, Serialize};

use crate::learning::Opinion;
use crate::vectors::{DEFAULT_EFFORT, best};
use crate::{DocIndex, Document, Result, bad_input};

/// The documents that are taken from the vectors, and from the words, before they are ranked.
const CANDIDATES: usize = 100;
const RERANKED: usize = 20;
/// The weights in [`Ranking::Blend`], beside a cosine's 1. They were chosen on development questions.
const OWN_WORDS: f32 = 0.2;
const GROUP_WORDS: f32 = 0.05;
const GROUP_VOTE: f32 = 0.5;
const VOTE_TEMPERATURE: f32 = 0.05;
/// More than all the rest together.
const EXACT_NAME: f32 = 10.0;
/// Cormack et al. 2009.
const FUSION_OFFSET: f32 = 60.0;

/// How documents are ranked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ranking {
    /// The cosine, a little BM25, and a vote for the groups of the best candidates. An exact name comes first.
    #[default]
    Blend,
    /// The cosine alone.
    Dense,
    /// Shared words alone. It needs no embedder.
    Bm25,
    /// `Dense` and `Bm25`, fused by reciprocal rank.
    Fusion,
}

/// What to search for.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Query {
    /// The request.
    pub text: String,
    /// Its vector, if it is not to be embedded.
    pub vector: Option<Vec<f32>>,
    /// The most hits.
    pub k: usize,
    /// How to rank.
    pub ranking: Ranking,
    /// Only documents whose fields have these values, or one of a list of values.
    pub filter: Table,
    /// Only documents that can be called.
    pub only_apis: bool,
    /// Ranks the best 20, or `k` if that is more, again.
    pub reranker: Option<Arc<dyn Reranker>>,
}

impl Query {
    /// The best `k` documents for a text, by the default ranking.
    pub fn new(text: impl Into<String>, k: usize) -> Self {
        Self { text: text.into(), k, ..Self::default() }
    }
}

/// A document that was found.
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct Hit<'a> {
    /// Its position in the index.
    pub position: usize,
    /// What it was ranked by. It compares only with the scores of the same search.
    pub score: f32,
    /// The cosine of its vector and the query's, unless the ranking used none.
    pub similarity: Option<f32>,
    /// The document.
    #[serde(flatten)]
    pub document: &'a Document,
}

impl DocIndex {
    /// The best documents, best first. Queries that are embedded at the same time share batches.
    pub async fn search(&self, query: &Query) -> Result<Vec<Hit<'_>>> {
        let has_text = !query.text.trim().is_empty();
        if query.k == 0 || !has_text && query.vector.is_none() {
            return Err(bad_input("the query cannot be empty, and k must be at least 1"));
        }
        let ranking = if has_text { query.ranking } else { Ranking::Dense };
        let vector = match &query.vector {
            _ if ranking == Ranking::Bm25 => None,
            Some(vector) => Some(self.unit(vector.clone())?),
            None => self.embed_queries(&[&query.text]).await?.pop(),
        };
        let reranker = if has_text { query.reranker.as_ref() } else { None };
        let count = if reranker.is_some() { query.k.max(RERANKED) } else { query.k };
        let opinion = match (&self.learned, &vector) {
            (Some(learned), Some(vector)) if ranking == Ranking::Blend => Some(learned.opinion(&query.text, vector)),
            _ => None,
        };
        let allowed = self.allowed(query)?;
        let scored = self.rank(query, ranking, vector.as_deref(), count, allowed, opinion.as_ref()).into_iter();
        let bonus =
            |position: usize| opinion.as_ref().map_or(0.0, |opinion| opinion.bonus(&self.documents()[position]));
        let mut ranked = best(scored.map(|(position, score)| (position, score + bonus(position))), count);
        if let Some(reranker) = reranker {
            let texts = ranked.iter().map(|&(position, _)| self.documents()[position].searched_text()).collect();
            ranked = best(
                ranked.iter().map(|&(position, _)| position).zip(reranker.rerank(&query.text, texts).await?),
                query.k,
            );
        }
        let hit = |(position, score)| {
            let similarity = vector.as_ref().map(|vector| self.vectors.matrix.similarity(position, vector));
            Hit { position, score, similarity, document: &self.documents()[position] }
        };
        Ok(ranked.into_iter().map(hit).collect())
    }

    /// Whether each document passes the query's filters. `None` if it has none.
    fn allowed(&self, Query { filter, only_apis, .. }: &Query) -> Result<Option<Vec<bool>>> {
        let documents = self.documents();
        let is_known = |key: &str| {
            ["name", "group"].contains(&key) || documents.iter().any(|document| document.field(key).is_some())
        };
        if let Some(unknown) = filter.keys().find(|key| !is_known(key)) {
            let fields: BTreeSet<_> =
                documents.iter().flat_map(|document| document.record.keys()).map(String::as_str).collect();
            let fields = Vec::from_iter(fields.into_iter().chain(["name", "group"]));
            return Err(branchwise_input::unknown_key(&format!("filter.{unknown}"), &fields).into());
        }
        let passes = |document: &Document| {
            (document.api.is_some() || !only_apis) && filter.iter().all(|(key, value)| document.has(key, value))
        };
        let filters = !filter.is_empty() || *only_apis && documents.iter().any(|document| document.api.is_none());
        Ok(filters.then(|| documents.iter().map(passes).collect()))
    }

    /// The blend's candidates and those that an opinion suggests, with their scores before its bonus.
    pub(crate) fn blend_alone(&self, query: &Query, vector: &[f32], opinion: &Opinion<'_>) -> Vec<(usize, f32)> {
        self.rank(query, Ranking::Blend, Some(vector), query.k, None, Some(opinion))
    }

    /// At least the best `count` of those that are allowed, with their scores, in no order.
    fn rank(
        &self,
        query: &Query,
        ranking: Ranking,
        vector: Option<&[f32]>,
        count: usize,
        allowed: Option<Vec<bool>>,
        opinion: Option<&Opinion<'_>>,
    ) -> Vec<(usize, f32)> {
        let passes = |position: usize| allowed.as_ref().is_none_or(|allowed| allowed[position]);
        let cosine = |position: usize| vector.map_or(0.0, |vector| self.vectors.matrix.similarity(position, vector));
        let count = if ranking == Ranking::Dense { count } else { count.max(CANDIDATES) };
        let dense = match (vector, &allowed) {
            (None, _) => Vec::new(),
            (Some(vector), None) => self.vectors.nearest(vector, count, DEFAULT_EFFORT),
            // A filter has already looked at every document, and a graph would lose its way among the few left.
            (_, Some(allowed)) => best(
                (0..allowed.len()).filter(|&position| allowed[position]).map(|position| (position, cosine(position))),
                count,
            ),
        };
        if ranking == Ranking::Dense {
            return dense;
        }
        let words = self.words();
        let own_words = words.of_documents.scores(&query.text);
        let sparse = best(
            own_words.iter().copied().enumerate().filter(|&(position, score)| score > 0.0 && passes(position)),
            count,
        );
        if ranking == Ranking::Bm25 {
            return sparse;
        } else if ranking == Ranking::Fusion {
            let mut fused = BTreeMap::new();
            for (rank, found) in dense.iter().enumerate().chain(sparse.iter().enumerate()) {
                *fused.entry(found.0).or_default() += 1.0 / (FUSION_OFFSET + 1.0 + rank as f32);
            }
            return fused.into_iter().collect();
        }

        let named = words.names.get(&query.text.trim().to_lowercase()).map_or(&[][..], Vec::as_slice);
        let suggested = opinion.map(|opinion| opinion.suggestions(self.documents(), cosine)).unwrap_or_default();
        let candidates: BTreeSet<_> = dense
            .iter()
            .chain(&sparse)
            .map(|&(position, _)| position)
            .chain(named.iter().copied())
            .chain(suggested)
            .collect();
        let group_words = words.of_groups.scores(&query.text);
        let best_group = group_words.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
        let base = |position: usize| {
            cosine(position)
                + OWN_WORDS * own_words[position]
                + GROUP_WORDS * group_words[words.groups[position]] / best_group
        };
        let scored = best(
            candidates.into_iter().filter(|&position| passes(position)).map(|position| (position, base(position))),
            usize::MAX,
        );
        let mut votes = HashMap::<_, f32>::new();
        let mut total = 0.0;
        for &(position, score) in scored.iter().take(CANDIDATES) {
            let weight = ((score - scored[0].1) / VOTE_TEMPERATURE).exp();
            *votes.entry(words.groups[position]).or_default() += weight;
            total += weight;
        }
        let share = |position: usize| votes.get(&words.groups[position]).map_or(0.0, |votes| votes / total);
        let bonus = |position: usize| GROUP_VOTE * share(position) + EXACT_NAME * f32::from(named.contains(&position));
        scored.iter().map(|&(position, score)| (position, score + bonus(position))).collect()
    }
}
