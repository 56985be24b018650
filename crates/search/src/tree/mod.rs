//! The tree as an algorithm sees it: what can be read of it, and how an answer is recommended.
//!
//! `growing` calls the problem's hooks, `status` judges their results, `budgets` says when to stop, and `answer`
//! puts its paths to the election.

mod answer;
mod budgets;
mod growing;
mod lookahead;
mod status;

use std::any::Any;
use std::ops::Deref;
use std::time::Instant;

use async_trait::async_trait;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rustc_hash::FxHashMap;

pub use self::growing::Ask;
use crate::hooks::{Hooks, ProblemTraits};
use crate::nodes::{Edge, Nodes, ROOT};
use crate::returns::Return;
use crate::seed::{Draw, gumbel_noise};
use crate::shared::Switches;
use crate::watch::Watch;
use crate::{Error, Interim, Node, NodeId, Outcome, SharedSettings, Status, Stop, Traits, Tree};

/// With more children than this, they are ranked once instead of being compared at each visit.
const MANY_CHILDREN: usize = 32;

/// A way to search. Its fields, as serde reads and writes them, are its keys in an arm.
#[async_trait]
pub trait Search: Send + Sync {
    /// Grows the tree. It ends when it returns, or when a method of the tree fails because a budget is spent.
    async fn run(&self, tree: &mut SearchTree<'_>) -> Result<Stop, Error>;

    /// What the tree must know of it.
    fn traits(&self) -> Traits {
        Traits::PLAIN
    }

    /// Fails, with the cause, if its keys make no sense.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// The names of the models that it may have actions [written](crate::Ask::writer) by.
    fn models(&self) -> Vec<String> {
        Vec::new()
    }
}

/// One search in progress. It dereferences to its [`Nodes`], so `tree[id]` is a node.
///
/// The methods that call the problem take lists. A list is one wave: its hooks run together, and their results are
/// applied in its order, so the tree never depends on which reply came first. Each skips the nodes that need nothing.
pub struct SearchTree<'a> {
    /// The algorithm's settings, and its budgets.
    pub settings: &'a SharedSettings,
    /// What the problem says of itself.
    pub problem: ProblemTraits,
    hooks: &'a mut dyn Hooks,
    traits: Traits,
    switches: Switches,
    nodes: Nodes,
    /// Where the search starts. It moves down the tree as real actions are taken.
    root: NodeId,
    /// The depth beyond which this search does not look.
    horizon: Option<usize>,
    /// The nodes at which each state was kept, by its key.
    seen: FxHashMap<u32, Vec<NodeId>>,
    /// For nodes with many children, how many they had and those that may be untried, with the best prior last.
    by_prior: FxHashMap<NodeId, (usize, Vec<NodeId>)>,
    confidences: FxHashMap<NodeId, Vec<f32>>,
    /// For the actions that are about to be taken, the first sampled path that takes each.
    paths: FxHashMap<NodeId, usize>,
    advice: Advice,
    interim: Vec<Interim>,
    goal_found: bool,
    has_improvable: bool,
    iterations: usize,
    iteration_limit: usize,
    expansions: usize,
    /// Actions were asked for last, so the wave goes on until they have been taken.
    is_in_wave: bool,
    watch: &'a Watch,
    started: Instant,
}

/// What the algorithm has said of the answer.
#[derive(Default)]
struct Advice {
    end: Option<NodeId>,
    first_action: Option<NodeId>,
    /// If there are any, only these paths vote: each with its number of votes, and its weight.
    ballots: FxHashMap<NodeId, (u32, f64)>,
}

impl Deref for SearchTree<'_> {
    type Target = Nodes;

    #[inline]
    fn deref(&self) -> &Nodes {
        &self.nodes
    }
}

/// Runs an algorithm. The outcome's tree lacks the states and the actions, which the hooks have.
pub(crate) async fn search(
    hooks: &mut dyn Hooks,
    algorithm: &dyn Search,
    settings: &SharedSettings,
    seed: u64,
) -> Result<Outcome<(), ()>, Error> {
    let watch = Watch::new(settings.seconds);
    let hung = |cause: String| Error::Hook(cause.into());
    let mut tree = SearchTree::new(hooks, settings, seed, &watch)?;
    watch.over(tree.start()).await.map_err(hung)??;
    let work = async {
        match settings.lookahead {
            Some(steps) => tree.act_with_lookahead(algorithm, steps).await,
            None => tree.run(algorithm).await,
        }
    };
    let stop = watch.over(work).await.unwrap_or_else(|cause| {
        tracing::warn!("{cause}");
        Ok(Stop::Seconds)
    })?;
    // The paths that a budget has cut off look like dead ends.
    let stop = if stop == Stop::Goal { stop } else { tree.hooks.ran_out_of().unwrap_or(stop) };
    let (chosen, candidates) = match settings.lookahead {
        Some(_) => tree.way_taken(),
        None => watch.over(tree.choose(tree.problem.keeps_interim_answers)).await.map_err(hung)??,
    };
    Ok(Outcome {
        tree: Tree { nodes: tree.nodes, states: Vec::new(), actions: Vec::new() },
        path: chosen.path,
        reward: chosen.reward,
        answer: chosen.answer,
        candidates,
        interim: tree.interim,
        is_recommended: tree.advice.end.is_some(),
        stop,
        iterations: tree.iterations,
        expansions: tree.expansions,
    })
}

