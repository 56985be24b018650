//! The journal: `journal.jsonl`, to which intent is written before an effect, and the result after it.
//!
//! A run is resumed by running it again from the start, with every reply, result and verdict that the journal has
//! taken from there. Ids are hashes of what they stand for, so they do not depend on timing.

use std::collections::HashMap;
use std::path::Path;

use branchwise_input::{LineWriter, Lock, at, digest, lock, read_lines, unknown_format};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::verifier::Verdict;
use crate::workspace::{Changes, Patch};
use crate::{Effect, Outcome, Result, ToolCall, bad_input};

pub(crate) const FORMAT: u64 = 1;
const LOCK: &str = ".lock";
const FILE: &str = "journal.jsonl";
pub(crate) const DIFF: &str = "changes.diff";
pub(crate) const OUTCOME: &str = "outcome.json";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
pub(crate) enum Entry {
    /// `task` is all that a resumed run must share, and `workspace` is a digest of its files.
    Start {
        format: u64,
        run: String,
        task: Value,
        workspace: String,
    },
    /// The model's replies, each with its mean log-probability.
    Reply {
        turn: String,
        replies: Vec<(String, f64)>,
        tokens: u64,
    },
    Intent {
        turn: String,
        action: String,
        attempt: usize,
        effect: Effect,
        call: ToolCall,
    },
    Result {
        turn: String,
        action: String,
        attempt: usize,
        output: String,
        changes: Changes,
    },
    Verdict {
        id: String,
        verdict: Verdict,
    },
    /// The user's answer to a question.
    Answer {
        question: String,
        yes: bool,
    },
    /// A result that the verifier passed.
    Verified {
        outcome: Box<Outcome>,
        patch: Patch,
    },
    /// The run ended without one. The user may now mend what the verifier needs, so earlier verdicts are not reused.
    GaveUp,
    /// The intent to write to the user's folder.
    Apply {
        outcome: Box<Outcome>,
        patch: Patch,
    },
    Applied {
        done: bool,
    },
}

impl Entry {
    fn key(&self) -> (&'static str, &str) {
        match self {
            Self::Start { .. } => ("start", ""),
            Self::Reply { turn, .. } => ("reply", turn),
            Self::Intent { action, .. } => ("intent", action),
            Self::Result { action, .. } => ("result", action),
            Self::Verdict { id, .. } => ("verdict", id),
            Self::Answer { question, .. } => ("answer", question),
            Self::Verified { .. } => ("verified", ""),
            Self::GaveUp => ("gave_up", ""),
            Self::Apply { .. } | Self::Applied { .. } => ("apply", ""),
        }
    }
}

pub(crate) struct Journal {
    writer: Mutex<LineWriter>,
    /// The latest entry of each kind and id.
    entries: Mutex<HashMap<(&'static str, String), Entry>>,
    _lock: Lock,
}

impl Journal {
    /// Opens the journal in a folder. One of the same task on other files is set aside, unless an effect could be
    /// repeated by that, and its verified result is handed over.
    pub(crate) fn open(folder: &Path, task: &Value, workspace: &str) -> Result<(Self, Option<Entry>)> {
        let (path, _lock) = (folder.join(FILE), lock(&folder.join(LOCK), folder.display())?);
        let first = read_lines::<Value>(&path)?.next().transpose()?;
        if let Some(found) = first.map(|first| first["format"].clone()).filter(|found| *found != FORMAT) {
            return Err(unknown_format(&path, "journal", found, FORMAT).into());
        }
        let mut entries: Vec<Entry> = read_lines(&path)?.collect::<Result<_, _>>()?;
        let mut earlier = None;
        if let Some(Entry::Start { task: old, workspace: files, .. }) = entries.first() {
            if let Some((key, was)) = old.as_object().into_iter().flatten().find(|(key, was)| task[key] != **was) {
                return Err(bad_input(format!(
                    "{} holds another run: its {key} was {was} and is now {}",
                    folder.display(),
                    task[key]
                )));
            }
            let has_effects =
                entries.iter().any(|entry| matches!(entry, Entry::Intent { effect: Effect::Irreversible, .. }));
            match entries.last() {
                _ if files == workspace => {}
                Some(Entry::Apply { .. }) => {}
                Some(last) if has_effects && !matches!(last, Entry::Applied { done: true }) => {
                    return Err(bad_input(format!(
                        "{}: the workspace has changed since this run made irreversible calls, and a new run could \
                         repeat them. Restore the workspace, or give another folder as `out`",
                        folder.display()
                    )));
                }
                _ => {
                    set_aside(folder)?;
                    earlier = entries.drain(..).rev().find(|entry| matches!(entry, Entry::Verified { .. }));
                }
            }
        }
        let journal = Self { writer: Mutex::new(LineWriter::open(path)?), entries: Mutex::default(), _lock };
        if entries.is_empty() {
            let run = digest(json!([task, workspace, format!("{:?}", std::time::SystemTime::now())]).to_string());
            journal.write(Entry::Start { format: FORMAT, run, task: task.clone(), workspace: workspace.into() })?;
        }
        entries.into_iter().for_each(|entry| journal.remember(entry));
        Ok((journal, earlier))
    }

    /// Opens the journal only to add to it.
    pub(crate) fn append_to(folder: &Path) -> Result<Self> {
        let _lock = lock(&folder.join(LOCK), folder.display())?;
        Ok(Self { writer: Mutex::new(LineWriter::open(folder.join(FILE))?), entries: Mutex::default(), _lock })
    }

    pub(crate) fn get(&self, kind: &'static str, id: &str) -> Option<Entry> {
        self.entries.lock().get(&(kind, id.to_owned())).cloned()
    }

    /// When this returns, the entry would survive a loss of power.
    pub(crate) fn write(&self, entry: Entry) -> Result<()> {
        let mut writer = self.writer.lock();
        writer.append([&entry])?;
        writer.sync()?;
        self.remember(entry);
        Ok(())
    }

    fn remember(&self, entry: Entry) {
        let ((kind, id), mut entries) = (entry.key(), self.entries.lock());
        if matches!(entry, Entry::GaveUp) {
            entries.retain(|_, old| !matches!(old, Entry::Verdict { .. }));
        }
        entries.insert((kind, id.to_owned()), entry);
    }
}

/// Gives a run's files the next free number, as in `journal-1.jsonl`. The journal goes last, so a kill loses nothing.
fn set_aside(folder: &Path) -> Result<()> {
    let numbered = |name: &str, number: usize| folder.join(name.replace('.', &format!("-{number}.")));
    let number = (1..).find(|&number| !numbered(FILE, number).exists()).unwrap_or_default();
    for (path, name) in [DIFF, OUTCOME, FILE].map(|name| (folder.join(name), name)) {
        if path.exists() {
            std::fs::rename(&path, numbered(name, number)).map_err(at(format!("cannot move {}", path.display())))?;
        }
    }
    Ok(())
}
