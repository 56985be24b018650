//! Follows a command: collects its output, holds it to its limits, and ends all its processes.

use std::io::{PipeReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::time::{Duration, Instant};

use crate::limits::{Ending, Limits};
use crate::written::Written;

const INTERVAL: Duration = Duration::from_millis(10);

/// `helpers` are the processes at the top of the tree that are ours, and do not count.
pub(super) fn watch(
    mut child: Child,
    mut pipe: PipeReader,
    helpers: usize,
    limits: Limits,
    written: &Written,
    cancelled: impl Fn() -> bool,
) -> std::io::Result<(Ending, Vec<u8>)> {
    let started = Instant::now();
    let mut counted = Instant::now();
    let mut output = Vec::new();
    let mut weigh_at = Instant::now();
    let has_written_too_much = |processes: &[u32]| written.bytes(processes) >> 20 > limits.files_mib;
    let ending = loop {
        if !read_some(&mut pipe, &mut output, INTERVAL) {
            std::thread::sleep(Duration::from_millis(1));
        }
        if output.len() > limits.output_bytes {
            break Ending::Limit("output");
        } else if let Some(status) = child.try_wait()? {
            break Ending::Exited(status.code().unwrap_or(128 + status.signal().unwrap_or(0)));
        } else if started.elapsed().as_secs_f64() >= limits.timeout || cancelled() {
            break Ending::Limit("time");
        } else if counted.elapsed() >= INTERVAL {
            counted = Instant::now();
            let processes = family(child.id(), limits.processes.saturating_add(helpers));
            if processes.len().saturating_sub(helpers) > limits.processes {
                break Ending::Limit("processes");
            } else if processes.iter().copied().skip(helpers).filter_map(own_kib).sum::<u64>() >> 10 > limits.memory_mib
            {
                break Ending::Limit("memory");
            } else if counted >= weigh_at {
                if has_written_too_much(&processes) {
                    break Ending::Limit("files");
                }
                // In a large folder this takes a while, and gets a tenth of the time.
                weigh_at = counted + 10 * counted.elapsed();
            }
        }
    };
    let alive = || family(child.id(), if helpers > 0 { 1 } else { 4096 }).into_iter().map(|pid| pid as i32);
    let targets: Vec<_> = match (ending, helpers) {
        (Ending::Exited(_), 0) => vec![-(child.id() as i32)],
        (Ending::Exited(_), _) => Vec::new(),
        (_, 0) => alive().chain([-(child.id() as i32)]).collect(),
        // The kernel ends a PID namespace with its first process, and our child exits once all of it is gone.
        _ => alive().take(2).next_back().into_iter().collect(),
    };
    for target in targets {
        // SAFETY: a plain system call, for this command's own processes and their group.
        unsafe { libc::kill(target, libc::SIGKILL) };
    }
    child.wait()?;
    while output.len() <= limits.output_bytes && read_some(&mut pipe, &mut output, Duration::ZERO) {}
    let ending = match ending {
        _ if output.len() > limits.output_bytes => Ending::Limit("output"),
        Ending::Exited(_) if has_written_too_much(&[]) => Ending::Limit("files"),
        ending => ending,
    };
    output.truncate(limits.output_bytes);
    Ok((ending, output))
}

/// False if nothing came in time, or the pipe is closed.
fn read_some(pipe: &mut PipeReader, output: &mut Vec<u8>, patience: Duration) -> bool {
    let mut wanted = libc::pollfd { fd: pipe.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let mut buffer = [0; 1 << 16];
    // SAFETY: the pointer is to one live `pollfd`.
    let is_ready = unsafe { libc::poll(&mut wanted, 1, patience.as_millis() as i32) } > 0;
    let count = if is_ready { pipe.read(&mut buffer).unwrap_or(0) } else { 0 };
    output.extend(&buffer[..count]);
    count > 0
}

/// A process and its descendants, level by level, until there are more than `enough`.
fn family(root: u32, enough: usize) -> Vec<u32> {
    let mut found = vec![root];
    let mut next = 0;
    while let Some(pid) = found.get(next)
        && found.len() <= enough
    {
        for thread in std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            let children = std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            found.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
        }
        next += 1;
    }
    found
}

/// The memory of a process that no file backs.
fn own_kib(pid: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let lines =
        status.lines().filter(|line| ["RssAnon:", "RssShmem:", "VmSwap:"].iter().any(|name| line.starts_with(name)));
    lines.map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).sum()
}
