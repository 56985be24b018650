//! A graded search, free of its problem's types.

use std::collections::{BTreeMap, BTreeSet};

use branchwise_search::{Backup, Candidate, Interim, NodeId, Outcome, Stop};
use futures::future::join_all;

use crate::{CandidateRecord, Counts, Grade, InterimRecord, NodeRecord, SCORE, Scores, TreeRecord};

/// A checker may take a thread or a process while it runs.
const GRADED_AT_ONCE: usize = 8;

/// The grades of a search's paths, by their last nodes. The default has none.
#[derive(Default)]
pub struct Grades(BTreeMap<NodeId, Grade>);

fn end_of(path: &[NodeId]) -> NodeId {
    path.last().copied().unwrap_or(0)
}

impl Grades {
    /// Grades the answer, the candidates and the interim answers. `grade` gets a path's last node.
    pub async fn of<S, A, E, F: Future<Output = Result<Grade, E>>>(
        outcome: &Outcome<S, A>,
        grade: impl Fn(NodeId) -> F,
    ) -> Result<Self, E> {
        let mut grades = BTreeMap::new();
        for ends in Self::wanted(outcome).chunks(GRADED_AT_ONCE) {
            let grading: Vec<_> = ends.iter().copied().map(&grade).collect();
            for (&end, grade) in ends.iter().zip(join_all(grading).await) {
                grades.insert(end, grade?);
            }
        }
        Ok(Self(grades))
    }

    /// Those of a search without a checker: a path is right if it ends at a goal.
    pub fn by_goal<S, A>(outcome: &Outcome<S, A>) -> Self {
        Self(Self::wanted(outcome).into_iter().map(|end| (end, outcome.tree.ends_at_goal(&[end]).into())).collect())
    }

    fn wanted<S, A>(outcome: &Outcome<S, A>) -> Vec<NodeId> {
        let mut ends = BTreeSet::from([end_of(&outcome.path)]);
        ends.extend(outcome.candidates.iter().map(|candidate| end_of(&candidate.path)));
        ends.extend(outcome.interim.iter().filter_map(|interim| interim.end));
        Vec::from_iter(ends)
    }

    fn at(&self, end: NodeId) -> Grade {
        self.0.get(&end).cloned().unwrap_or_default()
    }
}

/// A graded search.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Graded {
    /// The verdict of a checker that the search could not consult.
    pub solved: bool,
    /// That checker's scores.
    pub scores: Scores,
    /// Why there is no verdict, if the checker failed. No path then counts as right.
    pub error: Option<String>,
    /// Why the search ended.
    pub stop: Stop,
    /// The answer's actions.
    pub plan: Vec<String>,
    /// The answer as text, if the task has such answers.
    pub answer: Option<String>,
    /// The answer's reward.
    pub reward: f64,
    /// The iterations made.
    pub iterations: usize,
    /// The states whose actions were listed.
    pub expansions: usize,
    /// Whether its sampled paths were drawn without regard to each other.
    pub is_pool: bool,
    /// The task's own counts, which are summed over an arm.
    pub counts: Counts,
    /// The hidden tests that its answer fails, for a task that has such.
    pub failed_tests: Vec<String>,
    /// The files that the task's own code read during the search, with their digests. One that it wrote has none.
    pub files: BTreeMap<String, Option<String>>,
    /// Its tree, as yet without its name and its calls.
    pub tree: TreeRecord,
}

impl Graded {
    /// Records an outcome, given how states and actions are written.
    pub fn new<S, A>(
        outcome: &Outcome<S, A>,
        backup: Backup,
        grades: &Grades,
        state: impl Fn(&S) -> String,
        action: impl Fn(&A) -> String,
    ) -> Self {
        let handed_in = grades.at(end_of(&outcome.path));
        let candidate =
            |candidate: &Candidate| CandidateRecord::new(candidate.clone(), grades.at(end_of(&candidate.path)));
        let interim = |&Interim { iterations, tokens, flops, end, .. }: &Interim| InterimRecord {
            iterations,
            tokens,
            flops,
            end,
            right: end.is_some_and(|end| grades.at(end).is_right),
            score: grades.at(end.unwrap_or(0)).scores.get(SCORE).copied(),
        };
        let nodes = outcome.tree.nodes().iter().enumerate().map(|(id, node)| NodeRecord {
            parent: node.parent,
            action: outcome.tree.action(id).map(&action),
            label: None,
            made_by: None,
            prior: node.prior,
            status: node.status,
            state: outcome.tree.state(id).map(&state),
            rewards: node.rewards.iter().map(|(name, value)| (name.to_string(), *value)).collect(),
            visits: node.visits,
            q: node.q(backup),
            value: node.value,
            iteration: node.iteration,
            same_as: node.same_as,
            outcome_of: node.outcome_of,
            notes: BTreeMap::new(),
            calls: Vec::new(),
        });
        Self {
            solved: handed_in.is_right,
            scores: handed_in.scores,
            error: None,
            stop: outcome.stop,
            plan: outcome.plan().into_iter().map(&action).collect(),
            answer: outcome.answer.clone(),
            reward: outcome.reward,
            iterations: outcome.iterations,
            expansions: outcome.expansions,
            is_pool: false,
            counts: handed_in.counts,
            failed_tests: Vec::new(),
            files: BTreeMap::new(),
            tree: TreeRecord {
                format: TreeRecord::FORMAT,
                path: outcome.path.clone(),
                recommended: outcome.is_recommended,
                candidates: outcome.candidates.iter().map(candidate).collect(),
                interim: outcome.interim.iter().map(interim).collect(),
                nodes: nodes.collect(),
                backups: outcome
                    .tree
                    .backups()
                    .map(|(iteration, leaf, returns)| (iteration, leaf, returns.into()))
                    .collect(),
                ..TreeRecord::default()
            },
        }
    }
}
