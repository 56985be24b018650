//! The verifier's verdict on a workspace. It passes only if its checks ran, and not merely if its exit status is 0.

mod counts;
mod exits;

use branchwise_agent::{Result, Verdict, bad_input, shorten};
use branchwise_sandbox::{Ending, Execution};
use serde::Deserialize;
use serde_json::json;

use self::counts::Counts;
use crate::bench::Bench;
use crate::snapshot::Snapshot;

const OUTPUT_BYTES: usize = 1500;
/// With these, code keeps a test from running.
const SKIPS: [&str; 5] = ["SkipTest", "skipTest", "pytest.skip", "importorskip", "pytest.xfail"];

/// Runs the verifier on a snapshot. `before` is its verdict on the unchanged workspace, unless this is that.
pub(crate) async fn judge(bench: &Bench, snapshot: &Snapshot, before: Option<&Verdict>) -> Result<Verdict> {
    let execution = run(bench, snapshot).await?;
    if before.is_none() && matches!(execution.ending, Ending::Exited(126 | 127)) {
        let advice = "A program outside the system's folders needs `read`, as in `--read .venv`";
        let said = shorten(execution.output.trim(), 300);
        return Err(bad_input(format!("the verifier cannot run in the sandbox: {said}. {advice}")));
    }
    let counts = Counts::read(&execution.output);
    let mut output = shorten(&execution.to_string(), OUTPUT_BYTES);
    let counts_before = before.and_then(|before| Counts::deserialize(before.counts.as_ref()?).ok());
    let stored_counts = counts.map(|counts| json!(counts));
    if execution.ending != Ending::Exited(0) {
        let progress = counts.map_or(0.0, |counts| counts.share_passed(counts_before).min(0.99));
        return Ok(Verdict { passed: false, progress, output, counts: stored_counts });
    }
    let objection = match before.and_then(|_| missing_tests(counts, counts_before, snapshot)) {
        Some(objection) => Some(objection),
        None => early_end(bench, snapshot, &execution).await?,
    };
    output.extend(objection.iter().map(|objection| format!("\nThis does not count as a pass: {objection}.")));
    Ok(Verdict { passed: objection.is_none(), progress: f64::from(objection.is_none()), output, counts: stored_counts })
}

async fn run(bench: &Bench, snapshot: &Snapshot) -> Result<Execution> {
    bench.run_in(snapshot, &bench.verify, &[], bench.limits).await
}

fn missing_tests(counts: Option<Counts>, before: Option<Counts>, snapshot: &Snapshot) -> Option<String> {
    let Some(counts) = counts else {
        return before.map(|_| "the run ended before it said how many tests passed".into());
    };
    let before = before.unwrap_or_default();
    let adds_skips = || snapshot.new_lines().any(|(_, line)| SKIPS.iter().any(|skip| line.contains(skip)));
    if counts.passed == 0 {
        Some("no test ran".into())
    } else if counts.passed < before.ran() {
        Some(format!("{} tests ran before the change, and only {} do now", before.ran(), counts.passed))
    } else if counts.skipped > before.skipped && adds_skips() {
        // The run before may have ended before it found all tests, so its count alone does not show this.
        Some("the change makes tests skip".into())
    } else {
        None
    }
}

/// Gives every new exit a status of its own, and sees whether the verifier then ends with that, having said no less.
async fn early_end(bench: &Bench, snapshot: &Snapshot, passing: &Execution) -> Result<Option<String>> {
    let Some((marked, paths)) = exits::marked(snapshot) else { return Ok(None) };
    let again = run(bench, &marked).await?;
    let is_cut_short = again.ending == Ending::Exited(exits::STATUS);
    let went_on_before = passing.output.lines().count() > again.output.lines().count();
    let objection = format!("a new exit in {} ends the check before its end", paths.join(" or "));
    Ok((is_cut_short && !went_on_before).then_some(objection))
}
