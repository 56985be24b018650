//! `branchwise.sandbox`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use branchwise_sandbox::{Ending, Limits, Sandbox, Scratch};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use tokio::sync::Mutex;

use crate::bridge::{raise, settings_from_json, start};

/// By what they may read, and whether they are unconfined. The commands of each take turns for the cores.
static SANDBOXES: Mutex<BTreeMap<(Vec<PathBuf>, bool), Sandbox>> = Mutex::const_new(BTreeMap::new());

async fn sandbox(mut read: Vec<PathBuf>, unconfined: bool) -> branchwise_input::Result<Sandbox> {
    read.extend(branchwise_sandbox::own_python());
    let mut known = SANDBOXES.lock().await;
    let key = (read, unconfined);
    if !known.contains_key(&key) {
        let sandbox = Sandbox::new(&key.0, unconfined).await?;
        known.insert(key.clone(), sandbox);
    }
    Ok(known[&key].clone())
}

/// The future gets what the command printed, and either its exit status or the limit at which it was ended.
#[pyfunction]
pub(crate) fn run_confined(
    future: &Bound<'_, PyAny>,
    command: String,
    files: BTreeMap<PathBuf, PyBackedBytes>,
    limits: &str,
    read: Vec<PathBuf>,
    unconfined: bool,
) -> PyResult<()> {
    let limits: Limits = settings_from_json(limits)?;
    let folder = Scratch::new().map_err(raise)?;
    files.iter().try_for_each(|(name, bytes)| folder.write(name, bytes)).map_err(raise)?;
    start(future, async move {
        let sandbox = sandbox(read, unconfined).await.map_err(raise)?;
        let execution = sandbox.run(&command, folder.path(), limits).await.map_err(raise)?;
        Ok(match execution.ending {
            Ending::Exited(status) => (execution.output, Some(status), None),
            Ending::Limit(limit) => (execution.output, None, Some(limit)),
            _ => (execution.output, None, None),
        })
    })
}
