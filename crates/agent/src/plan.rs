//! Plan and execute: the model writes steps with their dependencies, and workers carry them out.

use branchwise_input::digest;
use branchwise_lm::{Constraint, Origin, Sampling};
use futures::future::try_join_all;
use serde_json::json;

use crate::asker::Asker;
use crate::assignment::{Assignment, Reached};
use crate::budget::Budget;
use crate::context::{Context, compact};
use crate::harness::Harness;
use crate::pursuit::pursue;
use crate::role::Role;
use crate::state::Halt;
use crate::tools::{Menu, Runner};
use crate::{Branching, QuestionKind, Result, State, Stop, Subtask, Turn};

const MAX_STEPS: usize = 6;

fn spell(plan: &[Subtask]) -> String {
    let line = |(step, number): (&Subtask, usize)| match &step.after[..] {
        [] => format!("{number}. {}", step.goal),
        after => format!("{number}. {} (after {after:?})", step.goal),
    };
    plan.iter().zip(1..).map(line).collect::<Vec<_>>().join("\n")
}

/// Plans, has the plan reviewed if there is a supervisor, and carries it out, until the verifier passes.
/// Without a verifier, the agent then goes on alone to its answer.
pub(crate) async fn run(
    harness: &Harness,
    budget: &Budget<'_>,
    start: State,
    plans: &mut Vec<Vec<Subtask>>,
) -> Result<Reached> {
    let mut state = start.clone();
    let mut best = start;
    let mut notes = harness.memories.clone();
    let role = &Role::step_of_plan(harness).await?;
    for round in 1..=harness.settings.replans + 1 {
        if best.verdict.passed || budget.spent().is_some() {
            break;
        }
        let written = Origin::new(0, "plan").of(write(harness, role, budget, &state, &notes, round)).await;
        if budget.allowance.ran_out_of().is_some() {
            break;
        }
        let plan = match written? {
            Ok(plan) => plan,
            Err(fault) => {
                notes.push(format!("A plan was refused: {fault}."));
                continue;
            }
        };
        plans.push(plan.clone());
        match harness.consult(QuestionKind::Plan, &digest(format!("{round} {}", spell(&plan))), spell(&plan)).await? {
            Ok(false) => {
                notes.push(format!("The user rejected this plan:\n{}", spell(&plan)));
                continue;
            }
            Err(question) if harness.supervisor.is_some() => return Ok(Reached::asking(best, question)),
            _ => {}
        }
        // Half of what is left is kept back while the plan can still be made again.
        let share =
            budget.slice(if round <= harness.settings.replans || !harness.environment.has_verifier() { 2 } else { 1 });
        let reached = carry_out(harness, role, &share, &plan, round, state).await?;
        if reached.question.is_some() {
            return Ok(reached);
        }
        state = reached.state;
        if state.halt == Some(Halt::Finished) && !state.verdict.passed {
            let stop = if harness.environment.has_verifier() { Stop::Exhausted } else { Stop::Answered };
            return Ok(Reached { state, stop, question: None });
        } else if !harness.environment.has_verifier() {
            break;
        }
        best = if state.is_better_than(&best) { state.clone() } else { best };
        notes.push(format!("This plan was carried out, and the check still fails:\n{}", spell(&plan)));
    }
    if !harness.environment.has_verifier() {
        let role = &Role::lead(harness).await?;
        let goal = &harness.settings.goal;
        let assignment = Assignment { name: "answer", goal, earlier: "", role, budget, within: None };
        return pursue(harness, &assignment, state).await;
    }
    let stop = if best.verdict.passed { Stop::Verified } else { budget.spent().unwrap_or(Stop::Exhausted) };
    Ok(Reached { state: best, stop, question: None })
}

