//! The verifier's verdict on a workspace.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::{Ending, Execution, shorten};

const OUTPUT_BYTES: usize = 1500;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub(crate) passed: bool,
    /// The share of the tests that pass, as far as the output tells. It steers the search, and never ends it.
    pub(crate) progress: f64,
    pub(crate) output: String,
}

impl Verdict {
    pub(crate) fn of(execution: &Execution) -> Self {
        let passed = execution.ending == Ending::Exited(0);
        let progress = if passed { 1.0 } else { share_passed(&execution.output).min(0.99) };
        Self { passed, progress, output: shorten(&execution.to_string(), OUTPUT_BYTES) }
    }
}

/// Reads the summaries of pytest, unittest, cargo and Jest.
fn share_passed(output: &str) -> f64 {
    static COUNTS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let patterns =
            [r"(\d+) passed", r"(\d+) (?:failed|errors?)\b|\b(?:failures|errors)=(\d+)", r"Ran (\d+) tests?"];
        patterns.map(|pattern| Regex::new(pattern).expect("a valid pattern"))
    });
    let [passed, failed, ran] = COUNTS.each_ref().map(|pattern| {
        pattern
            .captures_iter(output)
            .filter_map(|found| found.get(1).or(found.get(2))?.as_str().parse::<u32>().ok())
            .map(f64::from)
            .sum::<f64>()
    });
    let all = ran.max(passed + failed);
    if failed > 0.0 { (all - failed) / all } else { 0.0 }
}

#[cfg(test)]
mod tests {
    #[test]
    fn summaries_give_the_share_passed() {
        for (output, share) in [
            ("== 1 failed, 3 passed in 0.1s ==", 0.75),
            ("Ran 4 tests in 0.0s\n\nFAILED (failures=1, errors=1)", 0.5),
            ("test result: FAILED. 1 passed; 3 failed; 0 ignored", 0.25),
            ("SyntaxError", 0.0),
        ] {
            assert_eq!(super::share_passed(output), share);
        }
    }
}
