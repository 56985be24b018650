//! A writer's turn at a path.

use std::path::PathBuf;

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::bridge::raise;

#[pyclass(frozen)]
pub(crate) struct Turn(Mutex<Option<branchwise_input::Turn>>);

#[pymethods]
impl Turn {
    /// `None` while another writer has it.
    #[staticmethod]
    fn try_at(path: PathBuf) -> PyResult<Option<Self>> {
        Ok(branchwise_input::Turn::try_at(&path).map_err(raise)?.map(|turn| Self(Mutex::new(Some(turn)))))
    }

    fn close(&self) {
        self.0.lock().take();
    }
}
