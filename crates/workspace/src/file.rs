//! A file of a snapshot, and its form in a journal.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use branchwise_input::digest;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Plain = 0,
    Executable = 1,
    /// Its bytes are its target, which only a sandboxed command ever follows.
    Link = 2,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredFile", into = "StoredFile")]
pub(crate) struct File {
    pub(crate) kind: Kind,
    pub(crate) digest: String,
    pub(crate) bytes: Arc<[u8]>,
}

/// As text if it is that.
#[derive(Serialize, Deserialize)]
struct StoredFile {
    kind: Kind,
    text: Option<String>,
    base64: Option<String>,
}

impl From<File> for StoredFile {
    fn from(file: File) -> Self {
        let text = std::str::from_utf8(&file.bytes).ok().filter(|text| !text.contains('\0')).map(str::to_owned);
        Self { kind: file.kind, base64: text.is_none().then(|| STANDARD.encode(&file.bytes)), text }
    }
}

impl From<StoredFile> for File {
    fn from(StoredFile { kind, text, base64 }: StoredFile) -> Self {
        let bytes = text.map(String::into_bytes).or_else(|| STANDARD.decode(base64?).ok());
        Self::new(kind, bytes.unwrap_or_default())
    }
}

impl File {
    pub(crate) fn new(kind: Kind, bytes: Vec<u8>) -> Self {
        Self { kind, digest: format!("{}-{}", digest(&bytes), kind as u8), bytes: bytes.into() }
    }

    /// `None` if nothing is there, or something that is neither a file nor a link.
    pub(crate) fn read(path: &Path) -> std::io::Result<Option<Self>> {
        Ok(match path.symlink_metadata() {
            Ok(found) if found.is_symlink() => {
                Some(Self::new(Kind::Link, path.read_link()?.into_os_string().into_encoded_bytes()))
            }
            Ok(found) if found.is_file() => {
                let kind = if found.permissions().mode() & 0o100 == 0 { Kind::Plain } else { Kind::Executable };
                Some(Self::new(kind, std::fs::read(path)?))
            }
            _ => None,
        })
    }

    pub(crate) fn text(&self) -> Option<&str> {
        std::str::from_utf8(&self.bytes).ok().filter(|text| self.kind != Kind::Link && !text.contains('\0'))
    }
}

/// By path: the new file, or `None` for one that is removed.
pub(crate) type Changes = BTreeMap<String, Option<File>>;
