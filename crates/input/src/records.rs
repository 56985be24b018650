//! Data sets: JSON Lines, a JSON array, or CSV as spreadsheets save it.

use serde_json::value::RawValue;

use crate::delimited::read_csv;
use crate::record::{Record, Take, is_comment};
use crate::{Error, Result, at};

/// Reads the text of a file, which errors call `file`. Every record has the `required` fields, in any letter case.
pub fn read_records(file: &str, text: &str, required: &[&str]) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for_each_record(file, text, required, |record| {
        records.push(record);
        Ok(())
    })?;
    Ok(records)
}

/// Like [`read_records`], but hands over one record at a time. A record is many times as large as its text.
pub fn for_each_record(
    file: &str,
    text: &str,
    required: &[&str],
    mut take: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !is_comment(line)).unwrap_or_default();
    let is_list = first.strip_prefix('[').is_some_and(|rest| !rest.starts_with(char::is_alphabetic));
    let mut check_and_take = |record: Record| {
        if let Some(missing) = required.iter().find(|name| record.get(name).is_none()) {
            let names: Vec<_> = record.fields.keys().map(String::as_str).collect();
            return Err(record.error(format!("there is no `{missing}`; the fields are {}", names.join(", "))));
        }
        take(record)
    };
    if first.starts_with('{') || is_list || file.to_lowercase().ends_with(".jsonl") {
        read_json(file, &without_comments(text), &mut check_and_take)
    } else {
        read_csv(file, text, required, &mut check_and_take)
    }
}

/// JSON with its lines of comment made blank.
/// No JSON text has a line break in it, so a line that looks like one is one.
pub fn without_comments(json: &str) -> String {
    json.lines().flat_map(|line| [if is_comment(line) { "" } else { line }, "\n"]).collect()
}

fn read_json(file: &str, text: &str, take: Take<'_>) -> Result<()> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let mut line = 1;
    let mut counted = 0;
    let mut take_row = |place: String, row: &RawValue| match serde_json::from_str(row.get()) {
        Ok(row) => take(Record::new(place, row)),
        Err(error) if error.is_data() => Err(Error::new(format!("{place}: expected an object"))),
        Err(error) => Err(at(place)(error)),
    };
    while let Some(value) = values.next() {
        let value = value.map_err(at(file))?;
        line += text[counted..values.byte_offset()].matches('\n').count();
        counted = values.byte_offset();
        if value.get().starts_with('[') {
            let rows: Vec<&RawValue> = serde_json::from_str(value.get()).map_err(at(file))?;
            rows.into_iter().zip(1..).try_for_each(|(row, number)| take_row(format!("{file}: item {number}"), row))?;
        } else {
            take_row(format!("{file}:{line}"), value)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pairs(text: &str) -> Result<Vec<[String; 2]>> {
        let records = read_records("f", text, &["q", "A"])?;
        Ok(records.iter().map(|row| [row.fields["q"].clone(), row.fields["a"].clone()]).collect())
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
            "[Draft] mine\nq,a\n// easy\n\"x, y\",1\nQ,A\n# hard, or not, at all\né,2",
            ",q,a\n0,\"x, y\",1\n1,é,2",
            "q,a,notes\n\"x, y\",1\né,2",
            "a\tq\n1\tx, y\n2\té\t",
        ] {
            assert_eq!(pairs(text).unwrap(), [["x, y", "1"], ["é", "2"]], "{text}");
            assert_eq!(read_records("f", text, &[]), read_records("f", text, &["q"]));
        }
    }

    #[test]
    fn nothing_that_may_be_data_is_taken_for_a_comment() {
        assert_eq!(pairs("q,a,notes\n#1 in charts,b").unwrap(), [["#1 in charts", "b"]]);
        assert!(read_records("f", "# id,name\n1,a\n2,b", &[]).unwrap_err().to_string().starts_with("f:1: this may be"));
    }

    #[test]
    fn errors_name_the_line() {
        for (text, expected) in [
            ("{\"q\": 1, \"a\": 1}\n\n{\"q\": 1}", "f:3: there is no `A`; the fields are q"),
            ("{\"q\": 1, \"a\": 1}\n{\"q\" 1}", "f: expected `:` at line 2 column 6"),
            ("q,a\n1,2\nx, y,3", "f:3: the row is longer than the header"),
            ("q,a\n\n\n1,2\n\n\nx, y,3", "f:7: the row is longer than the header"),
            ("q,a\n1,\"2\n3,4\n5,6", "f:2: a quote is opened here and never closed"),
            ("q,a\n# of days in a week,7", "f:2: this may be a comment or a row"),
            ("q,a,notes\n# of days in a week,7", "f:2: this may be a comment or a row"),
            ("q,a,A\n1,2,3", "f:1: two columns are named `a`"),
            (
                "question,a\n1,2",
                "f: expected JSON Lines, or CSV with a header that has q and A; its columns seem to be question, a",
            ),
        ] {
            let error = pairs(text).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    proptest! {
        #[test]
        fn any_text_gives_rows_from_within_it_or_an_error(text in "([,;\t\"# \né1]|q|a|//){0,40}", named: bool) {
            for record in read_records("f", &text, if named { &["q"] } else { &[] }).unwrap_or_default() {
                prop_assert!((2..=text.lines().count()).contains(&record.place[2..].parse().unwrap()));
                prop_assert!(record.fields.values().all(|value| !value.contains('\0')));
            }
        }

        #[test]
        fn written_rows_come_back(rows in prop::collection::vec(["[a-z][a-z,;\"\n é]{0,6}[a-z]", "[0-9]"], 0..5), separator in 0..4usize) {
            let mut writer = csv::WriterBuilder::new().delimiter(b",;\t|"[separator]).from_writer(Vec::new());
            writer.write_record(["q", "a"]).unwrap();
            rows.iter().for_each(|row| writer.write_record(row).unwrap());
            prop_assert_eq!(pairs(&String::from_utf8(writer.into_inner().unwrap()).unwrap()).unwrap(), rows);
        }
    }
}
