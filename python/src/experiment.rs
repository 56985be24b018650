//! Experiments, planning and the command line.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use branchwise_experiment::{Event, Experiment, Run};
use branchwise_tasks::pddl;
use pyo3::prelude::*;
use serde_json::json;

use crate::bridge::{InputError, attach, from_json, raise, start_blocking, to_json};
use crate::model::Model;
use crate::registry::registry;
use crate::task::task_of;

pub(crate) fn read_experiment(path: Option<&Path>, table: &str, overrides: &[String]) -> PyResult<Experiment> {
    match path {
        Some(path) => Experiment::read(path, overrides, &registry()),
        None => Experiment::from_table(from_json(table)?, overrides, &registry()),
    }
    .map_err(raise)
}

/// A checked experiment.
#[pyclass(frozen, name = "Experiment")]
pub(crate) struct Checked(pub(crate) Arc<Experiment>);

#[pymethods]
impl Checked {
    /// From a file, or else from JSON.
    #[new]
    fn new(path: Option<PathBuf>, table: &str, overrides: Vec<String>) -> PyResult<Self> {
        Ok(Self(Arc::new(read_experiment(path.as_deref(), table, &overrides)?)))
    }

    /// From the contents of a file in the folder `base`. With `problems`, it runs on those, which are loaded already.
    #[staticmethod]
    fn of(table: &str, source: String, base: PathBuf, problems: Option<Bound<'_, PyAny>>) -> PyResult<Self> {
        let name = Path::new(&source).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut experiment =
            Experiment::new(from_json(table)?, &[], source, name, &base, &registry()).map_err(raise)?;
        if let Some(problems) = problems {
            experiment = experiment.on(task_of(&problems)?);
        }
        Ok(Self(Arc::new(experiment)))
    }

    /// Loads the task and checks the arms, without a model.
    fn check(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.preview(&registry())).map(drop).map_err(raise)
    }

    /// The name and the text of the file that says what an adapter was trained for.
    fn usage_file(&self, py: Python<'_>) -> PyResult<(&'static str, String)> {
        py.detach(|| self.0.usage_file(&registry())).map_err(raise)
    }
}

/// An `[[arm]]` as one for each name that `run` would give its arms, with that name.
#[pyfunction]
pub(crate) fn arms_by_name(arm: &str, base: PathBuf) -> PyResult<String> {
    to_json(Experiment::arms_by_name(&from_json(arm)?, &base, &registry()))
}

/// `progress` is told the number of searches, and then each row as JSON.
#[pyfunction]
pub(crate) fn run(
    future: &Bound<'_, PyAny>,
    experiment: &Checked,
    out: Option<PathBuf>,
    shard: Option<&str>,
    progress: Py<PyAny>,
) -> PyResult<()> {
    let experiment = experiment.0.clone();
    let mut options = branchwise_cli::run_options(registry(), out);
    options.shard =
        shard.map(str::parse).transpose().map_err(|cause| InputError::new_err(format!("shard: {cause}")))?;
    start_blocking(future, async move {
        let on_event = |event: Event<'_>| {
            let _ = attach(|py| match event {
                Event::Started(total) => progress.call1(py, (total,)).map(drop),
                Event::Finished(row) => progress.call1(py, (to_json(row)?,)).map(drop),
                _ => Ok(()),
            });
        };
        to_json(experiment.run(&options, on_event).await.map_err(raise)?)
    })
}

#[pyfunction]
pub(crate) fn regrade(
    future: &Bound<'_, PyAny>,
    folder: PathBuf,
    overrides: Vec<String>,
    out: PathBuf,
) -> PyResult<()> {
    start_blocking(future, async move {
        to_json(branchwise_experiment::regrade(&folder, &overrides, &out, &registry()).await.map_err(raise)?)
    })
}

#[pyfunction(name = "read_experiment")]
pub(crate) fn experiment_contents(
    py: Python<'_>,
    path: Option<PathBuf>,
    table: &str,
    overrides: Vec<String>,
) -> PyResult<String> {
    let table = from_json(table)?;
    to_json(py.detach(|| Experiment::contents(path.as_deref(), table, &overrides, &registry())).map_err(raise)?)
}

#[pyfunction]
pub(crate) fn load_run(py: Python<'_>, folder: PathBuf) -> PyResult<String> {
    to_json(py.detach(|| Run::load(&folder)).map_err(raise)?)
}

/// The future gets a valid plan, or `None`.
#[pyfunction]
pub(crate) fn plan(
    future: &Bound<'_, PyAny>,
    domain: PathBuf,
    problem: PathBuf,
    options: &str,
    model: Option<Model>,
) -> PyResult<()> {
    let options = crate::bridge::settings_from_json(options)?;
    start_blocking(future, async move {
        Ok(pddl::plan(&domain, &problem, &options, || Ok(model.map(|model| model.0))).await.map_err(raise)?.plan)
    })
}

#[pyfunction]
pub(crate) fn validate(py: Python<'_>, domain: PathBuf, problem: PathBuf, plan: &str) -> PyResult<String> {
    to_json(match py.detach(|| pddl::validate(&domain, &problem, "the plan", plan)).map_err(raise)? {
        Ok(valid) => json!({"cost": valid.cost, "reason": null}),
        Err(invalid) => json!({"cost": null, "reason": invalid.to_string()}),
    })
}

#[pyfunction]
pub(crate) fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| branchwise_cli::main(arguments, registry()))
}

/// The command and its options as JSON, if it is one that Python carries out.
#[pyfunction]
pub(crate) fn hosted_command(arguments: Vec<OsString>) -> Option<String> {
    branchwise_cli::hosted_command(arguments).map(|command| command.to_string())
}
