//! Mean scores, their intervals and their paired differences.

use std::collections::{BTreeMap, HashMap};

use branchwise_task::SCORE;
use statrs::statistics::Statistics;

use crate::{ArmSummary, Difference, Row, intervals};

/// One number for each of some searches, by problem.
#[derive(Default)]
pub(crate) struct Sample<'a>(BTreeMap<&'a str, Vec<f64>>);

impl<'a> FromIterator<(&'a str, f64)> for Sample<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a str, f64)>>(values: I) -> Self {
        let mut sample = Self::default();
        values.into_iter().for_each(|(problem, value)| sample.0.entry(problem).or_default().push(value));
        sample
    }
}

impl Sample<'_> {
    /// Each problem's mean. Where there is only one problem, its seeds are the units.
    fn units(&self) -> Vec<f64> {
        match self.0.len() {
            1 => self.0.values().flatten().copied().collect(),
            _ => self.0.values().map(|seeds| seeds.mean()).collect(),
        }
    }

    pub(crate) fn mean(&self) -> Option<f64> {
        (!self.0.is_empty()).then(|| self.units().mean())
    }

    /// Student's interval would have no width where all are 0 or all are 1, so such scores get an accuracy's.
    pub(crate) fn interval(&self) -> Option<[f64; 2]> {
        if self.0.values().flatten().all(is_verdict) {
            return Some(intervals::of_accuracy(self.mean()?, &self.units()));
        }
        intervals::of_mean(&self.units())
    }
}

fn is_verdict(score: &f64) -> bool {
    [0.0, 1.0].contains(score)
}

/// Each arm's graded rows, by problem and seed.
pub(crate) struct Scored<'a>(HashMap<&'a str, BTreeMap<(&'a str, u64), &'a Row>>);

impl<'a> Scored<'a> {
    /// It holds nothing unless some row has a score.
    pub(crate) fn new(rows: &'a [Row]) -> Self {
        let mut by_arm = HashMap::<_, BTreeMap<_, _>>::new();
        if rows.iter().any(|row| !row.scores.is_empty()) {
            for row in rows.iter().filter(|row| row.error.is_none()) {
                by_arm.entry(&*row.arm).or_default().insert((&*row.problem, row.seed), row);
            }
        }
        Self(by_arm)
    }

    pub(crate) fn fill_arm(&self, arm: &mut ArmSummary) {
        let Some(rows) = self.0.get(&*arm.name) else { return };
        let main: Sample<'_> = rows.values().filter_map(|row| Some((&*row.problem, row.score()?))).collect();
        arm.score = main.mean();
        arm.score_interval = main.interval();
        let mut others = BTreeMap::<&String, Vec<_>>::new();
        for row in rows.values() {
            for (name, &value) in row.scores.iter().filter(|(name, _)| *name != SCORE) {
                others.entry(name).or_default().push((&*row.problem, value));
            }
        }
        let mean = |(name, values): (&String, Vec<_>)| Some((name.clone(), Sample::from_iter(values).mean()?));
        arm.scores = others.into_iter().filter_map(mean).collect();
    }

    pub(crate) fn fill_difference(&self, difference: &mut Difference) {
        let Some((first, second)) = self.0.get(&*difference.arm).zip(self.0.get(&*difference.against)) else { return };
        let pair = |(key, row): (&(&'a str, u64), &&Row)| Some((key.0, [row.score()?, second.get(key)?.score()?]));
        let pairs: Vec<_> = first.iter().filter_map(pair).collect();
        let sample: Sample<'_> = pairs.iter().map(|&(problem, [own, other])| (problem, own - other)).collect();
        difference.score_difference = sample.mean();
        difference.score_interval = if !pairs.is_empty() && pairs.iter().flat_map(|pair| &pair.1).all(is_verdict) {
            Some(intervals::of_difference(&sample.units()))
        } else {
            intervals::of_mean(&sample.units())
        };
    }
}
