//! Reading a benchmark's problems.

use std::path::Path;

use branchwise_input::without_comments;
use branchwise_task::{Record, Result, Table, locate, read_records, read_text};
use serde_json::Value;

/// The rows of a file of records, or of one JSON object that has each row under its name. That name, or else the first
/// of the fields `named_by`, or else the row's number, comes with it.
pub(crate) fn named_rows(
    base: &Path,
    path: &str,
    required: &[&str],
    named_by: &[&str],
) -> Result<Vec<(String, Record)>> {
    let path = locate(base, path);
    let file = path.display().to_string();
    let text = read_text(&path)?;
    let by_name =
        serde_json::from_str::<Table>(&without_comments(&text)).ok().filter(|rows| rows.values().all(Value::is_object));
    let Some(by_name) = by_name else {
        let name = |(record, number): (Record, usize)| {
            (named_by.iter().find_map(|field| record.get(field)).map_or(number.to_string(), Into::into), record)
        };
        return Ok(read_records(&file, &text, required)?.into_iter().zip(1..).map(name).collect());
    };
    let read = |(name, row): (String, Value)| {
        let record = Record::new(format!("{file}: `{name}`"), row.as_object().cloned().unwrap_or_default());
        match required.iter().find(|field| record.get(field).is_none()) {
            Some(missing) => Err(record.error(format!("there is no `{missing}`")).into()),
            None => Ok((name, record)),
        }
    };
    by_name.into_iter().map(read).collect()
}
