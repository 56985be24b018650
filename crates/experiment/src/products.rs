//! The answers that are of use as files: SWE-bench's predictions, in the form that its harness takes, and programs.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use crate::{Result, Row, Run, sources};

const PREDICTIONS: &str = "predictions";
const PROGRAMS: &str = "programs";
pub(crate) const FOLDERS: [&str; 2] = [PREDICTIONS, PROGRAMS];

/// Writes one file for each arm and seed, if the task has such answers.
pub(crate) fn write(run: &Run) -> Result<()> {
    let task = run.info.experiment.get("task").unwrap_or(&Value::Null);
    match &*task["kind"].as_str().unwrap_or_default().trim().to_lowercase() {
        "swebench" => sources::write(&run.folder.join(PREDICTIONS), &predictions(&run.rows)),
        "program" => {
            let seed = Path::new(task["seed"].as_str().unwrap_or("seed.py"));
            let extension = seed.extension().unwrap_or("txt".as_ref()).to_string_lossy();
            sources::write(&run.folder.join(PROGRAMS), &programs(&run.rows, &extension))
        }
        _ => Ok(()),
    }
}

fn stem(row: &Row) -> String {
    let safe = |c: char| {
        if c.is_alphanumeric() || "-_=,[]".contains(c) { c.to_string() } else { format!("%{:02X}", c as u32) }
    };
    format!("{}.seed-{}", row.arm.chars().map(safe).collect::<String>(), row.seed)
}

fn predictions(rows: &[Row]) -> BTreeMap<String, String> {
    let mut files = BTreeMap::<_, String>::new();
    for row in rows {
        let patch = row.answer.as_deref().unwrap_or("");
        let line = json!({"instance_id": row.problem, "model_name_or_path": row.arm, "model_patch": patch});
        *files.entry(format!("{}.jsonl", stem(row))).or_default() += &format!("{line}\n");
    }
    files
}

/// Each search's program, and the one with the best score as `best`.
fn programs(rows: &[Row], extension: &str) -> BTreeMap<String, String> {
    let scored = rows.iter().filter_map(|row| Some((row.score()?, row)));
    let best =
        scored.max_by(|first, second| first.0.total_cmp(&second.0).then_with(|| stem(second.1).cmp(&stem(first.1))));
    let named = rows.iter().map(|row| (stem(row), row)).chain(best.map(|(_, row)| ("best".into(), row)));
    named.filter_map(|(stem, row)| Some((format!("{stem}.{extension}"), row.answer.clone()?))).collect()
}
