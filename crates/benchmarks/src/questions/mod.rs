//! Questions with known answers: GSM8K (Cobbe et al. 2021), mathematics, and any file with a template and a grader.

mod asking;
mod benchmark;
mod graders;
mod keys;
mod math;
mod options;
mod set;
mod subquestions;

pub(crate) use self::set::Questions;
pub use graders::Checkers;
pub(crate) use graders::Graders;
