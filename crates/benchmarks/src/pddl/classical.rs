//! Planning without a model: greedy best-first search on the FF heuristic, helpful actions first.

use std::sync::OnceLock;

use branchwise_pddl::{Estimate, GroundAction, Problem, Relaxation, State};
use branchwise_search::{self as search, Action, Context, HookError, Step};

use branchwise_task::{Error, Result};

/// The heuristic keeps several hundred bytes for each.
const MAX_GROUND_ACTIONS: usize = 2_000_000;
/// An action outside the relaxed plan counts as this many steps further from the goal.
const UNHELPFUL: f64 = 10.0;

pub(super) struct Classical<'a> {
    problem: &'a Problem,
    relaxation: Relaxation,
}

pub(super) struct Position {
    state: State,
    /// The relaxed plan's length and those of its actions that apply. `None` at a dead end.
    estimate: OnceLock<Option<(usize, Vec<GroundAction>)>>,
}

impl<'a> Classical<'a> {
    pub(super) fn new(problem: &'a Problem) -> Result<Self> {
        let too_many =
            || Error::Input(format!("the problem has more than the limit of {MAX_GROUND_ACTIONS} ground actions"));
        Ok(Self { problem, relaxation: Relaxation::new(problem, MAX_GROUND_ACTIONS).ok_or_else(too_many)? })
    }

    fn estimate<'p>(&self, position: &'p Position) -> Option<&'p (usize, Vec<GroundAction>)> {
        let compute =
            || self.relaxation.estimate(&position.state).map(|Estimate { length, helpful, .. }| (length, helpful));
        position.estimate.get_or_init(compute).as_ref()
    }
}

impl search::Problem for Classical<'_> {
    type State = Position;
    type Action = GroundAction;
    type Key = State;

    async fn initial(&self) -> Result<Position, HookError> {
        Ok(Position { state: self.problem.initial().clone(), estimate: OnceLock::new() })
    }

    async fn actions(&self, position: &Position, _: Context) -> Result<Vec<Action<GroundAction>>, HookError> {
        let offer = |action: GroundAction| {
            let helpful = self.estimate(position).is_some_and(|(_, helpful)| helpful.contains(&action));
            Action::new(action, if helpful { 0.0 } else { -UNHELPFUL })
        };
        Ok(self.problem.applicable(&position.state).into_iter().map(offer).collect())
    }

    async fn step(&self, position: &Position, action: &GroundAction, _: Context) -> Result<Step<Position>, HookError> {
        let state = self.problem.apply(&position.state, action);
        let goal = self.problem.is_goal(&state);
        Ok(Step::new(Position { state, estimate: OnceLock::new() }).goal(goal))
    }

    async fn value(&self, position: &Position, _: Context) -> Result<Option<f64>, HookError> {
        Ok(Some(self.estimate(position).map_or(f64::NEG_INFINITY, |(length, _)| -(*length as f64))))
    }

    fn key(&self, position: &Position) -> Option<State> {
        Some(position.state.clone())
    }

    fn starts_at_goal(&self, initial: &Position) -> bool {
        self.problem.is_goal(&initial.state)
    }
}

/// A plan, if a hundred thousand steps of the search find one.
pub(crate) async fn classical_plan(problem: &Problem) -> Result<Option<Vec<GroundAction>>> {
    let mut settings = search::Settings::named("best_first")?;
    settings.iterations = 100_000;
    settings.depth = None;
    let outcome = search::search(&Classical::new(problem)?, &settings, 0).await?;
    Ok(outcome.goal().then(|| outcome.plan().into_iter().cloned().collect()))
}
