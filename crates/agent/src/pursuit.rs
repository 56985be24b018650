//! The loop around an agent's searches. Between them it does what cannot be taken back: irreversible calls, and those
//! that draw on the real episode's chance.

use branchwise_search::{self as search, Select, Settings, seed_for};
use futures::future::BoxFuture;

use crate::asker::Asker;
use crate::assignment::{Assignment, Reached};
use crate::episode::Episode;
use crate::harness::Harness;
use crate::role::Kind;
use crate::state::{Fate, Halt};
use crate::tools::Runner;
use crate::{Branching, Result, State, Stop, Strategy, Trace};

/// Searches, makes the chosen path real as far as it is not, and searches on from there.
/// The future is boxed, since a supervisor's step pursues a worker's assignment.
pub(crate) fn pursue<'a>(
    harness: &'a Harness,
    assignment: &'a Assignment<'a>,
    mut start: State,
) -> BoxFuture<'a, Result<Reached>> {
    Box::pin(async move {
        let budget = assignment.budget;
        let opening = harness.environment.describe(&start.place, &start.verdict)? + assignment.earlier;
        let is_real = harness.environment.branching() == Branching::Never;
        let mut furthest = start.clone();
        let select = harness.settings.search.as_ref().and_then(|given| given.select);
        let may_go_back =
            assignment.role.kind == Kind::Lead && !is_real && select.is_none_or(|select| select == Select::BestReward);
        let best_of = |state: State, furthest: State| {
            if may_go_back && furthest.is_better_than(&state) { furthest } else { state }
        };
        let mut expansions = 0;
        let mut round = 0;
        loop {
            round += 1;
            let Some(settings) = next_search(harness, assignment, &start, expansions)? else {
                let stop = budget.spent().unwrap_or(Stop::Exhausted);
                return Ok(Reached { state: best_of(start, furthest), stop, question: None });
            };
            let name =
                if round == 1 { assignment.name.to_owned() } else { format!("{}, part {round}", assignment.name) };
            let trace = search_once(harness, assignment, name, &opening, &start, settings).await?;
            expansions += trace.search.expansions;
            let states = || trace.search.tree.states().map(|(_, state)| state);
            let is_repeating = states().next_back().is_some_and(|last| last.halt == Some(Halt::Repeating));
            for state in states().filter(|state| state.first_imagined().is_none()) {
                if state.is_better_than(&furthest) {
                    furthest = state.clone();
                }
            }
            if is_real {
                // Of the calls that it chose among, only one is made.
                budget.give_back(states().filter(|state| state.halt == Some(Halt::Waiting)).count().saturating_sub(1));
            }
            let mut state = trace.search.state().clone();
            if !state.verdict.passed && state.halt.is_none() && state.first_imagined().is_none() {
                // Its copies were unlucky, but only taking a chance can lead on.
                state = states().find(|state| state.first_imagined().is_some()).cloned().unwrap_or(state);
            }
            if assignment.within.is_none() {
                harness.log.lock().traces.push(trace);
                if let Some(first) = state.first_imagined() {
                    state = play_for_real(harness, &state, first).await?;
                    // What lay before a real draw cannot be gone back to.
                    furthest = state.clone();
                    if state.halt.is_none() && !state.verdict.passed {
                        start = state;
                        continue;
                    }
                }
            }

            if state.halt == Some(Halt::Waiting) {
                let call = state.history.pop().map(|waiting| waiting.turn.call.clone()).unwrap_or_default();
                state = match harness.commit(&state, &call).await? {
                    Ok(next) if next.halt.is_none() => {
                        start = next;
                        continue;
                    }
                    Ok(ended) => ended,
                    Err(question) => return Ok(Reached::asking(state, question)),
                };
            }
            let stop = match &state.halt {
                Some(Halt::Asking(question)) => return Ok(Reached::asking(state.clone(), question.clone())),
                _ if state.verdict.passed => Stop::Verified,
                Some(Halt::Finished) if !harness.environment.has_verifier() => Stop::Answered,
                _ => budget.spent().unwrap_or(if is_repeating { Stop::Cycle } else { Stop::Exhausted }),
            };
            return Ok(Reached { state: best_of(state, furthest), stop, question: None });
        }
    })
}

