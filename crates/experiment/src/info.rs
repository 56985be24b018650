//! `run.json`: what a run is made of.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use branchwise_input::{Table, read_text, unknown_format};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fingerprint::{compare, list};
use crate::{Error, Result, Shard, TreeDetail, at};

/// The version of the run folder's format.
pub(crate) const FORMAT: u64 = 1;

/// The contents of `run.json`. It serialises to that, which is how its details are read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunInfo {
    pub(crate) format: u64,
    pub(crate) version: String,
    pub(crate) name: String,
    pub(crate) experiment: Table,
    /// The folder that the experiment's paths start from, as the command had it.
    #[serde(default)]
    pub(crate) base: PathBuf,
    pub(crate) seeds: Vec<u64>,
    pub(crate) concurrency: usize,
    pub(crate) shard: Option<Shard>,
    pub(crate) trees: TreeDetail,
    pub(crate) arms: Vec<ArmInfo>,
    /// The arms that could not run, with the reason.
    pub(crate) refused: BTreeMap<String, String>,
    pub(crate) models: Table,
    pub(crate) problems: Vec<String>,
    pub(crate) difficulty: Option<Value>,
    /// What affects all arms: the task's keys and files.
    pub(crate) fingerprint: Value,
    #[serde(default, rename = "sample", skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_sample: bool,
    /// See [`Task::contents`](branchwise_task::Task::contents).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) contents: Option<String>,
    pub(crate) prompts: BTreeMap<String, String>,
    /// The user's Python files, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) sources: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) commit: Option<String>,
    pub(crate) environment: Table,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ArmInfo {
    pub(crate) name: String,
    pub(crate) given: Vec<String>,
    pub(crate) search: Value,
    pub(crate) task: Table,
    pub(crate) resolved: Table,
    /// What else affects this arm: its models and its reward function's source.
    pub(crate) fingerprint: Value,
    /// The fixes that its results depend on, each with what it changed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) fixes: BTreeMap<String, String>,
}

impl ArmInfo {
    pub(crate) fn has(&self, fix: branchwise_task::Fix) -> bool {
        serde_json::json!(fix).as_str().is_some_and(|name| self.fixes.contains_key(name))
    }

    /// Whether it lacks a fix of another arm's for no other reason than its release.
    fn lacks(&self, fix: &str, other: &Self) -> bool {
        !self.fixes.contains_key(fix) && self.search["algorithm"] == other.search["algorithm"]
    }
}

/// What tells one search of a run from another.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Key {
    pub(crate) arm: String,
    pub(crate) problem: String,
    pub(crate) seed: u64,
}

impl RunInfo {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let value: Value = serde_json::from_str(&read_text(path)?).map_err(at(path.display()))?;
        if value["format"] != FORMAT {
            return Err(unknown_format(path, "run", &value["format"], FORMAT).into());
        }
        serde_json::from_value(value).map_err(at(path.display()))
    }

    /// An arm's fingerprint, with the dtypes that were in use. The first release put in only those that were spelt out.
    fn fingerprint_of(&self, arm: &ArmInfo) -> Value {
        let mut fingerprint = arm.fingerprint.clone();
        for (name, model) in fingerprint["models"].as_object_mut().into_iter().flatten() {
            let in_use = self.models.get(name).map(|info| &info["dtype"]).filter(|dtype| **dtype != "");
            if let Some((dtype, model)) = in_use.zip(model.as_object_mut()).filter(|it| !it.1.contains_key("date")) {
                model.insert("dtype".into(), dtype.clone());
            }
        }
        fingerprint
    }

    /// The day that its chat templates were told, if any asked.
    pub(crate) fn date(&self) -> Option<String> {
        self.models.values().find_map(|model| Some(model["date"].as_str()?.to_owned()))
    }

    /// The indices of each problem's searches: all its arms and seeds.
    pub(crate) fn searches(&self) -> impl Iterator<Item = std::ops::Range<usize>> + use<> {
        let (each, shard) = (self.seeds.len() * self.arms.len(), self.shard);
        let own = (0..self.problems.len()).filter(move |&problem| shard.is_none_or(|shard| shard.has(problem)));
        own.map(move |problem| problem * each..(problem + 1) * each)
    }

    /// The positions of a search's problem and arm, and its key.
    pub(crate) fn search(&self, index: usize) -> Option<(usize, usize, Key)> {
        let (round, arm) = (index.checked_div(self.arms.len())?, index % self.arms.len());
        let (problem, seed) = (round.checked_div(self.seeds.len())?, self.seeds[round % self.seeds.len()]);
        Some((
            problem,
            arm,
            Key { arm: self.arms[arm].name.clone(), problem: self.problems.get(problem)?.clone(), seed },
        ))
    }

    pub(crate) fn has_other_contents(&self, contents: Option<&String>) -> bool {
        self.contents.as_ref().zip(contents).is_some_and(|(own, other)| own != other)
    }

    /// Fails, showing the differences, unless the searches that both have would give the same results.
    pub(crate) fn check_against(&self, old: &Self, fault: impl std::fmt::Display) -> Result<()> {
        let mut differences = Vec::new();
        compare("task", &old.fingerprint, &self.fingerprint, &mut differences);
        if differences.is_empty() && old.has_other_contents(self.contents.as_ref()) {
            differences.push("the task's problems have other attributes than they had".into());
        }
        // A task writes out only the prompts that its arms need.
        for (name, _) in self.prompts.iter().filter(|it| old.prompts.get(it.0).is_some_and(|old| old != it.1)) {
            differences.push(format!("the prompt {name} has changed"));
        }
        let old_arms: BTreeMap<_, _> = old.arms.iter().map(|arm| (&arm.name, arm)).collect();
        for arm in &self.arms {
            let Some(before) = old_arms.get(&arm.name) else { continue };
            let path = format!("arm.{}", arm.name);
            for (_, cause) in arm.fixes.iter().filter(|(fix, _)| before.lacks(fix, arm)) {
                differences.push(format!("{path} was run before a fix that changes its results: {cause}"));
            }
            for (_, cause) in before.fixes.iter().filter(|(fix, _)| arm.lacks(fix, before)) {
                differences.push(format!("{path} lacks a fix that changes its results: {cause}"));
            }
            compare(&path, &before.search, &arm.search, &mut differences);
            compare(&path, &json!(before.resolved), &json!(arm.resolved), &mut differences);
            compare(&path, &old.fingerprint_of(before), &self.fingerprint_of(arm), &mut differences);
        }
        match differences.is_empty() {
            true => Ok(()),
            false => Err(Error::Input(format!("{fault}:{}", list(&differences)))),
        }
    }

    /// Takes in the arms, seeds and problems that only an earlier run in the same folder had.
    pub(crate) fn keep_from(&mut self, old: Self) {
        fn unite<T, K: Eq + std::hash::Hash>(new: &mut Vec<T>, old: Vec<T>, key: impl Fn(&T) -> K) {
            let known: HashSet<_> = new.iter().map(&key).collect();
            new.extend(old.into_iter().filter(|item| !known.contains(&key(item))));
        }
        if old.problems.len() > self.problems.len() {
            self.difficulty = old.difficulty;
        }
        unite(&mut self.arms, old.arms, |arm| arm.name.clone());
        unite(&mut self.seeds, old.seeds, |seed| *seed);
        unite(&mut self.problems, old.problems, String::clone);
        self.prompts.extend(old.prompts);
        for (name, text) in old.sources {
            self.sources.entry(name).or_insert(text);
        }
        for (name, model) in old.models {
            self.models.entry(name).or_insert(model);
        }
        self.trees = self.trees.min(old.trees);
    }
}