impl<'a> SearchTree<'a> {
    fn new(hooks: &'a mut dyn Hooks, settings: &'a SharedSettings, seed: u64, watch: &'a Watch) -> Result<Self, Error> {
        let problem = hooks.traits();
        if settings.widening.is_some() && !problem.sampled_actions {
            return Err(Error::Settings("widening needs a problem that samples its actions".into()));
        }
        if problem.random_steps && settings.asks_for_pruning() {
            return Err(Error::Settings("random steps cannot use merge, drop_cycles or skip_exhausted".into()));
        }
        Ok(Self {
            settings,
            problem,
            hooks,
            traits: settings.traits,
            switches: settings.switches(problem.random_steps, problem.rates_states),
            nodes: Nodes::new(Node::untried(None, 0, None, 0.0, seed)),
            root: ROOT,
            horizon: settings.depth,
            seen: FxHashMap::default(),
            by_prior: FxHashMap::default(),
            confidences: FxHashMap::default(),
            paths: FxHashMap::default(),
            advice: Advice::default(),
            interim: Vec::new(),
            goal_found: false,
            has_improvable: false,
            iterations: 0,
            iteration_limit: settings.iterations,
            expansions: 0,
            is_in_wave: false,
            watch,
            started: Instant::now(),
        })
    }

    async fn run(&mut self, algorithm: &dyn Search) -> Result<Stop, Error> {
        match algorithm.run(self).await {
            Ok(Stop::Finished) if self.goal_found => Ok(Stop::Goal),
            Err(Error::Stopped(stop)) => Ok(stop),
            outcome => outcome,
        }
    }

    /// Where the search starts. With a lookahead, that is the last state that was really reached.
    pub fn root(&self) -> NodeId {
        self.root
    }

    /// Random numbers that depend only on the search's seed and its root.
    pub fn rng(&self) -> ChaCha8Rng {
        ChaCha8Rng::seed_from_u64(Draw::Algorithm.at(self[self.root].seed, 0))
    }

    /// A node's own Gumbel variate of this number. The largest sum of a logit and this is a draw from the softmax.
    pub fn noise(&self, id: NodeId, number: usize) -> f64 {
        gumbel_noise(Draw::Noise.at(self[id].seed, number))
    }

    /// The statistics of a node's action.
    #[inline]
    pub fn edge(&self, id: NodeId) -> Edge {
        self.nodes.edge(id, self.settings.backup)
    }

    /// The return from the root to a node, with its value.
    pub fn promise(&self, id: NodeId) -> f64 {
        let way = self[id].way.unwrap_or(self.settings.no_return());
        self[id].value.into_iter().fold(way, Return::then).value()
    }

    /// The model's confidence in each token of a node's action, if that was [asked for](Ask::confidence).
    pub fn confidences(&self, id: NodeId) -> &[f32] {
        self.confidences.get(&id).map_or(&[], Vec::as_slice)
    }

    /// What the problem gives as the answer of a path that ends at this node.
    pub fn answer(&self, id: NodeId) -> Option<String> {
        if self.is_candidate(id) { self.hooks.answer(self[id].state?) } else { None }
    }

    /// A node's state, as [`Problem::export_state`](crate::Problem::export_state) gives it.
    pub fn state(&self, id: NodeId) -> Option<Box<dyn Any + Send>> {
        self[id].state.map(|state| self.hooks.export_state(state))
    }

    /// A node's action, likewise.
    pub fn action(&self, id: NodeId) -> Option<Box<dyn Any + Send>> {
        self[id].action.map(|action| self.hooks.export_action(action))
    }

    /// A node's action in words, if the problem has any for it.
    pub fn action_text(&self, id: NodeId) -> Option<String> {
        self[id].action.map(|action| self.hooks.show_action(action)).filter(|text| !text.is_empty())
    }

    /// The nodes that have changed since the last call, for one who keeps a copy. The first call gives none.
    pub fn take_changes(&mut self) -> Vec<NodeId> {
        self.nodes.changed.replace(Vec::new()).unwrap_or_default()
    }

