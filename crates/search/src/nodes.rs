//! The node arena: all that a search knows, apart from the problem's own states and actions.

use std::borrow::Cow;
use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::Backup;
use crate::returns::Return;

/// An index into [`Nodes`]. The root is 0, and a parent comes before its children.
pub type NodeId = usize;
/// Where a state or an action of the problem's is kept.
pub(crate) type Slot = u32;

pub(crate) const ROOT: NodeId = 0;

/// What the search knows of a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// Its action was listed but never taken.
    Untried,
    /// Its state is known, and its actions have not been asked for.
    Open,
    /// Its actions are its children.
    Expanded,
    /// It meets the goal.
    Goal,
    /// The problem ended the path here.
    Terminal,
    /// It is at the depth limit.
    Depth,
    /// Its action led nowhere, or nothing leads on from it.
    DeadEnd,
    /// Its state repeats one on its own path.
    Cycle,
    /// Its state is reached elsewhere, by a way that is at least as good.
    Merged,
}

/// An action and, once it has been taken, the state that it led to.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Node {
    /// `None` at the root.
    pub parent: Option<NodeId>,
    /// One for each action open here.
    pub children: Vec<NodeId>,
    /// Set if this is a further result of that node's action: drawn again, or seen in the real environment.
    pub outcome_of: Option<NodeId>,
    /// The number of actions from the root.
    pub depth: usize,
    /// The action's prior.
    pub prior: f64,
    /// The named parts of the step's reward.
    pub rewards: Vec<(Cow<'static, str>, f64)>,
    /// The problem's estimate of the reward still to come, if it was asked and gave one.
    pub value: Option<f64>,
    /// What the search knows of it.
    pub status: Status,
    /// For a cycle or a merged node, the node with the same state.
    pub same_as: Option<NodeId>,
    /// The number of returns backed up through it.
    pub visits: u32,
    /// The iteration, from 1, in which its action was taken.
    pub iteration: Option<usize>,
    /// How many actions were asked for in it, over all calls.
    pub samples: usize,
    /// Nothing is left to try at or below it.
    pub exhausted: bool,
    /// The rollouts of the current wave that pass through it.
    pub pending: u32,
    /// Its step gave a [candidate](crate::Step::candidate).
    pub is_improvable: bool,
    pub(crate) action: Option<Slot>,
    /// `None` if the action was not taken or led nowhere.
    pub(crate) state: Option<Slot>,
    /// Equal for equal states.
    pub(crate) key: Option<u32>,
    /// The further results of its action.
    pub(crate) outcomes: Vec<NodeId>,
    /// How often a step gave this result.
    pub(crate) draws: u32,
    /// The return of the way from the search's root to its state, once that is known.
    pub(crate) way: Option<Return>,
    /// The problem was asked for its value.
    pub(crate) evaluated: bool,
    return_sum: f64,
    return_max: f64,
    pub(crate) seed: u64,
    /// The position of the child that was last seen not to be exhausted.
    watched_child: u32,
}

impl Node {
    pub(crate) fn untried(parent: Option<NodeId>, depth: usize, action: Option<Slot>, prior: f64, seed: u64) -> Self {
        Self {
            parent,
            children: Vec::new(),
            outcome_of: None,
            depth,
            prior,
            rewards: Vec::new(),
            value: None,
            status: Status::Untried,
            same_as: None,
            visits: 0,
            iteration: None,
            samples: 0,
            exhausted: false,
            pending: 0,
            is_improvable: false,
            action,
            state: None,
            key: None,
            outcomes: Vec::new(),
            draws: 0,
            way: None,
            evaluated: false,
            return_sum: 0.0,
            return_max: f64::NEG_INFINITY,
            seed,
            watched_child: 0,
        }
    }

    /// The sum of the step's reward parts.
    pub fn reward(&self) -> f64 {
        self.rewards.iter().fold(0.0, |sum, part| sum + part.1)
    }

    /// The backed-up return from this step on, if it has been visited.
    pub fn q(&self, backup: Backup) -> Option<f64> {
        (self.visits > 0).then(|| match backup {
            Backup::Mean => self.return_sum / f64::from(self.visits),
            Backup::Max => self.return_max,
        })
    }

    /// Whether its action was taken and led somewhere.
    pub fn has_state(&self) -> bool {
        self.state.is_some()
    }

    /// Whether the problem was asked for its value.
    pub fn is_evaluated(&self) -> bool {
        self.evaluated
    }

    /// Whether it was dropped as a cycle, or merged into another.
    pub fn is_duplicate(&self) -> bool {
        matches!(self.status, Status::Cycle | Status::Merged)
    }

    /// Whether the problem's value says that nothing can come of it.
    pub fn is_hopeless(&self) -> bool {
        self.value == Some(f64::NEG_INFINITY)
    }

    /// Whether a path ends here as an answer.
    pub fn is_finished(&self) -> bool {
        matches!(self.status, Status::Goal | Status::Terminal)
    }

    /// Whether the path to it is an answer, finished or improvable.
    pub fn is_answer(&self) -> bool {
        self.is_finished() || self.is_improvable
    }

    /// Whether a path can go on from here.
    pub fn goes_on(&self) -> bool {
        matches!(self.status, Status::Open | Status::Expanded)
    }
}

/// An action's statistics, over all its results.
#[derive(Clone, Copy)]
pub struct Edge {
    /// See [`Node::visits`].
    pub visits: u32,
    /// See [`Node::pending`].
    pub pending: u32,
    /// `None` until it has been taken and visited.
    pub q: Option<f64>,
}

