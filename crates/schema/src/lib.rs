//! JSON Schemas as documentation and tools give them: read in any usual dialect, decoded under, and checked against.
//!
//! `references` and `dialects` make a schema standard and self-contained, `combine` joins two, and `decoding` gives
//! the part of one that a decoder can enforce.

mod arguments;
mod combine;
mod decoding;
mod dialects;
mod listing;
mod references;
#[cfg(test)]
mod tests;

use serde_json::{Map, Value};

pub use self::arguments::Schema;
pub use self::dialects::is_set;
pub use self::listing::listed_values;
pub use self::references::References;

type Keywords = Map<String, Value>;
