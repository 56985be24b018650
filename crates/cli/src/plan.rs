//! `branchwise plan` and `branchwise validate`.

use std::path::PathBuf;

use branchwise_input::read_text;
use branchwise_search::Stop;
use branchwise_task::Result;
use branchwise_tasks::pddl;

use crate::models::{FOR_SERVERS, ModelFlags, is_address};
use crate::{Verdict, output};

#[derive(clap::Args)]
pub(crate) struct PlanArguments {
    /// The PDDL domain file
    domain: PathBuf,
    /// The PDDL problem file
    problem: PathBuf,
    /// The policy: a Hub id, a folder, a preset or a server's URL. `none` plans classically, with the FF heuristic
    #[arg(long, value_name = "NAME|none", default_value = "smollm2-135m")]
    model: String,
    /// The most iterations [default: 50 with a model; without, as many as fit in about 3 GB]
    #[arg(long, value_name = "N")]
    iterations: Option<usize>,
    /// The most actions in the plan [default: 12 with a model; without, no limit]
    #[arg(long, value_name = "N")]
    depth: Option<usize>,
    /// The most time to search
    #[arg(long, value_name = "S")]
    seconds: Option<f64>,
    /// Breaks ties between the model's priors
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    flags: ModelFlags,
}

pub(crate) async fn plan(arguments: PlanArguments) -> Result<Verdict> {
    let PlanArguments { domain, problem, model, flags, iterations, depth, seconds, seed } = arguments;
    let mut options = pddl::PlanOptions::default();
    options.iterations = iterations;
    options.depth = depth;
    options.seconds = seconds;
    options.seed = seed;
    let has_model = !model.eq_ignore_ascii_case("none");
    if !has_model {
        flags.refuse_others_than(&[], "no model is loaded")?;
    } else if is_address(&model) {
        flags.refuse_others_than(&FOR_SERVERS, "a server has loaded its model already")?;
    }
    let open_model = || has_model.then(|| flags.open(&model)).transpose();
    let found = pddl::plan(&domain, &problem, &options, open_model).await?;
    let Some(plan) = found.plan else {
        let advice = match found.stop {
            Stop::Exhausted => found.depth.map_or("the problem has none".into(), |depth| {
                format!("none has at most {depth} actions; raise --depth")
            }),
            Stop::Seconds => "the time ran out".into(),
            _ => "the iterations ran out; raise --iterations".to_owned(),
        };
        output::note(format!("no plan after {} expansions: {advice}", found.expansions));
        return Ok(Verdict::No);
    };
    plan.iter().try_for_each(output::print)?;
    output::note(format!("a valid plan of {} actions, after {} expansions", plan.len(), found.expansions));
    Ok(Verdict::Yes)
}

#[derive(clap::Args)]
pub(crate) struct ValidateArguments {
    /// The PDDL domain file
    domain: PathBuf,
    /// The PDDL problem file
    problem: PathBuf,
    /// The plan, with one action a line
    plan: PathBuf,
}

pub(crate) fn validate(ValidateArguments { domain, problem, plan }: &ValidateArguments) -> Result<Verdict> {
    match pddl::validate(domain, problem, &plan.display().to_string(), &read_text(plan)?)? {
        Ok(valid) => output::print(format!("valid, with cost {}", valid.cost)).map(|()| Verdict::Yes),
        Err(invalid) => output::print(format!("invalid: {invalid}")).map(|()| Verdict::No),
    }
}
