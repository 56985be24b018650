//! What earlier runs learnt, in a documentation index.

use std::path::Path;
use std::time::SystemTime;

use branchwise_lm::Encoders;
use branchwise_retrieve::{DocIndex, Document, Hit, Query, Ranking};
use serde_json::json;

use crate::{Outcome, Result, shorten};

const RECALLED: usize = 3;
const MIN_SIMILARITY: f32 = 0.3;
/// A memory of today gains this much on its cosine, and one of a month ago half as much.
const RECENCY: f64 = 0.2;
const HALF_LIFE_SECONDS: f64 = 30.0 * 86_400.0;

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

/// The notes that are most relevant to a goal, and most recent.
pub(crate) async fn recall(path: &Path, goal: &str, encoders: &dyn Encoders) -> Result<Vec<String>> {
    if !path.exists() {
        return Ok(Vec::new());
    }
    let (index, mut query) = (DocIndex::open(path)?.with_embedder(encoders, None)?, Query::new(goal, 10 * RECALLED));
    query.ranking = Ranking::Dense;
    let mut hits = index.search(&query).await?;
    let age = |hit: &Hit<'_>| now() - hit.document.record.get("time").and_then(|time| time.as_f64()).unwrap_or(0.0);
    let worth = |hit: &Hit<'_>| f64::from(hit.score) + RECENCY * 0.5f64.powf(age(hit).max(0.0) / HALF_LIFE_SECONDS);
    hits.retain(|hit| hit.score >= MIN_SIMILARITY);
    hits.sort_by_cached_key(|hit| -(worth(hit) * 1e6) as i64);
    Ok(hits.iter().take(RECALLED).map(|hit| hit.document.text.clone()).collect())
}

/// Adds a note on a run. A resumed run replaces its own.
pub(crate) async fn remember(path: &Path, goal: &str, outcome: &Outcome, encoders: &dyn Encoders) -> Result<()> {
    let calls: Vec<_> =
        outcome.turns.iter().filter(|turn| turn.executed).map(|turn| shorten(&turn.call.to_string(), 200)).collect();
    let mut note = Document::default();
    // A run without a journal is known by its goal.
    note.source =
        if outcome.folder.as_os_str().is_empty() { goal.into() } else { outcome.folder.display().to_string() };
    note.text = shorten(
        &format!(
            "{goal} Ended: {}. {} Steps: {}",
            json!(outcome.stop),
            outcome.reflections.join(" "),
            calls.join("; ")
        ),
        800,
    );
    note.record.insert("time".into(), now().into());
    let with_note = |notes: &[Document]| {
        let mut notes = notes.to_vec();
        notes.retain(|old| old.source != note.source);
        notes.push(note);
        notes
    };
    Ok(DocIndex::revise(path, with_note, encoders, None).await.map(drop)?)
}
