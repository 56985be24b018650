//! An agent's run as a benchmark's problem, on which every strategy and every search runs as an arm.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use branchwise_input::{Table, to_table, unknown_key};
use branchwise_search::{Backup, NodeId, Outcome, SHARED_KEYS, Settings};
use branchwise_task::{
    self as task, Attempt, Counts, Fix, Graded, Grades, Needs, Preset, Presets, Searchable, parse_table,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::asker::Account;
use crate::chain::Chain;
use crate::harness::Harness;
use crate::record::record;
use crate::stage::Stage;
use crate::state::{Fate, are_alike};
use crate::work::work;
use crate::{AgentSettings, CallFormat, Environment, Judging, Result, State, Strategy, ToolCall, bad_input};

/// Those of the [`AgentSettings`] that an arm can set. The budgets of tokens and time are its search's.
#[rustfmt::skip]
const ARM_KEYS: &[&str] = &[
    "strategy", "policy", "max_steps", "reflections", "replans", "prompt_tokens", "reply_tokens", "tools", "follows",
    "workers", "judge", "calls", "thinking_tokens",
];
const SOLUTION: &str = "solution";

/// An arm's `strategy` brings its own search.
pub const PRESETS: Presets = Presets { key: "strategy", read: preset };

fn preset(keys: &Table) -> task::Result<Preset> {
    let mut keys = keys.clone();
    keys.retain(|key, _| ["strategy", "max_steps", "reflections", "calls"].contains(&key.as_str()));
    let settings: AgentSettings = parse_table(&keys, &[])?;
    Ok(settings.preset(settings.strategy, settings.max_steps))
}

/// A known solution.
#[derive(Default)]
pub struct Reference {
    /// The calls to make.
    pub calls: Vec<ToolCall>,
    /// What to answer after them.
    pub answer: Option<String>,
}

/// Who acts. The last two check the grading.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Solution {
    #[default]
    Model,
    /// The reference's calls are made, and the model scores each, which gives prompts to train on.
    Taught,
    Reference,
    Empty,
}

#[derive(Deserialize)]
struct SolutionKey {
    #[serde(default)]
    solution: Solution,
}

/// An agent as an experiment's arm.
pub struct AgentArm {
    settings: AgentSettings,
    solution: Solution,
}

impl AgentArm {
    /// Reads an arm's keys. `given` is the help that the agent gets.
    pub fn read(keys: &Table, search: &Settings, given: Vec<String>) -> task::Result<(Self, Needs)> {
        if let Some(key) = keys.keys().find(|key| !ARM_KEYS.contains(&key.as_str()) && *key != SOLUTION) {
            return Err(unknown_key(key, &[ARM_KEYS, &[SOLUTION], &SHARED_KEYS, &["name"]].concat()).into());
        }
        let SolutionKey { solution } = parse_table(keys, &[])?;
        let settings = settings_of(keys, search)?;
        let mut needs = Needs { resolved: to_table(&settings), ..Needs::default() };
        needs.resolved.retain(|key, _| ARM_KEYS.contains(&key.as_str()));
        // Their defaults depend on the strategy, and a run records them only as they were given.
        for key in ["strategy", "reflections", "judge", "workers"].into_iter().filter(|key| !keys.contains_key(*key)) {
            needs.resolved[key] = json!(null);
        }
        needs.resolved.insert(SOLUTION.into(), json!(solution));
        match solution {
            Solution::Model => {
                needs.models = settings.models()?;
                needs.given = given;
                needs.fixes.push(Fix::Conversations);
                needs.fixes.extend((!search.algorithm.traits().is_greedy).then_some(Fix::Choosing));
            }
            Solution::Taught if settings.calls != CallFormat::Listed || settings.is_uniform() => {
                return Err(
                    bad_input("the solution `taught` needs a model as its policy, and calls = \"listed\"").into()
                );
            }
            Solution::Taught => {
                needs.models = settings.models()?;
                needs.given.push("the reference solution".into());
            }
            Solution::Reference => needs.given.push("the reference solution".into()),
            Solution::Empty => {}
        }
        Ok((Self { settings, solution }, needs))
    }

    /// One run. `reference` is awaited only by an arm that hands the reference solution in.
    pub async fn mission(
        &self,
        goal: String,
        environment: Arc<dyn Environment>,
        reference: impl Future<Output = Result<Reference>>,
    ) -> Result<Mission> {
        let script = match self.solution {
            Solution::Model => None,
            Solution::Taught | Solution::Reference => Some(reference.await?),
            Solution::Empty => Some(Reference::default()),
        };
        let settings = AgentSettings { goal, ..self.settings.clone() };
        Ok(Mission {
            settings,
            environment,
            script,
            is_taught: self.solution == Solution::Taught,
            done: OnceLock::new(),
        })
    }

    /// Whether two of an agent's answers vote together.
    pub fn same_answer(first: &str, second: &str) -> bool {
        are_alike(first, second)
    }
}

