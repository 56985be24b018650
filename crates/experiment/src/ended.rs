//! A search that has ended.

use std::collections::BTreeMap;

use branchwise_lm::Line;
use branchwise_task::TreeRecord;
use serde::{Deserialize, Serialize};

use crate::Row;
use crate::scaling::Scaling;

/// A search that has ended, on its way to the [`Ledger`](crate::Ledger).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ended {
    pub(crate) row: Row,
    pub(crate) tree: Option<TreeRecord>,
    pub(crate) lines: Vec<Line>,
    pub(crate) scaling: Option<Scaling>,
    pub(crate) tokens_computed: u64,
    /// See [`Graded::files`](branchwise_task::Graded::files).
    pub(crate) files: BTreeMap<String, Option<String>>,
}

impl Ended {
    /// A row from another folder, whose tokens are counted there.
    pub(crate) fn stored(row: Row) -> Self {
        Self { row, tree: None, lines: Vec::new(), scaling: None, tokens_computed: 0, files: BTreeMap::new() }
    }
}
