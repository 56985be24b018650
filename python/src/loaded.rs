//! Tasks that are loaded already, as Python holds them.

use std::path::PathBuf;

use branchwise_input::Table;
use branchwise_task::Task;
use pyo3::prelude::*;
use serde_json::Value;

#[pyclass(frozen)]
pub(crate) struct BuiltIn {
    pub(crate) task: Task,
    /// Those of an arm's keys that are the task's.
    pub(crate) keys: Table,
    pub(crate) base: PathBuf,
}

impl BuiltIn {
    /// Some of its problems as an experiment's task. An arm's keys may also stand in its `options`.
    pub(crate) fn part(&self, indices: &[usize]) -> Task {
        let defaults = self.keys.clone();
        self.task.part(indices).adapting(move |arm| {
            let mut keys = defaults.clone();
            let mut given = arm.clone();
            let options = given.get("options").and_then(Value::as_object).cloned();
            given.retain(|key, _| key != "options" || options.is_none());
            for (key, value) in given.into_iter().chain(options.into_iter().flatten()) {
                match (keys.get_mut(&key), value) {
                    (Some(Value::Object(known)), Value::Object(more)) => known.extend(more),
                    (_, value) => drop(keys.insert(key, value)),
                }
            }
            keys
        })
    }
}
