//! Reading files as people save them.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use encoding_rs::{UTF_8, WINDOWS_1252};

use crate::{Error, Result, at, watch};

/// The most that one file may hold, once it is unpacked.
const MAX_BYTES: u64 = 1 << 30;

fn read_bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    let too_large = || std::io::Error::other("it is over the limit of 1 GiB; split it");
    let (file, mut bytes) = (File::open(path)?, Vec::new());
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

/// Reads UTF-8, UTF-16 with a byte-order mark, or else Windows-1252, plain or gzipped.
/// The mark is dropped and every line ends in `\n`.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = read_bytes(path).map_err(at(format!("cannot read {}", path.display())))?;
    // A few letters of Windows-1252 may happen to spell UTF-8, but hardly a whole line.
    let (lines, is_utf8) = (|| bytes.split(|&byte| byte == b'\n'), |line: &[u8]| std::str::from_utf8(line).is_ok());
    let is_windows = !is_utf8(&bytes) && lines().all(|line| line.is_ascii() || !is_utf8(line));
    let (text, encoding, is_damaged) = if is_windows { WINDOWS_1252 } else { UTF_8 }.decode(&bytes);
    if is_damaged {
        let line = 1 + text.split('\u{fffd}').next().unwrap_or_default().matches('\n').count();
        return Err(Error(format!("{}:{line}: this line is not {}, as others are", path.display(), encoding.name())));
    }
    if text.contains('\0') {
        return Err(Error(format!("{} is not a text file; save it as UTF-8 text", path.display())));
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    watch::note(path, &text);
    Ok(text)
}

/// Writes a file so that a reader, even after a crash, sees the old one or the new one and never a part.
pub fn replace_file(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    replace_with(path, |file| file.write_all(contents.as_ref()))
}

pub(crate) fn replace_with(path: &Path, fill: impl FnOnce(&mut File) -> std::io::Result<()>) -> Result<()> {
    let mut partial = path.as_os_str().to_owned();
    partial.push(format!(".{}.partial", std::process::id()));
    let write = || {
        let mut file = File::create(&partial)?;
        fill(&mut file)?;
        file.sync_all()?;
        std::fs::rename(&partial, path)
    };
    write()
        .inspect_err(|_| drop(std::fs::remove_file(&partial)))
        .map_err(at(format!("cannot write {}", path.display())))
}

/// A path from a file in the folder `base`. If nothing is there but something is from the working
/// folder, as with a path typed on the command line, that is taken.
pub fn locate(base: &Path, path: &str) -> PathBuf {
    let home = path.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    let beside = home.unwrap_or_else(|| base.join(path));
    if !beside.exists() && Path::new(path).exists() { path.into() } else { beside }
}

/// The files that a path names, in natural order: itself, a glob's matches, or a folder's files with this extension.
pub fn find_files(base: &Path, pattern: &str, extension: &str) -> Result<Vec<PathBuf>> {
    let path = locate(base, pattern);
    let fail = |cause: &dyn std::fmt::Display| Error(format!("{}: {cause}", path.display()));
    let mut files: Vec<PathBuf> = if path.is_file() {
        vec![path.clone()]
    } else if path.is_dir() {
        let entries = path.read_dir().map_err(|error| fail(&error))?.flatten();
        let visible =
            entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.')).map(|entry| entry.path());
        visible.filter(|file| file.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension))).collect()
    } else {
        let matches = |base: &Path| {
            let pattern = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(pattern);
            glob::glob(&pattern.to_string_lossy())
                .map(|found| found.flatten().collect::<Vec<_>>())
                .map_err(|error| fail(&error))
        };
        Some(matches(base)?).filter(|found| !found.is_empty()).map_or_else(|| matches(Path::new("")), Ok)?
    };
    files.retain(|file| file.is_file());
    files.sort_by(|a, b| natord::compare(&a.to_string_lossy(), &b.to_string_lossy()));
    if files.is_empty() { Err(fail(&format!("no .{extension} file is there"))) } else { Ok(files) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_encoding_reads_alike_and_a_mixture_is_refused() {
        let read = |bytes: &[u8]| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            read_text(file.path())
        };
        let utf16: Vec<_> = "\u{feff}é’\r€".encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in ["\u{feff}é’\r\n€".as_bytes(), &utf16, b"\xe9\x92\n\x80"] {
            assert_eq!(read(bytes).unwrap(), "é’\n€");
        }
        assert_eq!(read(b"\x84Spa\xdf\x93").unwrap(), "„Spaß“");
        for mixed in [&b"caf\xc3\xa9\ncaf\xe9"[..], b"\xef\xbb\xbfa\ncaf\xe9"] {
            assert!(read(mixed).unwrap_err().0.contains(":2: this line is not UTF-8"));
        }
    }
}
