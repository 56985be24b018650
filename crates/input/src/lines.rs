//! Files of one JSON value a line, which a crash may leave with a torn last line.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::locks::cannot_write;
use crate::output::{SHARED, replace_with};
use crate::{Result, at};

/// The values of a file, one at a time. A torn last line is left out, and a missing file has none.
pub fn read_lines<T: DeserializeOwned>(path: &Path) -> Result<impl Iterator<Item = Result<T>> + use<T>> {
    let place = path.display().to_string();
    let mut reader = match File::open(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
        opened => Some(BufReader::new(opened.map_err(at(format!("cannot read {place}")))?)),
    };
    let mut number = 0;
    Ok(std::iter::from_fn(move || {
        loop {
            let mut line = Vec::new();
            number += 1;
            match reader.as_mut()?.read_until(b'\n', &mut line) {
                Ok(0) => return None,
                Ok(_) => {}
                Err(error) => return Some(Err(at(format!("cannot read {place}"))(error))),
            }
            match serde_json::from_slice(without_mark(&line)) {
                Ok(value) => return Some(Ok(value)),
                // Its writer may add the rest at any moment, and that would look like a line of its own.
                Err(_) if !line.ends_with(b"\n") => reader = None,
                Err(_) if line.trim_ascii().is_empty() => {}
                Err(error) => return Some(Err(at(format!("{place}:{number}"))(error))),
            }
        }
    }))
}

/// Rewrites a file with only the whole lines whose values pass, in one step.
pub fn retain_lines<T: DeserializeOwned>(path: &Path, passes: impl Fn(T) -> bool) -> Result<()> {
    replace_with(path, SHARED, |file| {
        for line in BufReader::new(File::open(path)?).split(b'\n') {
            let line = line?;
            if serde_json::from_slice(without_mark(&line)).is_ok_and(&passes) {
                file.write_all(&[&line[..], b"\n"].concat())?;
            }
        }
        Ok(())
    })
}

/// An editor may have added a byte-order mark.
fn without_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(line)
}

/// A file that only grows, by whole lines.
pub struct LineWriter {
    path: PathBuf,
    file: File,
}

impl LineWriter {
    /// Opens or creates the file. A last line without its end is completed if it is whole, and else cut off.
    pub fn open(path: PathBuf) -> Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(&path).map_err(cannot_write(&path))?;
        let mut writer = Self { path, file };
        let (start, last) = writer.last_line().map_err(cannot_write(&writer.path))?;
        if !last.is_empty() && !last.ends_with(b"\n") {
            match serde_json::from_slice::<serde::de::IgnoredAny>(&last) {
                Ok(_) => writer.file.write_all(b"\n"),
                Err(_) => writer.file.set_len(start),
            }
            .map_err(cannot_write(&writer.path))?;
        }
        Ok(writer)
    }

    /// Appends values in one write. If that fails, the file is left as it was.
    pub fn append<T: serde::Serialize>(&mut self, values: impl IntoIterator<Item = T>) -> Result<()> {
        let mut bytes = Vec::new();
        for value in values {
            serde_json::to_writer(&mut bytes, &value).map_err(at(self.path.display()))?;
            bytes.push(b'\n');
        }
        let length = self.file.metadata().map_err(cannot_write(&self.path))?.len();
        self.file.write_all(&bytes).inspect_err(|_| drop(self.file.set_len(length))).map_err(cannot_write(&self.path))
    }

    /// Waits until what was written would survive a loss of power.
    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(cannot_write(&self.path))
    }

    /// Where the last line starts, and its bytes.
    fn last_line(&self) -> std::io::Result<(u64, Vec<u8>)> {
        let length = self.file.metadata()?.len();
        let mut window = 1 << 12;
        loop {
            let mut tail = vec![0; length.min(window) as usize];
            let start = length - tail.len() as u64;
            self.file.read_exact_at(&mut tail, start)?;
            match tail[..tail.len().saturating_sub(1)].iter().rposition(|&byte| byte == b'\n') {
                Some(end) => return Ok((start + end as u64 + 1, tail.split_off(end + 1))),
                None if start == 0 => return Ok((0, tail)),
                None => window *= 16,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_rest_of_a_torn_line_is_not_read_as_a_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        write!(&file, "[1]\n[2, ").unwrap();
        let mut lines = read_lines::<Vec<u8>>(file.path()).unwrap();
        assert_eq!(lines.by_ref().count(), 1);
        writeln!(&file, "3]").unwrap();
        assert!(lines.next().is_none());
    }

    proptest! {
        #[test]
        fn a_file_cut_anywhere_keeps_its_whole_values(values in prop::collection::vec(".{0,2000}", 0..5), cut: usize) {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("lines");
            LineWriter::open(path.clone()).unwrap().append(&values).unwrap();
            let bytes = std::fs::read(&path).unwrap();
            let cut = cut % (bytes.len() + 1);
            std::fs::write(&path, &bytes[..cut]).unwrap();
            let whole = bytes.iter().take(cut + 1).filter(|&&byte| byte == b'\n').count();
            let read = || read_lines(&path).unwrap().collect::<Result<Vec<String>>>().unwrap();
            prop_assert_eq!(&read(), &values[..whole]);
            LineWriter::open(path.clone()).unwrap().append(&values[whole..]).unwrap();
            prop_assert_eq!(read(), values);
        }
    }
}
