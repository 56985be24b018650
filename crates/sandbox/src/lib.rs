//! Running model-written code, confined by the kernel.

#[cfg(target_os = "linux")]
mod confine;
mod editable;
mod limits;
mod readable;
mod scratch;
mod watch;
mod written;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use branchwise_input::{Error, Result, at};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

pub use self::limits::{Ending, Execution, Limits};
use self::readable::Readable;
pub use self::scratch::{Scratch, remove_all_in_use};
use self::written::Written;

/// Held to fork, and to write a program. One that a forked child still has open for writing cannot be run.
pub static FORKING: Mutex<()> = Mutex::new(());

const MAX_FILE_BYTES: u64 = 1 << 30;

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

    /// Runs a command in a new folder that holds these files, as (name, text).
    pub async fn run_files(&self, command: &str, files: &[(&'static str, &str)], limits: Limits) -> Result<Execution> {
        let folder = Scratch::new()?;
        for (name, text) in files {
            std::fs::write(folder.path().join(name), text).map_err(at(format!("cannot write {name}")))?;
        }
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
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).current_dir(folder).stdin(Stdio::null());
        command.stdout(writer.try_clone().map_err(fail())?).stderr(writer);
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
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(move || restrict(limits)) };
        if self.confined {
            #[cfg(target_os = "linux")]
            confine::confine(&mut command, &self.readable.paths, [folder, home.path()], limits)
                .map_err(at("cannot confine a command"))?;
            #[cfg(not(target_os = "linux"))]
            return Err(Error::new("this is not Linux"));
        }
        let written = Written::start([folder, home.path()]);
        let child = {
            let _alone = FORKING.lock();
            command.spawn().map_err(fail())?
        };
        drop(command);
        let helpers = if self.confined { 2 } else { 0 };
        let (ending, bytes) =
            watch::watch(child, output, helpers, limits, &written, cancelled).map_err(at("cannot follow a command"))?;
        // The folder's name differs each time, and would make equal results look different.
        Ok(Execution { ending, output: String::from_utf8_lossy(&bytes).replace(&*folder.to_string_lossy(), ".") })
    }
}

/// Leaves the terminal's session, and sets the limits that the kernel keeps for each process.
fn restrict(limits: Limits) -> std::io::Result<()> {
    // Programs reserve more than they use, so this is only a backstop for the watch on what is really used.
    let reserved = limits.memory_mib.saturating_mul(4 << 20);
    // SAFETY: plain system calls, with a pointer to a live value.
    unsafe {
        for (resource, limit) in
            [(libc::RLIMIT_DATA, reserved), (libc::RLIMIT_FSIZE, MAX_FILE_BYTES), (libc::RLIMIT_CORE, 0)]
        {
            // It fails only if the limit is lower already.
            libc::setrlimit(resource, &libc::rlimit { rlim_cur: limit, rlim_max: limit });
        }
        if libc::setsid() < 0 { Err(std::io::Error::last_os_error()) } else { Ok(()) }
    }
}
