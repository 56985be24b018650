//! Everything that a run does to the world goes through here, and so through the journal.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use branchwise_input::{Table, digest};
use branchwise_lm::{Meter, Model};
use branchwise_search::Settings;
use branchwise_task::Attempt;
use parking_lot::Mutex;
use serde_json::json;

use crate::asker::Account;
use crate::journal::{Entry, Journal};
use crate::stage::Stage;
use crate::state::{Fate, Halt};
use crate::tools::{Offered, Runner};
use crate::{
    Archive, Branching, Changes, Contract, Effect, Observation, Place, Question, QuestionKind, Reflections, Result,
};
use crate::{State, Supervisor, Terms, ToolCall, Trace, Verdict, bad_input, shorten, telemetry};

/// The numbers under which two searches' requests are filed are this far apart, which is more than a tree has nodes.
const NODES_PER_SEARCH: usize = 1 << 32;

/// It dereferences to its [`Stage`].
pub(crate) struct Harness {
    stage: Stage,
    pub(crate) terms: Terms,
    pub(crate) models: BTreeMap<String, Model>,
    /// In an experiment, all searches of a run count on this one.
    pub(crate) shared_account: Option<Arc<Account>>,
    /// The only calls that are offered, one for each step.
    pub(crate) guide: Option<Vec<ToolCall>>,
    pub(crate) journal: Journal,
    pub(crate) supervisor: Option<Arc<dyn Supervisor>>,
    pub(crate) memories: Vec<String>,
    pub(crate) reflections: Reflections,
    /// Questions are put, and irreversible calls made, one at a time.
    committed: tokio::sync::Mutex<HashMap<String, Commits>>,
    /// The irreversible calls so far. After one, the same place may get another verdict.
    effects: AtomicU64,
    searches: AtomicUsize,
    pub(crate) log: Mutex<Log>,
}

impl Deref for Harness {
    type Target = Stage;

    fn deref(&self) -> &Stage {
        &self.stage
    }
}

/// How often an irreversible call was asked for, and how often it was approved.
#[derive(Default)]
struct Commits {
    asked: usize,
    approved: usize,
}

/// What is noted on the way, for the outcome.
#[derive(Default)]
pub(crate) struct Log {
    pub(crate) transitions: BTreeMap<String, BTreeMap<String, usize>>,
    pub(crate) refused: usize,
    pub(crate) reflections: Vec<String>,
    pub(crate) traces: Vec<Trace>,
    /// Whether imagined steps were made again for real, so that no search's tree has the run's path.
    pub(crate) has_left_its_trees: bool,
}

impl Harness {
    /// One with a journal in memory, and as yet no models, supervisor or memories.
    pub(crate) fn new(stage: Stage) -> Self {
        Self {
            terms: stage.environment.archive().map(Archive::terms).unwrap_or_default(),
            reflections: Reflections::new(stage.settings.reflections),
            stage,
            models: BTreeMap::new(),
            shared_account: None,
            guide: None,
            journal: Journal::default(),
            supervisor: None,
            memories: Vec::new(),
            committed: Default::default(),
            effects: 0.into(),
            searches: 0.into(),
            log: Mutex::default(),
        }
    }

    /// The number under which a new search files its root's requests.
    pub(crate) fn next_first_node(&self) -> usize {
        if self.shared_account.is_some() { self.searches.fetch_add(1, Relaxed) * NODES_PER_SEARCH } else { 0 }
    }

    /// The account for a new search.
    pub(crate) fn account(&self) -> Arc<Account> {
        let own = || Account::new(Attempt::new(Settings::default(), 0, &self.models, Meter::default().transcribing()));
        self.shared_account.clone().unwrap_or_else(|| Arc::new(own()))
    }

    /// The id of the model's replies at some place. With other room for them or their prompt, it is asked again.
    pub(crate) fn reply_id(&self, place: std::fmt::Arguments<'_>) -> String {
        digest(format!("{place} {} {}", self.settings.prompt_tokens, self.settings.reply_tokens))
    }

    /// The id of a call's result. After an irreversible call by any worker, the same call is made anew.
    fn action_id(&self, state: &State, call: &ToolCall) -> String {
        let effects = self.effects.load(Relaxed);
        let since = if effects > 0 { format!(" {effects}") } else { String::new() };
        digest(format!("{} {call} {}{since}", state.digest(), self.terms.limits))
    }

    /// The verdict on a place, beside that on the first one.
    pub(crate) async fn verify(&self, place: &Place) -> Result<Arc<Verdict>> {
        if !self.environment.has_verifier() {
            return Ok(Arc::default());
        } else if !self.manner.compares_with_start {
            return Ok(Arc::new(self.verdict(place, None).await?));
        }
        let before = self.verdict(&self.start, None).await?;
        Ok(Arc::new(self.verdict(place, Some(&before)).await?))
    }

