//! Planning for one problem file, and checking one plan file.

use branchwise_task::Error;
use std::collections::BTreeMap;
use std::path::Path;

use branchwise_lm::{Meter, Model};
use branchwise_pddl::{Fact, Invalid, Problem, Valid, parse_plan};
use branchwise_search::{Settings, Stop, search};

use super::classical::Classical;
use super::task::{Options, PddlTask, read_domain, read_problem};
use branchwise_task::{Attempt, MAIN_MODEL, Result, Table, Task};

/// Without a model, the default number of iterations keeps the tree near this size.
const DEFAULT_BYTES: usize = 3_000_000_000;
const NODE_BYTES: usize = 350;

/// The budgets of [`plan`]. What is unset has a default that suits the method.
#[derive(Debug, Clone, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PlanOptions {
    /// The most iterations.
    pub iterations: Option<usize>,
    /// The most actions in the plan.
    pub depth: Option<usize>,
    /// The most time to search.
    pub seconds: Option<f64>,
    /// Breaks ties between a model's priors.
    pub seed: u64,
}

/// What [`plan`] found.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Planned {
    /// A plan that the validator accepts, if one was found.
    pub plan: Option<Vec<String>>,
    /// Why the search ended.
    pub stop: Stop,
    /// The states whose actions were listed.
    pub expansions: usize,
    /// The depth limit that applied.
    pub depth: Option<usize>,
}

/// Plans with `mcts` and a model as policy, or without one as a classical planner. `open_model` is
/// called only after the files have been read, so that a typo costs no download.
pub async fn plan(
    domain: &Path,
    problem: &Path,
    options: &PlanOptions,
    open_model: impl FnOnce() -> Result<Option<Model>>,
) -> Result<Planned> {
    let domain = read_domain(domain)?;
    let problem = read_problem(&domain, problem)?;
    let mut settings = Settings::named("mcts")?;
    settings.seconds = options.seconds;
    settings.iterations = options.iterations.unwrap_or(50);
    settings.depth = options.depth.or(Some(12));
    settings.check()?;
    let Some(model) = open_model()? else { return plan_classically(&problem, options).await };

    let depth = settings.depth;
    let task = PddlTask::new(domain, vec![(String::new(), problem)], Vec::new(), &Options::default(), Path::new(""))?;
    let attempt = Attempt::new(settings, options.seed, &BTreeMap::from([(MAIN_MODEL.into(), model)]), Meter::default());
    let report = Task::new(task).arm(&Table::new(), &attempt.settings)?.solve(0, &attempt).await?;
    Ok(Planned { plan: report.solved.then_some(report.plan), stop: report.stop, expansions: report.expansions, depth })
}

async fn plan_classically(problem: &Problem, options: &PlanOptions) -> Result<Planned> {
    let branching = problem.applicable(problem.initial()).len().max(10);
    // An iteration stores one state, which grows as the goal's facts come to hold.
    let facts = problem.initial().facts().len() + problem.goal_texts(None, &|_| String::new()).len();
    let iteration_bytes = branching * NODE_BYTES + facts * size_of::<Fact>();
    let mut settings = Settings::named("best_first")?;
    settings.iterations = options.iterations.unwrap_or((DEFAULT_BYTES / iteration_bytes).max(1000));
    settings.depth = options.depth;
    settings.seconds = options.seconds;
    let outcome = search(&Classical::new(problem)?, &settings, options.seed).await?;
    let actions = outcome.plan();
    let valid = problem.validate(&actions.iter().map(|action| problem.plan_step(action)).collect::<Vec<_>>()).is_ok();
    let plan = valid.then(|| actions.iter().map(|action| problem.action_text(action)).collect());
    Ok(Planned { plan, stop: outcome.stop, expansions: outcome.expansions, depth: options.depth })
}

/// Checks the text of a plan, which errors call `plan_name`. The outer error is for what cannot be read.
pub fn validate(domain: &Path, problem: &Path, plan_name: &str, plan: &str) -> Result<Result<Valid, Invalid>> {
    Ok(read_problem(&read_domain(domain)?, problem)?.validate(&parse_plan(plan_name, plan).map_err(Error::input)?))
}
