//! Setting an agent up and running it.

use std::collections::BTreeMap;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use branchwise_input::{at, digest, to_table};
use branchwise_lm::{Encoders, Model};
use branchwise_retrieve::DocIndex;
use branchwise_search::Settings;
use serde_json::{Value, json};

use crate::environment::Bare;
use crate::harness::Harness;
use crate::journal::{DIFF_FILE, Entry, Journal};
use crate::stage::Stage;
use crate::tools::{Docs, connect};
use crate::work::work;
use crate::{AgentSettings, Branching, Environment, Outcome, Patch, Place, Result, Stop, Supervisor, Tool};
use crate::{Trace, bad_input, memory};

/// An agent whose settings, tools and environment have been checked. No model has been asked yet.
pub struct Agent {
    harness: Harness,
    encoders: Option<Arc<dyn Encoders>>,
}

/// A run that has ended.
#[non_exhaustive]
pub struct Finished {
    /// How it ended.
    pub outcome: Outcome,
    /// What it acted in.
    pub environment: Arc<dyn Environment>,
    /// Where that stands in its best state.
    pub place: Place,
    /// Its searches.
    pub traces: Vec<Trace>,
    /// Set if nothing was run, since an earlier run was killed while this result was being
    /// [handed over](crate::hand_over).
    pub unapplied: Option<Patch>,
}

impl Agent {
    /// An agent that has only the `added` tools. `encoders` are needed for `docs`, `memory` and a large catalogue of
    /// tools. This blocks.
    pub async fn new(
        settings: AgentSettings,
        added: &[Arc<dyn Tool>],
        encoders: Option<Arc<dyn Encoders>>,
    ) -> Result<Self> {
        Self::within(Arc::new(Bare), settings, added, encoders).await
    }

    /// Likewise, in an environment.
    pub async fn within(
        environment: Arc<dyn Environment>,
        settings: AgentSettings,
        added: &[Arc<dyn Tool>],
        encoders: Option<Arc<dyn Encoders>>,
    ) -> Result<Self> {
        let settings = settings.checked()?;
        if settings.search.is_some() && !settings.strategy.takes_any_search() {
            return Err(bad_input("search is for the strategy tree, rewoo or supervisor"));
        } else if environment.branching() == Branching::Never && settings.out.is_some() {
            return Err(bad_input(
                "out: an environment that never branches cannot be brought back, so it has no journal. \
                 If its calls change nothing outside it, declare its `branching`",
            ));
        } else if encoders.is_none() && (settings.docs.is_some() || settings.memory.is_some()) {
            return Err(bad_input("docs and memory need encoders"));
        }
        let mut tools = Vec::<Arc<dyn Tool>>::new();
        if let (Some(encoders), Some(path)) = (&encoders, &settings.docs) {
            tools.push(Arc::new(Docs(DocIndex::open(path)?.with_embedder(&**encoders, None)?)));
        }
        tools.extend(added.iter().cloned().chain(connect(&settings).await?));
        let stage = Stage::new(settings, environment, &tools, encoders.as_deref()).await?;
        Ok(Self { harness: Harness::new(stage), encoders })
    }

    /// Sets who approves irreversible calls and plans. Without one, plans go ahead and such a call stops the run.
    #[must_use]
    pub fn supervised(mut self, supervisor: Arc<dyn Supervisor>) -> Self {
        self.harness.supervisor = Some(supervisor);
        self
    }

    /// Adds models that workers or a judge name.
    #[must_use]
    pub fn with_models(mut self, models: BTreeMap<String, Model>) -> Self {
        self.harness.models.extend(models);
        self
    }

    /// All that a resumed run must share with the first. Budgets and limits may differ.
    /// A journal's default folder is named by this, so the keys keep their order.
    fn task(&self, model: &Model) -> Value {
        let settings = &self.harness.settings;
        let mut search = settings.search.as_ref().map(to_table);
        if let Some(search) = &mut search {
            // Without its defaults, a search stays the same when a later version adds settings.
            let defaults = to_table(Settings::default());
            search.retain(|key, value| defaults.get(key) != Some(value));
        }
        let mut task = json!({"goal": settings.goal, "verify": null, "model": model.info().coarse_digest,
                              "strategy": settings.strategy, "search": search, "tools": self.harness.toolbox.names()});
        for (key, value) in &self.harness.terms.settings {
            task[key] = value.clone();
        }
        task["seed"] = settings.seed.into();
        let given = to_table(settings);
        let defaults = to_table(AgentSettings::default());
        for key in ["follows", "workers", "judge", "calls", "read_only", "thinking_tokens"] {
            if given[key] != defaults[key] {
                task[key] = given[key].clone();
            }
        }
        for (name, other) in self.harness.models.iter().filter(|(name, _)| **name != settings.policy) {
            task[format!("model {name}")] = other.info().coarse_digest.into();
        }
        task
    }

