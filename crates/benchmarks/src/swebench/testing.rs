//! How a repository's tests are run, and what their log says of each.

use std::collections::HashMap;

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
                ("python -m pytest -rA --tb=no -p no:cacheprovider", files.collect())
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

    /// Whether each test in a log passed, under the name that SWE-bench has for it. An expected failure counts as a pass.
    pub(super) fn results(self, log: &str) -> HashMap<&str, bool> {
        let mut results = HashMap::new();
        let mut running = None;
        for line in log.lines().map(str::trim) {
            let mut words = line.split_whitespace();
            match (self, words.next().unwrap_or_default()) {
                // Its lists cut a name at the first space, as this does.
                (Self::Pytest, status @ ("PASSED" | "XFAIL" | "FAILED" | "ERROR")) => {
                    results.extend(words.next().map(|name| (name, matches!(status, "PASSED" | "XFAIL"))));
                }
                (Self::Sympy, name) if name.starts_with("test_") => {
                    let status = words.rfind(|word| !["[OK]", "[FAIL]"].contains(word));
                    results.extend(
                        status.filter(|word| ["ok", "F", "E"].contains(word)).map(|status| (name, status == "ok")),
                    );
                }
                (Self::Django, _) => {
                    // What a test prints comes between its name and its status.
                    let (name, status) =
                        line.split_once(" ... ").map_or((running, line), |(name, status)| (Some(name), status));
                    let has_ended = ["ok", "OK", "expected failure", "FAIL", "ERROR"].contains(&status)
                        || status.starts_with("skipped");
                    let passed = ["ok", "OK", "expected failure"].contains(&status);
                    if has_ended && let Some(name) = name {
                        results.insert(name, passed);
                    }
                    running = if has_ended { None } else { name.or(line.strip_suffix(" ...")) };
                }
                _ => {}
            }
        }
        results
    }
}

/// Whether a test of SWE-bench's lists passed. For some repositories, they have only the last part of a parameter that
/// is an absolute path.
pub(super) fn has_passed(results: &HashMap<&str, bool>, wanted: &str) -> bool {
    let is_its_long_name = |name: &str| {
        let parts = name.split_once("[/").and_then(|(test, path)| Some((test, path.rsplit_once('/')?.1)));
        parts.is_some_and(|(test, last)| wanted == format!("{test}[/{last}"))
    };
    let by_long_name = || results.iter().filter(|(name, _)| is_its_long_name(name)).map(|(_, passed)| passed).min();
    results.get(wanted).or_else(by_long_name) == Some(&true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_is_found_by_the_last_part_of_its_path() {
        let results =
            Runner::Pytest.results("PASSED a.py::reads[/scratch/one.py]\nFAILED a.py::reads[/scratch/two.py]");
        let passed = ["one", "two", "three"].map(|name| has_passed(&results, &format!("a.py::reads[/{name}.py]")));
        assert_eq!(passed, [true, false, false]);
    }

    #[test]
    fn each_runners_log_is_read() {
        let logs = [
            (Runner::Pytest, "PASSED good\nFAILED bad - assert 1 == 2\nSKIPPED [1] a.py:3: later"),
            (Runner::Django, "good ... Creating tables\nok\nbad ... FAIL\n\nFAIL: bad"),
            (Runner::Sympy, "test_good ok\ntest_bad E                [FAIL]"),
        ];
        for (runner, log) in logs {
            let results =
                runner.results(log).into_iter().map(|(name, passed)| (name.trim_start_matches("test_"), passed));
            assert_eq!(HashMap::from_iter(results), HashMap::from([("good", true), ("bad", false)]), "{log}");
        }
    }
}
