//! Gumbel search (Danihelka et al. 2022): sample `width` first actions without replacement, and
//! share the iterations among them by sequential halving. Priors are read as logits.

use super::puct::softmax;
use super::uct::Spread;
use super::widening::Reopening;
use super::{Mcts, Rule};
use crate::{Error, NodeId, Search, SearchTree, Status, Stop, Traits, async_trait};

/// The constants of σ, which weighs Q against the logits. They are the defaults of the authors' library, mctx.
const VISIT_OFFSET: f64 = 50.0;
const VALUE_SCALE: f64 = 0.1;

pub(super) struct Gumbel;

#[async_trait]
impl Search for Gumbel {
    fn traits(&self) -> Traits {
        Traits {
            keys: &[
                "iterations",
                "select",
                "temperature",
                "stop_at_goal",
                "samples",
                "merge",
                "drop_cycles",
                "backup",
                "widening",
                "skip_exhausted",
                "width",
            ],
            keeps_sampling: true,
            plans_by_budget: true,
            ..Traits::PRUNING
        }
    }

    async fn run(&self, tree: &mut SearchTree<'_>) -> Result<Stop, Error> {
        let (root, mut reopening, mut favourite) = (tree.root(), Reopening::default(), None);
        // Iterations that a tournament leaves over, by rounding or by exhausting its actions, go to another.
        loop {
            reopening.reopen(tree, &BelowRoot).await?;
            if let Some(stop) = tree.reason_to_stop().await? {
                return Ok(stop);
            }
            let samples = tree.settings.samples.max(tree.settings.width);
            if tree[root].status == Status::Open {
                tree.sample(&[root], samples).await?;
            }
            let mut contenders = standings(tree, tree.children(root).filter(|&child| is_open(tree, child)));
            if contenders.is_empty() {
                return Ok(Stop::Exhausted);
            }
            contenders.truncate(tree.settings.width);
            let rounds = contenders.len().next_power_of_two().ilog2().max(1) as usize;
            let per_round = tree.iterations_left() / rounds;
            let mut visited = false;
            for _ in 0..rounds {
                for _ in 0..(per_round / contenders.len()).max(1) {
                    if !contenders.iter().any(|&id| is_open(tree, id)) || tree.reason_to_stop().await?.is_some() {
                        break;
                    }
                    visited |= visit_each(tree, &contenders).await?;
                }
                contenders = standings(tree, contenders.into_iter());
                contenders.truncate(contenders.len().div_ceil(2));
            }
            let finalists = favourite.into_iter().chain(contenders).filter(|&id| tree.leads_on(id));
            favourite = standings(tree, finalists).first().copied();
            tree.recommend_first_action(favourite);
            if !visited {
                return Ok(tree.reason_to_stop().await?.unwrap_or(Stop::Pruned));
            }
        }
    }
}

fn is_open(tree: &SearchTree<'_>, id: NodeId) -> bool {
    !tree[id].is_duplicate() && !tree.is_closed(id)
}

async fn visit_each(tree: &mut SearchTree<'_>, contenders: &[NodeId]) -> Result<bool, Error> {
    let mut starts: Vec<_> = contenders.iter().copied().filter(|&id| is_open(tree, id)).collect();
    starts.truncate(tree.iterations_left());
    if tree.problem.random_steps {
        starts = tree.draw(&starts).await?;
    }
    Mcts::new(BelowRoot).wave(tree, &starts).await
}

/// First actions from best to worst, by their noise and their improved logits.
fn standings(tree: &SearchTree<'_>, actions: impl Iterator<Item = NodeId>) -> Vec<NodeId> {
    let logit = improved_logits(tree, &tree[tree.root()].children);
    tree.ranked(actions, |id| tree.noise(id, 0) + logit(id))
}

/// Below the root, the action whose share of the visits lags most behind the improved policy.
struct BelowRoot;

impl Rule for BelowRoot {
    fn choose(&self, tree: &SearchTree<'_>, _: NodeId, children: &[NodeId]) -> Result<Option<NodeId>, Error> {
        let policy = softmax(children, improved_logits(tree, children));
        let visits = |child: NodeId| f64::from(tree.edge(child).visits + tree.edge(child).pending);
        let total: f64 = children.iter().map(|&child| visits(child)).sum();
        Ok(tree.best(children.iter().copied(), |child| policy(child) - visits(child) / (1.0 + total)))
    }
}

/// logit + σ(Q). An action with no Q yet gets the mean of the others', weighted by their priors.
fn improved_logits(tree: &SearchTree<'_>, children: &[NodeId]) -> impl Fn(NodeId) -> f64 {
    let visited: Vec<_> = children.iter().copied().filter(|&child| tree.edge(child).q.is_some()).collect();
    let spread = Spread::of(visited.iter().filter_map(|&child| tree.edge(child).q));
    let scaled = move |child: NodeId| tree.edge(child).q.map(|q| spread.scale(q));
    let weight = softmax(&visited, |child| tree[child].prior);
    let mean: f64 = visited.iter().filter_map(|&child| Some(weight(child) * scaled(child)?)).sum();
    let most_visits = children.iter().map(|&child| tree.edge(child).visits).max().unwrap_or(0);
    move |child| {
        tree[child].prior + (VISIT_OFFSET + f64::from(most_visits)) * VALUE_SCALE * scaled(child).unwrap_or(mean)
    }
}