    /// Each verdict is reached once.
    async fn verdict(&self, place: &Place, before: Option<&Verdict>) -> Result<Verdict> {
        // Journals may hold verdicts that went by the exit status alone, under ids without the first word.
        let id = digest(format!("counted {} {} {}", place.digest(), self.terms.limits, self.effects.load(Relaxed)));
        if let Some(Entry::Verdict { verdict, .. }) = self.journal.get("verdict", &id) {
            return Ok(verdict);
        }
        let verdict = self.environment.verdict(place, before).await?;
        self.journal.write(Entry::Verdict { id, verdict: verdict.clone() })?;
        Ok(verdict)
    }

    /// Makes a checked call that can be taken back. With a `chance`, that seeds whatever it draws.
    pub(crate) async fn make(&self, state: &State, call: &ToolCall, chance: Option<u64>) -> Result<State> {
        let made = self.execute(&self.action_id(state, call), state, call, chance).await?;
        Ok(made.unwrap_or_else(|| state.clone()))
    }

    /// Makes a call, unless the journal has its result. `None` if an irreversible one ran out of time.
    async fn execute(
        &self,
        action: &str,
        state: &State,
        call: &ToolCall,
        chance: Option<u64>,
    ) -> Result<Option<State>> {
        let offered = self.toolbox.get(&call.tool).ok_or_else(|| bad_input("a tool is gone"))?;
        let contract = &offered.contract;
        if let Some(observation) = self.recall(action, contract.effect, &state.place)? {
            return self.arrive(state, call, observation).await.map(Some);
        }
        let attempt = self.attempts(action) + 1;
        self.journal.write(Entry::Intent {
            turn: state.digest(),
            action: action.into(),
            attempt,
            effect: contract.effect,
            call: call.clone(),
        })?;

        let running = async {
            telemetry::note("gen_ai.tool.name", call.tool.clone());
            telemetry::note("gen_ai.tool.call.id", action.to_owned());
            telemetry::note_content("gen_ai.tool.call.arguments", || json!(call.arguments));
            let running = self.run(&offered, &state.place, &call.arguments, chance);
            let observation = tokio::time::timeout(contract.timeout, running).await.ok().transpose()?;
            telemetry::note_content("gen_ai.tool.call.result", || json!(observation.as_ref().map(|seen| &seen.text)));
            Ok(observation)
        };
        let mut observation = match telemetry::span("execute_tool", &call.tool, running).await? {
            Some(observation) => observation,
            None if contract.effect == Effect::Irreversible => return Ok(None),
            None => Observation::new(format!("It took more than {:?}, and was given up.", contract.timeout)),
        };
        observation.text = shorten(&observation.text, contract.shown_bytes);
        if let Runner::Added(tool) = &offered.runner {
            observation.text += &self.toolbox.change(tool.changes().await);
        }
        // The real call must never be answered with an imagined result, and a real draw must be drawn again on resuming.
        let is_repeatable = !observation.by_chance && !observation.has_drawn;
        if is_repeatable || contract.effect == Effect::Irreversible {
            let has_no_archive = self.environment.archive().is_none();
            let changes = match (self.environment.archive(), &observation.place) {
                (Some(archive), Some(place)) => archive.changes(&state.place, place)?,
                _ => Changes::new(),
            };
            self.journal.write(Entry::Result {
                turn: state.digest(),
                action: action.into(),
                attempt,
                output: observation.text.clone(),
                changes,
                ends: observation.ends,
                place_is_lost: contract.effect == Effect::Irreversible && has_no_archive && observation.place.is_some(),
            })?;
        }
        self.arrive(state, call, observation).await.map(Some)
    }

    /// The journal's result of a call. Where it cannot hold the place that a reversible call led to, that is made again.
    fn recall(&self, action: &str, effect: Effect, place: &Place) -> Result<Option<Observation>> {
        let Some(Entry::Result { output, changes, ends, place_is_lost, .. }) = self.journal.get("result", action)
        else {
            return Ok(None);
        };
        if place_is_lost {
            return Err(bad_input(
                "this run cannot be resumed: an irreversible call changed its environment, and only making it again \
                 would restore that. The call's result is in the journal. Another `out` starts afresh",
            ));
        }
        let place = match self.environment.archive() {
            Some(archive) => Some(archive.changed(place, &changes)?),
            None if effect == Effect::Reversible => return Ok(None),
            None => None,
        };
        Ok(Some(Observation { place, ends, ..Observation::new(output) }))
    }

    /// A tool that only reads leaves the place as it is, whatever it did, unless it has used up a draw.
    async fn run(
        &self,
        offered: &Offered,
        place: &Place,
        arguments: &Table,
        chance: Option<u64>,
    ) -> Result<Observation> {
        let mut observation = match (&offered.runner, chance) {
            (Runner::Environment, Some(seed)) => {
                self.environment.imagine(place, offered.name(), arguments, seed).await?
            }
            (Runner::Environment, None) => self.environment.call(place, offered.name(), arguments).await?,
            (Runner::Added(tool), _) => {
                let observation = tool.call(place, arguments).await?;
                Observation { text: self.environment.redact(observation.text), ..observation }
            }
            (Runner::Test, _) => Observation::new(&self.verify(place).await?.output),
            (Runner::Fused(first, second), _) => {
                Box::pin(self.run_both([first, second], place, arguments, chance)).await?
            }
            _ => return Err(bad_input(format!("`{}` is not for the harness to run", offered.name()))),
        };
        if offered.contract.effect == Effect::ReadOnly && !observation.by_chance && !observation.has_drawn {
            observation.place = None;
        }
        Ok(observation)
    }

