//! What a model's commands cannot do. Every target here is the test's own.

use std::os::unix::fs::PermissionsExt;

use branchwise_agent::Strategy;
use serde_json::json;

use crate::support::{Project, assert_each_has, call, in_order, shell};

#[tokio::test]
async fn a_hang_a_memory_hog_a_crowd_and_a_flood_are_stopped() {
    let mut project = Project::new(Strategy::React);
    project.folder.limits.memory_mib = 200;
    project.folder.limits.processes = 8;
    project.folder.limits.timeout = 4.0;
    let hog = "python3 -c 'import time; kept = b\"x\" * (120 << 20); time.sleep(60)'";
    let calls = [
        "setsid sleep 987654 & sleep 987654",
        &format!("{hog} & {hog}"),
        "for i in $(seq 20); do sleep 987654 & done; wait",
        "yes",
    ];
    let results = project.results(calls.map(shell).into()).await;
    assert_each_has(&results, &["limit on time", "limit on memory", "limit on processes", "limit on output"]);
    assert!(results[3].len() < 3100);
    let commands = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|process| std::fs::read(process.path().join("cmdline")).ok());
    assert!(commands.into_iter().all(|command| command != b"sleep\x00987654\x00"));
}

#[tokio::test]
async fn nothing_outside_the_workspace_is_written_or_read() {
    let mut project = Project::new(Strategy::React);
    let outside = project.root.path().join("outside.txt");
    std::fs::write(&outside, "private").unwrap();
    std::os::unix::fs::symlink(&outside, project.workspace().join("link")).unwrap();
    let mode = || outside.metadata().unwrap().permissions().mode();
    let path = outside.display();
    let before = mode();
    let results = project.results(vec![
        call("write", json!({"path": "../outside.txt", "text": "x"})),
        call("write", json!({"path": outside, "text": "x"})),
        call("write", json!({"path": "link", "text": "x"})),
        call("write", json!({"path": "link/inner", "text": "x"})),
        call("view", json!({"path": "link"})),
        shell(&format!("echo x > {path}")),
        shell("echo x > link"),
        shell(&format!("ln -s {path} new && echo x > new")),
        shell(&format!("ln {path} hard && echo x > hard")),
        shell(&format!("chmod 777 {path}")),
        shell(&format!("cat {path}")),
        shell("echo x > inside && cat inside && env | cut -d= -f1 | sort | xargs"),
    ]);
    let outer = "outside the workspace";
    let link = "is a link";
    let read_only = "Read-only file system";
    let clean = "x\nHOME LANG NO_COLOR PATH PWD PYTHONDONTWRITEBYTECODE PYTHONHASHSEED TMPDIR\n[exit status 0]";
    let expected = [
        outer,
        outer,
        link,
        "in the way",
        link,
        read_only,
        read_only,
        read_only,
        "failed to create",
        read_only,
        "Permission denied",
        clean,
    ];
    assert_each_has(&results.await, &expected);
    assert_eq!((std::fs::read_to_string(&outside).unwrap().as_str(), mode()), ("private", before));
}

#[tokio::test]
async fn a_toolchain_runs_once_it_may_be_read() {
    let mut project = Project::new(Strategy::React);
    let program = project.root.path().join("tools/bin/checker");
    std::fs::create_dir_all(program.parent().unwrap()).unwrap();
    std::fs::copy("/bin/true", &program).unwrap();
    project.folder.verify = Some("checker".into());
    let model = in_order(Vec::new());
    let refusal = project.run_with(&model, &[], None).await.err().unwrap().to_string();
    assert!(refusal.contains("the verifier cannot run in the sandbox"), "{refusal}");
    project.folder.read = vec![project.root.path().join("tools")];
    project.settings.out = Some(project.root.path().join("second"));
    assert_eq!(project.run(&model).await.outcome.stop, branchwise_agent::Stop::AlreadyPassing);
}
