//! The built-in benchmarks, a module each.

mod alfworld;
mod apis;
mod bfcl;
mod code;
mod game24;
mod horizon;
mod lookup;
pub mod pddl;
mod program;
mod programs;
mod prontoqa;
mod python;
mod questions;
mod retrieval;
mod rows;
mod swebench;

use std::path::Path;
use std::sync::Arc;

use branchwise_input::Table;
use branchwise_lm::Encoders;
use branchwise_task::answers::Symbolic;
use branchwise_task::{Registry, Result, Task};
pub use questions::Checkers;
use questions::{Graders, Questions};
pub use retrieval::retrieval_error;
pub use swebench::{LogReader, Resolution, TestRun};

/// The kinds of task that need no encoder.
pub fn registry() -> Registry {
    Registry::default()
        .with("pddl", pddl::PddlTask::load)
        .with("game24", game24::Game24::load)
        .with("gsm8k", Questions::load_gsm8k)
        .with("prontoqa", prontoqa::ProntoQa::load)
        .with("questions", |options, base| Questions::load(options, base, None))
        .with("math", |options, base| Questions::load_math(options, base, None))
        .with("humaneval", code::Exercises::load_humaneval)
        .with("program", program::Programs::load)
        .with("reasoning_gym", |options, base| Questions::load_generated(options, base, None))
        .with("mbpp", code::Exercises::load_mbpp)
        .with_task("alfworld", alfworld::load)
        .with_task("swebench", |options, base| swebench::load(options, base, None))
        .with_task("bfcl", bfcl::load)
        .with_samples(&["game24", "gsm8k", "prontoqa", "questions", "math", "humaneval", "apibench", "api_plan"])
        .with_presets(branchwise_agent::PRESETS)
        .with("horizon", |options, _| horizon::Horizon::load(options))
}

/// Those, and the kinds that search documents. `encoders_on` gives the encoders of a device.
pub fn registry_with(encoders_on: impl Fn(&str) -> Arc<dyn Encoders> + Clone + Send + Sync + 'static) -> Registry {
    type Loader = fn(&Table, &Path, Arc<dyn Encoders>) -> Result<Task>;
    let kinds: [(&str, Loader); 6] = [
        ("hotpotqa", |options, base, encoders| lookup::load(lookup::Kind::Questions, options, base, &*encoders)),
        ("fever", |options, base, encoders| lookup::load(lookup::Kind::Claims, options, base, &*encoders)),
        ("tabmwp", |options, base, encoders| programs::load(options, base, &*encoders)),
        ("scienceqa", |options, base, encoders| programs::load(options, base, &*encoders)),
        ("apibench", |options, base, encoders| apis::ApiBench::load(options, base, encoders).map(Task::new)),
        ("api_plan", |options, base, encoders| apis::ApiPlan::load(options, base, encoders).map(Task::new)),
    ];
    let mut registry = registry();
    for (kind, load) in kinds {
        let encoders_on = encoders_on.clone();
        registry =
            registry.with_placed_task(kind, move |options, base, device| load(options, base, encoders_on(device)));
    }
    registry
}

/// Lets the kinds of a registry grade with what needs Python.
pub fn with_graders(registry: Registry, symbolic: Arc<dyn Symbolic>, own: Arc<dyn Checkers>) -> Registry {
    let graders = Graders { symbolic, own };
    type Loader = fn(&Table, &Path, Option<&Graders>) -> Result<Questions>;
    let kinds: [(&str, Loader); 3] =
        [("questions", Questions::load), ("math", Questions::load_math), ("reasoning_gym", Questions::load_generated)];
    kinds.into_iter().fold(registry, |registry, (kind, load)| {
        let graders = graders.clone();
        registry.with_task(kind, move |options, base| {
            let questions = load(options, base, Some(&graders))?;
            // No file shows that another version of a package makes other problems.
            let contents = (kind == "reasoning_gym").then(|| questions.digest());
            let mut task = Task::new(questions);
            task.contents = contents;
            Ok(task)
        })
    })
}

/// Lets a registry run SWE-bench, with this reader of its tests' logs.
pub fn with_swebench(registry: Registry, reader: Arc<dyn LogReader>) -> Registry {
    registry.with_task("swebench", move |options, base| swebench::load(options, base, Some(&reader)))
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/extending.md")]
struct Extending;
