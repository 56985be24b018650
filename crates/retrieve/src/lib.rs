//! A documentation index, and API calls that keep to it.
//!
//! [`read_documents`] reads documentation, [`DocIndex`] embeds, stores and searches it, and [`DocIndex::call`] has
//! a model write a call that can name only what is documented. Any problem may hold an index and await it in a hook.

mod bm25;
mod call;
mod document;
mod index;
mod learning;
mod ranking;
mod sources;
mod store;
mod teaching;
mod updating;
mod vectors;
mod words;

pub use branchwise_input::{Error as InputError, Table};
pub use call::{Call, CallOptions};
pub use document::{Api, Document};
pub use index::{Changes, DocIndex};
pub use learning::question_of;
pub use ranking::{Hit, Query, Ranking};
pub use sources::{Fields, read_documents};
pub use teaching::Lesson;
pub use {call::write_call, sources::documents_of};

/// The embedder that is used unless another is named.
pub const DEFAULT_EMBEDDER: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// The result of indexing or searching.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in words for the user.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or a setting is wrong.
    #[error(transparent)]
    Input(#[from] branchwise_input::Error),
    /// A model failed.
    #[error(transparent)]
    Model(#[from] branchwise_lm::Error),
}

fn bad_input(message: impl Into<String>) -> Error {
    branchwise_input::Error::new(message).into()
}
