//! The kernel's part of the sandbox. It is prepared here, and the launcher enters it.
//!
//! - Landlock allows reading and writing only below given paths.
//! - Landlock does not cover a file's mode, owner or times, so in a mount namespace all else is read-only as well.
//! - A network namespace has no interface. Sockets with a path are not in it, so a seccomp filter refuses sockets.
//! - A PID namespace hides other processes, and ends with its first one, which is ours.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

use crate::limits::Limits;

const MAX_FILE_BYTES: u64 = 1 << 30;
/// The kernel's own limit counts threads too, and is only a backstop for the watch on processes.
const THREADS_PER_PROCESS: u64 = 32;

/// The program of `launcher/main.rs`, as a file in memory. A temporary folder may forbid running programs.
static LAUNCHER: LazyLock<io::Result<File>> = LazyLock::new(|| {
    // SAFETY: the pointer is to a C string, and nothing else owns the new file.
    let mut file = unsafe {
        match libc::memfd_create(c"branchwise-launcher".as_ptr(), libc::MFD_CLOEXEC) {
            ..0 => return Err(io::Error::last_os_error()),
            number => File::from_raw_fd(number),
        }
    };
    file.write_all(include_bytes!(concat!(env!("OUT_DIR"), "/launcher"))).map(|()| file)
});

/// A command that runs a shell's script, with the limits that the kernel keeps for each process.
pub(super) fn limited(script: &str, limits: Limits) -> Result<Command, Box<dyn Error>> {
    let launcher = LAUNCHER.as_ref().map_err(ToString::to_string)?;
    // Programs reserve more than they use, so this is only a backstop for the watch on what is really used.
    let reserved = limits.memory_mib.saturating_mul(4 << 20);
    let mut command = Command::new(format!("/proc/self/fd/{}", launcher.as_raw_fd()));
    command.args([script, &reserved.to_string(), &MAX_FILE_BYTES.to_string()]).stdin(Stdio::null());
    Ok(command)
}

/// Confines such a command. It starts in the first of `writable`.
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
    command.stdin(Option::<OwnedFd>::from(ruleset).ok_or("the kernel has no Landlock")?);
    if !Path::new("/proc/thread-self/children").exists() {
        return Err("the kernel does not list a process's children".into());
    }
    let threads = THREADS_PER_PROCESS.saturating_mul(limits.processes as u64 + 2);
    let spelt = |sock_filter { code, jt, jf, k }| format!("{k:08x}{jf:02x}{jt:02x}{code:04x}");
    command.arg(threads.to_string()).args(writable).arg(filter()?.into_iter().map(spelt).collect::<String>());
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
