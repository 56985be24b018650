//! Files and settings as people write them. Every error names its place and its cause.

mod files;
mod lines;
mod options;
mod records;
mod watch;

pub use files::{find_files, locate, read_text, replace_file};
pub use lines::{LineWriter, Lock, lock, read_lines, retain_lines};
pub use options::{Table, parse_table, unknown_key};
pub use records::{Record, read_records};
pub use watch::{FileRead, digest, files_read_by};

/// The result of reading something.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What is wrong with a file or a setting, in words for the user.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// Puts the place of an error before its cause.
pub fn at<E: std::fmt::Display>(place: impl std::fmt::Display) -> impl FnOnce(E) -> Error {
    move |cause| Error(format!("{place}: {cause}"))
}
