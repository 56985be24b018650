//! How many tests passed, failed and were skipped, by the summaries of pytest, unittest, cargo, Jest and node.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Counts {
    pub(super) passed: u64,
    pub(super) failed: u64,
    /// Failures outside a test, such as a module that cannot be imported. How many tests they stand for is unknown.
    pub(super) errors: u64,
    pub(super) skipped: u64,
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

static UNITTEST: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^Ran (\d{1,9}) tests? in .*\n\s*(?:OK|FAILED|NO TESTS RAN)(.*)"));
/// A whole line of pytest's, cargo's or Jest's. A test's own output may hold "3 passed" too.
static SUMMARY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?m)^(?:=* ?(?:\d+ [a-z ]+,? |no tests ran )+in [\d.]+ ?s.*|test result: .*|\s*Tests:? +\d.*|(?:\d+ (?:passed|failed|skipped|errors?)(?:, )?)+)$",
    )
});
static NUMBER_FIRST: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?<count>\d{1,9}) (?<word>[a-z]+)"));
static WORD_FIRST: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?<word>[a-z][a-z ]*)=(?<count>\d{1,9})"));
static NODE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^[#ℹ] (?<word>pass|fail|skipped|todo) (?<count>\d{1,9})$"));

impl Counts {
    /// The sum of all summaries, if there is any.
    pub(super) fn read(output: &str) -> Option<Self> {
        let mut total = None::<Self>;
        for summary in UNITTEST.captures_iter(output) {
            let ran = summary[1].parse::<u64>().unwrap_or(0);
            let mut own = Self::default();
            own.add_words(&WORD_FIRST, &summary[2]);
            // One test with sub-tests can fail several times.
            let failed = (own.failed + own.errors).min(ran.saturating_sub(own.skipped));
            let total = total.get_or_insert_default();
            total.passed += ran.saturating_sub(own.skipped + failed);
            total.failed += failed;
            total.skipped += own.skipped;
        }
        for summary in SUMMARY.find_iter(output) {
            total.get_or_insert_default().add_words(&NUMBER_FIRST, summary.as_str());
        }
        if NODE.is_match(output) {
            total.get_or_insert_default().add_words(&NODE, output);
        }
        total
    }

    fn add_words(&mut self, pattern: &Regex, text: &str) {
        for found in pattern.captures_iter(text) {
            let count = found["count"].parse::<u64>().unwrap_or(0);
            match &found["word"] {
                "passed" | "xpassed" | "pass" => self.passed += count,
                "failed" | "failures" | "fail" => self.failed += count,
                "error" | "errors" => self.errors += count,
                "skipped" | "ignored" | "xfailed" | "expected failures" | "todo" => self.skipped += count,
                _ => {}
            }
        }
    }

    /// The tests that are known to have run.
    pub(super) fn ran(self) -> u64 {
        self.passed + self.failed
    }

    /// A test that ran `before` and no longer does counts as failed.
    pub(super) fn share_passed(self, before: Option<Self>) -> f64 {
        let all = (self.ran() + self.errors).max(before.map_or(0, Self::ran));
        if self.passed == all { 0.0 } else { self.passed as f64 / all as f64 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runners_summary_is_read() {
        for (output, expected) in [
            ("== 1 failed, 3 passed, 2 warnings in 0.1s ==", Some([3, 1, 0, 0])),
            ("ERROR a.py\n1 skipped, 1 xfailed, 2 errors in 0.10s", Some([0, 0, 2, 2])),
            ("no tests ran in 0.01s", Some([0, 0, 0, 0])),
            ("Ran 5 tests in 0.0s\n\nFAILED (failures=1, errors=1, skipped=1)", Some([2, 2, 0, 1])),
            ("Ran 1 test in 0.0s\n\nFAILED (failures=7)", Some([0, 1, 0, 0])),
            ("Ran 2 tests in 0.0s\n\nOK (expected failures=1)", Some([1, 0, 0, 1])),
            ("test result: FAILED. 1 passed; 3 failed; 1 ignored\ntest result: ok. 2 passed", Some([3, 3, 0, 1])),
            ("Test Suites: 1 failed, 1 total\nTests:       1 failed, 2 passed, 3 total", Some([2, 1, 0, 0])),
            ("# tests 3\n# pass 2\n# fail 1\n# skipped 0", Some([2, 1, 0, 0])),
            ("AssertionError: only 3 passed the border", None),
        ] {
            let counts =
                Counts::read(output).map(|counts| [counts.passed, counts.failed, counts.errors, counts.skipped]);
            assert_eq!(counts, expected, "{output}");
        }
    }
}
