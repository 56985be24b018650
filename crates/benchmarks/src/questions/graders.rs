//! The graders that need Python: that of mathematics, the user's own, and reasoning-gym's.

use std::path::Path;
use std::sync::Arc;

use branchwise_input::Table;
use branchwise_task::answers::Symbolic;
use branchwise_task::{Checker, Error, Result};

/// Finds checkers that are written in Python.
pub trait Checkers: Send + Sync {
    /// The function `module:name`, given the experiment's folder.
    fn import(&self, entry: &str, base: &Path) -> Result<Arc<dyn Checker>>;

    /// A data set of reasoning-gym's as JSON Lines, with its own scoring. The keys are `dataset`, `size`, `seed` and `config`.
    fn reasoning_gym(&self, keys: &Table) -> Result<(String, Arc<dyn Checker>)>;
}

#[derive(Clone)]
pub(crate) struct Graders {
    pub(crate) symbolic: Arc<dyn Symbolic>,
    pub(crate) own: Arc<dyn Checkers>,
}

impl Graders {
    /// `purpose` says what they are needed for.
    pub(super) fn needed<'a>(graders: Option<&'a Self>, purpose: &str) -> Result<&'a Self> {
        graders.ok_or_else(|| Error::Input(format!("{purpose} needs the `branchwise` command of the Python package")))
    }

    pub(super) fn of_mathematics(graders: Option<&Self>) -> Result<Arc<dyn Symbolic>> {
        let symbolic = &Self::needed(graders, "grading mathematics")?.symbolic;
        symbolic.check_installed().map(|()| symbolic.clone())
    }
}