async fn write(
    harness: &Harness,
    role: &Role,
    budget: &Budget<'_>,
    state: &State,
    notes: &[String],
    round: usize,
) -> Result<Result<Vec<Subtask>, String>> {
    let account = harness.account();
    let asker = Asker { journal: &harness.journal, budget, account: &account };
    let model = asker.model(&role.model)?;
    let tools = Menu(role.shown.0.iter().filter(|tool| !matches!(tool.runner, Runner::Finish)).cloned().collect());
    let system = format!(
        "Split the goal into a few steps for workers. Reply with a JSON list. Each step has its `goal`, and under \
         `after` the numbers of the earlier steps that it needs, counted from 1.\n\nThe workers' tools:\n{}",
        tools.describe()
    );
    let context = Context {
        system,
        goal: &harness.settings.goal,
        opening: harness.environment.describe(&state.place, &state.verdict)?,
        tokens: harness.prompt_tokens(&model),
        tools: Vec::new(),
        shows_thoughts: true,
        question: "",
    };
    let number = json!({"type": "integer", "minimum": 1, "maximum": MAX_STEPS});
    let goal = json!({"type": "string", "minLength": 1, "maxLength": 200});
    let after = json!({"type": "array", "maxItems": MAX_STEPS, "items": number});
    let step = json!({"type": "object", "properties": {"goal": goal, "after": after}, "required": ["goal", "after"],
                      "additionalProperties": false});
    let mut sampling = Sampling::default();
    sampling.max_tokens = harness.settings.reply_tokens;
    sampling.thinking_tokens = Some(harness.settings.thinking_tokens);
    sampling.keep_malformed = true;
    sampling.constraint =
        Some(Constraint::JsonSchema(json!({"type": "array", "items": step, "minItems": 1, "maxItems": MAX_STEPS})));
    let turn = harness.reply_id(format_args!("plan {round} {}", state.digest()));
    let reply = asker.answer(&model, &turn, context.prompt(&model, &[], notes)?, &sampling).await?;
    Ok(serde_json::from_str(&reply).map_err(|error| error.to_string()).and_then(|mut plan: Vec<Subtask>| {
        // A step can wait only for earlier ones, so a plan has no cycle.
        plan.iter_mut().zip(1..).for_each(|(step, number)| step.after.retain(|other| (1..number).contains(other)));
        Some(plan)
            .filter(|plan| (1..=MAX_STEPS).contains(&plan.len()))
            .ok_or(format!("it must have 1 to {MAX_STEPS} steps"))
    }))
}

/// The steps that are ready run side by side. One whose changes clash with another's runs again after it.
async fn carry_out(
    harness: &Harness,
    role: &Role,
    budget: &Budget<'_>,
    plan: &[Subtask],
    round: usize,
    mut state: State,
) -> Result<Reached> {
    let mut waiting: Vec<_> = (1..=plan.len()).collect();
    while !waiting.is_empty() && !state.verdict.passed && budget.spent().is_none() {
        let mut ready: Vec<_> = waiting
            .iter()
            .copied()
            .filter(|number| plan[number - 1].after.iter().all(|needed| !waiting.contains(needed)))
            .collect();
        if harness.environment.branching() == Branching::Never {
            ready.truncate(1);
        }
        let start = State::new(state.place.clone(), state.verdict.clone());
        let slices = Vec::from_iter(ready.iter().map(|_| budget.slice(waiting.len())));
        let done: Vec<_> = state
            .turns()
            .filter(|turn| turn.executed || turn.call.arguments.contains_key("answer"))
            .map(compact)
            .collect();
        let earlier = &if done.is_empty() { String::new() } else { format!("\n\nDone so far:\n{}", done.join("\n")) };
        let mut workers = Vec::new();
        for (&number, budget) in ready.iter().zip(&slices) {
            let start = start.clone();
            let name = format!("plan {round}, step {number}");
            let goal = format!("{}\n\nYour step of the plan: {}", harness.settings.goal, plan[number - 1].goal);
            workers.push(async move {
                pursue(harness, &Assignment { name: &name, goal: &goal, earlier, role, budget, within: None }, start)
                    .await
            });
        }
        for (number, reached) in ready.into_iter().zip(try_join_all(workers).await?) {
            let is_over = reached.state.halt == Some(Halt::Finished)
                && reached.state.turns().next_back().is_some_and(|turn| turn.executed);
            if reached.question.is_some() || reached.state.verdict.passed || is_over {
                state.history.extend(reached.state.history.clone());
                return Ok(Reached { state: State { history: state.history, ..reached.state }, ..reached });
            } else if let Some(place) = harness.environment.merge(&start.place, &state.place, &reached.state.place)? {
                state.place = place;
                state.history.extend(reached.state.history);
                waiting.retain(|other| *other != number);
            } else {
                // Its changes are dropped, but what cannot be taken back has happened, and its next try is told so.
                let lasts = |turn: &Turn| turn.executed && harness.toolbox.is_irreversible(&turn.call);
                state.history.extend(reached.state.history.into_iter().filter(|step| lasts(&step.turn)));
            }
        }
        state.verdict = harness.verify(&state.place).await?;
    }
    Ok(Reached { state, stop: Stop::Exhausted, question: None })
}
