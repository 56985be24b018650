//! What the readers of several kinds of file need.

use std::path::Path;

use serde_json::Value;

pub(super) fn extension(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.trim_end_matches(".gz").rsplit_once('.').map(|parts| parts.1.to_owned()).unwrap_or_default()
}

/// A description with the names of the parameters after it.
pub(super) fn with_parameters(description: String, parameters: &Value) -> String {
    let properties = parameters["properties"].as_object().into_iter().flatten();
    let names: Vec<_> = properties.filter(|(_, schema)| **schema != false).map(|(name, _)| name.as_str()).collect();
    if names.is_empty() { description } else { format!("{description} ({})", names.join(", ")).trim().into() }
}
