//! Choosing among texts by their whole likelihoods. Token by token, a likely first token could lead to an unlikely
//! choice, or spell one in tokens that the model never writes.

use std::collections::BTreeMap;

use branchwise_lm::{Completion, Continuation, Error, FinishReason, Need, Prompt, Result, Sampling, Tally, Token};
use rand::distr::weighted::WeightedIndex;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Frontend, Reading, values};
use crate::model::Ask;

/// The branches that a greedy choice follows in one step.
const BRANCHES_AT_ONCE: usize = 8;

/// Choices that have the same first tokens.
struct Branch {
    members: Vec<usize>,
    /// The number of those tokens, the prompt's included.
    length: usize,
    logprobs: Vec<f32>,
    /// Their sum, which no member can exceed.
    logprob: f64,
}

/// A choice whose likelihood is known.
struct Scored {
    choice: usize,
    logprobs: Vec<f32>,
    logprob: f64,
}

impl Frontend {
    pub(super) async fn choose(
        &self,
        prompt: &Prompt,
        choices: &[String],
        sampling: &Sampling,
        tally: &Tally,
    ) -> Result<Vec<Completion>> {
        let prompt_tokens = self.tokens_of(prompt)?;
        self.check_sequence(&prompt_tokens, 1)?;
        let texts: Vec<_> = choices.iter().cloned().map(Continuation::Text).collect();
        let mut sequences = self.scored_sequences(prompt, &texts)?;
        for ((tokens, start), text) in sequences.iter_mut().zip(choices).filter(|(sequence, _)| sequence.1 == 0) {
            // The whole prompt merged with it, which leaves nothing to follow.
            *tokens = [prompt_tokens.clone(), self.vocabulary.tokenizer.encode_sequel(text)?].concat();
            *start = prompt_tokens.len();
        }
        sequences.iter().try_for_each(|sequence| self.check_sequence(&sequence.0, 0))?;
        let ranked = self.rank(&sequences, sampling.temperature == 0.0, tally).await?;

        let drawn = draw(&ranked, sampling)?;
        // Each counts as written in full, and may end in a token that nothing has read.
        let longest = drawn.iter().map(|scored| scored.logprobs.len()).max().unwrap_or(0);
        let whole = drawn.iter().map(|scored| &sequences[scored.choice].0[..]);
        let reserved = tally.reserve(Need { recalled_tokens: sampling.n * longest, ..Need::reading(whole) }).await?;
        let complete = |Scored { choice, logprobs, .. }: &Scored| {
            let (tokens, start) = &sequences[*choice];
            let same = tokens.iter().zip(&prompt_tokens).take_while(|(a, b)| a == b).count().max(*start);
            let healed_tokens = prompt_tokens.len() - same;
            let end = tokens.len().min(prompt_tokens.len().saturating_add(sampling.max_tokens));
            let (mut text, mut reason) = (choices[*choice].clone(), FinishReason::Stop);
            if end < tokens.len() {
                let left_out = tokens[end..].iter().map(|&token| self.vocabulary.tokenizer.spelling(token).0.len());
                text = String::from_utf8_lossy(&text.as_bytes()[..text.len().saturating_sub(left_out.sum())]).into();
                reason = FinishReason::Length;
            }
            tally.record(&tokens[..end], end - same, 0);
            let own_logprobs = logprobs[same - start..end - start].to_vec();
            let mut completion = Completion::new(text, reason, tokens[same..end].to_vec(), own_logprobs);
            completion.healed_tokens = healed_tokens;
            completion.cut_at_stop(&sampling.stop);
            completion
        };
        let completions = drawn.into_iter().map(complete).collect();
        reserved.close(&[]).await;
        Ok(completions)
    }

    /// The choices from the likeliest down. With `best_only`, those that cannot be the likeliest may be left out.
    async fn rank(&self, sequences: &[(Vec<Token>, usize)], best_only: bool, tally: &Tally) -> Result<Vec<Scored>> {
        let mut by_start: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        sequences
            .iter()
            .enumerate()
            .for_each(|(choice, sequence)| by_start.entry(sequence.1).or_default().push(choice));
        let root = |(length, members)| Branch { members, length, logprobs: Vec::new(), logprob: 0.0 };
        let (mut open, mut scored): (Vec<_>, Vec<Scored>) = (by_start.into_iter().map(root).collect(), Vec::new());
        while !open.is_empty() {
            open.sort_by(|a, b| a.logprob.total_cmp(&b.logprob));
            let taken = open.split_off(if best_only { open.len().saturating_sub(BRANCHES_AT_ONCE) } else { 0 });
            let forks: Vec<_> = taken.into_iter().map(|branch| Fork::after(branch, sequences)).collect();
            let mut answers = self.read(forks.iter().filter_map(Fork::reading).collect(), tally).await?.into_iter();
            for fork in forks {
                let logprobs =
                    if fork.is_known() { Vec::new() } else { answers.next().map(values).unwrap_or_default() };
                fork.split(&logprobs, &mut open, &mut scored);
            }
            let best = scored.iter().map(|it| it.logprob).fold(f64::NEG_INFINITY, f64::max);
            open.retain(|branch| !best_only || branch.logprob >= best);
        }
        scored.sort_by(|a, b| b.logprob.total_cmp(&a.logprob).then(a.choice.cmp(&b.choice)));
        Ok(scored)
    }
}

