//! Watching tokens as they are chosen.

use std::ops::ControlFlow;
use std::sync::Arc;

use crate::{Token, TokenLogprobs};

/// A token that has just been chosen.
#[derive(Debug, Clone, Default)]
pub struct Chosen {
    /// Which of the request's completions it is in.
    pub sample: usize,
    /// The token.
    pub token: Token,
    /// What it adds to the text, which may be a part of a character.
    pub bytes: Vec<u8>,
    /// Its log-probability.
    pub logprob: f32,
    /// See [`Completion::top_logprobs`].
    pub top: Option<TokenLogprobs>,
    /// See [`Completion::entropies`].
    pub entropy: Option<f32>,
    /// Whether it adds to [`Completion::thought`], and not to the text.
    pub is_apart: bool,
    /// The [spelt marks](Completion::spelt_marks) that it completes, by how many bytes before its end they begin.
    pub spelt_marks: Vec<usize>,
}

/// Is called for each token on the engine's own thread, so it must be quick. `Break` ends the completion there.
#[derive(Clone)]
pub struct Observer(Arc<dyn Fn(Chosen) -> ControlFlow<()> + Send + Sync>);

impl Observer {
    /// Wraps a function.
    pub fn new(observe: impl Fn(Chosen) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        Self(Arc::new(observe))
    }

    /// Tells it of a token.
    pub fn tell(&self, chosen: Chosen) -> ControlFlow<()> {
        self.0(chosen)
    }

    /// For a further request that goes on with one of the completions.
    pub(crate) fn for_sample(&self, sample: usize) -> Self {
        let inner = self.clone();
        Self::new(move |chosen| inner.tell(Chosen { sample, ..chosen }))
    }
}

impl PartialEq for Observer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl std::fmt::Debug for Observer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Observer")
    }
}