    async fn run_both(
        &self,
        [first, second]: [&Offered; 2],
        place: &Place,
        arguments: &Table,
        chance: Option<u64>,
    ) -> Result<Observation> {
        let own = |tool: &Offered| {
            let mut own = arguments.clone();
            own.retain(|name, _| tool.contract.parameters["properties"].get(name).is_some());
            own
        };
        let before = self.run(first, place, &own(first), chance).await?;
        if before.is_hint || before.ends {
            return Ok(before);
        }
        let between = before.place.as_ref().unwrap_or(place);
        let mut after = self.run(second, between, &own(second), chance.map(|seed| seed.wrapping_add(1))).await?;
        after.by_chance |= before.by_chance;
        after.has_drawn |= before.has_drawn;
        if !after.is_hint {
            after.text = format!("{}\n{}", before.text, after.text);
            after.place = after.place.or(before.place);
        }
        Ok(after)
    }

    fn attempts(&self, action: &str) -> usize {
        if let Some(Entry::Intent { attempt, .. }) = self.journal.get("intent", action) { attempt } else { 0 }
    }

    async fn arrive(&self, state: &State, call: &ToolCall, observation: Observation) -> Result<State> {
        let place = observation.place.unwrap_or_else(|| state.place.clone());
        let fate = if observation.by_chance { Fate::Imagined } else { Fate::Made };
        Ok(State {
            verdict: self.verify(&place).await?,
            place,
            draws: state.draws + usize::from(observation.has_drawn),
            halt: observation.ends.then_some(Halt::Finished),
            ..state.after(call.clone(), observation.text, fate)
        })
    }

    /// The user's answer, asked for once. Without one, the question comes back.
    pub(crate) async fn consult(
        &self,
        kind: QuestionKind,
        about: &str,
        preview: String,
    ) -> Result<Result<bool, Question>> {
        let id = format!("{}-{about}", kind.name());
        let question = Question { kind, preview };
        if let Some(Entry::Answer { yes, .. }) = self.journal.get("answer", &id) {
            return Ok(Ok(yes));
        }
        let Some(supervisor) = &self.supervisor else { return Ok(Err(question)) };
        let Some(yes) = supervisor.ask(&question).await.map_err(bad_input)? else { return Ok(Err(question)) };
        self.journal.write(Entry::Answer { question: id, yes })?;
        Ok(Ok(yes))
    }

    /// Makes an irreversible call, at most once, if the user approves.
    pub(crate) async fn commit(&self, state: &State, call: &ToolCall) -> Result<Result<State, Question>> {
        // Its id leaves out the way here, so that a resumed run that takes another way still does not repeat it.
        let mut committed = self.committed.lock().await;
        let commits = committed.entry(call.to_string()).or_default();
        commits.asked += 1;
        let action = digest(format!("{call} {}", commits.asked));
        let repeat = if commits.approved > 0 { "\nThis run has already made the same call." } else { "" };
        // Where nothing branches, every call is made for real. Only a tool that is marked as irreversible asks.
        let is_unmarked = |tool: &Contract| tool.name == call.tool && tool.effect != Effect::Irreversible;
        let is_own = self.toolbox.get(&call.tool).is_some_and(|tool| matches!(tool.runner, Runner::Environment));
        let approval = if is_own
            && self.environment.branching() == Branching::Never
            && self.environment.tools().iter().any(is_unmarked)
        {
            Ok(true)
        } else {
            self.consult(QuestionKind::Approve, &action, format!("{call}{repeat}")).await?
        };
        match approval {
            Ok(true) => commits.approved += 1,
            Ok(false) => {
                return Ok(Ok(state.after(call.clone(), "The user declined this call.".into(), Fate::Declined)));
            }
            Err(question) => return Ok(Err(question)),
        }
        self.effects.fetch_add(1, Relaxed);
        loop {
            if let (attempt @ 1.., None) = (self.attempts(&action), self.journal.get("result", &action)) {
                match self.consult(QuestionKind::Outcome, &format!("{action}-{attempt}"), call.to_string()).await? {
                    Ok(true) => self.journal.write(Entry::Result {
                        turn: state.digest(),
                        action: action.clone(),
                        attempt,
                        output: "It was done; its output is lost.".into(),
                        changes: Changes::new(),
                        ends: false,
                        place_is_lost: false,
                    })?,
                    Ok(false) => {}
                    Err(question) => return Ok(Err(question)),
                }
            }
            if let Some(next) = self.execute(&action, state, call, None).await? {
                return Ok(Ok(next));
            }
        }
    }

    /// Counts a step's tool after the one before it.
    pub(crate) fn note_transition(&self, state: &State, call: &ToolCall) {
        if let Some(before) = state.turns().next_back().filter(|turn| turn.executed) {
            let mut log = self.log.lock();
            *log.transitions.entry(before.call.tool.clone()).or_default().entry(call.tool.clone()).or_default() += 1;
        }
    }
}
