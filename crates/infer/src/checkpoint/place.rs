//! Where a tensor lies in a file.

use std::ops::Range;

use tch::Kind;

/// Where a tensor lies in its file.
pub(super) struct Place {
    /// Its type, or the name of one that we cannot read.
    pub(super) kind: Result<Kind, String>,
    pub(super) shape: Vec<i64>,
    /// In elements. Without them it is contiguous.
    pub(super) strides: Option<Vec<i64>>,
    pub(super) bytes: Range<usize>,
}
