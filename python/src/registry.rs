//! What an experiment can name once Python is there: its tasks, algorithms, reward functions and graders.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_input::{Publisher, Table};
use branchwise_search::HookError;
use branchwise_task::answers::Symbolic;
use branchwise_task::{Checker, Grade, Registry, Result, RewardFunction};
use branchwise_tasks::{Checkers, LogReader, Resolution, TestRun};
use pyo3::prelude::*;

use crate::algorithm::algorithm;
use crate::bridge::{HELPERS, attach, describe, from_json, raise, to_json, wait_for, wait_for_grade};
use crate::task;

const SYMBOLIC: &str = "branchwise.tasks._symbolic";
const PUBLISHED: &str = "branchwise.tasks._published";
const REASONING_GYM: &str = "branchwise.tasks._reasoning_gym";
const SWEBENCH: &str = "branchwise.tasks._swebench";

/// Lets the Rust crates use this Python's packages, for published data and in the sandbox.
pub(crate) fn lend_libraries(py: Python<'_>) -> PyResult<()> {
    branchwise_sandbox::announce_python(py.import("sys")?.getattr("prefix")?.extract()?);
    let publisher = Publisher {
        fetch: |address| {
            let fetch = |py: Python<'_>| py.import(PUBLISHED)?.call_method1("fetch", (address,))?.extract();
            attach(fetch).map_err(|error| describe(error).to_string())
        },
        read_parquet: |path, limit| {
            let read = |py: Python<'_>| py.import(PUBLISHED)?.call_method1("read_parquet", (path, limit))?.extract();
            attach(read).map_err(|error| describe(error).to_string())
        },
    };
    publisher.announce();
    Ok(())
}

pub(crate) fn registry() -> Registry {
    let registry =
        branchwise_tasks::with_graders(branchwise_cli::registry(), Arc::new(MathVerify), Arc::new(PythonCheckers));
    branchwise_tasks::with_swebench(registry, Arc::new(SweBench)).with_task("python", task::load).importing(
        |entry, base| {
            attach(|py| algorithm(&py.import(HELPERS)?.call_method1("algorithm", (entry, base))?)).map_err(describe)
        },
        |entry, base| {
            let load =
                |py: Python<'_>| Ok(py.import(HELPERS)?.call_method1("reward_function", (entry, base))?.unbind());
            Ok(Arc::new(PythonFunction(attach(load).map_err(describe)?)))
        },
    )
}

/// A callable that returns a future at once.
struct PythonFunction(Py<PyAny>);

#[async_trait]
impl RewardFunction for PythonFunction {
    async fn reward(&self, problem: &str, steps: &[String]) -> Result<f64, HookError> {
        Ok(wait_for(|py| self.0.call1(py, (problem, steps))).await.map_err(describe)?)
    }
}

#[async_trait]
impl Checker for PythonFunction {
    async fn check(&self, reply: &str, row: &Table) -> Result<Grade> {
        wait_for_grade(|py| self.0.call1(py, (reply, to_json(row)?))).await.map_err(describe)
    }
}

struct PythonCheckers;

impl Checkers for PythonCheckers {
    fn import(&self, entry: &str, base: &Path) -> Result<Arc<dyn Checker>> {
        let load = |py: Python<'_>| Ok(py.import(HELPERS)?.call_method1("checker", (entry, base))?.unbind());
        Ok(Arc::new(PythonFunction(attach(load).map_err(describe)?)))
    }

    fn reasoning_gym(&self, keys: &Table) -> Result<(String, Arc<dyn Checker>)> {
        let load = |py: Python<'_>| py.import(REASONING_GYM)?.call_method1("load", (to_json(keys)?,))?.extract();
        let (rows, checker) = attach(load).map_err(describe)?;
        Ok((rows, Arc::new(PythonFunction(checker))))
    }
}

struct MathVerify;

#[async_trait]
impl Symbolic for MathVerify {
    fn check_installed(&self) -> Result<()> {
        attach(|py| py.import(SYMBOLIC)?.call_method0("check_installed").map(drop)).map_err(describe)
    }

    async fn equal(&self, gold: &str, answer: &str) -> Result<Option<bool>> {
        wait_for(|py| Ok(py.import(SYMBOLIC)?.call_method1("compare", (gold, answer))?.unbind()))
            .await
            .map_err(describe)
    }
}

struct SweBench;

#[async_trait]
impl LogReader for SweBench {
    fn check_installed(&self) -> Result<()> {
        attach(|py| py.import(SWEBENCH)?.call_method0("check_installed").map(drop)).map_err(describe)
    }

    async fn read(&self, run: &TestRun<'_>) -> Result<Resolution> {
        let read =
            wait_for::<String>(|py| Ok(py.import(SWEBENCH)?.call_method1("read", (to_json(run)?,))?.unbind())).await;
        read.and_then(|resolution| from_json(&resolution)).map_err(describe)
    }
}

/// A file's text. One that is read while a task loads becomes part of the run's fingerprint.
#[pyfunction]
pub(crate) fn read_text(path: PathBuf) -> PyResult<String> {
    branchwise_input::read_text(&path).map_err(raise)
}

#[pyfunction]
pub(crate) fn shuffled(names: Vec<String>, seed: u64) -> Vec<usize> {
    branchwise_task::shuffled(&names, seed)
}

/// Puts a file's bytes into the fingerprint of the run whose task is loading.
#[pyfunction]
pub(crate) fn note_file(path: PathBuf) -> PyResult<()> {
    Ok(branchwise_input::note_file(&path)?)
}

#[pyfunction]
pub(crate) fn digest_of_file(py: Python<'_>, path: PathBuf) -> PyResult<String> {
    Ok(py.detach(|| branchwise_input::digest_of_file(&path))?)
}
