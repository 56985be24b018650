//! Sliding windows.

use branchwise_schedule::Batch;

use crate::families::{AttentionSpec, ModelSpec};

/// The different windows of a step's attention layers. One that no row reaches the end of counts as none.
pub(super) struct Windows {
    all: Vec<Option<usize>>,
    last_position: usize,
}

impl Windows {
    pub(super) fn new(spec: &ModelSpec, batch: &Batch) -> Self {
        let mut windows =
            Self { all: Vec::new(), last_position: batch.positions.iter().max().map_or(0, |&last| last as usize) };
        for attention in spec.attentions() {
            if windows.position(attention) == windows.all.len() {
                windows.all.push(windows.of(attention));
            }
        }
        windows
    }

    pub(super) fn all(&self) -> &[Option<usize>] {
        &self.all
    }

    pub(super) fn of(&self, attention: &AttentionSpec) -> Option<usize> {
        attention.window.filter(|&window| window <= self.last_position)
    }

    /// That of a layer's window among them.
    pub(super) fn position(&self, attention: &AttentionSpec) -> usize {
        self.all.iter().take_while(|&&window| window != self.of(attention)).count()
    }
}
