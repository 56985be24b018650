//! The election's running result as sampled paths come in one by one, for curves over many subsets of them.

use crate::{Candidate, Ending};

/// The paths that would be handed in, by their positions among the candidates.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Leaders {
    /// Under `majority`.
    pub majority: Option<usize>,
    /// Under `weighted_vote`.
    pub weighted: Option<usize>,
    /// Under `best_reward`.
    pub best: Option<usize>,
}

/// A candidate as the poll counts it.
#[derive(Clone, Copy)]
struct Voter {
    party: usize,
    reward: f64,
    can_win: bool,
    claim: Claim,
}

/// How a party stands, with its best path. The fields decide in turn.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Claim {
    precedence: (Ending, bool),
    weight: f64,
    /// The path's place in the order of all candidates.
    rank: usize,
    position: usize,
}

#[derive(Clone, Copy)]
struct Party {
    count: f64,
    sum: f64,
    log_sum: f64,
    leader: Option<Claim>,
}

impl Party {
    const EMPTY: Self = Self { count: 0.0, sum: 0.0, log_sum: f64::NEG_INFINITY, leader: None };
}

#[derive(Default)]
struct Leading {
    by_count: Option<Claim>,
    by_sum: Option<Claim>,
    by_log_sum: Option<Claim>,
    by_rank: Option<Claim>,
}

/// Gives what [`elect`](crate::elect) would, in constant time for each path. No weight ever falls, so only the party
/// that gains can take the lead.
pub struct Poll {
    voters: Vec<Voter>,
    parties: Vec<Party>,
    touched: Vec<usize>,
    leading: Leading,
    returns_are_logs: bool,
}

impl Poll {
    /// One in which none of these has voted yet.
    pub fn new(candidates: &[Candidate]) -> Self {
        let mut order: Vec<_> = (0..candidates.len()).collect();
        order.sort_by(|&first, &second| candidates[first].compare(&candidates[second]));
        let mut ranks = vec![0; order.len()];
        for (rank, position) in order.into_iter().enumerate() {
            ranks[position] = rank;
        }
        let answers = candidates.iter().filter_map(|candidate| candidate.party).max().map_or(0, |last| last + 1);
        let voter = |(position, candidate): (usize, &Candidate)| Voter {
            party: candidate.party.unwrap_or(answers + position),
            reward: candidate.reward,
            can_win: candidate.can_win(),
            claim: Claim { precedence: candidate.precedence(), weight: 0.0, rank: ranks[position], position },
        };
        Self {
            voters: candidates.iter().enumerate().map(voter).collect(),
            parties: vec![Party::EMPTY; answers + candidates.len()],
            touched: Vec::new(),
            leading: Leading::default(),
            returns_are_logs: false,
        }
    }

    /// Takes all votes back.
    pub fn clear(&mut self) {
        for party in self.touched.drain(..) {
            self.parties[party] = Party::EMPTY;
        }
        self.leading = Leading::default();
        self.returns_are_logs = false;
    }

    /// Counts one more path that ended as the candidate at this position.
    pub fn add(&mut self, position: usize) {
        let voter = self.voters[position];
        self.touched.push(voter.party);
        self.returns_are_logs |= voter.reward < 0.0;
        let party = &mut self.parties[voter.party];
        party.count += 1.0;
        party.sum += voter.reward;
        party.log_sum = log_add(party.log_sum, voter.reward);
        if voter.can_win {
            keep_higher_rank(&mut party.leader, voter.claim);
            keep_higher_rank(&mut self.leading.by_rank, voter.claim);
        }
        if let Some(leader) = party.leader {
            keep_stronger(&mut self.leading.by_count, Claim { weight: party.count, ..leader });
            keep_stronger(&mut self.leading.by_sum, Claim { weight: party.sum, ..leader });
            keep_stronger(&mut self.leading.by_log_sum, Claim { weight: party.log_sum, ..leader });
        }
    }

    /// Who leads now.
    pub fn leaders(&self) -> Leaders {
        let position = |claim: Option<Claim>| claim.map(|claim| claim.position);
        let weighted = if self.returns_are_logs { self.leading.by_log_sum } else { self.leading.by_sum };
        Leaders {
            majority: position(self.leading.by_count),
            weighted: position(weighted),
            best: position(self.leading.by_rank),
        }
    }
}

fn keep_higher_rank(held: &mut Option<Claim>, new: Claim) {
    if held.is_none_or(|held| new.rank > held.rank) {
        *held = Some(new);
    }
}

fn keep_stronger(held: &mut Option<Claim>, new: Claim) {
    if Some(new) > *held {
        *held = Some(new);
    }
}

fn log_add(first: f64, second: f64) -> f64 {
    let larger = first.max(second);
    if larger == f64::NEG_INFINITY { larger } else { larger + (-(first - second).abs()).exp().ln_1p() }
}
