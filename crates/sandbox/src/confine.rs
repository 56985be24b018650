//! The kernel's part of the sandbox.
//!
//! - Landlock allows reading and writing only below given paths.
//! - Landlock does not cover a file's mode, owner or times, so in a mount namespace all else is read-only as well.
//! - A network namespace has no interface. Sockets with a path are not in it, so a seccomp filter refuses sockets.
//! - A PID namespace hides other processes, and ends with its first one, which is ours.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::null;

use landlock::{ABI, Access, AccessFs, BitFlags, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::limits::Limits;

/// Who the command is in its namespace. Anyone but root loses all capabilities when a program starts.
const INNER_ID: u32 = 1000;
/// The kernel's own limit counts threads too, and is only a backstop for the watch on processes.
const THREADS_PER_PROCESS: u64 = 32;

/// Everything is prepared here, since a forked child of a process with threads may do little but system calls.
struct Confinement {
    ruleset: OwnedFd,
    filter: BpfProgram,
    writable: [CString; 2],
    id_maps: [String; 2],
    threads: u64,
}

/// The command starts in the first of `writable`.
pub(super) fn confine(
    command: &mut Command,
    readable: &[PathBuf],
    writable: [&Path; 2],
    limits: Limits,
) -> Result<(), Box<dyn Error>> {
    let read = AccessFs::from_read(ABI::V3);
    let all = AccessFs::from_all(ABI::V3);
    let ruleset = Ruleset::default().handle_access(all)?.create()?.add_rules(path_beneath_rules(readable, read))?;
    let ruleset = ruleset.add_rules(path_beneath_rules(writable.into_iter().chain([Path::new("/dev/null")]), all))?;
    let c_path = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let confinement = Confinement {
        ruleset: Option::<OwnedFd>::from(ruleset).ok_or("the kernel has no Landlock")?,
        filter: filter()?,
        writable: [c_path(writable[0])?, c_path(writable[1])?],
        // SAFETY: these calls have no requirements.
        id_maps: unsafe { [libc::geteuid(), libc::getegid()] }.map(|id| format!("{INNER_ID} {id} 1")),
        threads: THREADS_PER_PROCESS.saturating_mul(limits.processes as u64 + 2),
    };
    if !Path::new("/proc/thread-self/children").exists() {
        return Err("the kernel does not list a process's children".into());
    }
    // SAFETY: `enter` only makes system calls, and runs in the forked child.
    unsafe { command.pre_exec(move || confinement.enter()) };
    Ok(())
}

fn filter() -> Result<BpfProgram, Box<dyn Error>> {
    /// The x32 interface has the same calls under other numbers.
    const X32: i64 = 0x4000_0000;
    // System V's shared memory would outlast its mapping, where no limit sees it.
    let refused = [
        libc::SYS_socket,
        libc::SYS_io_uring_setup,
        libc::SYS_keyctl,
        libc::SYS_add_key,
        libc::SYS_request_key,
        libc::SYS_shmget,
    ];
    let mut rules: BTreeMap<_, _> = refused.into_iter().map(|call| (call, Vec::new())).collect();
    // A pair of streams is only a pipe, but a datagram socket can send to any path.
    let of_kind = |kind: i32| {
        SeccompRule::new(vec![SeccompCondition::new(
            1,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::MaskedEq(0xF),
            kind as u64,
        )?])
    };
    rules.insert(libc::SYS_socketpair, vec![of_kind(libc::SOCK_DGRAM)?, of_kind(libc::SOCK_RAW)?]);
    rules.extend(rules.clone().into_iter().map(|(call, rules)| (call | X32, rules)));
    let denied = SeccompAction::Errno(libc::EACCES as u32);
    Ok(SeccompFilter::new(rules, SeccompAction::Allow, denied, std::env::consts::ARCH.try_into()?)?.try_into()?)
}

fn check(result: impl Into<i64>) -> io::Result<i32> {
    Some(result.into()).filter(|&result| result >= 0).map(|result| result as i32).ok_or_else(io::Error::last_os_error)
}

impl Confinement {
    /// Returns in a grandchild, which becomes the command. This process and its child stay behind to wait for it.
    fn enter(&self) -> io::Result<()> {
        let spaces =
            libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWNET | libc::CLONE_NEWIPC;
        // SAFETY: plain system calls, whose pointers are null or to live values of the types that they take.
        unsafe {
            check(libc::unshare(spaces))?;
            write(c"/proc/self/setgroups", "deny")?;
            write(c"/proc/self/uid_map", &self.id_maps[0])?;
            write(c"/proc/self/gid_map", &self.id_maps[1])?;
            check(libc::mount(null(), c"/".as_ptr(), null(), libc::MS_REC | libc::MS_PRIVATE, null()))?;
            for path in &self.writable {
                check(libc::mount(path.as_ptr(), path.as_ptr(), null(), libc::MS_BIND, null()))?;
            }
            set_read_only(c"/", true)?;
            self.writable.iter().try_for_each(|path| set_read_only(path, false))?;
            check(libc::chdir(self.writable[0].as_ptr()))?;
            // Python's multiprocessing keeps its locks there.
            let shared = c"/dev/shm";
            let size = c"size=64m".as_ptr().cast();
            if !self.writable[0].as_bytes().starts_with(shared.to_bytes())
                && libc::mount(c"tmpfs".as_ptr(), shared.as_ptr(), c"tmpfs".as_ptr(), libc::MS_NODEV, size) == 0
            {
                self.allow(shared, AccessFs::from_all(ABI::V3))
                    .or_else(|_| self.allow(shared, AccessFs::from_all(ABI::V1)))?;
            }

            fork_and_wait()?;
            // Containers often forbid a new /proc. Then there is none, since the host's shows other processes.
            let flags = libc::MS_RDONLY | libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC;
            if libc::mount(c"proc".as_ptr(), c"/proc".as_ptr(), c"proc".as_ptr(), flags, null()) == 0 {
                self.allow(c"/proc", AccessFs::ReadFile | AccessFs::ReadDir)?;
            }
            fork_and_wait()?;

            libc::setrlimit(libc::RLIMIT_NPROC, &libc::rlimit { rlim_cur: self.threads, rlim_max: self.threads });
            check(libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
            check(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))?;
            check(libc::syscall(libc::SYS_landlock_restrict_self, self.ruleset.as_raw_fd(), 0))?;
        }
        seccompiler::apply_filter(&self.filter).map_err(|_| io::Error::last_os_error())
    }

    fn allow(&self, path: &CStr, rights: BitFlags<AccessFs>) -> io::Result<()> {
        /// `struct landlock_path_beneath_attr`: the rights, and the folder.
        #[repr(C, packed)]
        struct Rule(u64, i32);
        const PATH_BENEATH: i32 = 1;
        // SAFETY: plain system calls, with pointers to a C string and to a live rule.
        unsafe {
            let rule = Rule(rights.bits(), check(libc::open(path.as_ptr(), libc::O_PATH))?);
            check(libc::syscall(libc::SYS_landlock_add_rule, self.ruleset.as_raw_fd(), PATH_BENEATH, &rule, 0))
                .map(drop)
        }
    }
}

fn write(path: &CStr, text: &str) -> io::Result<()> {
    // SAFETY: the pointers are to a C string and to `text.len()` bytes, and the file is ours alone.
    unsafe {
        let file = OwnedFd::from_raw_fd(check(libc::open(path.as_ptr(), libc::O_WRONLY))?);
        check(libc::write(file.as_raw_fd(), text.as_ptr().cast(), text.len()) as i64).map(drop)
    }
}

/// Changes a mount and all below it.
fn set_read_only(path: &CStr, read_only: bool) -> io::Result<()> {
    // `struct mount_attr`: the flags to set, those to clear, and two fields that stay zero.
    let change = [u64::from(read_only), u64::from(!read_only), 0, 0].map(|chosen| chosen * libc::MOUNT_ATTR_RDONLY);
    // SAFETY: the pointers are to a C string and to a live value of the given size.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            libc::AT_RECURSIVE,
            &change,
            size_of_val(&change),
        )
    })
    .map(drop)
}

/// Returns in the child. The parent reaps whatever ends, and exits as the child does or when its own parent dies.
fn fork_and_wait() -> io::Result<()> {
    // SAFETY: plain system calls. The raw `clone` is a fork that runs no library's handlers.
    unsafe {
        check(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))?;
        let child = check(libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0))?;
        if child == 0 {
            return Ok(());
        }
        // Among them are the locks of run folders, and the pipe on which `spawn` waits.
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
        let mut status = 0;
        loop {
            match check(libc::waitpid(-1, &mut status, 0)) {
                Ok(ended) if ended != child => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(_) if libc::WIFEXITED(status) => libc::_exit(libc::WEXITSTATUS(status)),
                Ok(_) => libc::_exit(128 + libc::WTERMSIG(status)),
                Err(_) => libc::_exit(125),
            }
        }
    }
}
