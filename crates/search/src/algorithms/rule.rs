//! The seam for rules of selection.

use crate::{Error, NodeId, SearchTree};

/// How MCTS descends.
pub trait Rule: Send + Sync {
    /// Chooses one of these children of `parent`. There is at least one.
    fn choose(&self, tree: &SearchTree<'_>, parent: NodeId, children: &[NodeId]) -> Result<Option<NodeId>, Error>;

    /// Whether each action is first tried once, by its prior, before the rule is asked.
    fn tries_each_first(&self) -> bool {
        false
    }
}
