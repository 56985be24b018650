//! Bringing a stored index up to date.

use std::path::Path;
use std::time::Duration;

use branchwise_input::Turn;
use branchwise_lm::Encoders;

use crate::{Changes, DEFAULT_EMBEDDER, DocIndex, Document, Result, store};

impl DocIndex {
    /// Waits until nobody else changes the index at `path`. Whoever opens, changes and saves one holds this meanwhile.
    pub async fn turn_to_change(path: &Path) -> Result<Turn> {
        loop {
            if let Some(turn) = Turn::try_at(path)? {
                return Ok(turn);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Brings the index at `path` up to date with `documents`, or creates it. Only what has changed is embedded.
    /// Without a name, the embedder is that of the old index, or else the default. This blocks.
    pub async fn update(
        path: &Path,
        documents: Vec<Document>,
        encoders: &dyn Encoders,
        embedder: Option<&str>,
    ) -> Result<(Self, Changes)> {
        Self::revise(path, |_| documents, encoders, embedder).await
    }

    /// Like [`update`](Self::update), with documents that are made from those that it has by then.
    pub async fn revise(
        path: &Path,
        revised: impl FnOnce(&[Document]) -> Vec<Document>,
        encoders: &dyn Encoders,
        embedder: Option<&str>,
    ) -> Result<(Self, Changes)> {
        let _turn = Self::turn_to_change(path).await?;
        store::check_replaceable(path)?;
        let mut old = path.metadata().is_ok_and(|file| file.len() > 0).then(|| Self::open(path)).transpose()?;
        let documents = revised(old.as_ref().map_or(&[], Self::documents));
        let embedder = match (embedder, old.as_ref().and_then(|old| old.embedder_info.as_ref())) {
            (None, Some(info)) => encoders.embedder(&info.name, info.revision.as_deref())?,
            (name, _) => encoders.embedder(name.unwrap_or(DEFAULT_EMBEDDER), None)?,
        };
        let has_same_embedder =
            old.as_ref().and_then(|old| old.embedder_info.as_ref()).is_some_and(|stored| embedder.info().is(stored));
        let heritage = old.as_mut().and_then(|old| Some((old.learned.take()?, old.documents().to_vec())));
        let (mut index, changes) = Self::rebuild(documents, embedder, old).await?;
        if let Some((learned, old_documents)) = heritage {
            index.inherit(learned, &old_documents, has_same_embedder).await?;
        }
        index.save(path)?;
        Ok((index, changes))
    }
}
