//! Monte Carlo tree search in waves: select leaves under virtual loss, roll them out together, and
//! back up in selection order. Its variants differ in their [`Rule`] and in their switches.

use super::rule::Rule;
use rustc_hash::FxHashSet;

use super::widening::{Reopening, widen};
use crate::{Error, NodeId, Search, SearchTree, Status, Stop, Traits, async_trait};

/// Monte Carlo tree search with a rule of selection.
pub struct Mcts<R> {
    rule: R,
    is_as_in_rap: bool,
}

#[async_trait]
impl<R: Rule> Search for Mcts<R> {
    fn traits(&self) -> Traits {
        #[rustfmt::skip]
        let keys = &[
            "iterations", "select", "temperature", "stop_at_goal", "samples", "merge", "drop_cycles", "parallel_leaves",
            "backup", "widening", "skip_exhausted", "exploration",
        ];
        if self.is_as_in_rap {
            let iterations = Traits::PRUNING.iterations;
            Traits {
                keys,
                iterations,
                watches_budgets: true,
                ties_go_to_first: true,
                goals_come_first: false,
                ..Traits::PLAIN
            }
        } else {
            Traits { keys, keeps_sampling: true, ..Traits::PRUNING }
        }
    }

    async fn run(&self, tree: &mut SearchTree<'_>) -> Result<Stop, Error> {
        let mut reopening = Reopening::default();
        loop {
            reopening.reopen(tree, &self.rule).await?;
            if let Some(stop) = tree.reason_to_stop().await? {
                return Ok(stop);
            }
            // Virtual loss would bias what chance draws.
            let width = if tree.problem.random_steps { 1 } else { tree.wave_width() };
            if !self.wave(tree, &vec![tree.root(); width]).await? {
                return Ok(Stop::Exhausted);
            }
        }
    }
}

/// A path that is followed from a leaf by the best priors.
struct Rollout {
    end: NodeId,
    is_moving: bool,
    /// Its end was reached in this round, and has yet to be taken and valued.
    is_new: bool,
}

impl<R: Rule> Mcts<R> {
    /// With all the switches on, as `mcts` is.
    pub fn new(rule: R) -> Self {
        Self { rule, is_as_in_rap: false }
    }

    /// With the switches off and the ties of Hao et al. 2023, as `rap` is.
    pub fn as_in_rap(rule: R) -> Self {
        Self { rule, is_as_in_rap: true }
    }

    /// One iteration from each of `starts`, as far as they have different leaves to give. False if none has.
    pub(super) async fn wave(&self, tree: &mut SearchTree<'_>, starts: &[NodeId]) -> Result<bool, Error> {
        let mut leaves = Vec::new();
        let mut taken = FxHashSet::default();
        for &start in starts {
            if let Some(leaf) = self.select(tree, start, &taken).await? {
                tree.add_pending(leaf, 1);
                leaves.push((leaf, tree[leaf].status == Status::Untried));
                taken.insert(leaf);
            }
        }
        tree.add_iterations(leaves.len() as isize);
        let ends = self.roll_out(tree, leaves.iter().map(|leaf| leaf.0), taken).await?;
        for (&(leaf, was_untried), end) in leaves.iter().zip(ends) {
            tree.add_pending(leaf, -1);
            if was_untried && tree[leaf].parent == Some(end) {
                // The descent met only duplicates, so it has not found its leaf yet and is made again.
                tree.add_iterations(-1);
            } else if !tree[end].is_hopeless() || tree.problem.random_steps {
                tree.back_up(end);
            }
        }
        Ok(!leaves.is_empty())
    }

    /// Descends to a leaf that this wave has not taken yet.
    async fn select(
        &self,
        tree: &mut SearchTree<'_>,
        start: NodeId,
        taken: &FxHashSet<NodeId>,
    ) -> Result<Option<NodeId>, Error> {
        let mut id = start;
        let mut blocked = FxHashSet::default();
        let mut distinct = Vec::new();
        while taken.contains(&id) || blocked.contains(&id) || tree[id].status == Status::Expanded {
            if let Some(exponent) = tree.settings.widening {
                widen(tree, id, exponent).await?;
            }
            let is_free = |child: NodeId| !taken.contains(&child) && !blocked.contains(&child);
            let mut choice = if self.rule.tries_each_first() { tree.best_untried(id, is_free) } else { None };
            if choice.is_none() {
                let open = tree.children(id).filter(|&child| !tree.is_closed(child) && is_free(child));
                distinct.clear();
                distinct.extend(open.clone().filter(|&child| !tree[child].is_duplicate()));
                choice = if distinct.is_empty() { open.min() } else { self.rule.choose(tree, id, &distinct)? };
            }
            id = match (choice, tree[id].parent) {
                (Some(child), _) if tree.problem.random_steps => tree.draw(&[child]).await?[0],
                (Some(child), _) => child,
                (None, Some(parent)) if id != start => {
                    blocked.insert(id);
                    parent
                }
                (None, _) => return Ok(None),
            };
        }
        Ok(Some(id))
    }

    /// Follows the best priors from each leaf until its path ends or the problem gives a value. The rollouts move in
    /// lockstep, so their hooks run together, and none takes an action that another has `claimed`. Gives their ends.
    async fn roll_out(
        &self,
        tree: &mut SearchTree<'_>,
        leaves: impl Iterator<Item = NodeId>,
        mut claimed: FxHashSet<NodeId>,
    ) -> Result<Vec<NodeId>, Error> {
        // RAP's reference implementation does not take an action that selection finds at the depth limit.
        let rests = |leaf: NodeId| self.is_as_in_rap && Some(tree[leaf].depth) == tree.settings.depth;
        let mut rollouts: Vec<_> = leaves.map(|end| Rollout { end, is_moving: !rests(end), is_new: false }).collect();
        let mut wave = Vec::new();
        let has_rivals = rollouts.len() > 1;
        while rollouts.iter().any(|rollout| rollout.is_moving) {
            for rollout in &mut rollouts {
                rollout.is_new = rollout.is_moving && rollout.end != tree.root() && !tree[rollout.end].is_evaluated();
            }
            wave.clear();
            wave.extend(rollouts.iter().filter(|rollout| rollout.is_new).map(|rollout| rollout.end));
            tree.take(&wave).await?;
            if tree.must_halt() || tree.cuts_path().await {
                break;
            }
            tree.evaluate(&wave).await?;
            for rollout in rollouts.iter_mut().filter(|rollout| rollout.is_new) {
                rollout.is_moving = tree[rollout.end].value.is_none();
            }
            wave.clear();
            wave.extend(rollouts.iter().filter(|rollout| rollout.is_moving).map(|rollout| rollout.end));
            tree.expand(&wave).await?;

            for rollout in rollouts.iter_mut().filter(|rollout| rollout.is_moving) {
                let from = last_distinct(tree, rollout.end);
                let next = tree.best_untried(from, |child| !has_rivals || !claimed.contains(&child));
                rollout.end = next.unwrap_or(from);
                rollout.is_moving = next.is_some();
                if has_rivals {
                    claimed.extend(next);
                }
            }
        }
        Ok(rollouts.into_iter().map(|rollout| last_distinct(tree, rollout.end)).collect())
    }
}

/// A dropped duplicate is no part of a path, which goes on with one of its siblings.
fn last_distinct(tree: &SearchTree<'_>, id: NodeId) -> NodeId {
    match tree[id].parent {
        Some(parent) if tree[id].is_duplicate() => parent,
        _ => id,
    }
}
