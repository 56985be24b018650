//! What can be set for a search.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use branchwise_input::{self as input, Table, parse_table, to_table};
use serde::Serialize;

use crate::{Aggregate, Algorithm, Error, SHARED_KEYS, Search, Select, SharedSettings};

/// The most actions, beams or leaves that are asked for at one time.
const MAX_AT_ONCE: usize = 1_000_000;

/// An algorithm and its budgets. These are the search keys of an experiment's arm. It dereferences to the keys that
/// all algorithms share, and [`Algorithm::uses`] tells which of them matter to each.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Settings {
    /// The algorithm.
    #[serde(flatten)]
    pub algorithm: Algorithm,
    /// The values of its own keys.
    #[serde(flatten)]
    pub own: Table,
    #[serde(flatten)]
    shared: SharedSettings,
}

impl Deref for Settings {
    type Target = SharedSettings;

    fn deref(&self) -> &SharedSettings {
        &self.shared
    }
}

impl DerefMut for Settings {
    fn deref_mut(&mut self) -> &mut SharedSettings {
        &mut self.shared
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self::new(Algorithm::default())
    }
}

impl Settings {
    /// An algorithm with its defaults.
    pub fn new(algorithm: Algorithm) -> Self {
        let mut own = algorithm.keys().clone();
        own.retain(|key, _| !SHARED_KEYS.contains(&key.as_str()));
        Self { shared: SharedSettings::new(algorithm.traits()), algorithm, own }
    }

    /// A built-in algorithm, by its name, with its defaults.
    pub fn named(name: &str) -> Result<Self, Error> {
        Algorithm::named(name).map(Self::new)
    }

    /// An algorithm with these keys, which may be its own or shared ones, and with its defaults for the others.
    pub fn read(algorithm: Algorithm, given: &Table) -> Result<Self, Error> {
        let mut keys = to_table(Self::new(algorithm.clone()));
        keys.extend(algorithm.keys().clone().into_iter().chain(given.clone()));
        keys.shift_remove("algorithm");
        let is_own = |key: &String| algorithm.keys().contains_key(key) && !SHARED_KEYS.contains(&key.as_str());
        let (own, shared): (Table, Table) = keys.into_iter().partition(|(key, _)| is_own(key));
        let mut shared: SharedSettings = parse_table(&shared, &Vec::from_iter(own.keys().map(String::as_str)))?;
        shared.traits = algorithm.traits();
        let settings = Self { algorithm, own, shared };
        settings.check()?;
        Ok(settings)
    }

    /// The algorithm, made from its keys.
    pub fn search(&self) -> Result<Arc<dyn Search>, Error> {
        let mut keys = self.own.clone();
        if keys.len() < self.algorithm.keys().len() {
            keys = to_table(self);
            keys.retain(|key, _| self.algorithm.keys().contains_key(key));
        }
        self.algorithm.build(&keys)
    }

    /// The names of the models that the search itself needs: its algorithm's, and that of its value.
    pub fn models(&self) -> Result<Vec<String>, Error> {
        Ok(self.search()?.models().into_iter().chain(self.value.clone()).collect())
    }

    /// Fails if a number is out of range, or settings contradict each other.
    pub fn check(&self) -> Result<(), Error> {
        self.check_ranges()?;
        self.check_together()?;
        self.search()?.check().map_err(Error::Settings)
    }

    fn check_ranges(&self) -> input::Result<()> {
        let fault = |key: &str, rest: String| Err(input::Error::about(key, format!("{key} {rest}")));
        let counts = [
            ("iterations", Some(self.iterations)),
            ("depth", self.depth),
            ("expansions", self.expansions),
            ("parallel_leaves", Some(self.parallel_leaves)),
            ("width", Some(self.width)),
            ("samples", Some(self.samples)),
            ("lookahead", self.lookahead),
        ];
        for (key, count) in counts {
            if count == Some(0) {
                return fault(key, "must be at least 1".into());
            }
        }
        let wave = self.parallel_leaves.min(self.iterations);
        for (key, count) in [("samples", self.samples), ("width", self.width), ("parallel_leaves", wave)] {
            if count > MAX_AT_ONCE {
                return fault(key, format!("is {count}, and the limit is {MAX_AT_ONCE}"));
            }
        }
        let variety = self.variety.unwrap_or(0.0);
        for (key, value) in [("exploration", self.exploration), ("temperature", self.temperature), ("variety", variety)]
        {
            if !(0.0..f64::INFINITY).contains(&value) {
                return fault(key, format!("must be zero or more, not {value}"));
            }
        }
        for (key, value) in [
            ("discount", Some(self.discount)),
            ("widening", self.widening),
            ("agreement", self.agreement),
            ("regrow", self.regrow),
        ] {
            if let Some(value) = value
                && !(value > 0.0 && value <= 1.0)
            {
                return fault(key, format!("must be above 0 and at most 1, not {value}"));
            }
        }
        let budgets = [
            ("tokens", self.tokens.map(|count| count as f64)),
            ("generated_tokens", self.generated_tokens.map(|count| count as f64)),
            ("flops", self.flops),
            ("seconds", self.seconds),
        ];
        for (key, budget) in budgets {
            if budget.is_some_and(|budget| budget.is_nan() || budget <= 0.0) {
                return fault(key, "must be above zero".into());
            }
        }
        Ok(())
    }

    fn check_together(&self) -> input::Result<()> {
        let optional = [
            ("widening", self.widening.is_some()),
            ("prune_below", self.prune_below.is_some()),
            ("agreement", self.agreement.is_some()),
            ("spread", self.spread.is_some()),
            ("regrow", self.regrow.is_some()),
            ("variety", self.variety.is_some()),
        ];
        for (key, is_given) in optional {
            if is_given && !self.algorithm.uses(key) {
                return Err(input::Error::about(key, format!("`{key}` has no effect on {}", self.algorithm.name())));
            }
        }
        let stops_votes = self.agreement.is_some() && self.algorithm.traits().keys.contains(&"agreement");
        let fault = if self.discount != 1.0 && matches!(self.aggregate, Some(Aggregate::Product | Aggregate::Min)) {
            "a product or a minimum cannot be discounted"
        } else if self.samples_paths() && self.asks_for_pruning() {
            "sampled paths are independent, so they cannot use merge, drop_cycles or skip_exhausted"
        } else if self.widening.is_some() && self.skip_exhausted == Some(true) {
            "with widening nothing is ever exhausted, so it cannot use skip_exhausted"
        } else if self.spare_paths.is_some() && self.agreement.is_none() {
            "spare_paths has no effect without agreement"
        } else if stops_votes && !matches!(self.selection(), Select::Majority | Select::WeightedVote) {
            "agreement ends a vote, so select must be majority or weighted_vote"
        } else if stops_votes && self.agreement < Some(1.0) && self.couples_paths() {
            "an agreement below 1 is estimated for independent paths, which those of spread or regrow are not"
        } else if stops_votes && self.regrow.is_some() {
            "regrow compares all paths as they grow, so a vote cannot end before them"
        } else {
            return Ok(());
        };
        Err(input::Error::new(fault))
    }
}
