//! Showing searches: the self-contained report page, and a tree as text or as a Graphviz graph.
//!
//! This crate is internal to Branchwise and carries no promise of stability.

mod page;
mod tree;

pub use page::{pack, page};
pub use tree::Tree;
