//! A search's tree as it is stored: a line of `trees.jsonl`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use branchwise_lm::{Line, Transcript};
use branchwise_tasks::Graded;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Row;

/// How much of each tree a run keeps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TreeDetail {
    /// Nothing.
    None,
    /// The chosen path and the other actions along it, with their prompts and replies.
    Path,
    /// Every node, without prompts and replies.
    Nodes,
    /// Every node, with its prompts and replies.
    #[default]
    Full,
}

/// The tree, and the lines of its prompts.
pub(crate) fn record(row: &Row, report: &Graded, transcript: Transcript, detail: TreeDetail) -> (Value, Vec<Line>) {
    let Graded { path, candidates, nodes, backups, .. } = report;
    let mut tree = json!({"arm": row.arm, "problem": row.problem, "seed": row.seed,
                          "path": path, "candidates": candidates, "nodes": nodes, "backups": backups});
    let Transcript { exchanges, mut lines, .. } = transcript;
    for (node, exchanges) in exchanges {
        if let Some(node) = tree["nodes"].get_mut(node) {
            node["calls"] = json!(exchanges);
        }
    }
    if detail == TreeDetail::Path {
        keep_path(&mut tree, path);
        keep_lines(&mut lines, prompts(&mut tree).filter_map(|id| id.as_str().map(str::to_owned)).collect());
    }
    (tree, lines)
}

/// The `prompt` of every call in a tree.
pub(crate) fn prompts(tree: &mut Value) -> impl Iterator<Item = &mut Value> {
    items(tree, "nodes").flat_map(|node| items(node, "calls")).filter_map(|call| call.get_mut("prompt"))
}

fn items<'a>(value: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Keeps the lines of the prompts that end in these.
fn keep_lines(lines: &mut Vec<Line>, mut needed: HashSet<String>) {
    for line in lines.iter().rev() {
        if needed.contains(&line.id) {
            needed.extend(line.after.clone());
        }
    }
    lines.retain(|line| needed.remove(&line.id));
}

fn keep_path(tree: &mut Value, path: &[usize]) {
    let nodes: Vec<_> = items(tree, "nodes").map(Value::take).collect();
    let parent = |id: &usize| nodes[*id]["parent"].as_u64().map(|parent| parent as usize);
    let spine: BTreeSet<_> = path.iter().chain([&0]).flat_map(|&id| std::iter::successors(Some(id), parent)).collect();
    let kept = (0..nodes.len()).filter(|id| parent(id).is_none_or(|parent| spine.contains(&parent)));
    let new_ids: BTreeMap<_, _> = kept.zip(0usize..).collect();
    let renumber = |&id: &usize| {
        let mut node = nodes[id].clone();
        for key in ["parent", "same_as", "outcome_of"] {
            if let Some(link) = node.get_mut(key) {
                *link = json!(link.as_u64().and_then(|old| new_ids.get(&(old as usize))));
            }
        }
        node
    };
    tree["nodes"] = new_ids.keys().map(renumber).collect();
    tree["path"] = path.iter().map(|id| new_ids[id]).collect();
    if new_ids.len() < nodes.len() {
        (tree["partial"], tree["candidates"], tree["backups"]) = (json!(true), json!([]), json!([]));
    }
}
