//! What k of a search's n sampled paths would have given, for every k: the mean over subsets of that size.

use std::iter::{repeat, repeat_n};

use branchwise_search::{Ending, NodeId, Poll, Select, Settings, Status};
use branchwise_task::{CandidateRecord, TreeRecord, main_score};
use itertools::Itertools;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use crate::intervals::all_within;

/// A size's subsets are all counted if they have no more members than this together, as all do up to 16 paths.
const MOST_COUNTED: f64 = 110_000.0;
/// Otherwise this many are drawn.
const DRAWS: usize = 512;

/// Four curves, each a list from k = 1.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Curves<T> {
    /// Some path is right.
    pub pass: Vec<T>,
    /// The most frequent answer is right.
    pub majority: Vec<T>,
    /// The answer with the most return is right.
    pub weighted: Vec<T>,
    /// The path with the best return is right.
    pub best: Vec<T>,
}

/// What each way of choosing is worth.
#[derive(Clone, Copy, Default)]
struct Shares {
    majority: f64,
    weighted: f64,
    best: f64,
}

/// A search's sampled paths, and the election among some of them.
struct Pool {
    /// What each candidate is worth.
    worth: Vec<f64>,
    /// What it is worth to have no finished path.
    least: f64,
    /// Each path's candidate, if it finished.
    paths: Vec<Option<usize>>,
    poll: Poll,
}

/// The curves of `paths` sampled paths. Those that are not among the candidates never finished.
pub(crate) fn of_pool(candidates: &[CandidateRecord], paths: usize) -> Curves<f64> {
    let mut pool = Pool::new(candidates, paths, |candidate| candidate.right.into());
    let right = pool.paths.iter().flatten().filter(|&&at| candidates[at].right).count();
    let pass: Vec<_> = (1..=paths).map(|k| 1.0 - all_within(paths - right, paths, k)).collect();
    if right == 0 || right == paths {
        return Curves { majority: pass.clone(), weighted: pass.clone(), best: pass.clone(), pass };
    }
    let shares = pool.shares();
    Curves {
        pass,
        majority: shares.iter().map(|share| share.majority).collect(),
        weighted: shares.iter().map(|share| share.weighted).collect(),
        best: shares.iter().map(|share| share.best).collect(),
    }
}

/// The expected score of the path that these settings hand in, from k = 1. It is empty for a task without scores.
pub(crate) fn scores_of_pool(tree: &TreeRecord, paths: usize, settings: &Settings) -> Vec<f64> {
    let candidates = &tree.candidates;
    if paths == 0 || candidates.iter().all(|candidate| candidate.scores.is_empty()) {
        return Vec::new();
    }
    let is_finished = |end: &NodeId| matches!(tree.nodes[*end].status, Status::Goal | Status::Terminal);
    let all_finished = candidates.iter().all(|candidate| candidate.path.last().is_some_and(is_finished));
    let select = if all_finished { settings.selection() } else { settings.select.unwrap_or(Select::BestReward) };
    let chosen = |share: Shares| match select {
        Select::Majority => share.majority,
        Select::WeightedVote => share.weighted,
        _ => share.best,
    };
    let mut pool = Pool::new(candidates, paths, |candidate| main_score(&candidate.scores, candidate.right));
    pool.shares().into_iter().map(chosen).collect()
}

impl Pool {
    fn new(candidates: &[CandidateRecord], paths: usize, worth: impl Fn(&CandidateRecord) -> f64) -> Self {
        let voters =
            candidates.iter().enumerate().flat_map(|(at, candidate)| repeat_n(Some(at), candidate.votes as usize));
        Self {
            worth: candidates.iter().map(&worth).collect(),
            least: candidates.iter().map(&worth).fold(0.0, f64::min),
            paths: voters.chain(repeat(None)).take(paths).collect(),
            poll: Poll::new(&Vec::from_iter(candidates.iter().map(|stored| stored.ungraded(Ending::Finished)))),
        }
    }

    /// For each k from 1.
    fn shares(&mut self) -> Vec<Shares> {
        let paths = self.paths.len();
        let mut shares = self.drawn();
        let mut subsets = 1.0;
        shares[paths - 1] = self.counted(paths);
        for k in 1..=paths / 2 {
            subsets = subsets * (paths - k + 1) as f64 / k as f64;
            for size in [k, paths - k].into_iter().filter(|&size| subsets * size as f64 <= MOST_COUNTED) {
                shares[size - 1] = self.counted(size);
            }
        }
        shares
    }

