//! The task `program`: its keys, and the grading of what a search hands in.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Once, OnceLock};

use async_trait::async_trait;
use branchwise_input::{take_group, to_table};
use branchwise_lm::{Sampling, SamplingKeys};
use branchwise_search::{Aggregate, Backup, Outcome, Settings};
use branchwise_task::template::Templates;
use branchwise_task::{Attempt, Benchmark, Error, Grade, Graded, Grades, InputError, MAIN_MODEL, Needs, Result};
use branchwise_task::{Searchable, Table, UNIFORM, Way, arm_keys, locate, read_or_sample, task_keys};
use serde::{Deserialize, Serialize};

use super::evaluator::{Evaluation, Evaluator, Sources};
use super::improving::{Brief, Edit, Fault, Improving, Version};
use super::text::Program;
use crate::python::Python;

const PROMPTS: &[(&str, &str)] = &[
    ("system", include_str!("../../assets/program/system.txt")),
    ("edit", include_str!("../../assets/program/edit.txt")),
    ("markers", include_str!("../../assets/program/markers.txt")),
];
const EXAMPLE_FILE: &str = "packing.py";
const EXAMPLE_SEED: &str = include_str!("../../assets/program/packing.py");
const EXAMPLE_EVALUATOR: &str = include_str!("../../assets/program/evaluate.py");
/// Beyond this, a seed fits no model's context together with a reply.
const MAX_SEED_BYTES: usize = 1 << 20;

/// The keys of `[task]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    seed: Option<String>,
    evaluator: Option<String>,
    goal: Option<String>,
    target: Option<f64>,
    /// Data that the evaluator finds beside itself.
    files: Vec<String>,
    slots: Option<usize>,
    timeout: Option<f64>,
    memory_mib: Option<u64>,
    read: Vec<String>,
    isolate: Option<bool>,
    unconfined: bool,
    prompts: BTreeMap<String, String>,
}

/// An arm's own keys.
#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ArmKeys {
    policy: String,
    reply_tokens: usize,
    thinking_tokens: usize,
}

impl Default for ArmKeys {
    fn default() -> Self {
        Self { policy: MAIN_MODEL.into(), reply_tokens: 1024, thinking_tokens: 8192 }
    }
}

pub(crate) struct Editor {
    policy: String,
    sampling: Sampling,
    warning: Once,
}

pub(crate) struct Programs {
    name: String,
    brief: Brief,
}

impl Programs {
    pub(crate) fn load(options: &Table, base: &Path) -> Result<Self> {
        let options: Options = task_keys(options)?;
        let sources = match (&options.seed, &options.evaluator) {
            (None, None) => Sources::bundled(EXAMPLE_EVALUATOR),
            (None, Some(_)) => return Err(InputError::missing_key("seed").into()),
            (Some(_), None) => return Err(InputError::missing_key("evaluator").into()),
            (Some(_), Some(path)) => Sources::read(
                &locate(base, path),
                &Vec::from_iter(options.files.iter().map(|path| locate(base, path))),
            )?,
        };
        let (place, text) = read_or_sample(base, options.seed.as_deref(), EXAMPLE_SEED)?;
        if text.len() > MAX_SEED_BYTES {
            return Err(Error::Input(format!("{place} is over the limit of 1 MiB for a seed")));
        } else if options.slots == Some(0) {
            return Err(Error::of_key("slots", "it must be at least 1"));
        }
        let seed = Program::new(&text).map_err(|(line, cause)| Error::Input(format!("{place}:{line}: {cause}")))?;

        let usual = branchwise_sandbox::Limits::default();
        let mut python = Python::new(base, options.timeout.or(Some(usual.timeout)), &options.read, options.unconfined);
        python.limits.memory_mib = options.memory_mib.unwrap_or(usual.memory_mib);
        python.slots = options.slots;
        let path = Path::new(options.seed.as_deref().unwrap_or(EXAMPLE_FILE));
        let extension = path.extension().unwrap_or_default().to_string_lossy().into_owned();
        let file = Path::new("candidate").with_extension(&extension).to_string_lossy().into_owned();
        let brief = Brief {
            seed,
            goal: options.goal.unwrap_or_else(|| "Make its score as high as you can.".into()),
            extension,
            target: options.target,
            templates: Templates::read(PROMPTS, &options.prompts, base)?,
            evaluator: Arc::new(Evaluator::new(python, &sources, file, options.isolate.unwrap_or(true))?),
        };
        Ok(Self { name: path.file_stem().unwrap_or_default().to_string_lossy().into_owned(), brief })
    }
}

/// A search, after which its winner is scored again: the best of many noisy scores is too high.
pub(crate) struct Contest<'a> {
    search: Improving<'a>,
    winner: OnceLock<(Program, Arc<Evaluation>)>,
}

impl Searchable for Contest<'_> {
    type State = Version;
    type Action = Edit;

    async fn search_in(&self, attempt: &Attempt) -> Result<Outcome<Version, Edit>> {
        let outcome = self.search.search_in(attempt).await?;
        self.search.ahead.lock().abort_all();
        let program = outcome.state().program.clone();
        let evaluation = self.search.brief.evaluator.evaluate_afresh(&program.text()).await?;
        self.winner.get_or_init(|| (program, evaluation));
        Ok(outcome)
    }

    fn record(&self, outcome: &Outcome<Version, Edit>, backup: Backup, grades: &Grades) -> Graded {
        self.search.record(outcome, backup, grades)
    }

    fn has_independent_paths(&self) -> bool {
        true
    }
}