fn settings_of(keys: &Table, search: &Settings) -> Result<AgentSettings> {
    let mut own = keys.clone();
    own.shift_remove(SOLUTION);
    let mut settings: AgentSettings = parse_table(&own, &[])?;
    // Without a strategy, the algorithm runs as it does on any task.
    if !keys.contains_key("strategy") {
        settings.judge.get_or_insert(Judging::Nobody);
        if !keys.contains_key("reflections") {
            settings.reflections = 0;
        }
    }
    let is_plain = search.algorithm.traits().is_greedy && search.expansions.is_none() && search.value.is_none();
    if settings.strategy == Strategy::Plan && !is_plain {
        return Err(bad_input(
            "the strategy plan has no search of its own: leave `algorithm`, `expansions` and `value` out",
        ));
    }
    settings.goal = "(each problem's own)".into();
    settings.tokens = search.tokens;
    settings.seconds = search.seconds;
    settings.search = Some(search.clone());
    settings.checked()
}

/// One goal in one environment, as one arm pursues it.
pub struct Mission {
    settings: AgentSettings,
    environment: Arc<dyn Environment>,
    /// What is done in place of asking a model.
    script: Option<Reference>,
    /// Whether the model is led along that script.
    is_taught: bool,
    done: OnceLock<Done>,
}

/// What a run leaves for its record, beside its tree.
struct Done {
    counts: Counts,
    /// Set if the tree is the chain of its steps.
    filing: Option<BTreeMap<usize, NodeId>>,
}

impl Mission {
    /// What it acts in.
    pub fn environment(&self) -> &dyn Environment {
        &*self.environment
    }

    async fn run(&self, attempt: &Attempt) -> Result<Outcome<State, String>> {
        let settings = AgentSettings { seed: attempt.seed, ..self.settings.clone() };
        let mut harness = Harness::new(Stage::new(settings, self.environment.clone(), &[], None).await?);
        let is_one_search = self.settings.strategy != Strategy::Plan && !harness.toolbox.has_irreversible();
        let mut shared = attempt.clone();
        shared.keeps_interim_answers &= is_one_search;
        harness.shared_account = Some(Arc::new(Account::new(shared)));

        let mut counts = Counts::new();
        let state = match &self.script {
            Some(script) if !self.is_taught => follow(&harness, script).await?,
            script => {
                harness.guide = script.as_ref().map(|script| script.calls.clone());
                let (outcome, state) = work(&harness).await?;
                counts.insert("steps".into(), outcome.steps as u64);
                counts.insert("steps_refused".into(), outcome.refused as u64);
                state
            }
        };
        let mut log = std::mem::take(&mut *harness.log.lock());
        if is_one_search
            && !log.has_left_its_trees
            && let Some(trace) = log.traces.pop()
        {
            self.done.get_or_init(|| Done { counts, filing: None });
            return Ok(trace.search);
        }
        let chain = Chain::new(&state, &log.traces);
        let outcome = chain.outcome().await?;
        self.done.get_or_init(|| Done { counts, filing: Some(chain.filing) });
        Ok(outcome)
    }

    /// [`Searchable::record`], for a benchmark that has wrapped the states.
    pub fn record_within<S>(
        &self,
        outcome: &Outcome<S, String>,
        backup: Backup,
        grades: &Grades,
        agent_in: impl Fn(&S) -> Option<&State>,
    ) -> Graded {
        let mut graded = record(outcome, backup, grades, self.environment(), agent_in);
        graded.tree.statement = Some(self.settings.goal.clone());
        if let Some(done) = self.done.get() {
            graded.counts.extend(done.counts.clone());
            graded.tree.stepwise = done.filing.is_some();
            graded.tree.filing.clone_from(&done.filing);
        }
        graded
    }
}

impl Searchable for Mission {
    type State = State;
    type Action = String;

    async fn search_in(&self, attempt: &Attempt) -> task::Result<Outcome<State, String>> {
        Ok(self.run(attempt).await?)
    }

    fn record(&self, outcome: &Outcome<State, String>, backup: Backup, grades: &Grades) -> Graded {
        self.record_within(outcome, backup, grades, |state| Some(state))
    }

    fn has_independent_paths(&self) -> bool {
        let is_one_tree = self.done.get().is_some_and(|done| done.filing.is_none());
        is_one_tree && self.settings.reflections == 0 && self.settings.strategy != Strategy::Reflexion
    }
}

/// Makes a solution's calls, with no model and no check of their contracts.
async fn follow(harness: &Harness, script: &Reference) -> Result<State> {
    let mut state = State::new(harness.start.clone(), Arc::default());
    for call in &script.calls {
        let observation = harness.environment.call(&state.place, &call.tool, &call.arguments).await?;
        let place = observation.place.unwrap_or_else(|| state.place.clone());
        state = State { place, ..state.after(call.clone(), observation.text, Fate::Made) };
    }
    Ok(State { verdict: harness.verify(&state.place).await?, answer: script.answer.clone(), ..state })
}
