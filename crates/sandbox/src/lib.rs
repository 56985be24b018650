//! Running model-written code, confined by the kernel.

#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod confine;
mod editable;
mod limits;
mod readable;
mod scratch;
mod watch;
mod written;

use std::io::Read;
use std::path::{Path, PathBuf};

use std::sync::Arc;

use branchwise_input::{Error, Result, at};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

pub use self::limits::{Ending, Execution, Limits};
use self::readable::Readable;
pub use self::readable::{announce_python, own_python};
pub use self::scratch::{Scratch, remove_all_in_use};
use self::written::Written;

/// Held to fork, and to write a program. One that a forked child still has open for writing cannot be run.
pub static FORKING: Mutex<()> = Mutex::new(());

/// Runs shell commands that can write only in their folder, read only the system's programs, and reach no network.
#[derive(Clone)]
pub struct Sandbox {
    readable: Arc<Readable>,
    confined: bool,
    /// The folders from which Python imports, relative to a command's own.
    pub import_roots: Arc<[PathBuf]>,
    /// One command a core, so that none runs out of time for want of one.
    room: Arc<Semaphore>,
}

impl Sandbox {
    /// A sandbox that may also read `read`. It fails where the kernel cannot confine, unless `unconfined` is set,
    /// which keeps only the limits and the clean environment.
    pub async fn new(read: &[PathBuf], unconfined: bool) -> Result<Self> {
        scratch::remove_abandoned();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let sandbox = Self {
            readable: Arc::new(Readable::new(read)?),
            confined: !unconfined,
            import_roots: Arc::default(),
            room: Arc::new(Semaphore::new(cores)),
        };
        let cause = match sandbox.run_files("exit 7", &[], Limits::default()).await {
            Ok(probe) if probe.ending == Ending::Exited(7) => return Ok(sandbox),
            Ok(probe) => probe.to_string(),
            Err(error) => error.to_string(),
        };
        Err(Error::new(format!(
            "model-written code cannot be confined here: {cause}. That takes Linux 5.13 or later, with Landlock and \
             user namespaces. To run it with all your rights instead, set `unconfined`"
        )))
    }

    /// Has the packages that were installed as editable from this workspace imported from its copies instead.
    #[must_use]
    pub fn with_packages_of(self, workspace: &Path) -> Self {
        Self { import_roots: editable::import_roots(&self.readable.paths, workspace).into_iter().collect(), ..self }
    }

    /// Lets so many commands run at once, in place of one for each core.
    #[must_use]
    pub fn with_slots(self, slots: usize) -> Self {
        Self { room: Arc::new(Semaphore::new(slots.clamp(1, Semaphore::MAX_PERMITS))), ..self }
    }

    /// Runs a command in a new folder that holds these files, as (name, text).
    pub async fn run_files(&self, command: &str, files: &[(&str, &str)], limits: Limits) -> Result<Execution> {
        let folder = Scratch::new()?;
        files.iter().try_for_each(|(name, text)| folder.write(name, text))?;
        self.run(command, folder.path(), limits).await
    }

    /// Runs a command in a folder. Dropping the future ends it.
    pub async fn run(&self, command: &str, folder: &Path, limits: Limits) -> Result<Execution> {
        if limits.timeout.is_nan() || limits.timeout <= 0.0 {
            return Err(Error::new("a command's time limit must be above zero"));
        }
        let _turn = self.room.acquire().await;
        let (reply, ended) = oneshot::channel();
        let sandbox = self.clone();
        let command = command.to_owned();
        let folder = folder.to_owned();
        // The kernel ends the command if the thread that started it dies, so one thread stays with it.
        let supervise = move || {
            let execution = sandbox.supervise(&command, &folder, limits, || reply.is_closed());
            let _ = reply.send(execution);
        };
        std::thread::Builder::new().spawn(supervise).map_err(at("cannot start a thread"))?;
        ended.await.map_err(at("the sandbox failed"))?
    }

    fn supervise(
        &self,
        script: &str,
        folder: &Path,
        limits: Limits,
        cancelled: impl Fn() -> bool,
    ) -> Result<Execution> {
        let home = Scratch::new()?;
        let fail = || at("cannot start a command");
        let (output, writer) = std::io::pipe().map_err(fail())?;
        let (mut faults, fault_writer) = std::io::pipe().map_err(fail())?;
        let mut command = confine::limited(script, limits).map_err(at("cannot start a command"))?;
        command.current_dir(folder).stdout(writer).stderr(fault_writer);
        command.env_clear().env("PATH", &self.readable.search_path).env("HOME", home.path()).env("TMPDIR", home.path());
        command.envs([
            ("LANG", "C.UTF-8"),
            ("PYTHONHASHSEED", "0"),
            ("PYTHONDONTWRITEBYTECODE", "1"),
            ("NO_COLOR", "1"),
        ]);
        if !self.import_roots.is_empty() {
            let roots = std::env::join_paths(self.import_roots.iter().map(|root| folder.join(root)));
            command.env("PYTHONPATH", roots.map_err(at("a package's folder cannot be put in PYTHONPATH"))?);
        }
        if self.confined {
            confine::confine(&mut command, &self.readable.paths, [folder, home.path()], limits)
                .map_err(at("cannot confine a command"))?;
        }
        let written = Written::start([folder, home.path()]);
        let mut child = {
            let _alone = FORKING.lock();
            command.spawn().map_err(fail())?
        };
        drop(command);
        let mut fault = String::new();
        if faults.read_to_string(&mut fault).map_err(fail())? > 0 {
            child.wait().map_err(fail())?;
            return Err(at("cannot start a command")(fault));
        }
        let helpers = if self.confined { 2 } else { 0 };
        let (ending, bytes) =
            watch::watch(child, output, helpers, limits, &written, cancelled).map_err(at("cannot follow a command"))?;
        // The folder's name differs each time, and would make equal results look different.
        Ok(Execution { ending, output: String::from_utf8_lossy(&bytes).replace(&*folder.to_string_lossy(), ".") })
    }
}
