//! What a benchmark poses: a search problem, or something that takes several searches, as an agent's run may.

use branchwise_search::{Backup, NodeId, Outcome, Problem, Tree};

use crate::{Attempt, Graded, Grades, Result};

/// A finished search of a problem.
pub type Searched<P> = Outcome<<P as Searchable>::State, <P as Searchable>::Action>;

/// Whatever leaves one tree with one answer. Every [`Problem`] does.
pub trait Searchable: Sync {
    /// Where it stands at a node.
    type State: Send + Sync;
    /// What leads from one state to the next.
    type Action: Send + Sync;

    /// Searches it.
    fn search_in(&self, attempt: &Attempt) -> impl Future<Output = Result<Searched<Self>>> + Send;

    /// Puts a finished search into words.
    fn record(&self, outcome: &Searched<Self>, backup: Backup, grades: &Grades) -> Graded;

    /// Whether the paths that were sampled knew nothing of each other.
    fn has_independent_paths(&self) -> bool;
}

impl<P: Problem> Searchable for P {
    type State = P::State;
    type Action = P::Action;

    fn search_in(&self, attempt: &Attempt) -> impl Future<Output = Result<Searched<Self>>> + Send {
        attempt.search(self)
    }

    fn record(&self, outcome: &Searched<Self>, backup: Backup, grades: &Grades) -> Graded {
        Graded::new(outcome, backup, grades, |state| self.show_state(state), |action| self.show_action(action))
    }

    fn has_independent_paths(&self) -> bool {
        !self.learns_from_paths()
    }
}

/// A way from the root, to be graded.
pub struct Way<'t, P: Searchable> {
    tree: &'t Tree<P::State, P::Action>,
    nodes: Vec<NodeId>,
}

impl<P: Searchable> Clone for Way<'_, P> {
    fn clone(&self) -> Self {
        Self { tree: self.tree, nodes: self.nodes.clone() }
    }
}

impl<'t, P: Searchable> Way<'t, P> {
    /// The way to a node.
    pub fn new(tree: &'t Tree<P::State, P::Action>, end: NodeId) -> Self {
        Self { tree, nodes: tree.path_to(end) }
    }

    /// Its actions.
    pub fn plan(&self) -> Vec<&'t P::Action> {
        self.tree.plan(&self.nodes)
    }

    /// Its last state.
    pub fn state(&self) -> &'t P::State {
        self.tree.end_state(&self.nodes)
    }

    /// Whether that meets the goal, as far as the problem itself could tell.
    pub fn ends_at_goal(&self) -> bool {
        self.tree.ends_at_goal(&self.nodes)
    }
}
