//! Nodes and finished searches, as Python gets them.

use pyo3::exceptions::PyBaseException;
use std::any::Any;
use std::collections::BTreeMap;

use branchwise_search::{NodeId, SearchTree, Status};
use branchwise_task::{Attempt, Graded, NodeRecord};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use serde_json::json;

use crate::bridge::to_json;

/// The fields of `branchwise.Node`.
#[derive(IntoPyObject)]
pub(crate) struct NodeFields {
    id: NodeId,
    parent: Option<NodeId>,
    same_as: Option<NodeId>,
    outcome_of: Option<NodeId>,
    depth: usize,
    action: Option<Py<PyAny>>,
    state: Option<Py<PyAny>>,
    answer: Option<String>,
    prior: f64,
    rewards: BTreeMap<String, f64>,
    value: Option<f64>,
    promise: Option<f64>,
    q: Option<f64>,
    visits: u32,
    iteration: Option<usize>,
    status: String,
}

fn name(status: Status) -> String {
    json!(status).as_str().unwrap_or_default().into()
}

/// A Python problem's own object, or any other problem's words.
fn object(py: Python<'_>, exported: Option<Box<dyn Any + Send>>) -> PyResult<Option<Py<PyAny>>> {
    match exported.map(|object| object.downcast::<Py<PyAny>>()) {
        None => Ok(None),
        Some(Ok(object)) => Ok(Some(*object)),
        Some(Err(other)) => other.downcast_ref::<String>().map(|words| words.into_py_any(py)).transpose(),
    }
}

impl NodeFields {
    pub(crate) fn of_growing(py: Python<'_>, tree: &SearchTree<'_>, id: NodeId) -> PyResult<Self> {
        let node = &tree[id];
        Ok(Self {
            id,
            parent: node.parent,
            same_as: node.same_as,
            outcome_of: node.outcome_of,
            depth: node.depth,
            action: object(py, tree.action(id))?,
            state: object(py, tree.state(id))?,
            answer: tree.answer(id),
            prior: node.prior,
            rewards: node.rewards.iter().map(|(name, value)| (name.to_string(), *value)).collect(),
            value: node.value,
            promise: node.has_state().then(|| tree.promise(id)),
            q: node.q(tree.settings.backup),
            visits: node.visits,
            iteration: node.iteration,
            status: name(node.status),
        })
    }

    /// With the statistics of all its action's results, as a rule of selection needs them. Rollouts under way count as
    /// visits, and the prior stands in for a Q that is not known yet.
    pub(crate) fn of_action(py: Python<'_>, tree: &SearchTree<'_>, id: NodeId) -> PyResult<Self> {
        let edge = tree.edge(id);
        let q = Some(edge.q.unwrap_or(tree[id].prior));
        Ok(Self { visits: edge.visits + edge.pending, q, ..Self::of_growing(py, tree, id)? })
    }
}

/// A search's summary as JSON, its nodes, and its `TreeRecord` and the lines of its prompts as JSON, and what its
/// checker raised, if anything.
pub(crate) type Finished = (String, Vec<NodeFields>, String, Option<Py<PyBaseException>>);

/// `objects` gives a node's action and state.
pub(crate) fn finished(
    py: Python<'_>,
    mut graded: Graded,
    error: Option<PyErr>,
    attempt: &Attempt,
    objects: impl Fn(NodeId, &NodeRecord) -> PyResult<(Option<Py<PyAny>>, Option<Py<PyAny>>)>,
) -> PyResult<Finished> {
    let lines = graded.tree.add_calls(attempt.meter.take_transcript());
    let Graded { solved, scores, stop, answer, reward, iterations, expansions, tree, .. } = graded;
    let answers: BTreeMap<_, _> =
        tree.candidates.iter().map(|candidate| (candidate.path.last(), &candidate.answer)).collect();
    let mut nodes: Vec<NodeFields> = Vec::new();
    for (id, node) in tree.nodes.iter().enumerate() {
        let (action, state) = objects(id, node)?;
        nodes.push(NodeFields {
            id,
            parent: node.parent,
            same_as: node.same_as,
            outcome_of: node.outcome_of,
            depth: node.parent.map_or(0, |parent| nodes[parent].depth + 1),
            action,
            state,
            answer: answers.get(&Some(&id)).and_then(|&answer| answer.clone()),
            prior: node.prior,
            rewards: node.rewards.clone(),
            value: node.value,
            promise: None,
            q: node.q,
            visits: node.visits,
            iteration: node.iteration,
            status: name(node.status),
        });
    }
    let summary = json!({"solved": solved, "scores": scores, "stop": stop, "reward": reward, "answer": answer, "path": tree.path,
                         "candidates": tree.candidates, "iterations": iterations, "expansions": expansions,
                         "usage": attempt.meter.usage()});
    Ok((to_json(summary)?, nodes, to_json((tree, lines))?, error.map(|error| error.into_value(py))))
}
