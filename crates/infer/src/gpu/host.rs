//! The Python that this process may run in.

use std::path::PathBuf;
use std::sync::OnceLock;

use super::Launch;

/// The Python that this process runs in, if it does.
pub struct PythonHost {
    /// The program, whose Triton compiles the kernels.
    pub executable: PathBuf,
    /// Runs a kernel in Triton's interpreter.
    pub interpreter: fn(&Launch) -> Result<(), String>,
}

pub(super) static PYTHON: OnceLock<PythonHost> = OnceLock::new();

impl PythonHost {
    /// Tells the engines to come.
    pub fn announce(self) {
        let _ = PYTHON.set(self);
    }
}
