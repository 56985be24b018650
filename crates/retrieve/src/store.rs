//! An index as one file.
//!
//! In order: the magic bytes; the format as a u32; the BLAKE3 hash of all that follows it; the header's length as a
//! u64; the header, in JSON; the vectors as f32; the graph as u32, if there is one. Numbers are little-endian.

use std::borrow::Cow;
use std::path::Path;

use branchwise_input::{at, replace_file, unknown_format};
use branchwise_lm::EmbedderInfo;
use serde::{Deserialize, Serialize};

use crate::learning::Learned;
use crate::vectors::{Graph, Matrix, Vectors};
use crate::{DocIndex, Document, Result, bad_input};

const MAGIC: &[u8] = b"BRANCHWISE-INDEX";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Header<'a> {
    embedder: Option<EmbedderInfo>,
    dimensions: usize,
    #[serde(default)]
    in_parts: bool,
    /// See [`Vectors::changes`].
    #[serde(default)]
    changes: usize,
    documents: Cow<'a, [Document]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    learned: Option<Cow<'a, Learned>>,
}

impl DocIndex {
    /// Writes the index. The file is replaced in one step, and only if it is an index already.
    pub fn save(&self, path: &Path) -> Result<()> {
        check_replaceable(path)?;
        let dimensions = self.vectors.matrix.dimensions();
        let header = Header {
            embedder: self.embedder_info.clone(),
            dimensions,
            in_parts: self.in_parts,
            changes: self.vectors.changes,
            documents: self.documents().into(),
            learned: self.learned.as_ref().map(Cow::Borrowed),
        };
        let header = serde_json::to_vec(&header).map_err(at(path.display()))?;
        let mut bytes = [MAGIC, &FORMAT.to_le_bytes(), &[0; blake3::OUT_LEN]].concat();
        let body = bytes.len();
        bytes.extend((header.len() as u64).to_le_bytes().into_iter().chain(header));
        bytes.extend(self.vectors.matrix.values().iter().flat_map(|value| value.to_le_bytes()));
        bytes.extend(self.vectors.graph.iter().flat_map(Graph::words).flat_map(u32::to_le_bytes));
        let hash = blake3::hash(&bytes[body..]);
        bytes[body - blake3::OUT_LEN..body].copy_from_slice(hash.as_bytes());
        Ok(replace_file(path, bytes)?)
    }

    /// Reads an index. To embed queries, give it [its embedder](Self::with_embedder).
    pub fn open(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(at(format!("cannot read {}", path.display())))?;
        let fail = |cause: &str| bad_input(format!("{} {cause}", path.display()));
        let damaged = || fail("is damaged or was cut off; delete it and index the documents again");
        let rest = bytes.strip_prefix(MAGIC).ok_or_else(|| fail("is not a Branchwise index"))?;
        let (format, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
        if *format != FORMAT.to_le_bytes() {
            return Err(unknown_format(path, "index", u32::from_le_bytes(*format), FORMAT.into()).into());
        }
        let (hash, body) = rest.split_first_chunk::<{ blake3::OUT_LEN }>().ok_or_else(damaged)?;
        (blake3::hash(body) == *hash).then(|| read_body(body)).flatten().ok_or_else(damaged)
    }
}

pub(crate) fn check_replaceable(path: &Path) -> Result<()> {
    let is_index = |start: &[u8]| start.starts_with(MAGIC) || MAGIC.starts_with(start);
    Ok(branchwise_input::check_replaceable(path, "an index", is_index)?)
}

fn read_body(body: &[u8]) -> Option<DocIndex> {
    let (length, mut rest) = body.split_first_chunk()?;
    let header = rest.split_off(..usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
    let Header { embedder, dimensions, in_parts, changes, documents, learned } = serde_json::from_slice(header).ok()?;
    let size = documents.len().checked_mul(dimensions).filter(|&size| size > 0)?;
    let (values, words) = rest.as_chunks().0.split_at_checked(size)?;
    let values = values.iter().copied().map(f32::from_le_bytes).collect();
    let matrix = Matrix::of_units(values, documents.len(), dimensions)?;
    let words: Vec<_> = words.iter().copied().map(u32::from_le_bytes).collect();
    let graph = if words.is_empty() { None } else { Some(Graph::from_words(&words, documents.len())?) };
    let mut index = DocIndex::assemble(documents.into(), Vectors { matrix, graph, changes }, embedder);
    index.in_parts = in_parts;
    index.learned = learned.map(Cow::into_owned);
    index.learned.as_ref().is_none_or(|learned| learned.is_sound(dimensions)).then_some(index)
}
