//! What a run keeps of each tree.

use branchwise_lm::{Line, Transcript};
use branchwise_task::TreeRecord;

use crate::{Row, TreeDetail};

/// The tree under its row's name and with its calls, and the lines of their prompts.
pub(crate) fn record(
    row: &Row,
    mut tree: TreeRecord,
    transcript: Transcript,
    detail: TreeDetail,
) -> (TreeRecord, Vec<Line>) {
    tree.arm.clone_from(&row.arm);
    tree.problem.clone_from(&row.problem);
    tree.seed = row.seed;
    let mut lines = tree.add_calls(transcript);
    if detail == TreeDetail::Path {
        tree.keep_path(&mut lines);
    }
    (tree, lines)
}
