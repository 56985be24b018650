//! Data sets: JSON Lines, a JSON array, or CSV as spreadsheets save it.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{Error, Result, Table};

/// A header may stand under a title of up to this many rows.
const TITLE_ROWS: usize = 10;

/// One row of a data set.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Record {
    /// Where it stands, for errors.
    pub place: String,
    /// Its values as text, by their names in lower case. A list has one line for each item.
    pub fields: BTreeMap<String, String>,
    /// Its values as they were written, by their names as they were written.
    pub values: Table,
}

impl Record {
    /// A record of these values. Those that are null count as absent.
    pub fn new(place: String, values: Table) -> Self {
        let present = values.iter().filter(|field| !field.1.is_null());
        let fields = present.map(|(name, value)| (name.trim().to_lowercase(), as_text(value))).collect();
        Self { place, fields, values }
    }

    /// A field as it was written, by its name in any letter case.
    pub fn value(&self, name: &str) -> Option<&Value> {
        let name = name.to_lowercase();
        self.values.iter().find(|field| field.0.trim().to_lowercase() == name && !field.1.is_null()).map(|it| it.1)
    }

    /// A field as text, by its name in any letter case.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields.get(&name.to_lowercase()).map(String::as_str)
    }

    /// A list's items, or else the one value.
    pub fn items(&self, name: &str) -> Vec<String> {
        let items = self.value(name).map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
        items.into_iter().flatten().map(as_text).collect()
    }

    /// An error at this record.
    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error(format!("{}: {cause}", self.place))
    }
}

/// Reads the text of a file, which errors call `file`. Every record has the `required` fields, in any letter case.
pub fn read_records(file: &str, text: &str, required: &[&str]) -> Result<Vec<Record>> {
    let is_comment = |line: &str| ["#", "//", "```"].iter().any(|mark| line.trim_start().starts_with(mark));
    let first = text.lines().find(|line| !line.trim().is_empty() && !is_comment(line)).unwrap_or_default();
    let records = match first.trim_start().starts_with(['{', '[']) || file.to_lowercase().ends_with(".jsonl") {
        // No JSON text has a line break in it, so a line that looks like a comment is one.
        true => read_json(
            file,
            &text.lines().flat_map(|it| [if is_comment(it) { "" } else { it }, "\n"]).collect::<String>(),
        )?,
        false => read_csv(file, text, required)?,
    };
    for record in &records {
        if let Some(missing) = required.iter().find(|name| record.get(name).is_none()) {
            let names: Vec<_> = record.fields.keys().map(String::as_str).collect();
            return Err(record.error(format!("there is no `{missing}`; the fields are {}", names.join(", "))));
        }
    }
    Ok(records)
}

fn read_json(file: &str, text: &str) -> Result<Vec<Record>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (mut records, mut line, mut counted) = (Vec::new(), 1, 0);
    while let Some(value) = values.next() {
        let value = value.map_err(|error| Error(format!("{file}: {error}")))?;
        line += text[counted..values.byte_offset()].matches('\n').count();
        counted = values.byte_offset();
        let rows = match value {
            Value::Array(items) => (1..).map(|number| format!("{file}: item {number}")).zip(items).collect(),
            single => vec![(format!("{file}:{line}"), single)],
        };
        for (place, row) in rows {
            let Value::Object(row) = row else { return Err(Error(format!("{place}: expected an object"))) };
            records.push(Record::new(place, row));
        }
    }
    Ok(records)
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(as_text).collect::<Vec<_>>().join("\n"),
        other => other.to_string(),
    }
}

const SEPARATORS: [u8; 4] = *b",;\t|";

fn csv_rows(text: &str, separator: u8) -> impl Iterator<Item = csv::StringRecord> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    builder.from_reader(text.as_bytes()).into_records().flatten().filter(|row| filled(row) > 0)
}

fn filled(row: &csv::StringRecord) -> usize {
    row.iter().filter(|cell| !cell.is_empty()).count()
}

/// The separator under which most rows near the top have the same number of cells, and the fullest such row.
fn likely_header(text: &str) -> Option<(u8, csv::StringRecord)> {
    let layouts = SEPARATORS.into_iter().flat_map(|separator| {
        let top: Vec<_> = csv_rows(text, separator).take(5 * TITLE_ROWS).collect();
        let alike = |row: &csv::StringRecord| top.iter().filter(|other| other.len() == row.len()).count();
        let rate = |row: &csv::StringRecord| ((filled(row) > 1, alike(row), filled(row)), (separator, row.clone()));
        top.iter().take(TITLE_ROWS).map(rate).collect::<Vec<_>>()
    });
    layouts.rev().max_by_key(|layout| layout.0).map(|layout| layout.1)
}

