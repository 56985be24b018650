//! Carrying a reply out. Nothing runs unless it is a call that meets its contract and the environment's rules.

use branchwise_lm::{Message, Sampling};
use branchwise_search::seed_for;

use super::{Episode, program};
use crate::assignment::{Assignment, Within};
use crate::context::compact;
use crate::role::{Kind, Role};
use crate::state::{Fate, Halt, Past};
use crate::tools::{Offered, Runner};
use crate::{Result, State, ToolCall, bad_input, telemetry, text};

/// A path ends when it has repeated itself this often.
const MAX_REPEATS: usize = 2;
const ANSWER_TOKENS: usize = 128;

impl Episode<'_> {
    /// The state after a reply. `None` if no step is left for it.
    pub(super) async fn take(&self, state: &State, reply: &str, seed: u64) -> Result<Option<State>> {
        let calls = if self.writes_programs() && reply == program::GO_ON {
            Ok(state.pending.clone())
        } else if self.scores_calls() {
            Ok(vec![self.listed_call(state, reply)?])
        } else if self.is_native() {
            self.read(reply).map(|calls| self.without_guesses(state, calls))
        } else {
            self.read(reply)
        };
        match calls {
            Err(hint) => Ok(self.asker.budget.take_step().then(|| self.refuse(state, ToolCall::default(), hint))),
            Ok(calls) => self.run_in_order(state, calls, seed).await,
        }
    }

    fn refuse(&self, state: &State, call: ToolCall, hint: String) -> State {
        self.harness.log.lock().refused += 1;
        state.after(call, hint, Fate::NotMade)
    }

    /// Whether a state's path has had this call where it now stands, and has nothing to gain from it again.
    pub(super) fn has_made(&self, state: &State, call: &ToolCall, is_allowed_now: bool) -> bool {
        // After an irreversible call, the same question may have another answer.
        let is_effect = |step: &Past| step.turn.executed && self.harness.toolbox.is_irreversible(&step.turn.call);
        let since = state.history.iter().rposition(|step| is_effect(step)).unwrap_or(0);
        let written = call.to_string();
        state.history[since..].iter().any(|step| {
            // One that was refused only for its place in the order may be made now.
            let still_stands = step.fate != Fate::NotMade || !is_allowed_now;
            still_stands && step.place.digest() == state.place.digest() && step.turn.call.to_string() == written
        })
    }

    /// The state after one call, whose step has been granted.
    pub(super) async fn make(&self, state: &State, mut call: ToolCall, seed: u64) -> Result<State> {
        let harness = self.harness;
        let checked = self.role.next(harness, state).check(&mut call, &self.role.all(), &*harness.environment);
        if checked.as_ref().is_ok_and(|offered| matches!(offered.runner, Runner::Finish)) {
            let given = call.arguments.get("answer");
            let answer = given.map(|answer| answer.as_str().map_or_else(|| answer.to_string(), Into::into));
            let told = if self.role.kind == Kind::Lead { "The run is over." } else { "Your step is over." };
            return Ok(State { halt: Some(Halt::Finished), answer, ..state.after(call, told.into(), Fate::NotMade) });
        }
        let repeated = |state: State| State {
            repeats: state.repeats + 1,
            halt: (state.repeats + 1 >= MAX_REPEATS).then_some(Halt::Repeating),
            ..state
        };
        if self.has_made(state, &call, checked.is_ok()) {
            let hint = format!("You have made this call {} before. Try something else.", harness.manner.here);
            return Ok(repeated(self.refuse(state, call, hint)));
        }
        let offered = match checked {
            Ok(offered) => offered,
            Err(hint) => return Ok(self.refuse(state, call, hint)),
        };
        if harness.toolbox.is_irreversible(&call) {
            let waiting = state.after(call, "It waits for approval.".into(), Fate::NotMade);
            return Ok(State { halt: Some(Halt::Waiting), ..waiting });
        }
        harness.note_transition(state, &call);
        let next = self.run(&offered, state, call, seed).await?;
        let has_gone_back = next.place.digest() != state.place.digest() && state.has_been_at(&next.place);
        Ok(if has_gone_back && harness.manner.going_back_is_futile { repeated(next) } else { next })
    }

    async fn run(&self, offered: &Offered, state: &State, call: ToolCall, seed: u64) -> Result<State> {
        match offered.runner {
            Runner::FindTools => {
                let found = self.role.find_tools(self.harness, &call.arguments).await?;
                let mut next = state.after(call, found.describe(), Fate::Made);
                next.found_tools.extend(found.0.iter().map(|tool| tool.name().to_owned()));
                Ok(next)
            }
            Runner::Ask => {
                let question = text(&call.arguments, "question");
                let mut sampling = Sampling::default();
                sampling.max_tokens = ANSWER_TOKENS.min(self.harness.settings.reply_tokens);
                sampling.thinking_tokens = Some(self.harness.settings.thinking_tokens);
                let prompt =
                    self.model.conversation(vec![Message::new("user", format!("{question}\n\nAnswer briefly."))]);
                let turn = self.harness.reply_id(format_args!("ask {question}"));
                let reply = self.asker.answer(&self.model, &turn, prompt, &sampling).await?;
                Ok(state.after(call, reply.trim().into(), Fate::Made))
            }
            Runner::Worker => {
                let name = call.tool.clone();
                telemetry::span("invoke_agent", &name, Box::pin(self.delegate(state, call))).await
            }
            _ => {
                let chance = self.imagines.then(|| seed_for(seed, &state.history.len().to_string()));
                self.harness.make(state, &call, chance).await
            }
        }
    }

    /// Lets a worker act from this place, on a part of the budget. The supervisor sees only its report.
    async fn delegate(&self, state: &State, call: ToolCall) -> Result<State> {
        telemetry::note("gen_ai.agent.name", call.tool.clone());
        let worker = self.harness.settings.workers.get(&call.tool).ok_or_else(|| bad_input("a worker is gone"))?;
        let role = Role::worker(self.harness, worker).await?;
        let budget = self.asker.budget.at_most(worker.max_steps, worker.tokens);
        let assignment = Assignment {
            name: &format!("{} after {}", call.tool, state.digest()),
            goal: text(&call.arguments, "task"),
            earlier: &format!("\n\nThis is part of a larger goal: {}", self.context.goal),
            role: &role,
            budget: &budget,
            within: Some(Within { account: self.asker.account, imagines: self.imagines }),
        };
        let start = State::new(state.place.clone(), state.verdict.clone());
        let reached = (self.pursue)(self.harness, &assignment, start).await?;
        if reached.state.first_imagined().is_some() {
            return Err(bad_input("a worker's call draws on chance within the search, so that must be greedy"));
        }
        let unfinished = || {
            let last: Vec<_> =
                reached.state.turns().skip(reached.state.history.len().saturating_sub(3)).map(compact).collect();
            format!("It did not report. Its last steps:\n{}", last.join("\n"))
        };
        let is_over = reached.state.halt == Some(Halt::Finished) && reached.state.answer.is_none();
        Ok(State {
            place: reached.state.place.clone(),
            verdict: reached.state.verdict.clone(),
            draws: state.draws + reached.state.draws,
            halt: reached.question.clone().map(Halt::Asking).or(is_over.then_some(Halt::Finished)),
            ..state.after(call, reached.state.answer.clone().unwrap_or_else(unfinished), Fate::Made)
        })
    }
}
