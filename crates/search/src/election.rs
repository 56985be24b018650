//! Choosing the one answer among finished paths. It needs no tree, so a stored search can be decided again.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use crate::{Ending, NodeId, Select, Standing};

/// A path that could be the answer.
#[derive(Debug, Clone, PartialEq)]
pub struct Candidate {
    /// A node for each of its actions.
    pub path: Vec<NodeId>,
    /// Its return.
    pub reward: f64,
    /// How it ends.
    pub standing: Standing,
    /// What [`Problem::answer`](crate::Problem::answer) said of it, if it is finished.
    pub answer: Option<String>,
    /// The sampled paths that ended here. Other algorithms give each candidate one vote.
    pub votes: u32,
    /// Its weight in a weighted vote, if the algorithm gives weights of its own.
    pub weight: Option<f64>,
    /// A number that those with equal answers share. It is set if there was a vote, or if interim answers are kept.
    pub party: Option<usize>,
}

impl Candidate {
    /// Greater is the better answer. Of two equal ones, that is the one that was found first.
    pub(crate) fn compare(&self, other: &Self) -> Ordering {
        let rank = |path: &Self| path.standing.rank(path.answer.is_some(), path.reward);
        let age = match self.standing.merit {
            Some(_) => other.path.last().cmp(&self.path.last()),
            None => other.path.cmp(&self.path),
        };
        rank(self).compare(&rank(other)).then(age)
    }

    /// A problem that rates its states may end a path in one that is no answer, such as a lost game.
    pub(crate) fn can_win(&self) -> bool {
        self.standing.merit.is_none() || self.standing.ending >= Ending::Finished
    }

    /// What counts before the votes of the party that this path leads: a goal, and then having an answer at all.
    pub(crate) fn precedence(&self) -> (Ending, bool) {
        (self.standing.ending, self.party.is_some())
    }
}

/// The path to hand in. In a vote, it is the best path to the answer with the most weight, and a path with no answer
/// votes for itself. `most_visits` needs the tree, and gives none.
pub fn elect(select: Select, candidates: &[Candidate], step_reward: impl Fn(NodeId) -> f64) -> Option<&Candidate> {
    let top = candidates.iter().map(|candidate| candidate.reward).fold(f64::MIN, f64::max);
    let returns_are_logs = candidates.iter().any(|candidate| candidate.reward < 0.0);
    let steps_are_logs = candidates.iter().flat_map(|candidate| &candidate.path).any(|&id| step_reward(id) < 0.0);
    let by_return = |candidate: &Candidate| {
        let each = if returns_are_logs { (candidate.reward - top).exp() } else { candidate.reward };
        candidate.weight.unwrap_or(f64::from(candidate.votes) * each)
    };
    let by_step = |&id: &NodeId| if steps_are_logs { step_reward(id).exp() } else { step_reward(id) };
    let weight = |party: &[&Candidate]| -> f64 {
        match select {
            Select::WeightedVote => party.iter().copied().map(by_return).sum(),
            Select::RapVote => {
                BTreeSet::from_iter(party.iter().flat_map(|member| &member.path)).into_iter().map(by_step).sum()
            }
            _ => party.iter().map(|member| f64::from(member.votes)).sum(),
        }
    };
    match select {
        Select::MostVisits => None,
        Select::BestReward => best(candidates),
        Select::Majority | Select::WeightedVote | Select::RapVote => {
            let parties = parties(candidates);
            let led = parties.iter().filter_map(|party| Some((best(party.iter().copied())?, weight(party))));
            let winner = led.max_by(|(first, first_weight), (second, second_weight)| {
                (first.precedence().cmp(&second.precedence()))
                    .then(first_weight.total_cmp(second_weight))
                    .then_with(|| first.compare(second))
            });
            winner.map(|(leader, _)| leader)
        }
    }
}

fn best<'a>(candidates: impl IntoIterator<Item = &'a Candidate>) -> Option<&'a Candidate> {
    candidates.into_iter().filter(|candidate| candidate.can_win()).max_by(|first, second| first.compare(second))
}

/// Those with equal answers together, and each of the others alone.
pub(crate) fn parties(candidates: &[Candidate]) -> Vec<Vec<&Candidate>> {
    let mut by_answer: BTreeMap<usize, Vec<&Candidate>> = BTreeMap::new();
    let mut alone = Vec::new();
    for candidate in candidates {
        match candidate.party {
            Some(party) => by_answer.entry(party).or_default().push(candidate),
            None => alone.push(vec![candidate]),
        }
    }
    by_answer.into_values().chain(alone).collect()
}

/// Gives the candidates that have answers their [parties](Candidate::party). `same` is asked of different texts only.
pub async fn form_parties<E, F: Future<Output = Result<bool, E>>>(
    candidates: &mut [Candidate],
    same: impl Fn(String, String) -> F,
) -> Result<(), E> {
    let texts: BTreeSet<String> = candidates.iter().filter_map(|candidate| candidate.answer.clone()).collect();
    let mut founders = Vec::<String>::new();
    let mut party_of = BTreeMap::new();
    for text in texts {
        let mut party = 0;
        while party < founders.len() && !same(founders[party].clone(), text.clone()).await? {
            party += 1;
        }
        if party == founders.len() {
            founders.push(text.clone());
        }
        party_of.insert(text, party);
    }
    for candidate in candidates {
        candidate.party = candidate.answer.as_ref().map(|answer| party_of[answer]);
    }
    Ok(())
}
