//! A Python class as an algorithm. It is reached through a `branchwise._search.definition.Definition`.
//!
//! Its `run` is a coroutine on an event loop, and the tree is borrowed here. So it sends requests over a channel, and
//! each reply has the nodes that have changed, of which Python keeps copies.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_input::{Table, to_table};
use branchwise_search::algorithms::{Mcts, Rule};
use branchwise_search::{self as search, Algorithm, Ask, NodeId, Search, SearchTree, Settings, Stop, Traits};
use pyo3::prelude::*;
use rand::Rng;
use tokio::sync::{mpsc, oneshot};

use crate::bridge::describe;
use crate::bridge::{BranchwiseError, Raised, attach, from_json, raise, start, to_json, wait_for};
use crate::nodes::NodeFields;

fn failed(error: PyErr) -> search::Error {
    search::Error::Hook(Raised(error).into())
}

/// The algorithm that a definition stands for.
pub(crate) fn algorithm(definition: &Bound<'_, PyAny>) -> PyResult<Algorithm> {
    let name: String = definition.getattr("name")?.extract()?;
    let base: Option<String> = definition.getattr("base")?.extract()?;
    let base = base.map(|base| Algorithm::named(&base)).transpose().map_err(raise)?;
    let has_rule: bool = definition.getattr("has_rule")?.extract()?;
    let keys: Table = from_json(&definition.getattr("keys")?.extract::<String>()?)?;
    let traits = base.as_ref().map_or(Traits::PLAIN, Algorithm::traits);
    let definition = definition.clone().unbind();
    Ok(Algorithm::built_by(&name, traits, keys, move |keys| {
        let build = |py: Python<'_>| definition.call_method1(py, "build", (to_json(keys)?,));
        let runner = attach(build).map_err(refusal)?;
        let Some(base) = &base else { return Ok(Arc::new(PythonSearch(runner))) };
        let rule = PythonRule { runner, tries_each_first: base.name() != "puct" };
        match base.name() {
            "rap" if has_rule => Ok(Arc::new(Mcts::as_in_rap(rule))),
            _ if has_rule => Ok(Arc::new(Mcts::new(rule))),
            _ => base.build(&keys.clone().into_iter().filter(|(key, _)| base.keys().contains_key(key)).collect()),
        }
    }))
}

/// The settings of an instance, whose definition has its values as the defaults.
pub(crate) fn settings(definition: &Bound<'_, PyAny>) -> PyResult<Settings> {
    INTERRUPT.take();
    Settings::read(algorithm(definition)?, &Table::new())
        .map_err(|error| INTERRUPT.take().unwrap_or_else(|| raise(error)))
}

thread_local! {
    /// A Ctrl-C that came while an algorithm was being built. It is no fault of the settings, and is raised as it is.
    static INTERRUPT: std::cell::Cell<Option<PyErr>> = const { std::cell::Cell::new(None) };
}

fn refusal(error: PyErr) -> search::Error {
    let is_interrupt = |py: Python<'_>| error.is_instance_of::<pyo3::exceptions::PyKeyboardInterrupt>(py);
    INTERRUPT.set(attach(|py| Ok(is_interrupt(py).then(|| error.clone_ref(py)))).ok().flatten());
    search::Error::Settings(describe(error).to_string())
}

#[pyfunction]
pub(crate) fn check_algorithm(definition: &Bound<'_, PyAny>) -> PyResult<()> {
    settings(definition).map(drop)
}

/// Each built-in algorithm's settings by default.
pub(crate) fn defaults() -> Table {
    let entry =
        |algorithm: &Algorithm| (algorithm.name().to_owned(), to_table(Settings::new(algorithm.clone())).into());
    search::algorithms::built_in().iter().map(entry).collect()
}

struct PythonRule {
    runner: Py<PyAny>,
    tries_each_first: bool,
}

impl Rule for PythonRule {
    fn choose(
        &self,
        tree: &SearchTree<'_>,
        parent: NodeId,
        children: &[NodeId],
    ) -> Result<Option<NodeId>, search::Error> {
        let choose = |py: Python<'_>| {
            let fields = |&id: &NodeId| NodeFields::of_action(py, tree, id);
            let children = children.iter().map(fields).collect::<PyResult<Vec<_>>>()?;
            self.runner.call_method1(py, "choose", (fields(&parent)?, children))?.extract(py)
        };
        attach(choose).map(Some).map_err(failed)
    }

    fn tries_each_first(&self) -> bool {
        self.tries_each_first
    }
}

