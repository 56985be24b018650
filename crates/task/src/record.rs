//! A search's tree as it is stored, and as everything that shows or exports one reads it.
//!
//! JSON has no minus infinity, so that is written as null.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use branchwise_lm::{Exchange, Line, Transcript};
use branchwise_search::{Candidate, Ending, NodeId, Standing, Status};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Counts, Grade, Scores};

type BackUp = (usize, NodeId, Vec<f32>);

/// A line of a run's `trees.jsonl`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TreeRecord {
    /// Trees of format 1 have no token ids, no turns of chats and no `made_by`.
    #[serde(default = "first_format")]
    pub format: u32,
    /// The arm's name.
    pub arm: String,
    /// The problem's name.
    pub problem: String,
    /// The run's seed.
    pub seed: u64,
    /// The problem in words, if the root's state does not say it all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub statement: Option<String>,
    /// The answer: a node for each of its actions.
    pub path: Vec<NodeId>,
    /// The algorithm itself named that path, so `select` had no say.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub recommended: bool,
    /// Every finished path.
    pub candidates: Vec<CandidateRecord>,
    /// What the search would have handed in, had it been stopped sooner.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub interim: Vec<InterimRecord>,
    /// The root first, and a parent before its children.
    pub nodes: Vec<NodeRecord>,
    /// The back-ups in order: the iteration, the leaf, and the returns from the leaf upwards.
    #[serde(deserialize_with = "backups")]
    pub backups: Vec<BackUp>,
    /// Only the chosen path and the actions beside it were kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// Its one path was chosen step by step, by several searches.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stepwise: bool,
    /// For one path that was made of several searches: the node of each of theirs that lies on it, by the number under
    /// which that one's requests were filed. It is not stored.
    #[serde(skip)]
    pub filing: Option<BTreeMap<usize, NodeId>>,
}

/// A finished path, graded. The other fields are those of [`branchwise_search::Candidate`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct CandidateRecord {
    pub path: Vec<NodeId>,
    #[serde(deserialize_with = "number")]
    pub reward: f64,
    pub answer: Option<String>,
    pub votes: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub party: Option<usize>,
    /// Trees from before it was kept have none.
    #[serde(flatten)]
    pub standing: Option<Standing>,
    /// Whether it would have solved the problem.
    pub right: bool,
    /// The task's own counts of it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: Counts,
    /// Its scores, for a task that has such.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub scores: Scores,
}

impl CandidateRecord {
    /// A candidate with its grade.
    pub fn new(candidate: Candidate, Grade { is_right, scores, counts }: Grade) -> Self {
        let Candidate { path, reward, standing, answer, votes, weight, party } = candidate;
        Self { path, reward, answer, votes, weight, party, standing: Some(standing), right: is_right, counts, scores }
    }

    /// Its grade.
    pub fn grade(&self) -> Grade {
        Grade { is_right: self.right, scores: self.scores.clone(), counts: self.counts.clone() }
    }

    /// It without its grade. `ending` is for one that was stored without.
    pub fn ungraded(&self, ending: Ending) -> Candidate {
        let Self { path, reward, answer, votes, weight, party, standing, .. } = self.clone();
        Candidate { path, reward, standing: standing.unwrap_or(Standing::new(ending)), answer, votes, weight, party }
    }
}

/// An earlier answer, graded. The other fields are those of [`branchwise_search::Interim`].
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct InterimRecord {
    pub iterations: usize,
    pub tokens: u64,
    pub flops: Option<f64>,
    pub end: Option<NodeId>,
    /// Whether it would have solved the problem.
    pub right: bool,
    /// Its main score, for a task that has such.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
}

/// A node. The fields without a description are those of [`branchwise_search::Node`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct NodeRecord {
    pub parent: Option<NodeId>,
    /// The action in words. `None` at the root.
    pub action: Option<String>,
    /// The action as the model was told of it, where that differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Where a model wrote or scored the action.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made_by: Option<MadeBy>,
    #[serde(deserialize_with = "number")]
    pub prior: f64,
    pub status: Status,
    /// The state in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rewards: BTreeMap<String, f64>,
    pub visits: u32,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present_number")]
    pub q: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present_number")]
    pub value: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub iteration: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub same_as: Option<NodeId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome_of: Option<NodeId>,
    /// Texts for the tree explorer to show.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub notes: BTreeMap<String, String>,
    /// What its hooks asked of models.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Exchange>,
}

/// A reply among the calls of a node's parent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MadeBy {
    /// The call's position.
    pub call: usize,
    /// The reply's position in that call.
    pub reply: usize,
}

fn first_format() -> u32 {
    1
}

fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(f64::NEG_INFINITY))
}

fn present_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    number(deserializer).map(Some)
}

fn backups<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<BackUp>, D::Error> {
    let stored = Vec::<(usize, NodeId, Vec<Option<f32>>)>::deserialize(deserializer)?;
    let whole =
        |returns: Vec<Option<f32>>| returns.into_iter().map(|value| value.unwrap_or(f32::NEG_INFINITY)).collect();
    Ok(stored.into_iter().map(|(iteration, leaf, returns)| (iteration, leaf, whole(returns))).collect())
}

