//! Reading documentation. A file's extension, and then its contents, say what it is.

mod openapi;
mod rows;
mod sections;
mod shared;
mod yaml;

use std::io::Read;
use std::path::{Path, PathBuf};

use branchwise_input::{at, holds_secrets, read_records, read_text, without_comments};
use serde_json::Value;

pub use self::rows::{Fields, documents_of};
use self::shared::extension;
use crate::{Document, Result, bad_input};

const PROSE: [&str; 5] = ["md", "markdown", "mdx", "txt", "rst"];
const DATA: [&str; 7] = ["jsonl", "ndjson", "json", "yaml", "yml", "csv", "tsv"];

/// The documents in some files and folders. `fields` says how to read rows of JSON Lines or CSV.
///
/// In a folder, files that are hidden, git-ignored or usually hold secrets are left out, and a data file that holds no
/// documents only gets a warning.
pub fn read_documents(paths: &[PathBuf], fields: &Fields) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for path in paths {
        let before = documents.len();
        documents.extend(if path.is_dir() { read_folder(path, fields) } else { read_file(path, fields) }?);
        if documents.len() == before {
            return Err(bad_input(format!("{} has no documents", path.display())));
        }
    }
    Ok(documents)
}

fn read_folder(folder: &Path, fields: &Fields) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    let mut secrets = Vec::new();
    for entry in ignore::WalkBuilder::new(folder).parents(false).require_git(false).sort_by_file_name(Ord::cmp).build()
    {
        let file = entry.map_err(at(folder.display()))?.into_path();
        let is_data = DATA.contains(&&*extension(&file));
        if !file.is_file() || !is_data && !PROSE.contains(&&*extension(&file)) {
            continue;
        }
        let mut start = Vec::new();
        let _ = std::fs::File::open(&file).and_then(|file| file.take(1 << 14).read_to_end(&mut start));
        if holds_secrets(file.strip_prefix(folder).unwrap_or(&file), &start) {
            secrets.push(file.display().to_string());
            continue;
        }
        match read_file(&file, fields) {
            Err(error) if is_data => tracing::warn!("left out: {error}"),
            read => documents.extend(read?),
        }
    }
    if !secrets.is_empty() {
        tracing::warn!("these may hold secrets, and are left out unless you name them: {}", secrets.join(", "));
    }
    Ok(documents)
}

/// The rows in a request or a reply that holds them, such as an MCP server's list of tools.
fn wrapped_rows(whole: &Value) -> Option<&Value> {
    let is_rows = |list: &&Value| list.as_array().is_some_and(|rows| rows.iter().all(Value::is_object));
    let own = ["tools", "functions", "data", "documents"].into_iter().find_map(|key| whole.get(key).filter(is_rows));
    own.or_else(|| wrapped_rows(whole.get("result")?))
}

fn read_file(path: &Path, fields: &Fields) -> Result<Vec<Document>> {
    let file = path.display().to_string();
    let text = read_text(path)?;
    let extension = extension(path);
    let whole = match &*extension {
        "yaml" | "yml" => Some(yaml::read(&text).map_err(at(&file))?),
        "json" => serde_json::from_str(&without_comments(&text)).ok(),
        data if DATA.contains(&data) => None,
        prose if PROSE.contains(&prose) || prose.is_empty() => return Ok(sections::split(path, &text)),
        _ => {
            return Err(bad_input(format!(
                "{file}: the kinds of file are {}",
                [&PROSE[..], &DATA].concat().join(", ")
            )));
        }
    };
    let text = match whole {
        Some(whole) if whole.get("openapi").or(whole.get("swagger")).is_some() => return openapi::read(&file, &whole),
        Some(whole) => wrapped_rows(&whole).unwrap_or(&whole).to_string(),
        None => text,
    };
    // Only in a CSV file must every row have every field.
    let required: Vec<_> =
        if extension.ends_with("sv") { fields.text.iter().map(String::as_str).collect() } else { Vec::new() };
    documents_of(read_records(&file, &text, &required)?, fields)
}