#[async_trait]
impl Benchmark for Programs {
    type Arm = Editor;
    type Problem<'a> = Contest<'a>;

    fn names(&self) -> Vec<String> {
        vec![self.name.clone()]
    }

    fn identity(&self, _: usize) -> Option<String> {
        Some(self.brief.seed.text())
    }

    fn arm(&self, keys: &Table, settings: &Settings) -> Result<(Editor, Needs)> {
        let mut keys = keys.clone();
        let shaping: SamplingKeys = take_group(&mut keys)?;
        let keys: ArmKeys = arm_keys(&keys)?;
        if keys.policy == UNIFORM {
            let cause =
                "edits cannot be listed, so none can be drawn evenly. The control here is best_of_n with depth = 1";
            return Err(Error::of_key("policy", cause));
        } else if settings.lookahead.is_some() {
            return Err(Error::of_key("lookahead", "no edit is final, so there is nothing to look ahead of"));
        }
        let mut sampling = Sampling::default();
        sampling.max_tokens = keys.reply_tokens;
        sampling.thinking_tokens = Some(keys.thinking_tokens);
        sampling.keep_malformed = true;
        shaping.apply(&mut sampling);
        sampling.check()?;
        let needs = Needs {
            models: vec![keys.policy.clone()],
            resolved: to_table(&keys).into_iter().chain(to_table(shaping)).collect(),
            given: vec!["the evaluator's scores".into()],
            aggregate: Aggregate::Last,
            ..Needs::default()
        };
        Ok((Editor { policy: keys.policy, sampling, warning: Once::new() }, needs))
    }

    async fn problem<'a>(&'a self, _: usize, arm: &'a Editor, attempt: &'a Attempt) -> Result<Self::Problem<'a>> {
        let model = attempt.model(&arm.policy)?;
        if !model.takes_patterns() {
            let cause = "its server takes no regular expression as a constraint, so some of its edits may not apply";
            arm.warning.call_once(|| tracing::warn!("the model `{}`: {cause}", arm.policy));
        }
        let seed_score = self.brief.seed_score().await?;
        let search =
            Improving { brief: &self.brief, seed_score, model, sampling: &arm.sampling, ahead: Default::default() };
        Ok(Contest { search, winner: OnceLock::new() })
    }

    async fn assess<'a>(
        &self,
        _: usize,
        contest: &Self::Problem<'a>,
        path: Way<'_, Self::Problem<'a>>,
    ) -> Result<Grade> {
        let Version { program, evaluation } = path.state();
        let evaluation = match contest.winner.get() {
            Some((winner, again)) if winner == program && evaluation.score().is_some() && again.score().is_none() => {
                return Err(Error::Input(format!(
                    "the best program failed when it was scored again: {}",
                    again.feedback
                )));
            }
            Some((winner, again)) if winner == program => again,
            _ => evaluation,
        };
        Ok(Grade::scored(contest.search.is_right(program, evaluation), evaluation.scores.clone()))
    }

    fn conclude<'a>(
        &self,
        _: usize,
        contest: &Self::Problem<'a>,
        outcome: &Outcome<Version, Edit>,
        record: impl FnOnce() -> Graded,
    ) -> Result<Graded> {
        let mut graded = record();
        graded.tree.statement = Some(format!("{}\n\n{}", self.brief.goal, self.brief.seed.text()));
        if !graded.scores.is_empty() {
            graded.scores.insert("seed_score".into(), contest.search.seed_score);
            graded.scores.extend(outcome.state().evaluation.score().map(|score| ("search_score".into(), score)));
        }
        let mut counts =
            BTreeMap::from(["replies", "cut_off", "not_applied", "programs", "failed"].map(|name| (name, 0)));
        let mut count = |name| *counts.entry(name).or_default() += 1;
        let mut seen = HashSet::from([self.brief.seed.text()]);
        for (id, node) in graded.tree.nodes.iter_mut().enumerate() {
            let parent = node.parent.and_then(|parent| outcome.tree.state(parent));
            let Some((edit, before)) = outcome.tree.action(id).zip(parent) else { continue };
            count("replies");
            let (name, note) = match &edit.result {
                Ok(program) => ("diff", program.diff_from(&before.program)),
                Err(Fault::CutOff) => {
                    count("cut_off");
                    ("cut off", "by reply_tokens, a budget or the context".into())
                }
                Err(Fault::DoesNotApply(cause)) => {
                    count("not_applied");
                    ("not applied", cause.to_string())
                }
            };
            node.notes.insert(name.into(), if note.is_empty() { "It changes nothing.".into() } else { note });
            if let Some(version) = outcome.tree.state(id)
                && seen.insert(version.program.text())
            {
                count("programs");
                if version.evaluation.score().is_none() {
                    count("failed");
                }
            }
        }
        graded.counts.extend(counts.into_iter().map(|(name, count)| (name.into(), count)));
        Ok(graded)
    }

    fn prompts(&self) -> Vec<(String, String)> {
        self.brief.templates.files()
    }
}