/// The header is the row near the top that names every required field, or else the likeliest one.
fn read_csv(file: &str, text: &str, required: &[&str]) -> Result<Vec<Record>> {
    let likely = likely_header(text).filter(|_| required.is_empty());
    for separator in SEPARATORS {
        let is_header = |row: &csv::StringRecord| match &likely {
            Some(likely) => (separator, row) == (likely.0, &likely.1),
            None => required.iter().all(|name| row.iter().any(|cell| cell.to_lowercase() == name.to_lowercase())),
        };
        let mut rows = csv_rows(text, separator);
        let Some(header) = rows.by_ref().take(TITLE_ROWS).find(is_header) else { continue };
        let header: Vec<_> = header.iter().map(str::to_lowercase).collect();
        let record =
            |row: csv::StringRecord| {
                let place = format!("{file}:{}", row.position().map_or(0, csv::Position::line));
                let named = header.iter().cloned().zip(row.iter().map(Value::from)).filter(|it| !it.0.is_empty());
                let record = Record::new(place, named.collect());
                match row.iter().skip(header.len()).all(str::is_empty) {
                    true => Ok(record),
                    false => Err(record
                        .error("the row is longer than the header; put a value that holds the separator in quotes")),
                }
            };
        let is_note = |row: &csv::StringRecord| {
            row.len() == 1 && (row[0].starts_with("```") || header.len() > 1 && row[0].starts_with('#'))
        };
        return rows.filter(|row| !is_note(row)).map(record).collect();
    }
    if text.trim().is_empty() {
        return Err(Error(format!("{file} is empty")));
    }
    Err(Error(format!("{file}: expected JSON Lines, or CSV with a header that has {}", required.join(" and "))))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pairs(text: &str) -> Result<Vec<[String; 2]>> {
        let records = read_records("f", text, &["q", "A"])?;
        Ok(records.iter().map(|it| [it.fields["q"].clone(), it.fields["a"].clone()]).collect())
    }

    #[test]
    fn every_way_of_saving_reads_alike() {
        for text in [
            "{\"q\": \"x, y\", \"a\": 1}\n\n{\"Q\": \"é\", \"a\": \"2\"}",
            "[{\"q\": \"x, y\", \"a\": 1}, {\"q\": \"é\", \"a\": 2}]",
            "q,a\n\"x, y\",1\né,2\n",
            "sep=;\nMy questions;;\n\n Q ; A ;\nx, y;1;\n;;\né;2;",
            "# Mine\n```json\n{\"q\": \"x, y\", \"a\": 1}\n// and\n{\"q\": \"é\", \"a\": 2}\n```",
            "```csv\nq,a\n\"x, y\",1\n# and\né,2\n```",
            "a\tq\n1\tx, y\n2\té\t",
        ] {
            assert_eq!(pairs(text).unwrap(), [["x, y", "1"], ["é", "2"]], "{text}");
            assert_eq!(read_records("f", text, &[]), read_records("f", text, &["q"]));
        }
    }

    #[test]
    fn errors_name_the_line() {
        for (text, expected) in [
            ("{\"q\": 1, \"a\": 1}\n\n{\"q\": 1}", "f:3: there is no `A`; the fields are q"),
            ("{\"q\": 1, \"a\": 1}\n{\"q\" 1}", "f: expected `:` at line 2 column 6"),
            ("q,a\n1,2\nx, y,3", "f:3: the row is longer than the header"),
            ("question,a\n1,2", "f: expected JSON Lines, or CSV with a header that has q and A"),
        ] {
            let error = pairs(text).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    proptest! {
        #[test]
        fn written_rows_come_back(rows in prop::collection::vec(["[a-z][a-z,;\"\n é]{0,6}[a-z]", "[0-9]"], 0..5), separator in 0..4usize) {
            let mut writer = csv::WriterBuilder::new().delimiter(b",;\t|"[separator]).from_writer(Vec::new());
            writer.write_record(["q", "a"]).unwrap();
            rows.iter().for_each(|row| writer.write_record(row).unwrap());
            prop_assert_eq!(pairs(&String::from_utf8(writer.into_inner().unwrap()).unwrap()).unwrap(), rows);
        }
    }
}
