//! Level by level: take every action of the states kept, and keep the most promising results.
//!
//! In a beam search all results compete for `width` places. Diverse beams start from `width`
//! different first actions, and from then on each keeps the best of its own results.

use crate::{Error, NodeId, Search, SearchTree, Status, Stop, Traits, async_trait};

pub(super) struct Beam {
    pub(super) is_diverse: bool,
}

#[async_trait]
impl Search for Beam {
    fn traits(&self) -> Traits {
        Traits {
            keys: &["iterations", "select", "temperature", "stop_at_goal", "samples", "merge", "drop_cycles", "width"],
            merge: !self.is_diverse,
            ..Traits::PRUNING
        }
    }

    async fn run(&self, tree: &mut SearchTree<'_>) -> Result<Stop, Error> {
        let mut kept = vec![tree.root()];
        let mut pruned = false;
        loop {
            // This comes first, since it also notes the answer so far.
            let reason = tree.reason_to_stop().await?;
            if tree.must_halt() {
                return Ok(Stop::Goal);
            }
            if kept.is_empty() {
                return Ok(if pruned { Stop::Pruned } else { Stop::Exhausted });
            }
            if let Some(stop) = reason {
                return Ok(stop);
            }
            tree.add_iterations(1);
            let (contests, places) = contests(tree, &kept, self.is_diverse).await?;
            let all = contests.concat();
            tree.take(&all).await?;
            if !tree.must_halt() {
                tree.evaluate(&all).await?;
            }
            tree.back_up_ends(&all);

            if !tree.must_halt() && !tree.with_status(&kept, Status::Open).is_empty() {
                return Ok(Stop::Expansions);
            }
            kept.clear();
            for contest in contests {
                let goes_on = |&id: &NodeId| tree[id].goes_on();
                // A finished path keeps its place, so a beam that has its answer ends.
                let entrants = contest.into_iter().filter(|id| goes_on(id) || tree[*id].is_finished());
                let ranked = tree.ranked(entrants, |id| tree.promise(id));
                let left_out: Vec<_> = ranked.iter().copied().skip(places).filter(goes_on).collect();
                kept.extend(ranked.into_iter().take(places).filter(goes_on));
                pruned |= !left_out.is_empty();
                left_out.into_iter().for_each(|id| tree.leave_out(id));
            }
        }
    }
}

/// The next level's actions, in groups whose results compete, and the places that each group has.
async fn contests(
    tree: &mut SearchTree<'_>,
    kept: &[NodeId],
    diverse: bool,
) -> Result<(Vec<Vec<NodeId>>, usize), Error> {
    let width = tree.settings.width;
    let first_level = kept == [tree.root()];
    if first_level && tree.problem.sampled_actions && tree[tree.root()].status == Status::Open {
        // Every beam starts at the root, and samples for itself.
        let sampled = tree.sample(&vec![tree.root(); width], tree.settings.samples).await?;
        if diverse {
            return Ok((sampled.into_iter().map(Vec::from_iter).collect(), 1));
        }
    }
    tree.expand(kept).await?;
    let families: Vec<_> = kept.iter().map(|&id| tree[id].children.clone()).collect();
    Ok(if diverse && !first_level { (families, 1) } else { (vec![families.concat()], width) })
}
