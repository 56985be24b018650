//! `{data}`, with which a study names its files before it knows where the user keeps them.

use branchwise_input::Table;
use serde_json::Value;

const PLACEHOLDER: &str = "{data}";

/// Puts the folder `learn.data` at the start of the paths in `[task]` that ask for it.
pub(crate) fn fill_in(experiment: &mut Table) -> Result<(), String> {
    let Some(learn) = experiment.get("learn") else { return Ok(()) };
    let folder = learn["data"].as_str().map(absolute).transpose()?;
    experiment.get_mut("task").map_or(Ok(()), |task| fill(task, folder.as_deref()))
}

fn absolute(folder: &str) -> Result<String, String> {
    let path = std::path::absolute(branchwise_input::locate(".".as_ref(), folder));
    path.map(|path| path.to_string_lossy().into_owned()).map_err(|error| format!("learn.data: {error}"))
}

fn fill(value: &mut Value, folder: Option<&str>) -> Result<(), String> {
    match value {
        Value::Object(table) => table.values_mut().try_for_each(|value| fill(value, folder)),
        Value::Array(items) => items.iter_mut().try_for_each(|value| fill(value, folder)),
        Value::String(text) if text.split('/').next() == Some(PLACEHOLDER) => {
            let advice = || format!("`{text}` needs the folder of the data: add --set learn.data=FOLDER");
            *text = text.replacen(PLACEHOLDER, folder.ok_or_else(advice)?, 1);
            Ok(())
        }
        _ => Ok(()),
    }
}
