//! Limits and confines itself, and becomes a shell command.
//!
//! That takes two forks, and a fork of a process that holds a model costs far more than most commands do. So this is a
//! small program of its own. It is compiled alone, without crates, and its constants are the same on x86-64 and ARM.
//!
//! Its arguments are the command, the limits on memory and on a file's size, and to be confined also the limit on
//! threads, two folders to write in, and a seccomp filter in hexadecimal. Its standard input is then a Landlock ruleset.
//! Its standard error says why it failed, and is closed once the command starts.

use std::error::Error;
use std::ffi::{CStr, CString, c_char, c_int, c_long, c_ulong, c_void};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio, exit};
use std::ptr::null;

unsafe extern "C" {
    safe fn setsid() -> c_int;
    safe fn unshare(flags: c_int) -> c_int;
    safe fn geteuid() -> u32;
    safe fn getegid() -> u32;
    safe fn setrlimit(resource: c_int, limits: &[u64; 2]) -> c_int;
    safe fn waitpid(pid: c_int, status: &mut c_int, options: c_int) -> c_int;
    fn fork() -> c_int;
    fn mount(
        source: *const c_char,
        target: *const c_char,
        kind: *const c_char,
        flags: c_ulong,
        data: *const c_void,
    ) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
}

const RLIMIT_FSIZE: c_int = 1;
const RLIMIT_DATA: c_int = 2;
const RLIMIT_CORE: c_int = 4;
const RLIMIT_NPROC: c_int = 6;
/// Of mounts, IPC, users, processes and the network.
const NEW_NAMESPACES: c_int = 0x2_0000 | 0x800_0000 | 0x1000_0000 | 0x2000_0000 | 0x4000_0000;
const MS_RDONLY: c_ulong = 1;
const MS_NOSUID: c_ulong = 2;
const MS_NODEV: c_ulong = 4;
const MS_NOEXEC: c_ulong = 8;
const MS_BIND: c_ulong = 0x1000;
const MS_REC: c_ulong = 0x4000;
const MS_PRIVATE: c_ulong = 0x4_0000;
const PR_SET_PDEATHSIG: c_int = 1;
const PR_SET_SECCOMP: c_int = 22;
const PR_SET_NO_NEW_PRIVS: c_int = 38;
const SYS_CLOSE_RANGE: c_long = 436;
const SYS_MOUNT_SETATTR: c_long = 442;
const SYS_LANDLOCK_ADD_RULE: c_long = 445;
const SYS_LANDLOCK_RESTRICT_SELF: c_long = 446;
/// Landlock's rights: to read files and folders, all that its first version has, and all that its third has.
const READ: u64 = 0b1100;
const ALL_AT_FIRST: u64 = (1 << 13) - 1;
const ALL: u64 = (1 << 15) - 1;
/// Who the command is in its namespace. Anyone but root loses all capabilities when a program starts.
const INNER_ID: u32 = 1000;
const FAILED: i32 = 125;

fn main() {
    let Ok(mut faults) = io::stderr().as_fd().try_clone_to_owned().map(File::from) else { exit(FAILED) };
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let Err(error) = launch(&arguments);
    let _ = write!(faults, "{error}");
    exit(FAILED);
}

fn launch(arguments: &[String]) -> Result<std::convert::Infallible, Box<dyn Error>> {
    let [script, memory, file_bytes, confinement @ ..] = arguments else { return Err("too few arguments".into()) };
    for (resource, limit) in [(RLIMIT_DATA, memory.parse()?), (RLIMIT_FSIZE, file_bytes.parse()?), (RLIMIT_CORE, 0)] {
        // It fails only if the limit is lower already.
        setrlimit(resource, &[limit; 2]);
    }
    check(setsid())?;
    if let [threads, folder, home, filter] = confinement {
        let ruleset = io::stdin().as_fd().try_clone_to_owned()?;
        enter_namespaces(&ruleset, [folder, home])?;
        setrlimit(RLIMIT_NPROC, &[threads.parse()?; 2]);
        restrict(&ruleset, filter)?;
    }
    Err(Command::new("/bin/sh").args(["-c", script]).stdin(Stdio::null()).stderr(io::stdout()).exec().into())
}

