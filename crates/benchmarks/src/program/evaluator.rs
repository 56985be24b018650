//! Scoring programs with the user's evaluator, in the sandbox.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use branchwise_agent::shorten;
use branchwise_input::{at, digest, note_file, read_text};
use branchwise_sandbox::{Ending, Scratch};
use branchwise_task::{Error, Result, SCORE, Scores};
use parking_lot::Mutex;
use regex::Regex;
use serde::Deserialize;
use tokio::sync::OnceCell;

use crate::python::Python;

const HARNESS: [(&str, &str); 2] = [
    ("branchwise_harness.py", include_str!("../../assets/program/branchwise_harness.py")),
    ("branchwise_apart.py", include_str!("../../assets/program/branchwise_apart.py")),
];
const OWN_FOLDER: &str = "evaluator";
/// How much of an evaluator's words a model is shown.
const FEEDBACK_BYTES: usize = 1500;

static IMPORT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^\s*(?:from\s+([\w.]+)|import\s+([\w., ]+))").expect("a valid pattern"));

/// What an evaluator made of a program. The harness prints it.
#[derive(Default, Deserialize)]
pub(super) struct Evaluation {
    /// None if the program failed.
    pub(super) scores: Scores,
    /// Why it failed, or else what the evaluator had to say.
    pub(super) feedback: String,
}

impl Evaluation {
    pub(super) fn score(&self) -> Option<f64> {
        self.scores.get(SCORE).copied()
    }
}

impl std::fmt::Display for Evaluation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Some(score) = self.score() else { return write!(f, "It fails: {}", self.feedback) };
        write!(f, "Its score is {score:.6}.")?;
        for (name, value) in self.scores.iter().filter(|(name, _)| *name != SCORE) {
            write!(f, "\n{name}: {value:.6}")?;
        }
        if self.feedback.is_empty() { Ok(()) } else { write!(f, "\n{}", self.feedback) }
    }
}

/// An evaluator's code and data, as they were when the task was loaded.
pub(super) struct Sources {
    /// The name of the file that has `evaluate`.
    main: String,
    texts: BTreeMap<String, String>,
    data: Vec<PathBuf>,
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl Sources {
    pub(super) fn bundled(text: &str) -> Self {
        let main = "evaluate.py".to_owned();
        Self { texts: BTreeMap::from([(main.clone(), text.into())]), main, data: Vec::new() }
    }

    /// An evaluator, the modules beside it that it imports, and these files and folders. The rest of its folder may
    /// hold secrets, and stays out of the sandbox.
    pub(super) fn read(evaluator: &Path, data: &[PathBuf]) -> Result<Self> {
        let mut texts = BTreeMap::new();
        let mut waiting = BTreeSet::from([evaluator.to_owned()]);
        while let Some(path) = waiting.pop_first() {
            let text = read_text(&path)?;
            for import in IMPORT.captures_iter(&text) {
                let names = import.iter().skip(1).flatten().flat_map(|names| names.as_str().split([',', ' ']));
                let modules = names.map(|name| evaluator.with_file_name(format!("{name}.py")));
                waiting.extend(modules.filter(|module| module.is_file() && !texts.contains_key(&name_of(module))));
            }
            texts.insert(name_of(&path), text);
        }
        let mut whole = Vec::new();
        for path in data {
            let cannot_read = || at(format!("cannot read {}", path.display()));
            whole.push(path.canonicalize().map_err(cannot_read())?);
            if path.is_file() {
                note_file(path).map_err(cannot_read())?;
            }
        }
        Ok(Self { main: name_of(evaluator), texts, data: whole })
    }
}

pub(super) struct Evaluator {
    python: Python,
    /// Has the harness, and the evaluator's own folder. Commands can only read it.
    store: Scratch,
    /// What the harness is told, beside the program.
    job: String,
    /// A program's file has this name.
    file: String,
    /// By the programs' digests.
    known: Mutex<HashMap<String, Arc<OnceCell<Arc<Evaluation>>>>>,
}

impl Evaluator {
    pub(super) fn new(mut python: Python, sources: &Sources, file: String, isolate: bool) -> Result<Self> {
        let store = Scratch::new()?;
        let folder = store.path().join(OWN_FOLDER);
        HARNESS.iter().try_for_each(|(name, text)| store.write(name, text))?;
        sources.texts.iter().try_for_each(|(name, text)| store.write(Path::new(OWN_FOLDER).join(name), text))?;
        for path in sources.data.iter().filter(|path| !sources.texts.contains_key(&name_of(path))) {
            std::os::unix::fs::symlink(path, folder.join(name_of(path)))
                .map_err(|error| Error::of_key("files", format!("{}: {error}", path.display())))?;
        }
        python
            .read
            .extend(sources.data.iter().cloned().chain(branchwise_sandbox::own_python()).chain([store.path().into()]));
        let job = serde_json::json!({"evaluator": folder.join(&sources.main), "program": file, "isolate": isolate});
        Ok(Self { python, store, job: job.to_string(), file, known: Mutex::default() })
    }

    /// Equal programs are scored once, whichever search comes upon them.
    pub(super) async fn evaluate(&self, program: &str) -> Result<Arc<Evaluation>> {
        let slot = self.known.lock().entry(digest(program)).or_default().clone();
        slot.get_or_try_init(|| self.evaluate_afresh(program)).await.cloned()
    }

    /// An error is the sandbox's. Whatever a program does makes only a failed evaluation.
    pub(super) async fn evaluate_afresh(&self, program: &str) -> Result<Arc<Evaluation>> {
        let harness = self.store.path().join(HARNESS[0].0).to_string_lossy().replace('\'', r"'\''");
        // With `exec`, no shell is left through which a program could reach the harness's output.
        let command = format!("exec python3 -s '{harness}' .job.json");
        let files = [(".job.json", &*self.job), (&*self.file, program)];
        let run = self.python.start().await?.run_files(&command, &files, self.python.limits).await?;
        let failed = |feedback: String| Evaluation { feedback, ..Evaluation::default() };
        let mut evaluation = match run.ending {
            Ending::Exited(0) => {
                serde_json::from_str(&run.output).unwrap_or_else(|_| failed("it ended the evaluator".into()))
            }
            Ending::Limit("time") => failed(format!("it took more than {} seconds", self.python.limits.timeout)),
            _ => failed(run.to_string()),
        };
        // The store's name differs each time, and would make equal prompts differ.
        let feedback = evaluation.feedback.replace(&*self.store.path().to_string_lossy(), "");
        evaluation.feedback = shorten(feedback.trim(), FEEDBACK_BYTES);
        Ok(Arc::new(evaluation))
    }
}