/// The settings of the search from a state. `None` if the earlier searches have spent its depth or its expansions.
fn next_search(
    harness: &Harness,
    assignment: &Assignment<'_>,
    start: &State,
    expansions: usize,
) -> Result<Option<Settings>> {
    let agent = &harness.settings;
    let steps = assignment.budget.steps_left();
    let mut settings = match &agent.search {
        _ if assignment.role.kind != Kind::Lead => return agent.search_of(Strategy::React, steps).map(Some),
        None => return agent.search_of(agent.strategy, steps).map(Some),
        Some(given) => given.clone(),
    };
    settings.expansions = settings.expansions.map(|budget| budget.saturating_sub(expansions));
    // Reflexion's depth is that of one attempt.
    if agent.strategy != Strategy::Reflexion {
        settings.depth = settings.depth.map(|limit| limit.saturating_sub(start.history.len()));
    }
    Ok((settings.expansions != Some(0) && settings.depth != Some(0)).then_some(settings))
}

/// One search, whose path leads to the state to go on from.
async fn search_once(
    harness: &Harness,
    assignment: &Assignment<'_>,
    name: String,
    opening: &str,
    start: &State,
    settings: Settings,
) -> Result<Trace> {
    let own_account = harness.account();
    let account = assignment.within.map_or(&*own_account, |within| within.account);
    let mut attempt = account.attempt.within(&assignment.budget.allowance);
    attempt.settings = settings;
    attempt.seed = seed_for(harness.settings.seed, &name);
    attempt.first_node = harness.next_first_node();
    let asker = Asker { journal: &harness.journal, budget: assignment.budget, account };
    let episode = Episode::new(harness, assignment, asker, opening, start, &mut attempt.settings, pursue).await?;
    // Within another search, its requests are filed under that one's node.
    let mut outcome = match assignment.within {
        Some(_) => search::search(&episode, &attempt.settings, attempt.seed).await?,
        None => attempt.search(&episode).await?,
    };

    // A search knows only that its problem asked it to stop.
    if outcome.stop == search::Stop::Tokens {
        outcome.stop = match assignment.budget.spent() {
            Some(Stop::Steps) => search::Stop::Steps,
            Some(Stop::Seconds) => search::Stop::Seconds,
            Some(_) => search::Stop::Tokens,
            None => search::Stop::Finished,
        };
    }
    Ok(Trace { name, search: outcome, first_node: attempt.first_node, meter: attempt.meter.clone() })
}

/// Makes a path's calls from the `first` imagined one in the real episode, for as long as they give what was imagined.
async fn play_for_real(harness: &Harness, imagined: &State, first: usize) -> Result<State> {
    harness.log.lock().has_left_its_trees = true;
    let place = imagined.history[first].place.clone();
    let mut real = State::new(place.clone(), harness.verify(&place).await?);
    real.history = imagined.history[..first].into();
    real.found_tools.clone_from(&imagined.found_tools);
    real.draws = imagined.draws;
    for step in &imagined.history[first..] {
        let call = &step.turn.call;
        let is_of_environment =
            harness.toolbox.get(&call.tool).is_some_and(|tool| !matches!(tool.runner, Runner::Test));
        real = if step.turn.executed && is_of_environment {
            harness.make(&real, call, None).await?
        } else {
            real.after(call.clone(), step.turn.result.clone(), step.fate)
        };
        let is_as_imagined = real.turns().next_back().is_some_and(|turn| turn.result == step.turn.result);
        if !is_as_imagined || real.halt.is_some() || real.verdict.passed {
            return Ok(real);
        }
    }
    // An answer, or a call that waits, stands if all that led to it has come true.
    if imagined.history.last().is_some_and(|last| last.fate == Fate::NotMade) && imagined.halt != Some(Halt::Repeating)
    {
        real.halt.clone_from(&imagined.halt);
        real.answer.clone_from(&imagined.answer);
        real.pending.clone_from(&imagined.pending);
    }
    Ok(real)
}
