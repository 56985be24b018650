//! Reading files as people save them.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};

use crate::published::{Publisher, is_address, is_parquet};
use crate::{Error, Result, at, watch};

/// The most that one file may hold, once it is unpacked.
const MAX_BYTES: u64 = 1 << 30;

fn read_bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    let too_large = || std::io::Error::other("it is over the limit of 1 GiB; split it");
    let file = File::open(path)?;
    let mut bytes = Vec::new();
    if file.metadata()?.len() > MAX_BYTES {
        return Err(too_large());
    }
    let mut file = BufReader::new(file);
    let size = match file.fill_buf()? {
        [0x1F, 0x8B, ..] => flate2::bufread::MultiGzDecoder::new(file).take(MAX_BYTES + 1).read_to_end(&mut bytes)?,
        _ => file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?,
    };
    if size as u64 > MAX_BYTES { Err(too_large()) } else { Ok(bytes) }
}

/// Reads text in any usual encoding, plain or gzipped. A byte-order mark is dropped and every line ends in `\n`.
/// A Parquet file reads as JSON Lines, and an `hf://` address as its files, one after the other.
pub fn read_text(path: &Path) -> Result<String> {
    if let Some(address) = path.to_str().filter(|path| is_address(path)) {
        let files = Publisher::ask(path, |publisher| (publisher.fetch)(address))?;
        return Ok(files.iter().map(|file| read_text(file)).collect::<Result<Vec<_>>>()?.join("\n"));
    }
    let text = if is_parquet(path) {
        Publisher::ask(path, |publisher| (publisher.read_parquet)(path, MAX_BYTES))?
    } else {
        decode(path)?
    };
    watch::note(path, &text);
    Ok(text)
}

fn decode(path: &Path) -> Result<String> {
    let bytes = read_bytes(path).map_err(at(format!("cannot read {}", path.display())))?;
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&bytes, true);
    let (text, encoding, is_damaged) = detector.guess(None, Utf8Detection::Allow).decode(&bytes);
    if is_damaged {
        let line = 1 + text.split('\u{fffd}').next().unwrap_or_default().matches('\n').count();
        return Err(Error::new(format!(
            "{}:{line}: this line is not {}, as others are",
            path.display(),
            encoding.name()
        )));
    }
    if text.contains('\0') {
        return Err(Error::new(format!("{} is not a text file; save it as UTF-8 text", path.display())));
    }
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into_owned() })
}

/// A path from a file in the folder `base`. If nothing is there but something is from the working
/// folder, as with a path typed on the command line, that is taken.
pub fn locate(base: &Path, path: &str) -> PathBuf {
    if is_address(path) {
        return path.into();
    }
    let home = path.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    let beside = home.unwrap_or_else(|| base.join(path));
    if !beside.exists() && Path::new(path).exists() { path.into() } else { beside }
}

/// Whether a path or a glob names nothing from the folder `base`, and something from the working folder.
pub fn is_only_in_working_folder(base: &Path, pattern: &str) -> bool {
    let names_any =
        |base: &Path| base.join(pattern).exists() || matches(base, pattern).is_ok_and(|all| !all.is_empty());
    !names_any(base) && names_any(Path::new(""))
}

fn matches(base: &Path, pattern: &str) -> Result<Vec<PathBuf>, glob::PatternError> {
    let pattern = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(pattern);
    Ok(glob::glob(&pattern.to_string_lossy())?.flatten().collect())
}

/// The files that a path names, in natural order: itself, a glob's matches, or a folder's files with this extension.
pub fn find_files(base: &Path, pattern: &str, extension: &str) -> Result<Vec<PathBuf>> {
    let path = locate(base, pattern);
    let fail = |cause: &dyn std::fmt::Display| Error::new(format!("{}: {cause}", path.display()));
    let mut files: Vec<PathBuf> = if path.is_file() {
        vec![path.clone()]
    } else if path.is_dir() {
        let entries = path.read_dir().map_err(|error| fail(&error))?.flatten();
        let visible =
            entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.')).map(|entry| entry.path());
        visible.filter(|file| file.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))).collect()
    } else {
        let beside = matches(base, pattern).map_err(|error| fail(&error))?;
        if beside.is_empty() { matches(Path::new(""), pattern).map_err(|error| fail(&error))? } else { beside }
    };
    files.retain(|file| file.is_file());
    files.sort_by(|a, b| natord::compare(&a.to_string_lossy(), &b.to_string_lossy()));
    if files.is_empty() { Err(fail(&format!("no .{extension} file is there"))) } else { Ok(files) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read_text(file.path())
    }

    #[test]
    fn each_encoding_reads_alike() {
        let french = "question,answer\nOù est le café d’Éric ?,À côté\n";
        let utf16: Vec<_> = format!("\u{feff}{french}").encode_utf16().flat_map(u16::to_be_bytes).collect();
        let marked = format!("\u{feff}{}", french.replace('\n', "\r\n"));
        for bytes in [marked.as_bytes(), &utf16, &encoding_rs::WINDOWS_1252.encode(french).0] {
            assert_eq!(read(bytes).unwrap(), french);
        }
        let chinese = "question,answer\n中国的首都是哪个城市？,北京\n";
        assert_eq!(read(&encoding_rs::GBK.encode(chinese).0).unwrap(), chinese);
    }

    #[test]
    fn a_line_that_breaks_the_declared_encoding_is_named() {
        assert!(read(b"\xef\xbb\xbfa\ncaf\xe9").unwrap_err().to_string().contains(":2: this line is not UTF-8"));
    }
}
