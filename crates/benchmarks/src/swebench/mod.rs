//! SWE-bench (Jimenez et al. 2024): resolve an issue in a repository. The agent has the files at the instance's commit and
//! a Python environment, and no verifier. Its two lists of tests are run afterwards.

mod testing;

use std::any::Any;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_agent::{self as agent, AgentSettings, Environment, Goals, Reference, State, ToolCall};
use branchwise_input::at;
use branchwise_sandbox::{Ending, Limits, Scratch};
use branchwise_task::{Error, Graded, Record, Result, Table, Task, locate, task_keys};
use branchwise_workspace::{Folder, FolderSettings};
use serde::Deserialize;
use serde_json::{Value, json};

use self::testing::{Runner, has_passed, quoted};
use crate::rows::named_rows;

const FIELDS: &[&str] =
    &["instance_id", "repo", "base_commit", "problem_statement", "test_patch", "fail_to_pass", "pass_to_pass"];
/// Beside the agent's files while they are graded.
const TESTS_PATCH: &str = ".hidden-tests.diff";

/// The keys of `[task]`. The paths may have `{owner}`, `{name}`, `{version}` and `{instance_id}` in them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    problems: String,
    /// A clone that has the instance's commit.
    repository: String,
    /// A virtual or conda environment with what the repository needs.
    python: String,
    /// Only the instances with these names.
    instances: Option<Vec<String>>,
    /// The seconds that the hidden tests may take.
    timeout: Option<f64>,
    #[serde(default)]
    read: Vec<String>,
    #[serde(default)]
    unconfined: bool,
}

struct Instance {
    record: Record,
    clone: PathBuf,
    python: PathBuf,
    /// Those that must come to pass, and then those that must go on passing.
    tests: [Vec<String>; 2],
}

impl Instance {
    fn field(&self, name: &str) -> &str {
        self.record.get(name).unwrap_or_default()
    }
}

struct Instances {
    all: Vec<Instance>,
    read: Vec<PathBuf>,
    unconfined: bool,
    grading: Limits,
}

pub(crate) fn load(options: &Table, base: &Path) -> Result<Task> {
    let Options { problems, repository, python, instances, timeout, read, unconfined } = task_keys(options)?;
    let mut rows = named_rows(base, &problems, FIELDS, &["instance_id"])?;
    if let Some(unknown) = instances.iter().flatten().find(|name| rows.iter().all(|row| row.0 != **name)) {
        return Err(Error::of_key("instances", format!("{problems} has no `{unknown}`")));
    }
    rows.retain(|row| instances.as_ref().is_none_or(|wanted| wanted.contains(&row.0)));
    let instance = |(id, record): (String, Record)| {
        let (owner, name) = record.get("repo").and_then(|repo| repo.split_once('/')).unwrap_or_default();
        let values = [
            ("owner", owner),
            ("name", name),
            ("version", record.get("version").unwrap_or_default()),
            ("instance_id", &id),
        ];
        let [clone, python] =
            [&repository, &python].map(|path| locate(base, &branchwise_task::template::fill(path, &values)));
        if !record.get("base_commit").is_some_and(|commit| commit.chars().all(|c| c.is_ascii_hexdigit())) {
            return Err(record.error("`base_commit` must be a commit's hash").into());
        }
        // The published files have each list as JSON within a text.
        let list = |field: &str| match record.value(field) {
            Some(Value::String(text)) => {
                serde_json::from_str(text).map_err(|_| record.error(format!("`{field}` is no list of tests")))
            }
            _ => Ok(record.items(field)),
        };
        let tests = [list("fail_to_pass")?, list("pass_to_pass")?];
        Ok(Instance { record, clone, python, tests })
    };
    let mut grading = Limits::default();
    grading.timeout = timeout.unwrap_or(1800.0);
    grading.memory_mib = 8192;
    grading.output_bytes = 64 << 20;
    let all = rows.into_iter().map(instance).collect::<Result<_>>()?;
    let read = read.iter().map(|path| locate(base, path)).collect();
    Ok(agent::task(Arc::new(Instances { all, read, unconfined, grading })))
}

