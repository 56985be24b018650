//! An experiment file's paths start from its own folder, so that it means the same wherever it is run from.

use std::path::Path;

use branchwise_input::{Table, is_only_in_working_folder};
use serde_json::Value;

use crate::{Error, Result};

/// The keys of a task that are no paths. A Python task finds its own files.
const NO_PATHS: [&str; 14] = [
    "goal",
    "dataset",
    "config",
    "kind",
    "answer",
    "problem",
    "grader",
    "template",
    "system",
    "stop",
    "extract",
    "instances",
    "entry",
    "options",
];

/// Fails if a path that is `written` in a file, and not overridden, would be taken from the working folder.
pub(crate) fn check(written: &Table, overrides: &[String], base: &Path) -> Result<()> {
    let typed: Vec<_> = overrides.iter().filter_map(|given| Some(given.split_once('=')?.0.trim())).collect();
    let is_typed = |key: &str| typed.iter().any(|own| key == *own || key.starts_with(&format!("{own}.")));
    for (key, path) in paths_in(written).into_iter().filter(|(key, _)| !is_typed(key)) {
        // What follows a hole, such as `{name}`, is known only later.
        let pattern = path.split_once('{').map_or_else(|| path.to_owned(), |(start, _)| format!("{start}*"));
        if !path.starts_with('{') && is_only_in_working_folder(base, &pattern) {
            return Err(Error::Input(format!(
                "{key}: {} is not there. For the one in the working folder, give it with --set {key}={path}",
                base.join(path).display()
            )));
        }
    }
    Ok(())
}

/// Each text that may be a path, with its dotted key.
fn paths_in(table: &Table) -> Vec<(String, &str)> {
    let inner = |key: &str| table.get(key).and_then(Value::as_object).into_iter().flatten();
    let mut models: Vec<_> = inner("models").map(|(name, model)| (format!("models.{name}"), model)).collect();
    models.extend(table.get("model").map(|model| ("model".into(), model)));
    let mut pending: Vec<_> = table.get("task").map(|task| ("task".to_owned(), task)).into_iter().collect();
    pending.extend(table.get("learn").map(|learn| ("learn.train".into(), &learn["train"])));
    for (place, model) in models {
        pending.extend(["name", "adapter"].map(|key| (format!("{place}.{key}"), &model[key])));
    }
    let mut paths = Vec::new();
    while let Some((place, value)) = pending.pop() {
        match value {
            Value::String(path) if !path.is_empty() => paths.push((place, path.as_str())),
            Value::Array(items) => pending.extend(items.iter().map(|item| (place.clone(), item))),
            Value::Object(keys) => {
                let own = keys.iter().filter(|(key, _)| !NO_PATHS.contains(&key.as_str()));
                pending.extend(own.map(|(key, value)| (format!("{place}.{key}"), value)));
            }
            _ => {}
        }
    }
    paths
}
