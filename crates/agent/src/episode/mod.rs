//! An agent as a search problem. An action is the model's reply.

mod acting;
mod judging;
mod listed;
mod offers;
mod program;
mod proposing;
mod reading;

use self::offers::Offers;
use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use branchwise_lm::Model;
use branchwise_search::{self as search, Action, Ending, HookError, Problem, Standing, Step};
use branchwise_task::UNIFORM;
use opentelemetry::context::FutureExt;
use parking_lot::Mutex;

use crate::asker::Asker;
use crate::assignment::{Assignment, Pursue};
use crate::context::{Context, compact};
use crate::harness::Harness;
use crate::role::{Kind, Role};
use crate::state::Halt;
use crate::{Branching, Result, State, Strategy, briefing, telemetry, uniform};

pub(crate) const STEP_COST: f64 = -0.02;
pub(crate) const FAULT_COST: f64 = -0.2;
/// An answer counts as failed if its judge gives it less.
const APPROVED: f64 = 0.5;
/// Where every call is made for real, a search looks at this many more steps after its first candidate.
const OTHER_CANDIDATES: usize = 2;

pub(crate) struct Episode<'a> {
    harness: &'a Harness,
    asker: Asker<'a>,
    role: &'a Role,
    model: Model,
    context: Context<'a>,
    start: &'a State,
    pursue: Pursue,
    /// Whether its calls may be taken back, and so must not draw on the real episode's chance.
    imagines: bool,
    /// The name of the model whose value head rates the states.
    valuer: Option<String>,
    /// Once a path waits at an irreversible call or has taken a chance, the search may use half of the steps left.
    last_step: OnceLock<usize>,
    /// Reflexion makes no further attempt once its judge has approved an answer.
    is_satisfied: AtomicBool,
    /// Unless paths are drawn independently, the calls that each node has had.
    offered: Option<Mutex<HashMap<search::NodeId, Offers>>>,
    /// Whether each state is asked for its calls only once, so that listed ones must fill up what the model writes.
    fills_up: bool,
    /// The span of the turn that starts in each state, under which its tools run.
    turns: Mutex<HashMap<String, opentelemetry::Context>>,
}

impl<'a> Episode<'a> {
    /// `opening` is what the model is shown of where its assignment began. It takes `value` out of the search's
    /// settings, since it asks that model itself.
    pub(crate) async fn new(
        harness: &'a Harness,
        assignment: &Assignment<'a>,
        asker: Asker<'a>,
        opening: &str,
        start: &'a State,
        search: &mut search::Settings,
        pursue: Pursue,
    ) -> Result<Self> {
        let role = assignment.role;
        let model = if role.model == UNIFORM { uniform::model() } else { asker.model(&role.model)? };
        Ok(Self {
            harness,
            asker,
            role,
            context: briefing::context(harness, role, &model, assignment.goal, opening).await?,
            model,
            start,
            pursue,
            imagines: assignment.within.map_or(!search.algorithm.traits().is_greedy, |within| within.imagines),
            valuer: search.value.take(),
            last_step: OnceLock::new(),
            is_satisfied: AtomicBool::new(false),
            offered: (!search.samples_paths()).then(Mutex::default),
            fills_up: !search.samples_paths() && !search.keeps_sampling(),
            turns: Mutex::default(),
        })
    }

    /// Whether its calls are planned all at once.
    fn writes_programs(&self) -> bool {
        self.harness.settings.strategy == Strategy::Rewoo
    }

    fn reflects(&self) -> bool {
        let settings = &self.harness.settings;
        settings.reflections > 0 && matches!(settings.strategy, Strategy::Reflexion | Strategy::Tree)
    }

    /// Reflexion reflects on whole attempts. A tree also does on each change that did not help.
    fn note_failure(&self, state: &State, next: &State, context: search::Context) {
        let is_refuted = next.halt == Some(Halt::Finished)
            && next.approval.map_or(self.harness.environment.has_verifier(), |approval| approval < APPROVED);
        let is_cut_off = context.steps_left == Some(1) && next.halt != Some(Halt::Finished);
        let ends = next.halt == Some(Halt::Repeating) || is_refuted || is_cut_off;
        let is_checked = self.harness.environment.has_verifier() && !next.verdict.output.is_empty();
        let in_vain = is_checked && next.place.digest() != state.place.digest() && !next.is_better_than(state);
        if self.reflects()
            && !next.verdict.passed
            && (ends || in_vain && self.harness.settings.strategy == Strategy::Tree)
        {
            let steps: Vec<_> = next.turns().skip(next.history.len().saturating_sub(6)).map(compact).collect();
            let outcome = match &next.answer {
                _ if is_checked => format!("The check says:\n{}", next.verdict.output),
                Some(_) => "A judge doubts this answer.".into(),
                None => "The goal was not reached.".into(),
            };
            let account = format!("Goal: {}\n\nSteps:\n{}\n\n{outcome}", self.context.goal, steps.join("\n"));
            self.harness.reflections.note_failure(context.node, account);
        }
    }
}

