//! Searching a problem.

use crate::hooks::Store;
use crate::{Error, Outcome, Problem, Settings, Tree, tree};

/// Searches one problem. With deterministic hooks and no time budget, the same seed builds the same
/// tree, in whatever order the hooks' futures complete.
pub async fn search<P: Problem>(
    problem: &P,
    settings: &Settings,
    seed: u64,
) -> Result<Outcome<P::State, P::Action>, Error> {
    settings.check()?;
    let mut store = Store::new(problem);
    let outcome = tree::search(&mut store, &*settings.search()?, settings, seed).await?;
    Ok(outcome.with_tree(|tree| Tree { nodes: tree.nodes, states: store.states, actions: store.actions }))
}
