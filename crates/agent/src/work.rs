//! One run of a strategy, from the environment's first place to an outcome.

use std::path::PathBuf;

use serde_json::json;

use crate::assignment::{Assignment, Reached};
use crate::budget::Budget;
use crate::harness::{Harness, Log};
use crate::pursuit::pursue;
use crate::role::Role;
use crate::{Outcome, Result, State, Stop, Strategy, plan, telemetry};

/// A pair of tools is worth fusing once it has been used this often.
const WORTH_FUSING: usize = 3;

/// The outcome, as yet without its diff and its folder, and the best state.
pub(crate) async fn work(harness: &Harness) -> Result<(Outcome, State)> {
    let strategy = harness.settings.strategy.name();
    let run = async {
        telemetry::note("gen_ai.provider.name", "branchwise");
        telemetry::note("gen_ai.agent.name", strategy);
        let (outcome, state) = follow_strategy(harness).await?;
        telemetry::note("branchwise.stop", json!(outcome.stop).as_str().unwrap_or_default().to_owned());
        Ok((outcome, state))
    };
    let worked = telemetry::span("invoke_agent", strategy, run).await;
    telemetry::flush().await;
    worked
}

async fn follow_strategy(harness: &Harness) -> Result<(Outcome, State)> {
    let settings = &harness.settings;
    let budget = Budget::new(settings, &harness.account().attempt.allowance);
    let mut plans = Vec::new();
    let start = State::new(harness.start.clone(), harness.verify(&harness.start).await?);
    let Reached { state, stop, question } = match settings.strategy {
        _ if start.verdict.passed => Reached { state: start, stop: Stop::AlreadyPassing, question: None },
        Strategy::Plan => plan::run(harness, &budget, start, &mut plans).await?,
        _ => {
            let role = &Role::lead(harness).await?;
            let goal = &settings.goal;
            let assignment = Assignment { name: "search", goal, earlier: "", role, budget: &budget, within: None };
            pursue(harness, &assignment, start).await?
        }
    };
    let Log { transitions, refused, reflections, .. } = &*harness.log.lock();
    let frequent = transitions.iter().flat_map(|(first, next)| {
        next.iter().filter(|&(_, &count)| count >= WORTH_FUSING).map(move |(second, _)| (first, second))
    });
    let outcome = Outcome {
        stop,
        answer: state.answer.clone(),
        diff: String::new(),
        deleted: Vec::new(),
        applied: false,
        verifier_output: state.verdict.output.clone(),
        turns: state.turns().cloned().collect(),
        steps: budget.steps(),
        refused: *refused,
        tokens_distinct: budget.tokens(),
        reflections: reflections.clone(),
        plans,
        transitions: transitions.clone(),
        suggested_tools: frequent.filter_map(|(first, second)| harness.toolbox.suggest(first, second)).collect(),
        question,
        folder: PathBuf::new(),
    };
    Ok((outcome, state))
}
