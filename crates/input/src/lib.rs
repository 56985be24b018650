//! Files and settings as people write them. Every error names its place and its cause.

mod delimited;
mod error;
mod files;
mod lines;
mod locks;
mod options;
mod output;
mod published;
mod reading;
mod record;
mod records;
mod secrets;
mod watch;

pub use error::{Blame, Error, Result, at, unknown_format};
pub use files::{find_files, is_only_in_working_folder, locate, read_text};
pub use lines::{LineWriter, read_lines, retain_lines};
pub use locks::{Lock, Turn, lock};
pub use options::{Table, items, keys_of, parse_table, take_group, to_table, unknown_key};
pub use output::{check_replaceable, replace_file, replace_private_file};
pub use published::Publisher;
pub use record::Record;
pub use records::{for_each_record, read_records, without_comments};
pub use secrets::holds_secrets;
pub use watch::{FileRead, digest, digest_of_file, files_read_by, note_file};