/// What `branchwise.Tree` asks for.
#[derive(serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Expand(Vec<NodeId>),
    /// The nodes, how many for each, and the writer.
    Sample(Vec<NodeId>, usize, Option<usize>),
    Take(Vec<NodeId>),
    Evaluate(Vec<NodeId>),
    BackUp(Vec<NodeId>),
    Recommend(Option<NodeId>),
    /// The nodes, and their weights.
    Vote(Vec<NodeId>, Vec<f64>),
}

impl Request {
    /// Gives a list of nodes for each node that was asked about, if the request has such a result.
    async fn apply(self, tree: &mut SearchTree<'_>) -> Result<Vec<Vec<NodeId>>, search::Error> {
        match self {
            Self::Expand(nodes) => {
                tree.expand(&nodes).await?;
                return Ok(nodes.iter().map(|&id| tree[id].children.clone()).collect());
            }
            Self::Sample(nodes, count, writer) => {
                let asks: Vec<_> = nodes.into_iter().map(|id| Ask { writer, ..Ask::new(id, count) }).collect();
                return Ok(tree.ask(&asks).await?.into_iter().map(Vec::from_iter).collect());
            }
            Self::Take(nodes) => return Ok(tree.draw(&nodes).await?.into_iter().map(|id| vec![id]).collect()),
            Self::Evaluate(nodes) => tree.evaluate(&nodes).await?,
            Self::BackUp(nodes) => nodes.into_iter().for_each(|id| tree.back_up(id)),
            Self::Recommend(node) => tree.recommend(node),
            Self::Vote(nodes, weights) => {
                nodes.into_iter().zip(weights).for_each(|(node, weight)| tree.add_ballot(node, 1, weight))
            }
        }
        Ok(Vec::new())
    }
}

/// A request's result, and the nodes that are new or have changed.
type Reply = (Vec<Vec<NodeId>>, Vec<NodeFields>);

#[pyclass(frozen)]
pub(crate) struct Channel(mpsc::UnboundedSender<(Request, oneshot::Sender<Reply>)>);

impl Channel {
    fn send(&self, request: Request) -> oneshot::Receiver<Reply> {
        let (sender, reply) = oneshot::channel();
        let _ = self.0.send((request, sender));
        reply
    }
}

fn ended<E>(_: E) -> PyErr {
    BranchwiseError::new_err("this tree's search has ended")
}

#[pymethods]
impl Channel {
    /// If the search ends instead of replying, the future is left for the coroutine's cancellation to end.
    fn ask(&self, future: &Bound<'_, PyAny>, request: &str) -> PyResult<()> {
        if self.0.is_closed() {
            return Err(ended(()));
        }
        let reply = self.send(from_json(request)?);
        start(future, async move {
            match reply.await {
                Ok(reply) => Ok(reply),
                Err(_) => std::future::pending().await,
            }
        })
    }

    /// For a request that calls no hook.
    fn ask_now(&self, py: Python<'_>, request: &str) -> PyResult<Reply> {
        let reply = self.send(from_json(request)?);
        py.detach(|| reply.blocking_recv()).map_err(ended)
    }
}

struct PythonSearch(Py<PyAny>);

#[async_trait]
impl Search for PythonSearch {
    async fn run(&self, tree: &mut SearchTree<'_>) -> Result<Stop, search::Error> {
        let (sender, mut requests) = mpsc::unbounded_channel();
        let mut known = 0;
        let start = (Channel(sender.clone()), changes(tree, &mut known)?, tree.root(), tree.rng().random::<u64>());
        let mut coroutine = std::pin::pin!(wait_for::<Py<PyAny>>(|py| self.0.call_method1(py, "run", start)));
        loop {
            tokio::select! {
                outcome = &mut coroutine => return outcome.map(|_| Stop::Finished).map_err(failed),
                Some((request, reply)) = requests.recv() => {
                    let result = request.apply(tree).await?;
                    let _ = reply.send((result, changes(tree, &mut known)?));
                }
            }
        }
    }

    fn models(&self) -> Vec<String> {
        attach(|py| self.0.getattr(py, "models")?.extract(py)).unwrap_or_default()
    }
}

/// The nodes that have changed, and those beyond the `known` first ones.
fn changes(tree: &mut SearchTree<'_>, known: &mut usize) -> Result<Vec<NodeFields>, search::Error> {
    let new = std::mem::replace(known, tree.nodes().len())..tree.nodes().len();
    let ids: BTreeSet<_> = tree.take_changes().into_iter().chain(new).collect();
    attach(|py| ids.into_iter().map(|id| NodeFields::of_growing(py, tree, id)).collect()).map_err(failed)
}