    /// Adds what the leaders are worth.
    fn add_leaders(&self, sums: &mut Shares) {
        let worth = |leader: Option<usize>| leader.map_or(self.least, |at| self.worth[at]);
        let leaders = self.poll.leaders();
        sums.majority += worth(leaders.majority);
        sums.weighted += worth(leaders.weighted);
        sums.best += worth(leaders.best);
    }

    /// The first k of a shuffled pool are a random subset, so one pass gives a draw for every k.
    fn drawn(&mut self) -> Vec<Shares> {
        let mut order = self.paths.clone();
        let mut sums = vec![Shares::default(); order.len()];
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        for _ in 0..DRAWS {
            order.shuffle(&mut rng);
            self.poll.clear();
            for (path, sum) in order.iter().zip(&mut sums) {
                if let Some(at) = *path {
                    self.poll.add(at);
                }
                self.add_leaders(sum);
            }
        }
        sums.into_iter().map(|sum| sum.over(DRAWS)).collect()
    }

    fn counted(&mut self, size: usize) -> Shares {
        let mut sums = Shares::default();
        let mut subsets = 0;
        for subset in self.paths.clone().into_iter().combinations(size) {
            self.poll.clear();
            subset.into_iter().flatten().for_each(|at| self.poll.add(at));
            self.add_leaders(&mut sums);
            subsets += 1;
        }
        sums.over(subsets)
    }
}

impl Shares {
    fn over(self, count: usize) -> Self {
        let count = count as f64;
        Self { majority: self.majority / count, weighted: self.weighted / count, best: self.best / count }
    }
}

#[cfg(test)]
mod tests {
    use branchwise_search::{Candidate, Standing, elect};
    use proptest::prelude::*;

    use super::*;

    /// Answer 0 is the right one. A path may have no answer, or not have finished. Some are goals.
    fn pool(paths: &[(u8, f64)]) -> Vec<Option<CandidateRecord>> {
        let path = |(node, &(kind, reward)): (usize, &(u8, f64))| {
            let party = (kind < 3).then_some(usize::from(kind));
            let answer = party.map(|party| party.to_string());
            let standing = Standing::new(if node % 5 == 3 { Ending::Goal } else { Ending::Finished });
            let candidate = Candidate { path: vec![node], reward, standing, answer, votes: 1, weight: None, party };
            (kind < 4).then(|| CandidateRecord::new(candidate, (kind == 0).into()))
        };
        paths.iter().enumerate().map(path).collect()
    }

    /// Has the search's own vote decide every subset.
    fn brute_force(pool: &[Option<CandidateRecord>], k: usize) -> [f64; 4] {
        let mut sums = [0.0; 4];
        let mut count = 0.0;
        for subset in (0..1u32 << pool.len()).filter(|subset| subset.count_ones() as usize == k) {
            let members =
                pool.iter().enumerate().filter(|(at, _)| subset >> at & 1 == 1).filter_map(|(_, path)| path.as_ref());
            let members: Vec<_> = members.map(|stored| stored.ungraded(Ending::Finished)).collect();
            let [majority, weighted, best] = [Select::Majority, Select::WeightedVote, Select::BestReward]
                .map(|select| elect(select, &members, |_| 0.0));
            let chosen = [members.iter().find(|member| member.party == Some(0)), majority, weighted, best];
            sums.iter_mut()
                .zip(chosen)
                .for_each(|(sum, path)| *sum += f64::from(path.is_some_and(|path| path.party == Some(0))));
            count += 1.0;
        }
        sums.map(|sum| sum / count)
    }

    fn largest_error(paths: &[(u8, f64)], sizes: impl Iterator<Item = usize>) -> f64 {
        let pool = pool(paths);
        let Curves { pass, majority, weighted, best } =
            of_pool(&Vec::from_iter(pool.iter().flatten().cloned()), pool.len());
        let errors = |k: usize| {
            let got = [&pass, &majority, &weighted, &best].map(|curve| curve[k - 1]);
            got.into_iter().zip(brute_force(&pool, k)).map(|(got, wanted)| (got - wanted).abs())
        };
        sizes.flat_map(errors).fold(0.0, f64::max)
    }

    proptest! {
        #[test]
        fn small_pools_equal_brute_force(paths in proptest::collection::vec((0..5u8, -0.5..2.0), 1..9)) {
            prop_assert!(largest_error(&paths, 1..=paths.len()) < 1e-9);
        }
    }

    #[test]
    fn draws_are_near_brute_force() {
        let paths: Vec<_> = (0..19).map(|at| ([0, 1, 0, 2, 1, 4, 3][at % 7], (at as f64).sin().abs())).collect();
        assert!((1e-9..0.07).contains(&largest_error(&paths, [7, 12].into_iter())));
    }
}
