//! Drawing paths one action at a time, for the algorithms that sample them.

use crate::{Ask, Confidence, Error, NodeId, SearchTree};

/// A path that is being drawn.
#[derive(Clone, Copy)]
pub(super) struct Walker {
    /// Tells its draws from those of other paths at the same node.
    pub(super) number: usize,
    pub(super) node: NodeId,
}

/// Each path's next action, or `None` where it has ended. Listed actions are drawn from the softmax of their priors.
pub(super) async fn draw_actions(
    tree: &mut SearchTree<'_>,
    walkers: &[Walker],
    confidence: Option<Confidence>,
) -> Result<Vec<Option<NodeId>>, Error> {
    if tree.problem.sampled_actions {
        let asks: Vec<_> =
            walkers.iter().map(|walker| Ask { confidence, path: walker.number, ..Ask::new(walker.node, 1) }).collect();
        return Ok(tree.ask(&asks).await?.into_iter().map(|mut added| added.next()).collect());
    }
    let ask = |walker: Walker| Ask { path: walker.number, ..Ask::new(walker.node, tree.settings.samples) };
    tree.ask(&Vec::from_iter(first_at_each_node(walkers).into_iter().map(ask))).await?;
    let draw = |&Walker { number, node }: &Walker| {
        tree.best(tree.children(node), |child| {
            tree[child].prior + tree.settings.temperature * tree.noise(child, number)
        })
    };
    Ok(walkers.iter().map(draw).collect())
}

/// Takes the actions at which the paths stand, and moves them to the results.
pub(super) async fn take_actions(tree: &mut SearchTree<'_>, walkers: &mut [Walker]) -> Result<(), Error> {
    if !tree.problem.random_steps {
        let firsts = first_at_each_node(walkers);
        firsts.iter().for_each(|walker| tree.set_path(walker.node, walker.number));
        return tree.take(&Vec::from_iter(firsts.iter().map(|walker| walker.node))).await;
    }
    for walker in walkers {
        tree.set_path(walker.node, walker.number);
        walker.node = tree.draw(&[walker.node]).await?[0];
    }
    Ok(())
}

fn first_at_each_node(walkers: &[Walker]) -> Vec<Walker> {
    let mut firsts = walkers.to_vec();
    firsts.sort_unstable_by_key(|walker| (walker.node, walker.number));
    firsts.dedup_by_key(|walker| walker.node);
    firsts
}

/// So many new paths at the root. Each counts as an iteration.
pub(super) fn start(tree: &mut SearchTree<'_>, count: usize) -> Vec<Walker> {
    let walkers = (tree.iterations()..).take(count).map(|number| Walker { number, node: tree.root() }).collect();
    tree.add_iterations(count as isize);
    walkers
}

/// All paths go together, unless a budget might not hold them. Then one path goes first, to show what a path costs.
/// A later wave is expected to take at most half of what is left, and has at most four times the paths seen.
pub(super) fn wave_width(tree: &SearchTree<'_>) -> usize {
    if tree.problem.learns_from_paths {
        return 1;
    }
    let Some(spent) = tree.share_spent() else { return tree.wave_width() };
    let paths_seen = tree.iterations() as f64;
    let paths_in_what_is_left = paths_seen * (1.0 - spent) / spent;
    let width = (paths_in_what_is_left / 2.0).min(4.0 * paths_seen) as usize;
    width.clamp(1, tree.wave_width())
}
