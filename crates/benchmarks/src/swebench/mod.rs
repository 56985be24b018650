//! SWE-bench (Jimenez et al. 2024): resolve an issue in a repository. The agent has the files at the instance's commit and
//! a Python environment, and no verifier. Its two lists of tests are run afterwards.

mod git;
mod testing;

use std::any::Any;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_agent::{self as agent, AgentSettings, Environment, Goals, Place, Reference, State, ToolCall};

use branchwise_sandbox::{Ending, Limits};
use branchwise_task::{Error, Fix, Graded, Record, Result, Table, Task, locate, task_keys};
use branchwise_workspace::{Folder, FolderSettings};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use self::git::{export, files_left_by, files_touched_by};
pub use self::testing::{LogReader, Resolution, TestRun};
use self::testing::{Runner, quoted};
use crate::rows::named_rows;

const FIELDS: &[&str] =
    &["instance_id", "repo", "base_commit", "problem_statement", "test_patch", "fail_to_pass", "pass_to_pass"];
/// Beside the agent's files while they are graded.
const TESTS_PATCH: &str = ".hidden-tests.diff";
const REFERENCE_PATCH: &str = ".reference.diff";
/// An error shows this many failed tests, or lines of a log.
const SHOWN: usize = 8;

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
    fail_to_pass: Vec<String>,
    pass_to_pass: Vec<String>,
    /// Why no patch could resolve it here, if that is so.
    fault: OnceCell<Option<String>>,
    /// By the digest of each place that was graded.
    failed_tests: Mutex<HashMap<String, Vec<String>>>,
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
    reader: Arc<dyn LogReader>,
}

pub(crate) fn load(options: &Table, base: &Path, reader: Option<&Arc<dyn LogReader>>) -> Result<Task> {
    let without_python = || Error::Input("SWE-bench needs the `branchwise` command of the Python package".into());
    let reader = reader.ok_or_else(without_python)?.clone();
    reader.check_installed()?;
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
        let fail_to_pass = list("fail_to_pass")?;
        let pass_to_pass = list("pass_to_pass")?;
        if fail_to_pass.is_empty() {
            return Err(record.error("`fail_to_pass` is empty, so any patch would resolve it").into());
        }
        Ok(Instance {
            record,
            clone,
            python,
            fail_to_pass,
            pass_to_pass,
            fault: OnceCell::new(),
            failed_tests: Mutex::default(),
        })
    };
    let mut grading = Limits::default();
    grading.timeout = timeout.unwrap_or(1800.0);
    grading.memory_mib = 8192;
    grading.output_bytes = 64 << 20;
    let all = rows.into_iter().map(instance).collect::<Result<_>>()?;
    let read = read.iter().map(|path| locate(base, path)).collect();
    Ok(agent::task(Arc::new(Instances { all, read, unconfined, grading, reader })))
}

fn folder_of(environment: &dyn Environment) -> &Folder {
    (environment as &dyn Any).downcast_ref().expect("this task's environments are folders")
}

impl Instances {
    /// Runs the hidden tests at a place, after a further patch if one is given. Also gives their log.
    async fn test(
        &self,
        instance: &Instance,
        folder: &Folder,
        place: &Place,
        patch: Option<&str>,
    ) -> agent::Result<(Resolution, String)> {
        let Instance { fail_to_pass, pass_to_pass, .. } = instance;
        let repository = instance.field("repo");
        let tests_patch = format!("{}\n", instance.field("test_patch"));
        let wanted = Vec::from_iter(fail_to_pass.iter().chain(pass_to_pass));
        let tests = Runner::of(repository).command(&files_left_by(&tests_patch), &wanted);
        let patch = patch.map(|patch| format!("{patch}\n"));
        let mut files = Vec::from_iter(patch.as_deref().map(|patch| (REFERENCE_PATCH, patch)));
        files.push((TESTS_PATCH, &tests_patch));
        let command = files.iter().rfold(tests, |rest, (name, _)| format!("git apply {name} && {rest}"));
        let place = folder.without_changes_to(place, &files_touched_by(&tests_patch)?)?;
        let execution = folder.run(&place, &command, &files, self.grading).await?;
        let exit_status = if let Ending::Exited(status) = execution.ending { Some(status) } else { None };
        let run = TestRun { repository, log: &execution.output, exit_status, fail_to_pass, pass_to_pass };
        Ok((self.reader.read(&run).await?, execution.output))
    }

    /// The set-up is at fault if the reference patch fails too, or without one if the unchanged code gives no result.
    async fn find_fault(&self, instance: &Instance, environment: &dyn Environment) -> agent::Result<Option<String>> {
        let reference = instance.record.get("patch").filter(|patch| !patch.trim().is_empty());
        let start = environment.reset().await?;
        let (resolution, log) = self.test(instance, folder_of(environment), &start, reference).await?;
        let python = instance.python.display();
        if !resolution.has_results {
            let lines: Vec<_> = log.lines().collect();
            let end = lines[lines.len().saturating_sub(SHOWN)..].join("\n");
            Ok(Some(format!("its tests cannot run in {python}: {end}")))
        } else if reference.is_some() && !resolution.is_resolved {
            let count = resolution.failed.len();
            let first = resolution.failed[..count.min(SHOWN)].join(", ");
            Ok(Some(format!("its own reference patch fails {count} of its tests in {python}: {first}")))
        } else {
            Ok(None)
        }
    }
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
        let (resolution, _) = self.test(instance, folder_of(environment), state.place(), None).await?;
        if !resolution.is_resolved {
            let fault = instance.fault.get_or_try_init(|| self.find_fault(instance, environment)).await?;
            if let Some(fault) = fault {
                return Err(Error::Input(fault.clone()).into());
            }
        }
        instance.failed_tests.lock().insert(state.place().digest().into(), resolution.failed);
        Ok(resolution.is_resolved)
    }

    fn fixes(&self) -> Vec<Fix> {
        vec![Fix::Tests]
    }

    fn grades_every_path(&self) -> bool {
        false
    }

    fn conclude(
        &self,
        index: usize,
        environment: &dyn Environment,
        state: &State,
        graded: &mut Graded,
    ) -> agent::Result<()> {
        graded.failed_tests =
            self.all[index].failed_tests.lock().get(state.place().digest()).cloned().unwrap_or_default();
        graded.answer = Some(folder_of(environment).diff(state.place())?);
        Ok(())
    }

    async fn reference(&self, index: usize) -> agent::Result<Reference> {
        let command =
            format!("printf '%s\\n' {} | git apply", quoted(self.all[index].field("patch").trim_end_matches('\n')));
        Ok(Reference { calls: vec![ToolCall::new("run", json!({"command": command}))], answer: None })
    }
}
