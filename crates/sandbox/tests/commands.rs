//! Real commands in the sandbox. Every file and listener that they aim at is the test's own.

use std::path::PathBuf;
use std::time::Duration;

use branchwise_sandbox::{Ending, Execution, Limits, Sandbox, Scratch};

async fn run(command: &str, limits: Limits) -> Execution {
    Sandbox::new(&[], false).await.unwrap().run_files(command, &[], limits).await.unwrap()
}

fn limits(change: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = Limits::default();
    change(&mut limits);
    limits
}

fn is_running(command_line: &[u8]) -> bool {
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    processes.filter_map(|process| std::fs::read(process.path().join("cmdline")).ok()).any(|line| line == command_line)
}

#[tokio::test]
async fn both_streams_and_the_status_come_back_without_the_folders_name() {
    let execution = run("echo out; echo error >&2; echo $PWD/a; exit 3", Limits::default()).await;
    assert_eq!(execution.to_string(), "out\nerror\n./a\n[exit status 3]");
}

#[tokio::test]
async fn each_limit_ends_a_command_by_its_name() {
    let hog = "python3 -c 'import time; kept = b\"x\" * (120 << 20); time.sleep(60)'";
    for (name, command, limits) in [
        ("time", "sleep 60", limits(|limits| limits.timeout = 0.2)),
        ("memory", hog, limits(|limits| limits.memory_mib = 64)),
        ("processes", "for i in $(seq 20); do sleep 60 & done; wait", limits(|limits| limits.processes = 8)),
        ("output", "yes", limits(|limits| limits.output_bytes = 1000)),
        ("files", "head -c 5000000 /dev/zero > big", limits(|limits| limits.files_mib = 1)),
    ] {
        let execution = run(command, limits).await;
        assert_eq!(execution.ending, Ending::Limit(name), "{execution}");
        assert!(execution.output.len() <= limits.output_bytes);
    }
}

#[tokio::test]
async fn nothing_outlives_a_command_that_ends_or_is_dropped() {
    run("setsid sleep 876541 & sleep 0.1", Limits::default()).await;
    assert!(!is_running(b"sleep\x00876541\x00"));

    let waiting = tokio::spawn(run("sleep 876542", Limits::default()));
    let until_running_is = async |wanted: bool| {
        while is_running(b"sleep\x00876542\x00") != wanted {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), until_running_is(true)).await.unwrap();
    waiting.abort();
    tokio::time::timeout(Duration::from_secs(30), until_running_is(false)).await.unwrap();
}

#[tokio::test]
async fn a_folder_that_may_be_read_cannot_be_written() {
    let outside = tempfile::tempdir().unwrap();
    let file = outside.path().join("note.txt");
    std::fs::write(&file, "private").unwrap();
    let command = format!("cat {0}; echo changed > {0}", file.display());
    for readable in [vec![], vec![outside.path().to_owned()]] {
        let sandbox = Sandbox::new(&readable, false).await.unwrap();
        let execution = sandbox.run_files(&command, &[], Limits::default()).await.unwrap();
        assert_eq!(execution.output.contains("private"), !readable.is_empty(), "{execution}");
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "private");
    }
}

#[tokio::test]
async fn the_tests_own_listeners_are_reached_only_when_unconfined() {
    let folder = tempfile::tempdir().unwrap();
    let (stream, datagrams) = (folder.path().join("stream"), folder.path().join("datagrams"));
    let tcp = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let _listeners =
        (std::os::unix::net::UnixListener::bind(&stream), std::os::unix::net::UnixDatagram::bind(&datagrams));
    for unconfined in [false, true] {
        let sandbox = Sandbox::new(&[], unconfined).await.unwrap();
        for attempt in [
            format!("socket().connect(('127.0.0.1', {}))", tcp.local_addr().unwrap().port()),
            format!("socket(AF_UNIX).connect({stream:?})"),
            format!("socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', {datagrams:?})"),
        ] {
            let program = format!("from socket import *\n{attempt}");
            let execution =
                sandbox.run_files("python3 try.py", &[("try.py", &program)], Limits::default()).await.unwrap();
            assert_eq!(
                (execution.ending == Ending::Exited(0), execution.output.contains("PermissionError")),
                (unconfined, !unconfined),
                "{execution}"
            );
        }
    }
}

#[test]
fn a_scratch_folder_goes_with_its_owner() {
    let scratch = Scratch::new().unwrap();
    let path = PathBuf::from(scratch.path());
    std::fs::create_dir_all(path.join("deep/deeper")).unwrap();
    drop(scratch);
    assert!(!path.exists());
}

#[test]
fn the_default_limits_keep_the_id_that_stored_journals_have() {
    assert_eq!(Limits::default().id(), "60 2048 64 4194304");
    assert_ne!(limits(|limits| limits.files_mib = 1).id(), Limits::default().id());
}
