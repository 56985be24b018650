//! Where an environment stands, what a call shows of it, and what is known of its progress.

use std::any::Any;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Result;

/// Where an environment stands. It never changes, so any number of branches may start from it.
#[derive(Clone)]
pub struct Place {
    digest: String,
    value: Arc<dyn Any + Send + Sync>,
}

impl Place {
    /// An environment's own state, with a text that equal states share in any process.
    pub fn new(digest: impl Into<String>, value: impl Any + Send + Sync) -> Self {
        Self { digest: digest.into(), value: Arc::new(value) }
    }

    /// What tells it from other places of the same environment.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The environment's own state. It fails for a place of another environment.
    pub fn get<T: Any>(&self) -> Result<&T> {
        self.value.downcast_ref().ok_or_else(|| crate::bad_input("an environment was given a place of another one"))
    }
}

/// The one place of an environment without a state.
impl Default for Place {
    fn default() -> Self {
        Self::new("", ())
    }
}

impl std::fmt::Debug for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Place").field(&self.digest).finish()
    }
}

/// What a call led to.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Observation {
    /// What the model is told.
    pub text: String,
    /// The new place, unless nothing has changed.
    pub place: Option<Place>,
    /// Whether the episode is over.
    pub ends: bool,
    /// Whether the call failed, so that a tool that is fused with it does not run.
    pub is_hint: bool,
    /// Whether it came of a copy's own chance, so that the real call may give something else.
    pub by_chance: bool,
    /// Whether it drew from the episode's own chance. Nothing before such a call can be gone back to.
    pub has_drawn: bool,
}

impl Observation {
    /// A result that changes nothing.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), place: None, ends: false, is_hint: false, by_chance: false, has_drawn: false }
    }

    /// Why a call failed. It changes nothing.
    pub fn hint(text: impl Into<String>) -> Self {
        Self { is_hint: true, ..Self::new(text) }
    }

    /// The same, at a new place.
    #[must_use]
    pub fn at(self, place: Place) -> Self {
        Self { place: Some(place), ..self }
    }
}

/// What an agent may know of its progress.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Verdict {
    /// Whether the goal is met.
    pub passed: bool,
    /// From 0 to 1, such as the share of the tests that pass. It steers the search, and never ends it.
    pub progress: f64,
    /// What the model is told.
    pub output: String,
    /// What the verifier counted, such as tests, in a form of its own.
    #[serde(default)]
    pub counts: Option<Value>,
}

impl Verdict {
    /// One that passes at a progress of 1.
    pub fn new(progress: f64, output: impl Into<String>) -> Self {
        Self { passed: progress >= 1.0, progress, output: output.into(), counts: None }
    }

    /// Whether it can tell a better state from a worse one, short of the goal.
    pub(crate) fn measures_progress(&self) -> bool {
        self.counts.is_some() || self.progress > 0.0
    }
}
