//! Writing files so that nothing is lost.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use crate::locks::cannot_write;
use crate::{Error, Result, Turn};

/// The modes of a new file, before the user's umask.
pub(crate) const SHARED: u32 = 0o666;
const PRIVATE: u32 = 0o600;
/// The kind of a file shows within this many bytes of its start.
const START_BYTES: u64 = 4096;

/// Writes a file so that a reader, even after a crash, sees the old one or the new one and never a part.
pub fn replace_file(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    replace_with(path, SHARED, |file| file.write_all(contents.as_ref()))
}

/// Like [`replace_file`], for a file that only its owner may read.
pub fn replace_private_file(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    replace_with(path, PRIVATE, |file| file.write_all(contents.as_ref()))
}

pub(crate) fn replace_with(path: &Path, mode: u32, fill: impl FnOnce(&mut File) -> std::io::Result<()>) -> Result<()> {
    let write = || {
        let mut turn = Turn::wait_at(path, "partial", mode)?;
        let file = turn.file();
        file.set_len(0)?;
        fill(file)?;
        file.sync_all()?;
        turn.move_to(path)
    };
    write().map_err(cannot_write(path))
}

/// Fails unless a path is free, an empty file, or a file of the `kind` that `is_kind` tells by its start.
pub fn check_replaceable(path: &Path, kind: &str, is_kind: impl Fn(&[u8]) -> bool) -> Result<()> {
    let Ok(metadata) = path.metadata() else { return Ok(()) };
    let mut start = Vec::new();
    let is_read =
        metadata.is_file() && File::open(path).and_then(|file| file.take(START_BYTES).read_to_end(&mut start)).is_ok();
    if is_read && (start.is_empty() || is_kind(&start)) {
        return Ok(());
    }
    Err(Error::new(format!("{} exists and is not {kind}, so it is left alone", path.display())))
}
