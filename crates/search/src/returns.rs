//! The return of a path, which can be built from either end.

use crate::Aggregate;

/// Returns that differ by less than this share count as equal.
const ROUNDING: f64 = 1e-6;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Return {
    aggregate: Aggregate,
    discount: f64,
    total: f64,
    terms: i32,
}

impl Return {
    /// The return of a path with no step, which is zero.
    pub(crate) fn new(aggregate: Aggregate, discount: f64) -> Self {
        Self { aggregate, discount, total: 0.0, terms: 0 }
    }

    /// With one more reward at the path's end.
    #[inline]
    pub(crate) fn then(self, reward: f64) -> Self {
        self.joined(self.total, if self.discount == 1.0 { reward } else { self.discount.powi(self.terms) * reward })
    }

    /// With one more reward at the path's start.
    #[inline]
    pub(crate) fn after(self, reward: f64) -> Self {
        if self.terms == 0 { self.then(reward) } else { self.joined(reward, self.discount * self.total) }
    }

    #[inline]
    fn joined(self, early: f64, late: f64) -> Self {
        let total = match self.aggregate {
            _ if self.terms == 0 => late,
            Aggregate::Sum | Aggregate::Mean => early + late,
            Aggregate::Product => early * late,
            Aggregate::Min => early.min(late),
            Aggregate::Last => late,
        };
        Self { total, terms: self.terms + 1, ..self }
    }

    /// Whether any further rewards would leave this at least as high as the other.
    pub(crate) fn goes_on_as_well_as(self, other: Self) -> bool {
        let depends_on_length = self.aggregate == Aggregate::Mean || self.discount != 1.0;
        let is_as_high = match self.aggregate {
            Aggregate::Product => self.total >= other.total - ROUNDING * other.total.abs(),
            _ => self.total >= other.total - ROUNDING * other.total.abs().max(1e-3),
        };
        is_as_high && (self.terms == other.terms || !depends_on_length)
    }

    #[inline]
    pub(crate) fn value(self) -> f64 {
        if self.aggregate == Aggregate::Mean { self.total / f64::from(self.terms.max(1)) } else { self.total }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_give_the_definition() {
        let rewards = [2.0, -1.0, 4.0];
        for (aggregate, discount, expected) in [
            (Aggregate::Sum, 1.0, 5.0),
            (Aggregate::Sum, 0.5, 2.5),
            (Aggregate::Mean, 0.5, 2.5 / 3.0),
            (Aggregate::Product, 1.0, -8.0),
            (Aggregate::Min, 1.0, -1.0),
            (Aggregate::Last, 0.5, 1.0),
        ] {
            let empty = Return::new(aggregate, discount);
            assert_eq!(rewards.into_iter().fold(empty, Return::then).value(), expected);
            assert_eq!(rewards.into_iter().rev().fold(empty, Return::after).value(), expected);
        }
    }
}
