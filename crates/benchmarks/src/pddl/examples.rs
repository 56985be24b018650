//! Solved problems for few-shot prompts. The simulator makes them, and none is a problem under evaluation.

use std::sync::Arc;

use branchwise_pddl::{Domain, GroundAction, Problem, State};

use super::blocksworld;
use super::phrasing::Phrasing;
use branchwise_task::{Error, Result};

/// What a task's examples are made from.
pub(super) struct Material<'a> {
    pub(super) domain: &'a Arc<Domain>,
    /// Those that are evaluated, which no example may give away.
    pub(super) problems: &'a [(String, Problem)],
    pub(super) phrasing: &'a Phrasing,
    /// The user's own problems to make examples from.
    pub(super) examples: &'a [(String, Problem)],
    pub(super) shots: usize,
}

/// The most states searched to solve one example.
const MAX_STATES: usize = 200_000;
/// The most made-up problems tried for one prompt.
const TRIES: u64 = 300;

pub(super) struct Example {
    pub(super) problem: Problem,
    /// A shortest plan, with the state before each action.
    pub(super) steps: Vec<(State, GroundAction)>,
}

/// An action taken in some state.
pub(super) struct Transition {
    pub(super) problem: Problem,
    pub(super) state: State,
    pub(super) action: GroundAction,
}

impl Example {
    fn solve(problem: Problem) -> Option<Self> {
        let mut state = problem.initial().clone();
        let step = |action| {
            let next = problem.apply(&state, &action);
            (std::mem::replace(&mut state, next), action)
        };
        let steps: Vec<_> = problem.shortest_plan(MAX_STATES)?.into_iter().map(step).collect();
        (!steps.is_empty()).then_some(Self { problem, steps })
    }

    /// An action at the given step after which the goal is no closer.
    pub(super) fn bad_action(&self, step: usize) -> Option<GroundAction> {
        let problem = &self.problem;
        let state = &self.steps[step].0;
        let left = self.steps.len() - step;
        problem.applicable(state).into_iter().find(|action| {
            let plan = problem.starting_at(problem.apply(state, action)).shortest_plan(MAX_STATES);
            plan.is_none_or(|plan| plan.len() >= left)
        })
    }
}

/// Up to `shots` solved problems: the user's own, or else made-up ones.
pub(super) fn solved(task: &Material<'_>) -> Result<Vec<Example>> {
    if task.examples.is_empty() {
        // Long and short plans alternate, as far as the domain gives them.
        let mut pool: Vec<_> =
            made_up(task, None).filter(|example| example.steps.len() <= 6).take(8 * task.shots).collect();
        let pick = |length: usize| {
            let nearest = (0..pool.len()).min_by_key(|&index| pool[index].steps.len().abs_diff(length))?;
            Some(pool.remove(nearest))
        };
        return Ok([4, 2, 6, 4].into_iter().cycle().take(task.shots).map_while(pick).collect());
    }
    let solve = |(name, problem): &(String, Problem)| match evaluated_twin(task, problem) {
        Some(twin) => Err(Error::Input(format!("the example {name} is the problem {twin}, which is being evaluated"))),
        None => Example::solve(problem.clone()).ok_or_else(|| {
            Error::Input(format!("the example {name} needs no action, or has no plan within {MAX_STATES} states"))
        }),
    };
    task.examples.iter().take(task.shots).map(solve).collect()
}

/// Up to `count` uses of one action, with arguments as varied as can be, so that a model learns to copy them.
pub(super) fn transitions(task: &Material<'_>, own: &[Example], schema: usize, count: usize) -> Vec<Transition> {
    let uses = |Example { problem, steps }: &Example| -> Vec<_> {
        let states = steps.iter().map(|step| &step.0);
        let actions =
            states.flat_map(|state| problem.applicable(state).into_iter().map(move |action| (state.clone(), action)));
        let wanted = actions.filter(|(_, action)| action.schema() == schema);
        wanted.map(|(state, action)| Transition { problem: problem.clone(), state, action }).collect()
    };
    let more = made_up(task, Some(schema)).flat_map(|example| uses(&example).into_iter().next());
    let users_own = if task.examples.is_empty() { &[] } else { own };
    let mut pool: Vec<_> = users_own.iter().flat_map(uses).chain(more.take(8 * count)).collect();
    let mut seen: Vec<String> = Vec::new();
    let least_familiar = || {
        let familiar = |transition: &Transition| {
            transition
                .problem
                .arguments(&transition.action)
                .iter()
                .map(|name| seen.iter().filter(|old| old == name).count())
                .sum::<usize>()
        };
        let chosen = pool.remove((0..pool.len()).min_by_key(|&index| familiar(&pool[index]))?);
        seen.extend(chosen.problem.arguments(&chosen.action).into_iter().map(str::to_owned));
        Some(chosen)
    };
    std::iter::from_fn(least_familiar).take(count).collect()
}

fn made_up(task: &Material<'_>, first_action: Option<usize>) -> impl Iterator<Item = Example> {
    let domain = &task.domain;
    let is_blocksworld = blocksworld::is_blocksworld(task.domain);
    // Far from the small seeds that users give the generator.
    let problems = (1 << 40..(1 << 40) + TRIES).filter_map(move |seed: u64| match first_action {
        _ if is_blocksworld => blocksworld::random_problem(domain, seed),
        Some(action) => Problem::invent(domain, action, 1, seed),
        None => Problem::invent(domain, seed as usize % domain.actions().len().max(1), 4, seed),
    });
    problems.filter(|problem| evaluated_twin(task, problem).is_none()).filter_map(Example::solve)
}

fn evaluated_twin<'a>(task: &'a Material<'_>, example: &Problem) -> Option<&'a str> {
    let contents = |problem: &Problem| {
        let facts = problem.statics().facts().iter().chain(problem.initial().facts());
        let mut parts = [
            facts.map(|&fact| problem.fact_text(fact)).collect(),
            problem.goal_texts(None, &|fact| problem.fact_text(fact)),
        ];
        parts.iter_mut().for_each(|part: &mut Vec<String>| part.sort());
        parts
    };
    let own = contents(example);
    let size = example.initial().facts().len();
    task.problems
        .iter()
        .find(|(_, problem)| problem.initial().facts().len() == size && contents(problem) == own)
        .map(|(name, _)| name.as_str())
}
