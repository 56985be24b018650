//! Python problems as a kind of task.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_input::Table;
use branchwise_search::Settings;
use branchwise_task::{
    Attempt, Benchmark, Fix, Grade, Graded, MAIN_MODEL, Needs, Result, Searched, Task, UNIFORM, Way, arm_keys,
    task_keys,
};
use pyo3::prelude::*;
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::bridge::{HELPERS, attach, describe, to_json};
use crate::environment::PythonGoals;
use crate::loaded::BuiltIn;
use crate::problem::Hooks;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TaskKeys {
    entry: String,
    #[serde(default)]
    options: Table,
}

/// What an entry gives.
#[derive(FromPyObject)]
enum Loaded {
    /// Some of a built-in task's problems.
    BuiltIn(Py<BuiltIn>, Vec<usize>),
    Own(Vec<String>, Vec<Py<PyAny>>, Traits),
    /// Environments, by name.
    Goals(Vec<String>, Vec<Py<PyAny>>),
}

pub(crate) fn load(table: &Table, base: &Path) -> Result<Task> {
    let TaskKeys { entry, options } = task_keys(table)?;
    let load = |py: Python<'_>| {
        let (loaded, contents): (Bound<'_, PyAny>, _) =
            py.import(HELPERS)?.call_method1("load", (entry, base, to_json(options)?))?.extract()?;
        let mut task = task_of(&loaded)?;
        task.contents = contents;
        Ok(task)
    };
    attach(load).map_err(describe)
}

/// The task of what `entries.as_loaded` gives.
pub(crate) fn task_of(loaded: &Bound<'_, PyAny>) -> PyResult<Task> {
    Ok(match loaded.extract()? {
        Loaded::BuiltIn(task, indices) => task.get().part(&indices),
        Loaded::Goals(names, branches) => {
            branchwise_agent::task(Arc::new(PythonGoals::new(loaded.py(), names, &branches)?))
        }
        Loaded::Own(names, problems, traits) => {
            let turns = problems.iter().map(|_| Arc::default()).collect();
            Task::new(PythonTask { names, problems, turns, traits })
        }
    })
}

struct PythonTask {
    names: Vec<String>,
    problems: Vec<Py<PyAny>>,
    /// A problem that acts has one real environment, so its arms and seeds take turns.
    turns: Vec<Arc<Mutex<()>>>,
    traits: Traits,
}

/// What is true of a task's problems.
#[derive(Clone, Copy, FromPyObject)]
struct Traits {
    all_graded: bool,
    any_answers: bool,
    any_keys: bool,
    any_sampled: bool,
    any_environment: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ArmKeys {
    policy: Option<String>,
    reward: BTreeMap<String, f64>,
    options: Table,
}

struct Arm {
    keys: ArmKeys,
    /// The names of the reward's parts that its searches have met.
    parts: Arc<parking_lot::Mutex<BTreeSet<String>>>,
}

impl Drop for Arm {
    /// A step need not have every part, so only the end of a run shows that a weight was for none.
    fn drop(&mut self) {
        let parts = self.parts.lock();
        for name in self.keys.reward.keys().filter(|name| !parts.is_empty() && !parts.contains(*name)) {
            let met = Vec::from_iter(parts.iter().map(String::as_str)).join(", ");
            tracing::warn!(target: "branchwise", "the weight `reward.{name}` had no effect: the steps had only {met}");
        }
    }
}

#[async_trait]
impl Benchmark for PythonTask {
    type Arm = Arm;
    type Problem<'a> = Hooks;

    fn names(&self) -> Vec<String> {
        self.names.clone()
    }

    fn arm(&self, keys: &Table, settings: &Settings) -> Result<(Arm, Needs)> {
        let keys: ArmKeys = arm_keys(keys)?;
        let traits = self.traits;
        let chance = traits.any_environment.then_some(Fix::Chance);
        let needs = Needs {
            models: keys.policy.iter().filter(|name| *name != UNIFORM).cloned().collect(),
            takes_all_models: true,
            lacks_answers: !traits.any_answers,
            grades_unfinished: traits.all_graded,
            given: Vec::from_iter((!traits.all_graded).then(|| "its own goal test as the grader".into())),
            fixes: chance.into_iter().chain(Fix::of_search(settings, traits.any_keys, traits.any_sampled)).collect(),
            ..Needs::default()
        };
        Ok((Arm { keys, parts: Arc::default() }, needs))
    }

    async fn problem<'a>(&'a self, index: usize, arm: &'a Arm, attempt: &'a Attempt) -> Result<Self::Problem<'a>> {
        let policy = arm.keys.policy.as_deref();
        let model = policy.filter(|name| *name != UNIFORM).unwrap_or(MAIN_MODEL);
        let hooks = attach(|py| {
            let uniform = policy == Some(UNIFORM);
            let options = to_json(&arm.keys.options)?;
            let arguments = (&self.problems[index], model, uniform, &arm.keys.reward, options);
            Hooks::new(&py.import(HELPERS)?.call_method1("driver", arguments)?, attempt)
        });
        let mut hooks = hooks.map_err(describe)?;
        hooks.parts_met = arm.parts.clone();
        if hooks.acts {
            hooks.turn = Some(self.turns[index].clone().lock_owned().await);
        }
        Ok(hooks)
    }

    async fn assess<'a>(&self, _: usize, hooks: &Self::Problem<'a>, path: Way<'_, Self::Problem<'a>>) -> Result<Grade> {
        hooks.grade(path).await.map_err(describe)
    }

    fn conclude<'a>(
        &self,
        _: usize,
        hooks: &Self::Problem<'a>,
        outcome: &Searched<Self::Problem<'a>>,
        record: impl FnOnce() -> Graded,
    ) -> Result<Graded> {
        let parts = outcome.tree.nodes().iter().flat_map(|node| &node.rewards);
        hooks.parts_met.lock().extend(parts.map(|(name, _)| name.to_string()));
        let with_files = |py: Python<'_>| {
            let mut graded = record();
            graded.tree.statement.clone_from(&hooks.statement);
            graded.files = hooks.driver.getattr(py, "files")?.call_method0(py, "digests")?.extract(py)?;
            Ok(graded)
        };
        attach(with_files).map_err(describe)
    }
}