fn check(result: impl Into<i64>) -> io::Result<i32> {
    match result.into() {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// Returns in a grandchild, in the first of `writable`. This process and its child stay behind to wait for it.
fn enter_namespaces(ruleset: &OwnedFd, writable: [&String; 2]) -> io::Result<()> {
    let [user, group] = [geteuid(), getegid()].map(|id| format!("{INNER_ID} {id} 1"));
    check(unshare(NEW_NAMESPACES))?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", user)?;
    fs::write("/proc/self/gid_map", group)?;
    attach(c"none", c"/", MS_REC | MS_PRIVATE, c"")?;
    let folders = [CString::new(&**writable[0])?, CString::new(&**writable[1])?];
    folders.iter().try_for_each(|folder| attach(folder, folder, MS_BIND, c""))?;
    set_read_only(c"/", true)?;
    folders.iter().try_for_each(|folder| set_read_only(folder, false))?;
    std::env::set_current_dir(writable[0])?;
    // Python's multiprocessing keeps its locks there.
    if !writable[0].starts_with("/dev/shm") && attach(c"tmpfs", c"/dev/shm", MS_NODEV, c"size=64m").is_ok() {
        allow(ruleset, "/dev/shm", ALL).or_else(|_| allow(ruleset, "/dev/shm", ALL_AT_FIRST))?;
    }
    fork_and_wait()?;
    // Containers often forbid a new /proc. Then there is none, since the host's shows other processes.
    if attach(c"proc", c"/proc", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, c"").is_ok() {
        allow(ruleset, "/proc", READ)?;
    }
    fork_and_wait()
}

/// Mounts a folder, or a new file system of the kind that `source` names.
fn attach(source: &CStr, target: &CStr, flags: c_ulong, options: &CStr) -> io::Result<()> {
    let options = if options.is_empty() { null() } else { options.as_ptr().cast() };
    // SAFETY: the pointers are null or to C strings.
    check(unsafe { mount(source.as_ptr(), target.as_ptr(), source.as_ptr(), flags, options) }).map(drop)
}

/// Changes a mount and all below it.
fn set_read_only(path: &CStr, read_only: bool) -> io::Result<()> {
    const AT_FDCWD: c_long = -100;
    const AT_RECURSIVE: c_long = 0x8000;
    // `struct mount_attr`: the flags to set, those to clear, and two fields that stay zero.
    let change = [u64::from(read_only), u64::from(!read_only), 0, 0];
    // SAFETY: the pointers are to a C string and to a live value of the given size.
    check(unsafe { syscall(SYS_MOUNT_SETATTR, AT_FDCWD, path.as_ptr(), AT_RECURSIVE, &change, size_of_val(&change)) })
        .map(drop)
}

fn allow(ruleset: &OwnedFd, folder: &str, rights: u64) -> io::Result<()> {
    /// `struct landlock_path_beneath_attr`: the rights, and the folder.
    #[repr(C, packed)]
    struct Rule(u64, i32);
    const PATH_BENEATH: c_int = 1;
    let folder = File::open(folder)?;
    let rule = Rule(rights, folder.as_raw_fd());
    // SAFETY: the pointer is to a live rule.
    check(unsafe { syscall(SYS_LANDLOCK_ADD_RULE, ruleset.as_raw_fd(), PATH_BENEATH, &rule, 0) }).map(drop)
}

/// Returns in the child. The parent reaps whatever ends, and exits as the child does or when its own parent dies.
fn fork_and_wait() -> io::Result<()> {
    const SIGKILL: c_ulong = 9;
    // SAFETY: this process has one thread, and the parent never again uses the files that it closes.
    let child = unsafe {
        check(prctl(PR_SET_PDEATHSIG, SIGKILL))?;
        let child = check(fork())?;
        if child == 0 {
            return Ok(());
        }
        syscall(SYS_CLOSE_RANGE, 2, u32::MAX, 0);
        child
    };
    let mut status = 0;
    loop {
        match check(waitpid(-1, &mut status, 0)) {
            Ok(ended) if ended != child => {}
            Ok(_) => {
                let status = ExitStatus::from_raw(status);
                exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)));
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(_) => exit(FAILED),
        }
    }
}

/// The filter has 16 digits for each instruction.
fn restrict(ruleset: &OwnedFd, filter: &str) -> Result<(), Box<dyn Error>> {
    /// `struct sock_fprog`.
    #[repr(C)]
    struct Program(u16, *const u64);
    const CLOSE_ON_EXEC: c_int = 4;
    const FILTER_MODE: c_ulong = 2;
    let instructions = (0..filter.len()).step_by(16).map(|at| u64::from_str_radix(&filter[at..at + 16], 16));
    let instructions = instructions.collect::<Result<Vec<_>, _>>()?;
    let [no, yes]: [c_ulong; 2] = [0, 1];
    // SAFETY: plain system calls, and the one pointer is to a live program.
    unsafe {
        check(syscall(SYS_CLOSE_RANGE, 3, u32::MAX, CLOSE_ON_EXEC))?;
        check(prctl(PR_SET_NO_NEW_PRIVS, yes, no, no, no))?;
        check(syscall(SYS_LANDLOCK_RESTRICT_SELF, ruleset.as_raw_fd(), 0))?;
        check(prctl(PR_SET_SECCOMP, FILTER_MODE, &Program(instructions.len().try_into()?, instructions.as_ptr())))?;
    }
    Ok(())
}
