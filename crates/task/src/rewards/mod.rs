//! The rewards that all tasks share, those in Python too. Each has a weight, and is recorded under its own name.

mod judge;
mod policy;
mod scorer;
mod weights;

pub use self::judge::Judge;
pub use self::policy::{Likelihood, Offer, Opinion, PolicyPrompts, VERDICTS, Verdict};
pub use self::scorer::{Prediction, Scorer, Words, most_frequent, one_line};
pub use self::weights::Rewards;
