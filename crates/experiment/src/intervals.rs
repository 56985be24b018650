//! 95% intervals that hold with few problems, and at 0% and 100%. A problem counts as the share of its seeds that
//! solved it.

use statrs::distribution::{Beta, ContinuousCDF, StudentsT};

use statrs::statistics::Statistics;

const TAIL: f64 = 0.025;

/// Clopper and Pearson's interval for an accuracy. Where seeds disagree, problems vary less than coins would, and
/// count as more of them (Korn and Graubard 1998). That variance is taken with one more problem at 0 and one at 1,
/// since a small sample may have missed the extremes.
pub(crate) fn of_accuracy(accuracy: f64, shares: &[f64]) -> [f64; 2] {
    let (mean, variance) = mean_and_variance(shares, [0.0, 1.0]);
    let trials = shares.len() as f64 * mean * (1.0 - mean) / variance;
    let solved = accuracy * trials;
    let unsolved = (1.0 - accuracy) * trials;
    let quantile = |a: f64, b: f64, share: f64| Beta::new(a, b).ok().map(|beta| beta.inverse_cdf(share));
    let low = quantile(solved, unsolved + 1.0, TAIL).unwrap_or(0.0);
    let high = quantile(solved + 1.0, unsolved, 1.0 - TAIL).unwrap_or(1.0);
    [low.min(accuracy), high.max(accuracy)]
}

/// Student's interval for the mean of paired differences, with one more problem won by each side (Bonett and Price 2012).
pub(crate) fn of_difference(differences: &[f64]) -> [f64; 2] {
    let (mean, variance) = mean_and_variance(differences, [-1.0, 1.0]);
    let freedom = differences.len() as f64 + 1.0;
    let half_width = student_quantile(freedom) * (variance / freedom).sqrt();
    [(mean - half_width).max(-1.0), (mean + half_width).min(1.0)]
}

/// Student's interval for the mean of any numbers. One number gives none.
pub(crate) fn of_mean(values: &[f64]) -> Option<[f64; 2]> {
    let half_width = student_quantile(values.len() as f64 - 1.0) * values.std_dev() / (values.len() as f64).sqrt();
    half_width.is_finite().then(|| [values.mean() - half_width, values.mean() + half_width])
}

fn student_quantile(freedom: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |t| t.inverse_cdf(1.0 - TAIL))
}

fn mean_and_variance(values: &[f64], added: [f64; 2]) -> (f64, f64) {
    let all = values.iter().chain(&added);
    let count = values.len() as f64 + 2.0;
    let mean = all.clone().sum::<f64>() / count;
    (mean, all.map(|value| (value - mean).powi(2)).sum::<f64>() / count)
}

/// The chance that `k` of `seeds` runs, drawn without replacement, are all among a given `count` (Chen et al. 2021).
pub(crate) fn all_within(count: usize, seeds: usize, k: usize) -> f64 {
    (0..k).map(|drawn| count.saturating_sub(drawn) as f64 / (seeds - drawn) as f64).product()
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    const RUNS: usize = 1000;

    /// Kinds of problem, equally frequent, each with two arms' chances of solving it.
    const WORLDS: [&[[f64; 2]]; 7] = [
        &[[0.9, 0.9]],
        &[[0.02, 0.1]],
        &[[0.5, 0.6]],
        &[[1.0, 0.97]],
        &[[0.0, 0.0], [1.0, 1.0], [0.0, 1.0], [1.0, 1.0]],
        &[[0.05, 0.1], [0.95, 0.7], [0.5, 0.5]],
        &[[0.8, 0.8], [0.8, 0.8], [0.8, 0.8], [0.8, 0.8], [0.8, 0.8], [0.8, 0.8], [0.8, 0.8], [0.0, 1.0]],
    ];

    #[test]
    fn simulated_runs_are_covered_95_times_in_100() {
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
        for (world, (problems, seeds)) in
            WORLDS.iter().flat_map(|world| [(3, 1), (10, 1), (40, 1), (10, 5), (40, 10)].map(|n| (world, n)))
        {
            let truth = [0, 1].map(|arm| mean(&world.iter().map(|chances| chances[arm]).collect::<Vec<_>>()));
            let mut accuracies_held = 0;
            let mut differences_held = 0;
            for _ in 0..RUNS {
                let mut shares = Vec::new();
                let mut differences = Vec::new();
                for _ in 0..problems {
                    let chances = world[rng.random_range(0..world.len())];
                    let [a, b] = chances
                        .map(|chance| (0..seeds).filter(|_| rng.random_bool(chance)).count() as f64 / seeds as f64);
                    shares.push(a);
                    differences.push(b - a);
                }
                let holds = |[low, high]: [f64; 2], truth: f64| usize::from(low <= truth && truth <= high);
                accuracies_held += holds(of_accuracy(mean(&shares), &shares), truth[0]);
                differences_held += holds(of_difference(&differences), truth[1] - truth[0]);
            }
            // Two standard errors of the simulation below 95%.
            let held = [accuracies_held, differences_held];
            assert!(held.iter().all(|&count| count >= 936), "{held:?} in {world:?}, {problems} by {seeds}");
        }
    }

    #[test]
    fn one_seed_gives_the_exact_interval_and_agrees_with_the_sign_test() {
        let [low, high] = of_accuracy(0.0, &[0.0; 40]);
        assert!(low == 0.0 && (high - (1.0 - TAIL.powf(1.0 / 40.0))).abs() < 1e-4);
        let is_significant = |wins: usize| of_difference(&[vec![1.0; wins], vec![0.0; 40 - wins]].concat())[0] > 0.0;
        assert_eq!([4, 5, 6].map(is_significant), [false, false, true]);
    }
}