/// Every node of one search.
#[derive(Debug, Clone)]
pub struct Nodes {
    all: Vec<Node>,
    /// For each back-up: its iteration, its leaf, and its part of `returns`.
    backups: Vec<(usize, NodeId, std::ops::Range<usize>)>,
    returns: Vec<f32>,
    /// The nodes that have changed, if someone keeps a copy.
    pub(crate) changed: Option<Vec<NodeId>>,
}

impl Nodes {
    pub(crate) fn new(root: Node) -> Self {
        Self { all: vec![root], backups: Vec::new(), returns: Vec::new(), changed: None }
    }

    pub(crate) fn push(&mut self, node: Node) -> NodeId {
        self.all.push(node);
        self.all.len() - 1
    }

    /// The back-ups in order, for replaying the search: the iteration, the leaf, and the returns from it upwards.
    pub fn backups(&self) -> impl Iterator<Item = (usize, NodeId, &[f32])> {
        self.backups.iter().map(|(iteration, leaf, part)| (*iteration, *leaf, &self.returns[part.clone()]))
    }

    /// The nodes, indexed by [`NodeId`].
    pub fn nodes(&self) -> &[Node] {
        &self.all
    }

    /// A node and its ancestors, ending with the root.
    pub fn ancestry(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(id), |&id| self[id].parent)
    }

    /// The path from the root to a node: a node for each action on the way.
    pub fn path_to(&self, id: NodeId) -> Vec<NodeId> {
        let mut path: Vec<_> = self.ancestry(id).take_while(|&id| id != ROOT).collect();
        path.reverse();
        path
    }

    /// Whether a path ends at the goal, as far as the problem itself could tell.
    pub fn ends_at_goal(&self, path: &[NodeId]) -> bool {
        self[path.last().copied().unwrap_or(ROOT)].status == Status::Goal
    }

    /// One node for each action that is open in a node's state.
    pub fn children(&self, id: NodeId) -> impl Iterator<Item = NodeId> + Clone {
        self[id].children.iter().copied()
    }

    /// Those of them that have not been taken.
    pub fn untried_children(&self, id: NodeId) -> impl Iterator<Item = NodeId> + Clone {
        self.children(id).filter(|&child| self[child].status == Status::Untried)
    }

    /// Those of `ids` that have this status.
    pub fn with_status(&self, ids: &[NodeId], status: Status) -> Vec<NodeId> {
        ids.iter().copied().filter(|&id| self[id].status == status).collect()
    }

    /// Every result of a node's action, starting with the node itself.
    pub(crate) fn results(&self, id: NodeId) -> impl Iterator<Item = NodeId> + Clone {
        std::iter::once(id).chain(self[id].outcomes.iter().copied())
    }

    /// Whether a node's action has led to a state of its own that may be of use.
    pub fn leads_on(&self, id: NodeId) -> bool {
        self.results(id)
            .map(|result| &self[result])
            .any(|it| it.state.is_some() && !it.is_duplicate() && !it.is_hopeless())
    }

    /// A node and all below it, level by level.
    pub(crate) fn subtree(&self, root: NodeId) -> Vec<NodeId> {
        let (mut ids, mut next) = (vec![root], 0);
        while let Some(&id) = ids.get(next) {
            ids.extend(self.children(id).flat_map(|child| self.results(child)));
            next += 1;
        }
        ids
    }

    /// Chance is always averaged: the back-up applies within each result.
    #[inline(always)]
    pub(crate) fn edge(&self, id: NodeId, backup: Backup) -> Edge {
        let first = &self[id];
        let (mut visits, mut pending, mut q) = (first.visits, first.pending, first.q(backup));
        for other in first.outcomes.iter().map(|&other| &self[other]) {
            (visits, pending) = (visits + other.visits, pending + other.pending);
            if let Some(own) = other.q(backup) {
                q = Some(q.map_or(own, |q| q + (own - q) * f64::from(other.visits) / f64::from(visits)));
            }
        }
        Edge { visits, pending, q: q.filter(|_| first.status != Status::Untried) }
    }

    /// Marks a node exhausted, and each ancestor whose children now all are.
    pub(crate) fn exhaust(&mut self, id: NodeId) {
        let mut next = Some(id);
        while let Some(id) = next {
            self[id].exhausted = true;
            next = self[id].parent.filter(|&parent| self.has_only_exhausted_children(parent));
        }
    }

    /// It looks on from where it stopped last time, so a wide node is not read once for each of its children.
    fn has_only_exhausted_children(&mut self, id: NodeId) -> bool {
        let (children, watched) = (&self[id].children, self[id].watched_child as usize);
        let open = (watched..children.len()).chain(0..watched).find(|&at| !self[children[at]].exhausted);
        self[id].watched_child = open.unwrap_or(0) as u32;
        open.is_none()
    }

    /// Gives each node from `leaf` up to `root` the return from it down to the leaf, with the leaf's value.
    pub(crate) fn back_up(&mut self, leaf: NodeId, root: NodeId, empty: Return, iteration: usize) {
        let first = self.returns.len();
        let value = self[leaf].value.filter(|_| matches!(self[leaf].status, Status::Open | Status::Depth));
        let mut total = value.into_iter().fold(empty, Return::after);
        let mut next = Some(leaf);
        while let Some(id) = next {
            let node = &mut self[id];
            if id != root {
                total = total.after(if node.status == Status::Untried { node.prior } else { node.reward() });
            }
            node.visits += 1;
            node.return_sum += total.value();
            node.return_max = node.return_max.max(total.value());
            next = node.parent.filter(|_| id != root);
            self.returns.push(total.value() as f32);
        }
        self.backups.push((iteration, leaf, first..self.returns.len()));
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        &self.all[id]
    }
}

impl IndexMut<NodeId> for Nodes {
    #[inline]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        if let Some(changed) = &mut self.changed {
            changed.push(id);
        }
        &mut self.all[id]
    }
}
