//! Planning in any PDDL domain, with a language model as policy and as world model (Hao et al. 2023).

mod benchmark;
mod blocksworld;
mod classical;
mod effects;
mod examples;
mod hindsight;
mod phrasing;
mod planning;
mod prompts;
mod single;
mod task;

pub(crate) use classical::classical_plan;
pub use single::{PlanOptions, Planned, plan, validate};
pub(crate) use task::PddlTask;
