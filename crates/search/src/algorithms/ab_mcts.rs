//! Adaptive branching MCTS (Inoue et al. 2025), in its form with node aggregation, AB-MCTS-A.
//!
//! At each node, Thompson sampling chooses between going wider, with a new child, and going deeper, into a child that
//! it has. A new child's score is evidence for "wider" at its parent, and for "deeper" and for the child on the way at
//! every node above. With several models, Thompson sampling over all of each one's scores picks the writer.

use rand::Rng;
use rand_distr::{ChiSquared, Distribution, StandardNormal};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::{Ask, Error, NodeId, Search, SearchTree, Status, Stop, Traits, async_trait};

/// The normal-inverse-χ² prior of the authors' library, TreeQuest. Its mean is 0, and it suits scores from 0 to 1.
const PRIOR_OBSERVATIONS: f64 = 1.0;
const PRIOR_VARIANCE: f64 = 0.1;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AbMcts {
    /// Those that write new children. Without any, the problem's own does.
    models: Vec<String>,
    /// Score a new child by following it to a path's end. Unset, that is done unless the problem samples actions
    /// which are answers in themselves, as drafts and their revisions are.
    roll_out: Option<bool>,
}

/// The scores that speak for one choice.
#[derive(Clone, Copy, Default)]
struct Evidence {
    count: f64,
    sum: f64,
    sum_of_squares: f64,
}

impl Evidence {
    fn add(&mut self, score: f64) {
        self.count += 1.0;
        self.sum += score;
        self.sum_of_squares += score * score;
    }

    /// A mean from the posterior, for scores that are scaled from `lowest..highest` to 0..1.
    fn draw(self, (lowest, highest): (f64, f64), rng: &mut impl Rng) -> f64 {
        let count = self.count;
        let width = highest - lowest;
        let mean = if count > 0.0 { (self.sum / count - lowest) / width } else { 0.0 };
        let scatter = (self.sum_of_squares - self.sum * self.sum / count.max(1.0)).max(0.0) / (width * width);
        let weight = PRIOR_OBSERVATIONS + count;
        let spread = PRIOR_OBSERVATIONS * (PRIOR_VARIANCE + count * mean * mean / weight) + scatter;
        let variance = spread / ChiSquared::new(weight).expect("the weight is positive").sample(rng);
        count * mean / weight + (variance / weight).sqrt() * rng.sample::<f64, _>(StandardNormal)
    }
}

#[derive(Clone, Copy, Default)]
struct Choices {
    wider: Evidence,
    deeper: Evidence,
    /// For this node among its siblings.
    own: Evidence,
}

struct Beliefs<R> {
    nodes: FxHashMap<NodeId, Choices>,
    models: Vec<Evidence>,
    /// 0 to 1, widened to take in every score.
    range: (f64, f64),
    rng: R,
}

impl<R: Rng> Beliefs<R> {
    fn at(&self, id: NodeId) -> Choices {
        self.nodes.get(&id).copied().unwrap_or_default()
    }

    /// The position of the evidence whose draw is highest.
    fn thompson(&mut self, all: &[Evidence]) -> Option<usize> {
        let draws = all.iter().map(|evidence| evidence.draw(self.range, &mut self.rng)).enumerate();
        draws.max_by(|a, b| a.1.total_cmp(&b.1)).map(|best| best.0)
    }

    /// The node that is to get a new child.
    fn descend(&mut self, tree: &SearchTree<'_>) -> NodeId {
        let mut id = tree.root();
        let samples = tree.problem.sampled_actions;
        loop {
            let children: Vec<_> = tree
                .children(id)
                .filter(|&child| tree[child].goes_on() && (samples || !tree[child].exhausted))
                .collect();
            let can_widen = samples || tree.untried_children(id).next().is_some();
            if children.is_empty() || can_widen && self.thompson(&[self.at(id).wider, self.at(id).deeper]) == Some(0) {
                return id;
            }
            let evidence: Vec<_> = children.iter().map(|&child| self.at(child).own).collect();
            id = children[self.thompson(&evidence).unwrap_or(0)];
        }
    }

    /// Takes in the score of a path whose nodes below `parent` are new.
    fn learn(&mut self, tree: &SearchTree<'_>, parent: NodeId, end: NodeId, writer: Option<usize>) {
        let score = if tree[end].status == Status::DeadEnd { self.range.0 } else { tree.promise(end) };
        self.range = (self.range.0.min(score), self.range.1.max(score));
        writer.into_iter().for_each(|writer| self.models[writer].add(score));
        for id in tree.ancestry(end).take_while(|&id| id != tree.root()) {
            self.nodes.entry(id).or_default().own.add(score);
            let above = self.nodes.entry(tree[id].parent.unwrap_or(id)).or_default();
            if tree[id].depth > tree[parent].depth { &mut above.wider } else { &mut above.deeper }.add(score);
        }
    }
}

