//! What any path teaches, whether or not it reached the goal.

use branchwise_pddl::{Decision, GroundAction, Problem};
use branchwise_task::{Error, Result};

/// The states around a path in which a shorter one is looked for.
const NEIGHBOURHOOD: usize = 20_000;

/// A problem that a path solves, and the shortest known plan for it.
pub(super) struct Solved {
    pub(super) problem: Problem,
    pub(super) is_relabelled: bool,
    pub(super) plan: Vec<Decision>,
}

/// A path that failed is cut where it had met most of the goal, and that part becomes the goal. `None` if it gained none.
pub(super) fn solved_by(problem: &Problem, path: &[String]) -> Result<Option<Solved>> {
    let actions = actions_of(problem, path)?;
    let states = problem.states_along(&actions);
    let shares: Vec<_> = states.iter().map(|state| problem.goal_share(state)).collect();
    let end = (0..states.len()).fold(0, |best, next| if shares[next] > shares[best] { next } else { best });
    if end == 0 {
        return Ok(None);
    }
    let is_relabelled = !problem.is_goal(&states[end]);
    let problem = if is_relabelled { problem.with_goal_met_in(&states[end]) } else { problem.clone() };
    Ok(problem.shortened(&actions[..end], NEIGHBOURHOOD).map(|plan| Solved { problem, is_relabelled, plan }))
}

fn actions_of(problem: &Problem, path: &[String]) -> Result<Vec<GroundAction>> {
    let mut state = problem.initial().clone();
    let mut actions = Vec::new();
    for text in path {
        let Some(action) = problem.applicable(&state).into_iter().find(|action| problem.action_text(action) == *text)
        else {
            return Err(Error::Input(format!("{text} does not apply: hindsight needs a search with the simulator")));
        };
        state = problem.apply(&state, &action);
        actions.push(action);
    }
    Ok(actions)
}
