//! CSV as spreadsheets and people save it: with any usual separator, under a title, and with comments.

use std::collections::HashSet;

use csv::StringRecord;
use serde_json::Value;

use crate::record::{Take, is_comment};
use crate::{Error, Record, Result};

/// A header may stand under a title of up to this many rows.
const TITLE_ROWS: usize = 10;
const SEPARATORS: [u8; 4] = *b",;\t|";
/// A last row of our own, which only a quote that is never closed can swallow. Text files have no such character.
const END: &str = "\0";
const UNCLEAR: &str = "this may be a comment or a row: delete it, or put its first cell in quotes";

struct Row<'t> {
    cells: StringRecord,
    line: u64,
    /// The text from its start on.
    written: &'t str,
}

impl Row<'_> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Its cells up to the last one that is filled.
    fn width(&self) -> usize {
        self.cells.len() - self.cells.iter().rev().take_while(|cell| cell.is_empty()).count()
    }

    fn names(&self) -> Vec<String> {
        self.cells.iter().map(str::to_lowercase).collect()
    }

    /// Unlike `#1`, this is how people start a comment.
    fn is_remark(&self) -> bool {
        ["# ", "// ", "```"].iter().any(|mark| self.written.starts_with(mark))
    }
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row<'_>> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    let row = |cells: StringRecord| {
        // A row's position is that of any blank lines before it.
        let (from, line) = cells.position().map_or((0, 0), |position| (position.byte() as usize, position.line()));
        let written = text[from..].trim_start_matches('\n');
        Row { line: line + (text.len() - from - written.len()) as u64, written, cells }
    };
    builder.from_reader(text.as_bytes()).into_records().flatten().map(row).filter(|row| row.filled() > 0)
}

/// The separator under which most rows near the top have the same number of cells, and the line of the first row that
/// spans those. A header may have one cell empty, as above the index that pandas writes.
fn likely_header(text: &str) -> Option<(u8, u64)> {
    let layout = |separator: u8| {
        let content = rows(text, separator).filter(|row| !row.is_remark() && &row.cells[0] != END);
        let top: Vec<_> = content.take(5 * TITLE_ROWS).collect();
        let alike = |cells: usize| top.iter().filter(move |row| row.cells.len() == cells);
        let (count, cells) = top.iter().map(|row| (alike(row.cells.len()).count(), row.cells.len())).max()?;
        let width = alike(cells).map(Row::width).max()?;
        let header = top.iter().take(TITLE_ROWS).find(|row| row.width() >= width && row.filled() + 1 >= width)?;
        Some(((cells > 1, count), (separator, header.line)))
    };
    SEPARATORS.into_iter().filter_map(layout).rev().max_by_key(|layout| layout.0).map(|layout| layout.1)
}

/// The header is the row near the top that names every required field, or else the likeliest one.
pub(crate) fn read_csv(file: &str, text: &str, required: &[&str], take: Take<'_>) -> Result<()> {
    if text.trim().is_empty() {
        return Err(Error::new(format!("{file} is empty")));
    }
    let text = format!("{text}\n{END}");
    let likely = required.is_empty().then(|| likely_header(&text));
    for separator in SEPARATORS {
        let is_header = |row: &Row<'_>| match likely {
            Some(likely) => likely == Some((separator, row.line)),
            None => required.iter().all(|name| row.names().contains(&name.to_lowercase())),
        };
        let mut rows = rows(&text, separator);
        let mut above = None::<Row<'_>>;
        for _ in 0..TITLE_ROWS {
            let Some(row) = rows.next() else { break };
            // NumPy writes its header as a comment.
            let rival =
                above.filter(|above| likely.is_some() && above.is_remark() && above.width() == row.width().max(2));
            match (is_header(&row), rival) {
                (true, Some(rival)) => return Err(Error::new(format!("{file}:{}: {UNCLEAR}", rival.line))),
                (true, None) => return records(file, &row, rows, take),
                (false, _) => above = Some(row),
            }
        }
    }
    let found = likely_header(&text).and_then(|(separator, line)| rows(&text, separator).find(|row| row.line == line));
    let wanted = match found {
        _ if required.is_empty() => "a name for each column".into(),
        Some(row) => format!("{}; its columns seem to be {:.200}", required.join(" and "), row.names().join(", ")),
        None => required.join(" and "),
    };
    Err(Error::new(format!("{file}: expected JSON Lines, or CSV with a header that has {wanted}")))
}

fn records<'t>(file: &str, header: &Row<'_>, rows: impl Iterator<Item = Row<'t>>, take: Take<'_>) -> Result<()> {
    let fail = |line: u64, cause: &str| Err(Error::new(format!("{file}:{line}: {cause}")));
    let names = header.names();
    let mut seen = HashSet::new();
    if let Some(twice) = names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
        return fail(header.line, &format!("two columns are named `{twice}`"));
    }
    for row in rows.filter(|row| &row.cells[0] != END || row.written != END) {
        let fits = (2..=names.len()).contains(&row.width());
        let is_note = row.is_remark() || is_comment(row.written) && !fits && row.cells.len() != names.len();
        if row.cells.iter().any(|cell| cell.ends_with(END)) {
            return fail(row.line, "a quote is opened here and never closed");
        } else if row.is_remark() && fits {
            return fail(row.line, UNCLEAR);
        } else if is_note || names.len() > 1 && row.names() == names {
            continue;
        } else if row.width() > names.len() {
            return fail(row.line, "the row is longer than the header; put a value that holds the separator in quotes");
        }
        let named = names.iter().cloned().zip(row.cells.iter().map(Value::from)).filter(|(name, _)| !name.is_empty());
        take(Record::new(format!("{file}:{}", row.line), named.collect()))?;
    }
    Ok(())
}