#[async_trait]
impl Search for AbMcts {
    fn traits(&self) -> Traits {
        Traits {
            keys: &["iterations", "select", "temperature", "stop_at_goal", "merge", "drop_cycles", "parallel_leaves"],
            skip_exhausted: false,
            ..Traits::PRUNING
        }
    }

    fn models(&self) -> Vec<String> {
        self.models.clone()
    }

    async fn run(&self, tree: &mut SearchTree<'_>) -> Result<Stop, Error> {
        let root = tree.root();
        let problem = tree.problem;
        if !self.models.is_empty() && !problem.sampled_actions {
            return Err(Error::Settings("models: this problem lists its actions, so no model writes them".into()));
        }
        let rolls_out = self.roll_out.unwrap_or(!problem.sampled_actions || problem.needs_whole_paths);
        let models = vec![Evidence::default(); self.models.len()];
        let mut beliefs = Beliefs { nodes: FxHashMap::default(), models, range: (0.0, 1.0), rng: tree.rng() };
        let mut best_draft = None;
        let mut has_answers = tree.settings.lookahead.is_some() || rolls_out;
        loop {
            if let Some(stop) = tree.reason_to_stop().await? {
                return Ok(stop);
            } else if !tree[root].goes_on() || tree[root].exhausted && !problem.sampled_actions {
                return Ok(Stop::Exhausted);
            }
            let mut asks = Vec::new();
            for _ in 0..tree.wave_width() {
                let node = beliefs.descend(tree);
                asks.push(Ask { writer: beliefs.thompson(&beliefs.models.clone()), ..Ask::new(node, 1) });
            }
            tree.add_iterations(asks.len() as isize);
            for (ask, end) in asks.iter().zip(grow(tree, &asks, rolls_out).await?).filter(|(ask, end)| ask.node != *end)
            {
                beliefs.learn(tree, ask.node, end, ask.writer);
                if !tree[end].is_hopeless() && !tree[end].is_duplicate() {
                    tree.back_up(end);
                }
                has_answers |= tree.ancestry(end).any(|id| tree[id].is_answer());
                let draft = (tree[end].goes_on() || tree[end].status == Status::Depth).then_some(end);
                best_draft = tree.best(best_draft.into_iter().chain(draft), |id| tree.promise(id));
            }
            // Where no path has ended, every node is a draft, and a revision may be worse than what it revises.
            // A problem that rates its states needs no advice on that.
            tree.recommend(if has_answers || tree.problem.rates_states { None } else { best_draft });
        }
    }
}

/// Gives each node a new child and, with `rolls_out`, follows that until its path ends or has a value. Gives the ends.
async fn grow(tree: &mut SearchTree<'_>, asks: &[Ask], rolls_out: bool) -> Result<Vec<NodeId>, Error> {
    let mut ends = asks.to_vec();
    let mut moving = Vec::from_iter(0..asks.len());
    let mut claimed = FxHashSet::default();
    while !moving.is_empty() {
        let added = tree.ask(&Vec::from_iter(moving.iter().map(|&path| ends[path]))).await?;
        for (path, mut added) in std::mem::take(&mut moving).into_iter().zip(added) {
            let listed =
                |tree: &mut SearchTree<'_>| tree.best_untried(ends[path].node, |child| !claimed.contains(&child));
            if let Some(child) = if tree.problem.sampled_actions { added.next() } else { listed(tree) } {
                claimed.insert(child);
                ends[path].node = child;
                moving.push(path);
            }
        }
        let reached: Vec<_> = moving.iter().map(|&path| ends[path].node).collect();
        tree.take(&reached).await?;
        tree.evaluate(&reached).await?;
        if !rolls_out || tree.must_halt() || tree.cuts_path().await {
            break;
        }
        for &path in &moving {
            // A listed action that only repeats a state is no part of the path, which goes on with a sibling.
            let node = &tree[ends[path].node];
            let is_dropped = node.is_duplicate() && !tree.problem.sampled_actions;
            if is_dropped && let Some(parent) = node.parent {
                ends[path].node = parent;
            }
        }
        moving.retain(|&path| tree[ends[path].node].goes_on() && tree[ends[path].node].value.is_none());
    }
    Ok(ends.into_iter().map(|end| end.node).collect())
}
