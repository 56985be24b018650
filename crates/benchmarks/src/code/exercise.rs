//! A function to write, from HumanEval's or MBPP's files, with its visible and its hidden tests.

use std::sync::LazyLock;

use branchwise_sandbox::Ending;
use branchwise_task::{Record, Result};
use regex::Regex;

use crate::python::Python;

const VISIBLE_TESTS: &str = include_str!("../../assets/humaneval/visible.py");
/// A model's own tests are often wrong, so together they count less than the examples.
const OWN_TESTS_WEIGHT: f64 = 0.25;

static DEFINITION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^def\s+(\w+)\s*(\([^:]*\))\s*:").expect("it is valid"));

#[derive(Default)]
pub(crate) struct Draft {
    /// A whole program.
    pub(super) code: String,
    pub(super) feedback: String,
    /// From 0, if it does not run, to 1, if it passes all that the search can see.
    pub(super) score: f64,
}

impl Draft {
    /// Whether it passes all that the search can see.
    pub(super) fn passes(&self) -> bool {
        self.score == 1.0
    }
}

pub(super) struct Exercise {
    pub(super) name: String,
    /// The function's head and its docstring.
    pub(super) prompt: String,
    pub(super) function: String,
    /// What follows the prompt in a known solution. It may be empty.
    pub(super) reference: String,
    /// A condition that the search may test, beside the docstring's examples, and the code that must run before it.
    visible_test: String,
    setup: String,
    hidden_tests: String,
}

impl Exercise {
    pub(super) const HUMANEVAL: &[&str] = &["task_id", "prompt", "entry_point", "test"];
    pub(super) const MBPP: &[&str] = &["task_id", "code", "test_list"];

    pub(super) fn of_humaneval(record: &Record) -> Result<Self> {
        let field = |name: &str| record.get(name).unwrap_or_default().to_owned();
        Ok(Self {
            name: field("task_id"),
            prompt: field("prompt"),
            function: field("entry_point"),
            reference: field("canonical_solution"),
            visible_test: String::new(),
            setup: String::new(),
            hidden_tests: format!("{}\n\ncheck({})", field("test"), field("entry_point")),
        })
    }

    /// Its first test is shown, since only that tells how the function is called. All of them grade it.
    pub(super) fn of_mbpp(record: &Record) -> Result<Self> {
        let code = record.get("code").unwrap_or_default().replace("\r\n", "\n");
        let tests = record.items("test_list");
        let text = record.get("text").or(record.get("prompt")).ok_or_else(|| record.error("there is no `text`"))?;
        let first = tests.first().ok_or_else(|| record.error("`test_list` is empty"))?.trim();
        let place = |head: &regex::Captures<'_>| {
            Regex::new(&format!(r"\b{}\s*\(", &head[1])).ok()?.find(first).map(|found| found.start())
        };
        let called = DEFINITION.captures_iter(&code).filter(|head| place(head).is_some()).min_by_key(place);
        let head = called.ok_or_else(|| record.error("the first test calls no function that `code` defines"))?;
        let docstring =
            format!("{}\n\n    {first}", text.trim()).replace('\\', "\\\\").replace("\"\"\"", "\\\"\\\"\\\"");
        let setup = [record.items("test_imports"), record.items("test_setup_code")].concat().join("\n");
        Ok(Self {
            name: record.get("task_id").unwrap_or_default().into(),
            prompt: format!("def {}{}:\n    \"\"\"{docstring}\n    \"\"\"\n", &head[1], &head[2]),
            function: head[1].into(),
            reference: format!("\n{code}\n"),
            visible_test: first.trim_start_matches("assert").trim().into(),
            hidden_tests: format!("{setup}\n{}", tests.join("\n")),
            setup,
        })
    }

    /// A solution that merely exits with status 0 does not get to print the last line.
    pub(super) async fn passes_hidden_tests(&self, python: &Python, code: &str) -> Result<bool> {
        let password: u64 = rand::random();
        let program = format!("{code}\n\n{}\nprint('passed', {password})\n", self.hidden_tests);
        let execution = python.run(&[("graded.py", &program)]).await?;
        Ok(execution.ending == Ending::Exited(0) && execution.output.ends_with(&format!("passed {password}\n")))
    }

    /// Runs what the search may see, with the model's own conditions, one a line.
    pub(super) async fn try_out(&self, python: &Python, code: String, own_tests: &str) -> Result<Draft> {
        let files = [
            ("visible.py", VISIBLE_TESTS),
            ("solution.py", &format!("{code}\n{}", self.setup)),
            ("prompt.py", if self.visible_test.is_empty() { &self.prompt } else { "" }),
            ("name", &self.function),
            ("given_tests.py", &self.visible_test),
            ("own_tests.py", own_tests),
        ];
        let execution = python.run(&files).await?;
        let last = execution.output.lines().next_back().unwrap_or_default();
        let (score, feedback) = match (execution.ending, serde_json::from_str::<(f64, f64, f64, f64, String)>(last)) {
            (Ending::Exited(0), Ok((.., failure))) if failure.is_empty() => {
                (1.0, "It passes the visible tests.".into())
            }
            (Ending::Exited(0), Ok((passed, all, own_passed, own, failure))) => {
                let share =
                    (1.0 - OWN_TESTS_WEIGHT) * passed / all.max(1.0) + OWN_TESTS_WEIGHT * own_passed / own.max(1.0);
                (0.1 + 0.8 * share, failure)
            }
            (Ending::Limit(limit), _) => (0.0, format!("it went over the limit on {limit}")),
            _ => (0.0, last.chars().take(300).collect()),
        };
        Ok(Draft { code, feedback, score })
    }
}