    /// Whether to pass over a node's action. One hopeless result of a random step says little about the next.
    pub fn is_closed(&self, id: NodeId) -> bool {
        self.switches.skip_exhausted && self[id].exhausted || self[id].is_hopeless() && !self.problem.random_steps
    }

    /// The candidate with the highest score. Ties are broken by seed, unless the algorithm's traits say otherwise.
    #[inline]
    pub fn best(&self, candidates: impl Iterator<Item = NodeId>, score: impl Fn(NodeId) -> f64) -> Option<NodeId> {
        let scored = candidates.map(|id| (without_negative_zero(score(id)), id));
        scored.max_by(|&a, &b| self.order(a, b)).map(|best| best.1)
    }

    /// The candidates from best to worst.
    pub fn ranked(&self, candidates: impl Iterator<Item = NodeId>, score: impl Fn(NodeId) -> f64) -> Vec<NodeId> {
        let mut scored: Vec<_> = candidates.map(|id| (without_negative_zero(score(id)), id)).collect();
        scored.sort_by(|&a, &b| self.order(b, a));
        scored.into_iter().map(|(_, id)| id).collect()
    }

    /// The untried child with the best prior, among those that are free.
    pub fn best_untried(&mut self, id: NodeId, is_free: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        let count = self[id].children.len();
        if count <= MANY_CHILDREN {
            return self.best(self.untried_children(id).filter(|&child| is_free(child)), |child| self[child].prior);
        }
        if self.by_prior.get(&id).is_none_or(|known| known.0 != count) {
            let mut ranked = self.ranked(self.untried_children(id), |child| self[child].prior);
            ranked.reverse();
            self.by_prior.insert(id, (count, ranked));
        }
        let nodes = &self.nodes;
        let ranked = &mut self.by_prior.get_mut(&id)?.1;
        while ranked.pop_if(|child| nodes[*child].status != Status::Untried).is_some() {}
        ranked.iter().rev().copied().find(|&child| nodes[child].status == Status::Untried && is_free(child))
    }

    #[inline]
    fn order(&self, a: (f64, NodeId), b: (f64, NodeId)) -> std::cmp::Ordering {
        let tie_break = |id: NodeId| {
            if self.traits.ties_go_to_first { u64::MAX - id as u64 } else { Draw::TieBreak.at(self[id].seed, 0) }
        };
        let by_priors = || {
            if self.problem.priors_break_ties {
                self.mean_prior(a.1).total_cmp(&self.mean_prior(b.1))
            } else {
                std::cmp::Ordering::Equal
            }
        };
        a.0.total_cmp(&b.0).then_with(by_priors).then_with(|| tie_break(a.1).cmp(&tie_break(b.1)))
    }

    /// That of the actions on the way to a node.
    fn mean_prior(&self, id: NodeId) -> f64 {
        let priors = self.ancestry(id).take_while(|&above| above != self.root).map(|above| self[above].prior);
        priors.sum::<f64>() / self[id].depth.saturating_sub(self[self.root].depth).max(1) as f64
    }

    /// Gives each node from `leaf` up to the root one more visit, with the return from there down to the leaf.
    pub fn back_up(&mut self, leaf: NodeId) {
        self.nodes.back_up(leaf, self.root, self.settings.no_return(), self.iterations);
    }

    /// Backs up those of `ids` at which a path has ended.
    pub fn back_up_ends(&mut self, ids: &[NodeId]) {
        for &id in ids {
            if self[id].is_finished() || self[id].status == Status::Depth {
                self.back_up(id);
            }
        }
    }

    /// Counts a rollout as under way through a leaf and its ancestors, or with -1 as over.
    pub fn add_pending(&mut self, leaf: NodeId, change: i32) {
        let mut next = Some(leaf);
        while let Some(id) = next {
            let node = &mut self.nodes[id];
            node.pending = node.pending.saturating_add_signed(change);
            next = node.parent;
        }
    }

    /// Has the path to this node handed in, whatever `select` would choose. `None` takes that back.
    pub fn recommend(&mut self, end: Option<NodeId>) {
        self.advice.end = end;
    }

    /// Has `most_visits` start with this child of the root.
    pub fn recommend_first_action(&mut self, child: Option<NodeId>) {
        self.advice.first_action = child;
    }

    /// Gives a finished path votes for `majority`, and weight for `weighted_vote`. Paths without any then have none.
    pub fn add_ballot(&mut self, end: NodeId, votes: u32, weight: f64) {
        let ballot = self.advice.ballots.entry(end).or_default();
        ballot.0 += votes;
        ballot.1 += weight;
    }
}

/// In a total order, minus zero would come before zero.
#[inline]
fn without_negative_zero(score: f64) -> f64 {
    score + 0.0
}