    /// The journal's folder. For an environment that is not on disk, nothing would tell that it has changed since an
    /// earlier run, so there is one only if it is asked for.
    fn folder(&self, task: &Value) -> Result<Option<PathBuf>> {
        let home = self.harness.terms.home.as_ref();
        let folder = match (&self.harness.settings.out, home) {
            (Some(out), _) => out.clone(),
            (None, Some(home)) => state_folder()?.join(digest(format!("{task} {}", home.display()))),
            (None, None) => return Ok(None),
        };
        let mut builder = std::fs::DirBuilder::new();
        builder
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .map_err(at(format!("cannot write {}", folder.display())))?;
        if home.is_some_and(|home| folder.canonicalize().is_ok_and(|folder| home.starts_with(folder))) {
            return Err(bad_input("out cannot be the workspace, or hold it"));
        }
        Ok(Some(folder))
    }

    /// Works until the verifier passes, it has answered or a budget is spent, resuming the journal if there is one.
    pub async fn run(mut self, model: Model) -> Result<Finished> {
        let task = self.task(&model);
        self.harness.models.insert(self.harness.settings.policy.clone(), model);
        let needed = self.harness.settings.models()?;
        if let Some(name) = needed.iter().find(|name| !self.harness.models.contains_key(*name)) {
            return Err(bad_input(format!("the agent has no model named `{name}`")));
        }
        let folder = self.folder(&task)?;
        let Self { mut harness, encoders } = self;
        let mut earlier = None;
        if let Some(folder) = &folder {
            let start = harness.terms.start.as_deref().unwrap_or(harness.start.digest());
            (harness.journal, earlier) = Journal::open(folder, &task, start, &harness.terms)?;
        }
        if let Some(Entry::Apply { outcome, patch }) = harness.journal.get("apply", "") {
            let folder = folder.unwrap_or_default();
            let diff = std::fs::read_to_string(folder.join(DIFF_FILE)).unwrap_or(outcome.diff.clone());
            let outcome = Outcome { folder, diff, ..*outcome };
            let environment = harness.environment.clone();
            return Ok(Finished {
                outcome,
                environment,
                place: harness.start.clone(),
                traces: Vec::new(),
                unapplied: Some(patch),
            });
        }
        let remembering = harness.settings.memory.clone().zip(encoders);
        if let Some((path, encoders)) = &remembering {
            harness.memories = memory::recall(path, &harness.settings.goal, &**encoders).await?;
        }

        let (mut outcome, place) = match carry_over(&harness, earlier).await? {
            Some(still_good) => still_good,
            None => work(&harness).await.map(|(outcome, state)| (outcome, state.place))?,
        };
        let difference = harness.environment.difference(&harness.start, &place);
        outcome.diff = difference.diff;
        outcome.deleted = difference.deleted;
        if let Some(folder) = folder {
            outcome.folder = folder;
            write_end(&harness, &outcome, &place)?;
        }
        if let Some((path, encoders)) = remembering
            && outcome.question.is_none()
            && outcome.steps > 0
            && let Err(error) = memory::remember(&path, &harness.settings.goal, &outcome, &*encoders).await
        {
            tracing::warn!("this run is not in the memory: {error}");
        }
        let traces = std::mem::take(&mut harness.log.lock().traces);
        Ok(Finished { outcome, environment: harness.environment.clone(), place, traces, unapplied: None })
    }
}

fn state_folder() -> Result<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let state = given.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Ok(state.ok_or_else(|| bad_input("there is no home folder: give `out`"))?.join("branchwise/agents"))
}

fn write_end(harness: &Harness, outcome: &Outcome, place: &Place) -> Result<()> {
    if outcome.stop != Stop::Verified && outcome.question.is_none() {
        harness.journal.write(Entry::GaveUp)?;
    } else if outcome.stop == Stop::Verified && harness.journal.get("verified", "").is_none() {
        let patch = harness.environment.archive().map(|archive| archive.patch(place)).transpose()?.unwrap_or_default();
        harness.journal.write(Entry::Verified { outcome: outcome.without_diff(), patch })?;
    }
    outcome.save()
}

/// An earlier verified result, if it still fits and passes although the first place has changed. The user may have
/// read that diff, and come back to apply it.
async fn carry_over(harness: &Harness, earlier: Option<Entry>) -> Result<Option<(Outcome, Place)>> {
    let verified = earlier.or_else(|| harness.journal.get("verified", ""));
    let (Some(Entry::Verified { outcome, patch }), Some(archive)) = (verified, harness.environment.archive()) else {
        return Ok(None);
    };
    let Some(best) = archive.patched(&patch)? else { return Ok(None) };
    Ok(harness.verify(&best).await?.passed.then_some((*outcome, best)))
}
