//! A built-in task, whose problems Python can search.

use std::collections::BTreeMap;
use std::path::PathBuf;

use branchwise_search::Settings;
use branchwise_task::{Hindsight, StoredReply};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::bridge::{InputError, attach, from_json, raise, start};
use crate::loaded::BuiltIn;
use crate::model::Model;
use crate::registry::registry;
use crate::{nodes, problem};

type Route = Vec<Vec<bool>>;

#[pymethods]
impl BuiltIn {
    #[new]
    fn new(py: Python<'_>, kind: &str, options: &str, keys: &str, base: PathBuf) -> PyResult<Self> {
        let options = from_json(options)?;
        let task = py.detach(|| registry().load(kind, &options, &base)).map_err(raise)?;
        Ok(Self { task, keys: from_json(keys)?, base })
    }

    fn names(&self) -> Vec<String> {
        self.task.names()
    }

    fn identity(&self, index: usize) -> Option<String> {
        self.task.identity(index)
    }

    fn size(&self, index: usize) -> Option<usize> {
        self.task.size(index)
    }

    /// The fields of a [`Hindsight`].
    fn hindsight(&self, py: Python<'_>, index: usize, plan: Vec<String>) -> PyResult<Option<(Self, bool, Route)>> {
        let found = py.detach(|| self.task.hindsight(index, &plan)).map_err(raise)?;
        Ok(found.map(|Hindsight { task, is_relabelled, route }| {
            (Self { task, keys: self.keys.clone(), base: self.base.clone() }, is_relabelled, route)
        }))
    }

    /// The future gets a [`Finished`](nodes::Finished).
    fn search(
        &self,
        future: &Bound<'_, PyAny>,
        index: usize,
        name: &str,
        definition: &Bound<'_, PyAny>,
        seed: u64,
        models: BTreeMap<String, Model>,
    ) -> PyResult<()> {
        let mut attempt = problem::attempt(definition, name, seed, models)?;
        let arm = self.task.arm(&self.keys, &attempt.settings).map_err(raise)?;
        attempt.function = registry().function(&self.keys, &self.base).map_err(raise)?;
        start(future, async move {
            let graded = arm.solve(index, &attempt).await.map_err(raise)?;
            attach(|py| {
                let text = |words: &Option<String>| words.as_ref().map(|words| words.into_py_any(py)).transpose();
                let error = graded.error.clone().map(InputError::new_err);
                nodes::finished(py, graded, error, &attempt, |_, node| Ok((text(&node.action)?, text(&node.state)?)))
            })
        })
    }

    /// The future gets whether the reply with these steps is right.
    fn grade(&self, future: &Bound<'_, PyAny>, index: usize, steps: Vec<String>) -> PyResult<()> {
        let arm = self.task.arm(&self.keys, &Settings::default()).map_err(raise)?;
        start(future, async move {
            let reply = StoredReply { steps: steps.iter().map(String::as_str).collect(), end: None };
            let mark = arm.mark(index, &reply).await.map_err(raise)?;
            mark.map(|mark| mark.grade.is_right)
                .ok_or_else(|| InputError::new_err("this task grades only the paths of a search"))
        })
    }
}
