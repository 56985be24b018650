//! Completions, piece by piece.

use std::sync::Arc;

use branchwise_lm::{self as lm, Ender, Piece, Prompt, Sampling, Token};
use futures::StreamExt;
use futures::stream::BoxStream;
use pyo3::prelude::*;
use tokio::sync::Mutex;

use crate::arguments::CompletionFields;
use crate::bridge::{raise, runtime, start_from};

#[pyclass(frozen)]
pub(crate) struct Stream {
    origin: Option<lm::Origin>,
    pieces: Arc<Mutex<BoxStream<'static, lm::Result<Piece>>>>,
    ender: Ender,
}

/// The fields of `branchwise.Piece`.
#[derive(IntoPyObject)]
struct PieceFields {
    index: usize,
    text: String,
    thought: String,
    token_id: Option<Token>,
    logprob: Option<f32>,
    top_logprobs: Option<(Vec<Token>, Vec<f32>)>,
    entropy: Option<f32>,
    completion: Option<CompletionFields>,
}

impl From<Piece> for PieceFields {
    fn from(Piece { sample, text, thought, chosen, completion, .. }: Piece) -> Self {
        Self {
            index: sample,
            text,
            thought,
            token_id: chosen.as_ref().map(|chosen| chosen.token),
            logprob: chosen.as_ref().map(|chosen| chosen.logprob),
            entropy: chosen.as_ref().and_then(|chosen| chosen.entropy),
            top_logprobs: chosen.and_then(|chosen| chosen.top).map(|top| (top.token_ids, top.logprobs)),
            completion: completion.map(Into::into),
        }
    }
}

impl Stream {
    pub(crate) fn new(
        model: &lm::Model,
        origin: Option<lm::Origin>,
        prompt: Prompt,
        sampling: Sampling,
    ) -> PyResult<Self> {
        let (pieces, ender) = model.stream(prompt, sampling).map_err(raise)?;
        Ok(Self { origin, pieces: Arc::new(Mutex::new(pieces)), ender })
    }
}

#[pymethods]
impl Stream {
    /// The future gets the next piece, or `None` after the last.
    fn next(&self, future: &Bound<'_, PyAny>) -> PyResult<()> {
        let pieces = self.pieces.clone();
        start_from(self.origin.clone(), future, async move {
            let piece = pieces.lock().await.next().await;
            piece.map(|piece| piece.map(PieceFields::from).map_err(raise)).transpose()
        })
    }

    fn end(&self, sample: usize) {
        self.ender.end(sample);
    }

    fn close(&self) -> PyResult<()> {
        let pieces = self.pieces.clone();
        runtime()?.spawn(async move { *pieces.lock().await = futures::stream::empty().boxed() });
        Ok(())
    }
}
