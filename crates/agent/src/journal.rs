//! The journal: `journal.jsonl`, to which intent is written before an effect, and the result after it.
//!
//! A run is resumed by running it again from the start, with every reply, result and verdict that the journal has
//! taken from there. Ids are hashes of what they stand for, so they do not depend on timing.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;

use branchwise_input::{LineWriter, Lock, at, digest, lock, read_lines};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::verifier::Verdict;
use crate::workspace::{Changes, Patch};
use crate::{Effect, Outcome, Result, ToolCall, bad_input, locked};

const FORMAT: u64 = 1;
const LOCK: &str = ".lock";
const FILE: &str = "journal.jsonl";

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
            let cause = format!(
                "it has journal format {found}, and this version of Branchwise reads format {FORMAT}; upgrade Branchwise"
            );
            return Err(at(path.display())(cause).into());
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
                    let cause = "the workspace has changed since this run made irreversible calls, and a new run could repeat them";
                    return Err(bad_input(format!(
                        "{}: {cause}. Restore the workspace, or give another folder as `out`",
                        folder.display()
                    )));
                }
                _ => {
                    let aside =
                        (1..).map(|number| folder.join(format!("journal-{number}.jsonl"))).find(|it| !it.exists());
                    std::fs::rename(&path, aside.unwrap_or_default())
                        .map_err(at(format!("cannot move {}", path.display())))?;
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
        locked(&self.entries).get(&(kind, id.to_owned())).cloned()
    }

    /// When this returns, the entry would survive a loss of power.
    pub(crate) fn write(&self, entry: Entry) -> Result<()> {
        let mut writer = locked(&self.writer);
        writer.append([&entry])?;
        writer.sync()?;
        self.remember(entry);
        Ok(())
    }

    fn remember(&self, entry: Entry) {
        let (kind, id) = entry.key();
        locked(&self.entries).insert((kind, id.to_owned()), entry);
    }
}