impl TreeRecord {
    /// The format in which trees are written.
    pub const FORMAT: u32 = 2;

    /// Files a search's requests under their nodes, and gives the lines of their prompts.
    pub fn add_calls(&mut self, transcript: Transcript) -> Vec<Line> {
        let exchanges = match self.filing.take() {
            Some(filing) => refiled(transcript.exchanges, &filing),
            None => transcript.exchanges,
        };
        if exchanges.is_empty() {
            return transcript.lines;
        }
        let mut children: HashMap<NodeId, Vec<NodeId>> = HashMap::new();
        for (id, node) in self.nodes.iter().enumerate() {
            if let Some(parent) = node.parent {
                children.entry(parent).or_default().push(id);
            }
        }
        for (id, calls) in exchanges {
            let mut sources = Sources::new(&calls);
            for &child in children.get(&id).into_iter().flatten() {
                let node = &self.nodes[child];
                self.nodes[child].made_by = match node.outcome_of {
                    Some(first) => self.nodes[first].made_by,
                    None => node.label.as_ref().or(node.action.as_ref()).and_then(|words| sources.take(words)),
                };
            }
            if let Some(node) = self.nodes.get_mut(id) {
                node.calls = calls;
            }
        }
        transcript.lines
    }

    /// Keeps only the chosen path, the other actions along it, and the lines of their prompts.
    pub fn keep_path(&mut self, lines: &mut Vec<Line>) {
        let spine: BTreeSet<_> = self.path.iter().copied().chain([0]).collect();
        let kept =
            (0..self.nodes.len()).filter(|&id| self.nodes[id].parent.is_none_or(|parent| spine.contains(&parent)));
        let new_ids: BTreeMap<_, _> = kept.zip(0..).collect();
        if new_ids.len() == self.nodes.len() {
            return;
        }
        let nodes = std::mem::take(&mut self.nodes).into_iter().enumerate();
        self.nodes = nodes.filter(|(id, _)| new_ids.contains_key(id)).map(|(_, node)| node).collect();
        for link in self.nodes.iter_mut().flat_map(|node| [&mut node.parent, &mut node.same_as, &mut node.outcome_of]) {
            *link = link.and_then(|old| new_ids.get(&old).copied());
        }
        self.path = self.path.iter().map(|id| new_ids[id]).collect();
        self.partial = true;
        self.candidates.clear();
        self.interim.clear();
        self.backups.clear();

        let calls = || self.nodes.iter().flat_map(|node| &node.calls);
        let of_tokens = calls().flat_map(|call| &call.replies).filter_map(|reply| reply.after.clone());
        let mut needed: HashSet<_> = calls().map(|call| call.prompt.clone()).chain(of_tokens).collect();
        for line in lines.iter().rev() {
            if needed.contains(&line.id) {
                needed.extend(line.after.clone());
            }
        }
        lines.retain(|line| needed.remove(&line.id));
    }
}

/// What was asked beside the path goes to the node before it, and no longer counts as having made an action.
fn refiled(
    exchanges: BTreeMap<usize, Vec<Exchange>>,
    filing: &BTreeMap<usize, NodeId>,
) -> BTreeMap<NodeId, Vec<Exchange>> {
    let mut by_node: BTreeMap<NodeId, Vec<Exchange>> = BTreeMap::new();
    for (number, mut calls) in exchanges {
        if !filing.contains_key(&number) {
            for call in calls.iter_mut().filter(|call| call.hook == "actions") {
                call.hook = "lookahead".into();
            }
        }
        let node = filing.range(..=number).next_back().map_or(0, |(_, &node)| node);
        by_node.entry(node).or_default().extend(calls);
    }
    by_node
}

/// The replies that a node's `actions` got, by their texts. What was generated comes before what was only scored.
struct Sources<'a> {
    by_text: HashMap<&'a str, Vec<MadeBy>>,
    generated: Vec<(&'a str, MadeBy)>,
}

impl<'a> Sources<'a> {
    fn new(calls: &'a [Exchange]) -> Self {
        let mut sources = Self { by_text: HashMap::new(), generated: Vec::new() };
        let of_kind =
            |kind| calls.iter().enumerate().filter(move |(_, call)| call.hook == "actions" && call.kind == kind);
        let is_sampled = of_kind("generate").next().is_some();
        for (call, exchange) in of_kind(if is_sampled { "generate" } else { "score" }).rev() {
            for (reply, text) in exchange.replies.iter().map(|reply| reply.text.as_str()).enumerate().rev() {
                let text = if is_sampled { text } else { text.trim() };
                sources.by_text.entry(text).or_default().push(MadeBy { call, reply });
                sources.generated.extend(is_sampled.then_some((text, MadeBy { call, reply })));
            }
        }
        sources
    }

    /// The reply that is this action, or else the one that it was cut from. Equal replies go to equal actions in turn.
    fn take(&mut self, action: &str) -> Option<MadeBy> {
        let key = if self.by_text.contains_key(action) { action } else { action.trim() };
        match self.by_text.get_mut(key) {
            Some(equal) if equal.len() > 1 => equal.pop(),
            Some(equal) => equal.first().copied(),
            None => {
                self.generated.iter().find(|(text, _)| !key.is_empty() && text.contains(key)).map(|&(_, source)| source)
            }
        }
    }
}
