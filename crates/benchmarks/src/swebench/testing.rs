//! How a repository's tests are run, and who reads their log.

use async_trait::async_trait;
use branchwise_task::Result;
use serde::{Deserialize, Serialize};

/// Decides from a log as SWE-bench's own harness does.
#[async_trait]
pub trait LogReader: Send + Sync {
    /// Fails, saying what to install, if it cannot run.
    fn check_installed(&self) -> Result<()>;

    /// What a run of an instance's tests shows.
    async fn read(&self, run: &TestRun<'_>) -> Result<Resolution>;
}

/// An instance's tests, once they have run.
#[derive(Serialize)]
pub struct TestRun<'a> {
    pub(super) repository: &'a str,
    pub(super) log: &'a str,
    /// `None` if they were stopped.
    pub(super) exit_status: Option<i32>,
    pub(super) fail_to_pass: &'a [String],
    pub(super) pass_to_pass: &'a [String],
}

/// What a [`TestRun`] shows.
#[derive(Deserialize)]
pub struct Resolution {
    pub(super) is_resolved: bool,
    /// Whether the log tells of any test.
    pub(super) has_results: bool,
    /// Those of the listed tests that did not pass.
    pub(super) failed: Vec<String>,
}

/// The three test runners among SWE-bench's repositories.
#[derive(Clone, Copy)]
pub(super) enum Runner {
    Pytest,
    Django,
    Sympy,
}

pub(super) fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

impl Runner {
    pub(super) fn of(repository: &str) -> Self {
        match repository {
            "django/django" => Self::Django,
            "sympy/sympy" => Self::Sympy,
            _ => Self::Pytest,
        }
    }

    /// The command for the tests that are wanted, given the files that the hidden tests change.
    pub(super) fn command(self, changed: &[String], wanted: &[&String]) -> String {
        let programs = changed.iter().filter_map(|path| path.strip_suffix(".py"));
        let (start, mut targets): (_, Vec<_>) = match self {
            Self::Pytest => {
                let files = wanted.iter().filter_map(|test| test.split_once("::")).map(|parts| parts.0.to_owned());
                ("python -m pytest -rA --color=no -p no:cacheprovider", files.collect())
            }
            Self::Django => (
                "python tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1",
                programs.map(|path| path.trim_start_matches("tests/").replace('/', ".")).collect(),
            ),
            Self::Sympy => {
                ("python -W ignore bin/test -C --verbose", programs.map(|path| format!("{path}.py")).collect())
            }
        };
        targets.sort();
        targets.dedup();
        targets.iter().fold(start.to_owned(), |command, target| format!("{command} {}", quoted(target)))
    }
}
