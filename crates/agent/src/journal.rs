//! The journal: `journal.jsonl`, to which intent is written before an effect, and the result after it.
//!
//! A run is resumed by running it again from the start, with every reply, result and verdict that the journal has
//! taken from there. Ids are hashes of what they stand for, so they do not depend on timing.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use branchwise_input::{LineWriter, Lock, at, digest, lock, read_lines, replace_private_file, unknown_format};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Changes, Effect, Outcome, Patch, Result, Terms, ToolCall, Verdict, bad_input};

/// The format of a journal and of the files beside it.
pub const JOURNAL_FORMAT: u64 = 1;
/// The file beside a journal that has its run's changes.
pub const DIFF_FILE: &str = "changes.diff";
const LOCK: &str = ".lock";
const FILE: &str = "journal.jsonl";
const OUTCOME: &str = "outcome.json";
/// The key of a changed part that stands for one which the journal already has.
const SAME_AS: &str = "same_as";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
pub(crate) enum Entry {
    /// `task` is all that a resumed run must share, and `workspace` is a digest of its first place.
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
        /// Whether the environment ended the episode.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        ends: bool,
        /// The call cannot be made again, and led to a place that no journal can hold.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        place_is_lost: bool,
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
    /// A result that the verifier passed. Here and in `Apply`, the patch stands for the outcome's diff.
    Verified {
        outcome: Box<Outcome>,
        patch: Patch,
    },
    /// The run ended without one. The user may now mend what the verifier needs, so earlier verdicts are not reused.
    GaveUp,
    /// The intent to make the result real.
    Apply {
        outcome: Box<Outcome>,
        patch: Patch,
    },
    Applied {
        done: bool,
    },
}

impl Entry {
    fn changed_parts(&mut self) -> impl Iterator<Item = &mut Arc<Value>> {
        let changes = match self {
            Self::Result { changes, .. } => Some(changes),
            Self::Verified { patch, .. } | Self::Apply { patch, .. } => Some(&mut patch.changes),
            _ => None,
        };
        changes.into_iter().flat_map(|changes| changes.values_mut())
    }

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

/// The large parts that a journal holds, by their digests.
struct Stored {
    parts: HashMap<String, Arc<Value>>,
    digest_of: fn(&Value) -> Option<String>,
}

impl Stored {
    fn new(terms: &Terms) -> Self {
        Self { parts: HashMap::new(), digest_of: terms.digest_of }
    }

    /// The entry as it is written: a part that is already stored is only named.
    fn packed(&mut self, entry: &mut Entry) -> Entry {
        let mut packed = entry.clone();
        for (part, written) in entry.changed_parts().zip(packed.changed_parts()) {
            let Some(digest) = (self.digest_of)(part) else { continue };
            if self.parts.contains_key(&digest) {
                *written = Arc::new(json!({SAME_AS: digest}));
            }
            *part = self.parts.entry(digest).or_insert_with(|| part.clone()).clone();
        }
        packed
    }

