//! Compiles kernels with the Triton that torch's wheel brings, and fits arguments to the results.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};

use super::host::PYTHON;
use super::{Argument, Launch, Variant};
use crate::device::{Card, loaded_function};

macro_rules! sources {
    ($($file:literal),*) => { [$(($file, include_str!(concat!("../../kernels/", $file)))),*] };
}

/// Embedded, so that a Rust program needs no copy of our Python package.
const SOURCES: [(&str, &str); 8] = sources![
    "__init__.py",
    "attention.py",
    "compiler.py",
    "experts.py",
    "layer.py",
    "recurrence.py",
    "sampling.py",
    "variants.py"
];

/// Triton adds two pointers to scratch memory, which our kernels do not use.
const HIDDEN_POINTERS: usize = 2;

/// A kernel compiled for one architecture.
#[derive(Debug, Deserialize)]
pub(super) struct Binary {
    file: PathBuf,
    #[serde(skip)]
    pub(super) image: Vec<u8>,
    pub(super) entry: String,
    pub(super) threads: u32,
    pub(super) shared_bytes: u32,
    parameters: Vec<Parameter>,
    /// The size of each parameter, as the binary itself lists them.
    parameter_bytes: Vec<usize>,
    /// What `inspect` found in it.
    #[cfg(test)]
    #[serde(flatten)]
    pub(super) findings: Value,
}

#[derive(Debug, Deserialize)]
struct Parameter {
    name: String,
    #[serde(rename = "type")]
    type_name: String,
    /// What the compiler was promised, which lets it load 16 bytes at a time.
    multiple_of: usize,
}

impl Binary {
    /// The value of each of the binary's parameters, in the low bytes of a word. A card would take any
    /// bytes without a complaint, so every launch is checked here.
    pub(super) fn words(&self, launch: &Launch) -> Result<Vec<u64>, String> {
        let given = launch.arguments.len();
        let declared = self.parameters.len();
        if given != declared || self.parameter_bytes.get(given..) != Some(&[8; HIDDEN_POINTERS]) {
            return Err(format!("{given} arguments do not fit parameters of {:?} bytes", self.parameter_bytes));
        }
        let mut words = Vec::with_capacity(self.parameter_bytes.len());
        for (index, (name, argument)) in launch.arguments.iter().enumerate() {
            let (word, bytes) = match *argument {
                Argument::Buffer { address, .. } => (address as u64, 8),
                Argument::Int(value) => (u64::from(value as u32), 4),
                Argument::Float(value) => (u64::from(value.to_bits()), 4),
            };
            let parameter = &self.parameters[index];
            let is_declared = parameter.name == *name && parameter.type_name == argument.type_name();
            if !is_declared || bytes != self.parameter_bytes[index] || word % parameter.multiple_of as u64 != 0 {
                return Err(format!("the argument {name} = {argument:?} does not fit {parameter:?}"));
            }
            words.push(word);
        }
        words.extend([0; HIDDEN_POINTERS]);
        Ok(words)
    }
}

/// Compiles in another process. Triton keeps the results on disk, so only the first time is slow.
pub(super) fn compile(variants: &[Variant], card: Card, inspect: bool) -> Result<BTreeMap<Variant, Binary>, String> {
    let python = python();
    let run = || -> std::io::Result<Vec<Binary>> {
        let folder = tempfile::tempdir()?;
        let package = folder.path().join("kernels");
        let request_file = folder.path().join("request.json");
        std::fs::create_dir(&package)?;
        SOURCES.iter().try_for_each(|(file, text)| std::fs::write(package.join(file), text))?;
        let request = json!({
            "arch": card.architecture,
            "shared_limit": card.shared_bytes,
            "folder": folder.path(),
            "inspect": inspect,
            "variants": variants.iter().map(describe).collect::<Vec<_>>(),
        });
        std::fs::write(&request_file, request.to_string())?;
        let output = Command::new(&python)
            .args(["-m", "kernels.compiler"])
            .current_dir(folder.path())
            .env_remove("TRITON_INTERPRET")
            .env_remove("PYTHONSAFEPATH")
            .stdin(std::fs::File::open(request_file)?)
            .output()?;
        if !output.status.success() {
            let errors = String::from_utf8_lossy(&output.stderr);
            return Err(std::io::Error::other(errors.trim().lines().last().unwrap_or("it was killed")));
        }
        let binaries: Vec<Binary> = serde_json::from_slice(&output.stdout)?;
        binaries.into_iter().map(|binary| Ok(Binary { image: std::fs::read(&binary.file)?, ..binary })).collect()
    };
    let binaries = run().map_err(|error| format!("{} cannot compile them: {error}", python.display()))?;
    Ok(variants.iter().copied().zip(binaries).collect())
}

fn describe(variant: &Variant) -> Value {
    let constants: BTreeMap<_, _> = variant.constants().collect();
    json!({"kernel": variant.kernel, "dtype": variant.dtype, "constants": constants})
}

/// The Python that we run in, or else that of the environment from which libtorch was loaded.
fn python() -> PathBuf {
    let beside_libtorch = || {
        // PREFIX/lib/python3.X/site-packages/torch/lib/libtorch_cpu.so
        let library = libtorch_file()?;
        let version_folder = library.ancestors().nth(4)?;
        Some(version_folder.ancestors().nth(2)?.join("bin").join(version_folder.file_name()?))
    };
    let host = PYTHON.get().map(|host| host.executable.clone());
    [host, beside_libtorch()].into_iter().flatten().find(|file| file.is_file()).unwrap_or_else(|| "python3".into())
}

fn libtorch_file() -> Option<PathBuf> {
    // SAFETY: the address is never called. On success, `dladdr` leaves a C string that outlives the call.
    let name = unsafe {
        let address: *const c_void = loaded_function(c"aoti_torch_dtype_int32")?;
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))?
    };
    Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().ok()
}
