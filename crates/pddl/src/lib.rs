//! Parses, simulates and validates classical PDDL: STRIPS and ADL, with types, derived predicates and action costs.
//!
//! Nothing is grounded ahead of need. A fact is a number computed from its predicate and objects, and
//! the actions that apply in a state are found by matching preconditions against that state.
//!
//! ```
//! use branchwise_pddl::{Domain, Problem};
//!
//! let domain = "(define (domain lamp) (:predicates (lit)) (:action switch :precondition (not (lit)) :effect (lit)))";
//! let domain = Domain::parse("lamp.pddl", domain)?;
//! let problem = Problem::parse(&domain, "dark.pddl", "(define (problem dark) (:domain lamp) (:init) (:goal (lit)))")?;
//! assert!(problem.validate(&branchwise_pddl::parse_plan("plan", "(switch)")?).is_ok());
//! # Ok::<(), branchwise_pddl::Error>(())
//! ```

mod derive;
mod facts;
mod goal;
mod invent;
mod local;
mod matching;
mod model;
mod parse;
mod relaxed;
mod shape;
mod shorten;
mod signature;
mod simulate;
mod validate;

pub use facts::{Fact, State};
pub use local::LocalFacts;
pub use model::{Domain, GroundAction, Problem};
pub use parse::plan::{PlanStep, parse_plan};
pub use shorten::Decision;
pub use validate::{Invalid, Valid};
pub use {relaxed::Estimate, relaxed::Relaxation, signature::Signature};

/// A fault in a file, with its place.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{line}:{column}: {cause}")]
#[non_exhaustive]
pub struct Error {
    /// The name that the text was parsed under.
    pub file: String,
    /// From 1.
    pub line: usize,
    /// From 1.
    pub column: usize,
    /// What is wrong.
    pub cause: String,
}