/// A branch, followed to where its members part or end.
struct Fork<'a> {
    branch: Branch,
    shared: &'a [Token],
    ending_here: Option<usize>,
    by_next_token: BTreeMap<Token, Vec<usize>>,
}

impl<'a> Fork<'a> {
    fn after(branch: Branch, sequences: &'a [(Vec<Token>, usize)]) -> Self {
        let first = &sequences[branch.members[0]].0;
        let in_common = |&member: &usize| first.iter().zip(&sequences[member].0).take_while(|(a, b)| a == b).count();
        let shared = &first[..branch.members.iter().map(in_common).min().unwrap_or(0)];
        let (mut ending_here, mut by_next_token) = (None, BTreeMap::<_, Vec<_>>::new());
        for &member in &branch.members {
            match sequences[member].0.get(shared.len()) {
                Some(&token) => by_next_token.entry(token).or_default().push(member),
                None => ending_here = ending_here.or(Some(member)),
            }
        }
        Self { branch, shared, ending_here, by_next_token }
    }

    fn is_known(&self) -> bool {
        self.branch.length == self.shared.len() && self.by_next_token.is_empty()
    }

    fn reading(&self) -> Option<Reading> {
        let on_the_way = (self.branch.length..self.shared.len()).map(|at| (at - 1, Ask::Logprob(self.shared[at])));
        let onwards = self.by_next_token.keys().map(|&token| (self.shared.len() - 1, Ask::Logprob(token)));
        (!self.is_known()).then(|| (self.shared.to_vec(), on_the_way.chain(onwards).collect()))
    }

    fn split(self, answers: &[f32], open: &mut Vec<Branch>, scored: &mut Vec<Scored>) {
        let (on_the_way, onwards) = answers.split_at(self.shared.len() - self.branch.length);
        let logprobs = [&self.branch.logprobs, on_the_way].concat();
        let logprob = self.branch.logprob + on_the_way.iter().map(|&it| f64::from(it)).sum::<f64>();
        for (members, &next) in self.by_next_token.into_values().zip(onwards) {
            let logprobs = [&logprobs[..], &[next]].concat();
            open.push(Branch { members, length: self.shared.len() + 1, logprobs, logprob: logprob + f64::from(next) });
        }
        if let Some(choice) = self.ending_here {
            // A choice that starts a longer one counts only where the model does not go on to that.
            let going_on: f64 = onwards.iter().map(|&it| f64::from(it).exp()).sum();
            scored.push(Scored { choice, logprobs, logprob: logprob + (1.0 - going_on).max(1e-9).ln() });
        }
    }
}

/// `n` draws, with the temperature, `top_k` and `top_p` applied to whole choices.
fn draw<'a>(ranked: &'a [Scored], sampling: &Sampling) -> Result<Vec<&'a Scored>> {
    if sampling.temperature == 0.0 {
        return Ok(vec![&ranked[0]; sampling.n]);
    }
    let weight = |it: &Scored| ((it.logprob - ranked[0].logprob) / sampling.temperature).exp();
    let mut weights: Vec<_> = ranked.iter().take(sampling.top_k.unwrap_or(usize::MAX)).map(weight).collect();
    let mut wanted = sampling.top_p * weights.iter().sum::<f64>();
    weights.retain(|weight| {
        let is_needed = wanted > 0.0;
        wanted -= weight;
        is_needed
    });
    let index =
        WeightedIndex::new(weights).map_err(|_| Error::Request("the model allows none of the choices".into()))?;
    let mut rng = ChaCha8Rng::seed_from_u64(sampling.seed.unwrap_or_else(rand::random));
    Ok((0..sampling.n).map(|_| &ranked[rng.sample(&index)]).collect())
}