impl Problem for Episode<'_> {
    type State = State;
    type Action = String;
    type Key = ();

    async fn initial(&self) -> Result<State, HookError> {
        Ok(self.start.clone())
    }

    async fn actions(&self, state: &State, context: search::Context) -> Result<Vec<Action<String>>, HookError> {
        if self.asker.budget.spent().is_some() {
            return Ok(Vec::new());
        }
        let turn = async {
            telemetry::note("branchwise.node", context.node as i64);
            if telemetry::is_on() {
                self.turns.lock().insert(state.digest(), opentelemetry::Context::current());
            }
            self.propose(state, context).await
        };
        Ok(telemetry::span("turn", "", turn).await?)
    }

    async fn step(&self, state: &State, reply: &String, context: search::Context) -> Result<Step<State>, HookError> {
        let turn = telemetry::is_on().then(|| self.turns.lock().get(&state.digest()).cloned()).flatten();
        let taken = self
            .take(state, reply, context.seed)
            .with_context(turn.unwrap_or_else(opentelemetry::Context::current))
            .await?;
        let Some(mut next) = taken else { return Ok(Step::dead_end()) };
        if next.answer.is_some() || next.halt == Some(Halt::Waiting) {
            next.approval = self.judge(&next).await?;
            let satisfies = next.answer.is_some() && next.approval.is_some_and(|approval| approval >= APPROVED);
            self.is_satisfied.fetch_or(satisfies && self.harness.settings.strategy == Strategy::Reflexion, Relaxed);
        }
        self.note_failure(state, &next, context);
        if next.halt == Some(Halt::Waiting) || next.first_imagined().is_some() {
            let further = match self.harness.environment.branching() {
                Branching::Never => OTHER_CANDIDATES,
                _ => self.asker.budget.steps_left() / 2,
            };
            self.last_step.get_or_init(|| self.asker.budget.steps() + further);
        }
        let is_fault = next.repeats > state.repeats
            || next.halt.is_none() && next.turns().next_back().is_some_and(|turn| !turn.executed);
        let mut step = Step::dead_end()
            .reward("progress", next.verdict.progress - state.verdict.progress)
            .reward("cost", if is_fault { FAULT_COST } else { STEP_COST })
            .terminal(next.halt.is_some())
            .goal(next.verdict.passed);
        if let Some(approval) = next.approval {
            step = step.reward("judge", approval);
        }
        step.state = Some(next);
        Ok(step)
    }

    /// There is always one, since a rollout would cost real steps.
    async fn value(&self, state: &State, _: search::Context) -> Result<Option<f64>, HookError> {
        Ok(Some(self.rate(state).await?))
    }

    /// Paths that wait at the same call vote together for it.
    fn answer(&self, state: &State) -> Option<String> {
        match state.turns().next_back() {
            Some(turn) if state.halt == Some(Halt::Waiting) => Some(turn.call.to_string()),
            _ => state.answer_in(&*self.harness.environment),
        }
    }

    async fn same_answer(&self, first: &str, second: &str) -> Result<bool, HookError> {
        Ok(crate::state::are_alike(first, second))
    }

    fn rates_states(&self) -> bool {
        true
    }

    fn standing(&self, state: &State) -> Option<Standing> {
        let steps = state.history.len() as f64;
        // A worker hands in where it ended, since its part alone may not show in the verdict.
        if self.role.kind != Kind::Lead {
            return Some(Standing::on_merit(Ending::Leaf, steps, 0.0));
        }
        let has_verifier = self.harness.environment.has_verifier();
        let ending = match state.halt {
            _ if state.verdict.passed => Ending::Goal,
            // The episode is over, and lost.
            Some(Halt::Finished) if has_verifier => Ending::Leaf,
            None | Some(Halt::Repeating) => Ending::Leaf,
            Some(Halt::Finished | Halt::Waiting | Halt::Asking(_)) => Ending::Finished,
        };
        // A real draw cannot be taken back, so each outweighs any progress or approval.
        let draws = 2.0 * state.draws as f64;
        Some(if has_verifier {
            Standing::on_merit(ending, draws + state.verdict.progress, state.approval.unwrap_or(0.0))
        } else {
            // An agent that has nothing else to go by hands in where it got furthest.
            Standing::on_merit(
                ending,
                draws + state.approval.unwrap_or(0.0),
                if state.halt == Some(Halt::Finished) { 0.0 } else { steps },
            )
        })
    }

    fn learns_from_paths(&self) -> bool {
        self.reflects()
    }

    fn sampled_actions(&self) -> bool {
        !self.scores_calls()
    }

    fn starts_at_goal(&self, initial: &State) -> bool {
        initial.verdict.passed
    }

    fn tokens_spent(&self) -> u64 {
        self.asker.budget.tokens()
    }

    fn ran_out_of(&self) -> Option<search::Stop> {
        self.asker.budget.allowance.ran_out_of().map(branchwise_task::stop_for)
    }

    fn should_stop(&self) -> bool {
        let budget = self.asker.budget;
        let has_waited = self.last_step.get().is_some_and(|&last| budget.steps() >= last);
        budget.spent().is_some() || has_waited || self.role.kind == Kind::Lead && self.is_satisfied.load(Relaxed)
    }

    fn show_state(&self, state: &State) -> String {
        state.to_string()
    }

    fn show_action(&self, reply: &String) -> String {
        reply.clone()
    }
}
