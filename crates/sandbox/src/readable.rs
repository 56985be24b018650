//! What a sandboxed command may read, and where it finds programs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use branchwise_input::at;

use crate::Result;

/// Of `/etc`, only what programs need to start: the rest may hold secrets.
#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib*", "/nix/store", "/sys/devices/system/cpu", "/dev/zero", "/dev/random",
    "/dev/urandom", "/etc/ld.so.*", "/etc/alternatives", "/etc/passwd", "/etc/group", "/etc/nsswitch.conf",
    "/etc/localtime", "/etc/mime.types", "/etc/os-release", "/etc/python3*", "/etc/java*", "/etc/perl",
    "/etc/ssl/openssl.cnf", "/sys/fs/cgroup/cpu.*", "/sys/fs/cgroup/cpu/cpu.*",
];

static OWN_PYTHON: OnceLock<PathBuf> = OnceLock::new();

/// Says that this process is a Python with this `sys.prefix`.
pub fn announce_python(prefix: PathBuf) {
    OWN_PYTHON.get_or_init(|| prefix);
}

/// That prefix, for a command that is to have the same packages. One that holds the user's home is kept back.
pub fn own_python() -> Option<PathBuf> {
    let prefix = OWN_PYTHON.get()?.canonicalize().ok()?;
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    (!home.is_some_and(|home| home.starts_with(&prefix))).then_some(prefix)
}

pub(super) struct Readable {
    pub(super) paths: Vec<PathBuf>,
    pub(super) search_path: OsString,
}

impl Readable {
    /// The system's programs, the active Python environment and `extra`, whose `bin` folders are searched first.
    pub(super) fn new(extra: &[PathBuf]) -> Result<Self> {
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let holds_home = |path: &PathBuf| home.as_ref().is_some_and(|home| home.starts_with(path));
        let active = ["VIRTUAL_ENV", "CONDA_PREFIX"]
            .into_iter()
            .filter_map(|name| Path::new(&std::env::var_os(name)?).canonicalize().ok());
        let named = extra.iter().map(|path| path.canonicalize().map_err(at(format!("cannot read {}", path.display()))));
        let mut paths = named.collect::<Result<Vec<_>, _>>()?;
        paths.extend(active.filter(|path| !holds_home(path)));
        let programs = paths.iter().map(|path| path.join("bin")).filter(|bin| bin.is_dir());
        let search_path =
            std::env::join_paths(programs.chain(["/usr/local/bin", "/usr/bin", "/bin"].map(PathBuf::from)));
        let search_path = search_path.map_err(at("a folder to read cannot be put in PATH"))?;

        let interpreters: Vec<_> = paths.iter().filter_map(|path| base_interpreter(path)).collect();
        paths.extend(interpreters.into_iter().filter(|path| !holds_home(path)));
        let system = SYSTEM.iter().flat_map(|pattern| glob::glob(pattern).into_iter().flatten().flatten());
        system.for_each(|path| add_without(path, home.as_deref(), &mut paths));
        Ok(Self { paths, search_path })
    }
}

/// The installation that a virtual environment was made from.
fn base_interpreter(environment: &Path) -> Option<PathBuf> {
    let program =
        environment.join("bin/python").canonicalize().ok().filter(|_| environment.join("pyvenv.cfg").is_file())?;
    Some(program.parent()?.parent()?.into())
}

/// Adds a path, or if the user's home is somewhere below it, all else that is.
fn add_without(path: PathBuf, home: Option<&Path>, paths: &mut Vec<PathBuf>) {
    match home.filter(|home| home.starts_with(&path)) {
        None => paths.push(path),
        Some(home) if home == path => {}
        Some(_) => {
            let entries = path.read_dir().into_iter().flatten().flatten().filter(|entry| !entry.path().is_symlink());
            entries.for_each(|entry| add_without(entry.path(), home, paths));
        }
    }
}