    /// A journal's entries, with the parts that they only name put in.
    fn read(&mut self, path: &Path) -> Result<Vec<Entry>> {
        let mut entries = read_lines(path)?.collect::<Result<Vec<Entry>, _>>()?;
        for part in entries.iter_mut().flat_map(Entry::changed_parts) {
            if let Some(digest) = part[SAME_AS].as_str() {
                let missing = || bad_input(format!("{} is damaged: it names a file that it lacks", path.display()));
                *part = self.parts.get(digest).cloned().ok_or_else(missing)?;
            } else if let Some(digest) = (self.digest_of)(part) {
                self.parts.insert(digest, part.clone());
            }
        }
        Ok(entries)
    }
}

struct OnDisk {
    writer: LineWriter,
    stored: Stored,
    _lock: Lock,
}

/// The default is one that is kept only in memory.
#[derive(Default)]
pub(crate) struct Journal {
    file: Option<Mutex<OnDisk>>,
    /// The latest entry of each kind and id.
    entries: Mutex<HashMap<(&'static str, String), Entry>>,
}

impl Journal {
    /// Opens the journal in a folder. One of the same task on other files is set aside, unless an effect could be
    /// repeated by that, and its verified result is handed over.
    pub(crate) fn open(folder: &Path, task: &Value, workspace: &str, terms: &Terms) -> Result<(Self, Option<Entry>)> {
        check_ours(folder, terms)?;
        let path = folder.join(FILE);
        let lock = lock(&folder.join(LOCK), folder.display())?;
        let first = read_lines::<Value>(&path)?.next().transpose()?;
        if let Some(found) = first.map(|first| first["format"].clone()).filter(|found| *found != JOURNAL_FORMAT) {
            return Err(unknown_format(&path, "journal", found, JOURNAL_FORMAT).into());
        }
        let mut stored = Stored::new(terms);
        let mut entries = stored.read(&path)?;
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
                    stored.parts.clear();
                    earlier = entries.drain(..).rev().find(|entry| matches!(entry, Entry::Verified { .. }));
                }
            }
        }
        let journal = Self::new(&path, stored, lock)?;
        if entries.is_empty() {
            let run = digest(json!([task, workspace, format!("{:?}", std::time::SystemTime::now())]).to_string());
            journal.write(Entry::Start {
                format: JOURNAL_FORMAT,
                run,
                task: task.clone(),
                workspace: workspace.into(),
            })?;
        }
        entries.into_iter().for_each(|entry| journal.remember(entry));
        Ok((journal, earlier))
    }

    /// Opens the journal only to add to it.
    fn append_to(folder: &Path, terms: &Terms) -> Result<Self> {
        let lock = lock(&folder.join(LOCK), folder.display())?;
        let mut stored = Stored::new(terms);
        stored.read(&folder.join(FILE))?;
        Self::new(&folder.join(FILE), stored, lock)
    }

    fn new(path: &Path, stored: Stored, lock: Lock) -> Result<Self> {
        let writer = LineWriter::open(path.into())?;
        // Some file systems have no permissions.
        let _ = std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o600));
        Ok(Self { file: Some(Mutex::new(OnDisk { writer, stored, _lock: lock })), ..Self::default() })
    }

    pub(crate) fn get(&self, kind: &'static str, id: &str) -> Option<Entry> {
        self.entries.lock().get(&(kind, id.to_owned())).cloned()
    }

    /// Like [`get`](Self::get), unless nothing is kept for a later run. Then each request is made, and shows in its tree.
    pub(crate) fn earlier(&self, kind: &'static str, id: &str) -> Option<Entry> {
        self.file.as_ref().and_then(|_| self.get(kind, id))
    }

    /// When this returns, the entry would survive a loss of power.
    pub(crate) fn write(&self, mut entry: Entry) -> Result<()> {
        if let Some(file) = &self.file {
            let OnDisk { writer, stored, .. } = &mut *file.lock();
            writer.append([stored.packed(&mut entry)])?;
            writer.sync()?;
        }
        self.remember(entry);
        Ok(())
    }

    fn remember(&self, entry: Entry) {
        let (kind, id) = entry.key();
        let mut entries = self.entries.lock();
        if matches!(entry, Entry::GaveUp) {
            entries.retain(|_, old| !matches!(old, Entry::Verdict { .. }));
        }
        entries.insert((kind, id.to_owned()), entry);
    }
}

/// Fails if a run would write over files that are not an agent's.
fn check_ours(folder: &Path, terms: &Terms) -> Result<()> {
    if [FILE, "journal-1.jsonl"].iter().any(|name| folder.join(name).exists()) {
        return Ok(());
    }
    match [DIFF_FILE, OUTCOME, "report.html"].iter().chain(terms.files).find(|name| folder.join(name).exists()) {
        Some(name) => Err(bad_input(format!("{} has a {name} but no {FILE}: choose another folder", folder.display()))),
        None => Ok(()),
    }
}

/// Gives a run's files the next free number, as in `journal-1.jsonl`. The journal goes last, so a kill loses nothing.
fn set_aside(folder: &Path) -> Result<()> {
    let numbered = |name: &str, number: usize| folder.join(name.replace('.', &format!("-{number}.")));
    let number = (1..).find(|&number| !numbered(FILE, number).exists()).unwrap_or_default();
    for (path, name) in [DIFF_FILE, OUTCOME, FILE].map(|name| (folder.join(name), name)) {
        if path.exists() {
            std::fs::rename(&path, numbered(name, number)).map_err(at(format!("cannot move {}", path.display())))?;
        }
    }
    Ok(())
}

impl Outcome {
    pub(crate) fn save(&self) -> Result<()> {
        let mut stored = json!(self);
        stored["format"] = JOURNAL_FORMAT.into();
        replace_private_file(&self.folder.join(DIFF_FILE), &self.diff)?;
        Ok(replace_private_file(&self.folder.join(OUTCOME), format!("{stored:#}\n"))?)
    }

    /// As the journal keeps it, beside the patch.
    pub(crate) fn without_diff(&self) -> Box<Self> {
        Box::new(Self { diff: String::new(), ..self.clone() })
    }
}

/// Has `apply` make a run's result real, between an entry in its journal before and one after. If the process is killed
/// meanwhile, the next run of the same task gives the patch back as [`unapplied`](crate::Finished::unapplied).
pub fn hand_over(outcome: &mut Outcome, patch: Patch, terms: &Terms, apply: impl FnOnce() -> Result<()>) -> Result<()> {
    let journal = Journal::append_to(&outcome.folder, terms)?;
    journal.write(Entry::Apply { outcome: outcome.without_diff(), patch })?;
    let applied = apply();
    journal.write(Entry::Applied { done: applied.is_ok() })?;
    outcome.applied = applied.is_ok();
    applied?;
    outcome.save()
}