/// The files of a commit, without the history, which has the fix in it. The clone itself is only read.
fn export(clone: &Path, commit: &str) -> Result<Scratch> {
    let folder = Scratch::new()?;
    let run = |git: &mut Command| {
        let started = {
            let _alone = branchwise_sandbox::FORKING.lock();
            git.stderr(std::process::Stdio::piped()).spawn()
        };
        let done = started.and_then(std::process::Child::wait_with_output).map_err(at("cannot run git"))?;
        let cause = String::from_utf8_lossy(&done.stderr);
        let message = format!("cannot take the commit {commit} from {}: {}", clone.display(), cause.trim());
        done.status.success().then_some(()).ok_or(Error::Input(message))
    };
    // Its own index says which files are tracked, so that the agent gets those that a rule ignores too.
    run(Command::new("git").args(["init", "--quiet"]).arg(folder.path()))?;
    let mut git = Command::new("git");
    git.arg("-C").arg(clone).arg("--work-tree").arg(folder.path()).args(["read-tree", "--reset", "-u", commit]);
    run(git.env("GIT_INDEX_FILE", folder.path().join(".git/index")))?;
    Ok(folder)
}

/// The files that a diff leaves behind.
fn files_of(diff: &str) -> Vec<String> {
    diff.lines().filter_map(|line| line.strip_prefix("+++ b/")).map(|path| path.trim().into()).collect()
}

fn folder_of(environment: &dyn Environment) -> &Folder {
    (environment as &dyn Any).downcast_ref().expect("this task's environments are folders")
}

#[async_trait]
impl Goals for Instances {
    fn names(&self) -> Vec<String> {
        self.all.iter().map(|instance| instance.field("instance_id").into()).collect()
    }

    fn goal(&self, index: usize) -> String {
        format!("Resolve this issue by changing the code.\n\n{}", self.all[index].field("problem_statement").trim())
    }

    async fn environment(&self, index: usize) -> agent::Result<Arc<dyn Environment>> {
        let instance = &self.all[index];
        if !instance.python.join("bin/python").exists() {
            return Err(Error::of_key("python", format!("{} has no bin/python", instance.python.display())).into());
        }
        let files = export(&instance.clone, instance.field("base_commit"))?;
        let mut settings = FolderSettings::new(files.path());
        settings.read = [std::slice::from_ref(&instance.python), &self.read].concat();
        settings.unconfined = self.unconfined;
        // The repository is public, and its tests may need its sample keys. The hidden tests' files are put back before
        // grading instead of being protected, which would give their names away.
        settings.with_secrets = vec!["*".into()];
        settings.protect = Some(Vec::new());
        let folder = Folder::open(&settings, &AgentSettings::default()).await?.importing_from(&["src", "lib", ""]);
        Ok(Arc::new(folder.keeping(files)))
    }

    async fn grade(&self, index: usize, environment: &dyn Environment, state: &State) -> agent::Result<bool> {
        let instance = &self.all[index];
        let folder = folder_of(environment);
        let patch = instance.field("test_patch");
        let runner = Runner::of(instance.field("repo"));
        let changed = files_of(patch);
        let wanted = Vec::from_iter(instance.tests.iter().flatten());
        let command = format!("git apply {TESTS_PATCH} || exit 99; {}", runner.command(&changed, &wanted));
        let files = [(TESTS_PATCH, &*format!("{patch}\n"))];
        let execution =
            folder.run(&folder.without_changes_to(state.place(), &changed)?, &command, &files, self.grading).await?;
        let results = runner.results(&execution.output);
        // A change may break the whole run. If the unchanged code gives no result either, the set-up is at fault.
        if results.is_empty() || execution.ending == Ending::Exited(99) {
            let unchanged = folder.run(&environment.reset().await?, &command, &files, self.grading).await?;
            if runner.results(&unchanged.output).is_empty() {
                let end: Vec<_> = unchanged.output.lines().rev().take(8).collect();
                let end = end.into_iter().rev().collect::<Vec<_>>().join("\n");
                return Err(
                    Error::Input(format!("its tests cannot run in {}: {end}", instance.python.display())).into()
                );
            }
        }
        Ok(wanted.iter().all(|test| has_passed(&results, test)))
    }

    fn grades_every_path(&self) -> bool {
        false
    }

    fn conclude(
        &self,
        _: usize,
        environment: &dyn Environment,
        state: &State,
        graded: &mut Graded,
    ) -> agent::Result<()> {
        graded.answer = Some(folder_of(environment).diff(state.place())?);
        Ok(())
    }

    async fn reference(&self, index: usize) -> agent::Result<Reference> {
        let command =
            format!("printf '%s\\n' {} | git apply", quoted(self.all[index].field("patch").trim_end_matches('\n')));
        Ok(Reference { calls: vec![ToolCall::new("run", json!({"command": command}))], answer: None })
    }
}
