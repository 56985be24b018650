//! How sure a run's accuracies are. The problem is the unit: its seeds are averaged first.

use crate::intervals::all_within;
use std::collections::{BTreeMap, HashMap};

use crate::scores::Scored;
use crate::{ArmSummary, Difference, Row, intervals};

/// With more arms than this, each is compared only with the best.
const ALL_PAIRS_UP_TO: usize = 50;

/// An arm's rows for one problem.
#[derive(Clone, Copy, Default)]
struct Tries {
    solved: usize,
    all: usize,
}

impl Tries {
    fn share(&self) -> Option<f64> {
        (self.all > 0).then(|| self.solved as f64 / self.all as f64)
    }
}

/// Fills in each arm's sums and estimates, and gives the difference of each arm from each one before it.
/// Arms without rows are removed. In an unfinished run, an arm counts the rows that it has.
pub(crate) fn estimate(arms: &mut Vec<ArmSummary>, rows: &[Row]) -> Vec<Difference> {
    let positions: HashMap<_, _> = arms.iter().map(|arm| arm.name.clone()).zip(0..).collect();
    let mut by_problem: BTreeMap<&str, Vec<Tries>> = BTreeMap::new();
    for (row, &arm) in rows.iter().filter_map(|row| Some((row, positions.get(&row.arm)?))) {
        let tries = &mut by_problem.entry(&row.problem).or_insert_with(|| vec![Tries::default(); arms.len()])[arm];
        tries.solved += usize::from(row.solved);
        tries.all += 1;
        arms[arm].add(row);
    }
    arms.retain(|arm| arm.problems > 0);
    let scored = Scored::new(rows);
    for arm in arms.iter_mut() {
        scored.fill_arm(arm);
        let tries: Vec<_> = by_problem.values().map(|tries| tries[positions[&arm.name]]).collect();
        let mean = |k: usize, of: &dyn Fn(&Tries) -> f64| {
            let enough = tries.iter().filter(|tried| tried.all >= k);
            enough.clone().map(of).sum::<f64>() / enough.count() as f64
        };
        let seeds = 1..=tries.iter().map(|tried| tried.all).max().unwrap_or(0);
        arm.accuracy = arm.solved as f64 / arm.problems as f64;
        arm.pass_at_k =
            seeds.clone().map(|k| mean(k, &|tried| 1.0 - all_within(tried.all - tried.solved, tried.all, k))).collect();
        arm.all_k_pass = seeds.map(|k| mean(k, &|tried| all_within(tried.solved, tried.all, k))).collect();
        arm.tokens_per_solved = (arm.solved > 0).then(|| arm.usage.tokens_distinct as f64 / arm.solved as f64);
        arm.interval = intervals::of_accuracy(arm.accuracy, &tries.iter().filter_map(Tries::share).collect::<Vec<_>>());
    }
    let best =
        ArmSummary::best_of(arms).and_then(|best| arms.iter().position(|arm| arm.name == best.name)).unwrap_or(0);
    let pairs = (0..arms.len()).flat_map(|arm| (0..arm).map(move |against| (arm, against)));
    let difference = |(arm, against): (usize, usize)| {
        let [arm, against] = [arm, against].map(|index| arms[index].name.clone());
        let on_both = |tries: &Vec<Tries>| Some(tries[positions[&arm]].share()? - tries[positions[&against]].share()?);
        let differences: Vec<_> = by_problem.values().filter_map(on_both).collect();
        let difference = differences.iter().sum::<f64>() / differences.len().max(1) as f64;
        let interval = intervals::of_difference(&differences);
        let mut paired =
            Difference { arm, against, difference, interval, score_difference: None, score_interval: None };
        scored.fill_difference(&mut paired);
        paired
    };
    pairs.filter(|&(a, b)| arms.len() <= ALL_PAIRS_UP_TO || a == best || b == best).map(difference).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summarise(
        problems: usize,
        seeds: usize,
        solves: impl Fn(&str, usize, usize) -> bool,
    ) -> ([ArmSummary; 2], Difference) {
        let names: Vec<_> = (0..problems).map(|problem| problem.to_string()).collect();
        let mut arms = ["a", "b"].map(|name| ArmSummary { name: name.into(), ..ArmSummary::default() }).to_vec();
        let mut rows = Vec::new();
        for arm in &arms {
            for (problem, seed) in (0..problems * seeds).map(|index| (index / seeds, index % seeds)) {
                let solved = solves(&arm.name, problem, seed);
                let problem = names[problem].clone();
                rows.push(Row { arm: arm.name.clone(), problem, solved, tokens_distinct: 10, ..Row::default() });
            }
        }
        let difference = estimate(&mut arms, &rows).remove(0);
        (arms.try_into().unwrap(), difference)
    }

    #[test]
    fn intervals_match_the_normal_approximation_and_pairing_sharpens_a_difference() {
        // Seeds that agree add no certainty.
        let ([a, b], difference) = summarise(400, 3, |arm, problem, _| problem < if arm == "a" { 200 } else { 220 });
        let near = |interval: [f64; 2], share: f64| {
            let half = 1.96 * (share * (1.0 - share) / 400.0).sqrt();
            (interval[0] - (share - half)).abs() < 0.005 && (interval[1] - (share + half)).abs() < 0.005
        };
        assert!(near(a.interval, 0.5) && near(b.interval, 0.55) && near(difference.interval, 0.05));
        assert!(a.interval[1] > b.interval[0] && difference.interval[0] > 0.0);
        assert_eq!((&*difference.arm, &*difference.against, a.tokens_per_solved), ("b", "a", Some(20.0)));
    }

    #[test]
    fn pass_rates_equal_a_count_over_all_subsets_of_seeds() {
        let ([arm, _], _) = summarise(5, 4, |_, problem, seed| seed < problem);
        for k in 1..=4 {
            let subsets = (0..16u32).filter(|subset| subset.count_ones() == k);
            let passes: Vec<_> =
                subsets.flat_map(|subset| (0..5).map(move |size| (subset & ((1 << size) - 1)).count_ones())).collect();
            let share =
                |least: u32| passes.iter().filter(|&&count| count >= least).count() as f64 / passes.len() as f64;
            assert!((arm.pass_at_k[k as usize - 1] - share(1)).abs() < 1e-12);
            assert!((arm.all_k_pass[k as usize - 1] - share(k)).abs() < 1e-12);
        }
    }
}
