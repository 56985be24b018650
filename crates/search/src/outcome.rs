//! What a search hands in.

use std::ops::Deref;

use crate::nodes::ROOT;
use crate::{Candidate, NodeId, Nodes, Stop};

/// What a search would have handed in, had it been stopped sooner.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Interim {
    /// The iterations made by then.
    pub iterations: usize,
    /// The tokens spent by then.
    pub tokens: u64,
    /// The floating-point operations spent by then, if known.
    pub flops: Option<f64>,
    /// The last node of its answer, unless that had no action.
    pub end: Option<NodeId>,
}

impl Interim {
    /// The next number of iterations at which an answer is kept: each one up to 16, and then ever more rarely.
    pub fn next_budget(iterations: usize) -> usize {
        iterations + 1 + iterations / 16
    }
}

/// Every node of a finished search, with the problem's states and actions. It dereferences to its [`Nodes`].
#[derive(Debug, Clone)]
pub struct Tree<S, A> {
    pub(crate) nodes: Nodes,
    pub(crate) states: Vec<S>,
    pub(crate) actions: Vec<A>,
}

impl<S, A> Deref for Tree<S, A> {
    type Target = Nodes;

    fn deref(&self) -> &Nodes {
        &self.nodes
    }
}

impl<S, A> Tree<S, A> {
    /// A node's state. `None` if its action was not taken or led nowhere.
    pub fn state(&self, id: NodeId) -> Option<&S> {
        self[id].state.map(|slot| &self.states[slot as usize])
    }

    /// The nodes that have states, with those.
    pub fn states(&self) -> impl DoubleEndedIterator<Item = (NodeId, &S)> {
        (0..self.nodes().len()).filter_map(|id| Some((id, self.state(id)?)))
    }

    /// The action that leads to a node. `None` at the root.
    pub fn action(&self, id: NodeId) -> Option<&A> {
        self[id].action.map(|slot| &self.actions[slot as usize])
    }

    /// The actions along a path.
    pub fn plan(&self, path: &[NodeId]) -> Vec<&A> {
        path.iter().filter_map(|&id| self.action(id)).collect()
    }

    /// The last state on a path. Without one, it is the root's.
    pub fn end_state(&self, path: &[NodeId]) -> &S {
        path.iter().rev().chain([&ROOT]).find_map(|&id| self.state(id)).expect("the root has a state")
    }
}

/// A finished search.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Outcome<S, A> {
    /// Everything that was explored.
    pub tree: Tree<S, A>,
    /// The answer: a node for each of its actions.
    pub path: Vec<NodeId>,
    /// The return of that path.
    pub reward: f64,
    /// What [`Problem::answer`](crate::Problem::answer) said of it, if it is finished.
    pub answer: Option<String>,
    /// Every path that ended at a goal or as a finished answer, or in a state that may be handed in.
    pub candidates: Vec<Candidate>,
    /// The answers on the way, if the problem [keeps them](crate::Problem::keeps_interim_answers).
    pub interim: Vec<Interim>,
    /// Whether the algorithm itself named the answer, so that `select` had no say.
    pub is_recommended: bool,
    /// Why the search ended.
    pub stop: Stop,
    /// The iterations made.
    pub iterations: usize,
    /// How often the actions of a state were asked for.
    pub expansions: usize,
}

impl<S, A> Outcome<S, A> {
    pub(crate) fn with_tree<T, B>(self, change: impl FnOnce(Tree<S, A>) -> Tree<T, B>) -> Outcome<T, B> {
        let Self { tree, path, reward, answer, candidates, interim, is_recommended, stop, iterations, expansions } =
            self;
        Outcome {
            tree: change(tree),
            path,
            reward,
            answer,
            candidates,
            interim,
            is_recommended,
            stop,
            iterations,
            expansions,
        }
    }

    /// The same search, with each state in another form.
    pub fn map_states<T>(self, change: impl FnMut(S) -> T) -> Outcome<T, A> {
        self.with_tree(|tree| Tree {
            nodes: tree.nodes,
            states: tree.states.into_iter().map(change).collect(),
            actions: tree.actions,
        })
    }

    /// The answer's actions.
    pub fn plan(&self) -> Vec<&A> {
        self.tree.plan(&self.path)
    }

    /// The state in which the answer ends.
    pub fn state(&self) -> &S {
        self.tree.end_state(&self.path)
    }

    /// Whether that state meets the goal, as far as the problem itself could tell.
    pub fn goal(&self) -> bool {
        self.tree.ends_at_goal(&self.path)
    }
}
