//! Counting what requests cost.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::prefixes::{PrefixTree, Spot};
use crate::{Cost, ModelInfo, Token, Transcript};

/// A meter with children forgets what it has seen once that is this many tokens, so that a long run does not grow.
const REMEMBERED_TOKENS: usize = 1 << 21;

/// What a set of requests cost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// The length of every sequence, prompt and reply, summed.
    pub tokens_requested: u64,
    /// The nodes in the prefix tree of those sequences. It does not depend on any cache.
    pub tokens_distinct: u64,
    /// The tokens in completions.
    pub tokens_generated: u64,
    /// The tokens that these requests were the first to need. It depends on what else was cached.
    pub tokens_computed: u64,
}

counters!(Usage: tokens_requested, tokens_distinct, tokens_generated, tokens_computed);

/// What one model's share of them cost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelUsage {
    /// See [`Usage::tokens_distinct`].
    pub tokens_distinct: u64,
    /// See [`Usage::tokens_generated`].
    pub tokens_generated: u64,
    /// The floating-point operations of computing each distinct token once, if the model's shape is known.
    pub flops: Option<f64>,
}

/// Counts the requests of one search, or of a whole run. Clones count together.
#[derive(Debug, Clone, Default)]
pub struct Meter(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    counts: Mutex<Counts>,
    parent: Option<Meter>,
}

#[derive(Debug, Default)]
struct Counts {
    usage: Usage,
    seen_by_model: FxHashMap<u64, PrefixTree>,
    by_model: FxHashMap<u64, Cost>,
    /// Every sequence, if [`Meter::noting_paths`] has asked for that.
    noted: Option<Vec<Noted>>,
    remembered: usize,
    first_miss: Option<usize>,
    transcript: Option<Transcript>,
}

/// A sequence, with the first of a search's sampled paths that needs it.
#[derive(Debug, Clone, Copy)]
struct Noted {
    path: usize,
    model: Rates,
    end: Option<Spot>,
    length: usize,
}

/// A model, and what its tokens take.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Rates {
    pub(crate) id: u64,
    pub(crate) flops_per_token: u64,
    flops_per_key: u64,
}

impl Rates {
    pub(crate) fn new(id: u64, info: &ModelInfo) -> Self {
        Self { id, flops_per_token: info.flops_per_token, flops_per_key: info.flops_per_key }
    }

    /// That of computing the tokens at these positions, each of which attends to itself and to all before it.
    pub(crate) fn cost_of(self, positions: Range<usize>) -> Cost {
        let count = positions.len() as f64;
        let keys = count * (positions.start as f64 + 1.0 + positions.end as f64) / 2.0;
        let flops = count * self.flops_per_token as f64 + keys * self.flops_per_key as f64;
        Cost { tokens: positions.len() as u64, generated_tokens: 0, flops }
    }
}

/// A sequence that a back end has answered.
pub(crate) struct Answered<'a> {
    pub(crate) tokens: &'a [Token],
    pub(crate) generated: usize,
    pub(crate) computed: usize,
    /// How many of the model's own tokens each one of the prompt stands for.
    pub(crate) prompt_scale: f64,
    pub(crate) path: usize,
}

impl Answered<'_> {
    /// The model's own tokens in so many at the end.
    fn real_length_of_last(&self, count: usize) -> u64 {
        let of_prompt = count.saturating_sub(self.generated);
        (of_prompt as f64 * self.prompt_scale).round() as u64 + (count - of_prompt) as u64
    }
}

impl Meter {
    /// A new meter whose requests also count on this one. Beyond two million distinct tokens, this one may count
    /// a token again that it has seen long before.
    pub fn child(&self) -> Self {
        Self(Arc::new(Shared { counts: Mutex::default(), parent: Some(self.clone()) }))
    }

    /// The totals so far.
    pub fn usage(&self) -> Usage {
        self.counts().usage
    }

    /// The earliest position at which a local engine lacked a token of these requests in its cache.
    pub fn first_cache_miss(&self) -> Option<usize> {
        self.counts().first_miss
    }

    /// Starts to keep the prompts and replies of requests that have an [`Origin`](crate::Origin).
    #[must_use]
    pub fn transcribing(self) -> Self {
        self.counts().transcript.get_or_insert_default();
        self
    }

    /// Ends the transcript, and hands it over.
    pub fn take_transcript(&self) -> Transcript {
        self.counts().transcript.take().unwrap_or_default()
    }

    /// Starts to note for which [path](crate::Origin::on_path) each request is made.
    #[must_use]
    pub fn noting_paths(self) -> Self {
        self.counts().noted.get_or_insert_default();
        self
    }

    /// For each k from 1 to `paths`, the distinct tokens and their operations, had only the first k paths been sampled.
    pub fn cost_by_paths(&self, paths: usize) -> Option<Vec<Cost>> {
        let counts = self.counts();
        let mut noted = counts.noted.clone()?;
        noted.sort_by_key(|sequence| sequence.path);
        let mut marked: FxHashMap<u64, _> = FxHashMap::default();
        let mut added = vec![Cost::default(); paths];
        for Noted { path, model, end, length } in noted {
            let new = counts.seen_by_model[&model.id].mark(end, marked.entry(model.id).or_default());
            let own = added.get_mut(path)?;
            *own = *own + model.cost_of(length - new..length);
        }
        // This is 1, unless a server has counted a prompt in other tokens than ours.
        let scale =
            counts.usage.tokens_distinct as f64 / added.iter().map(|cost| cost.tokens).sum::<u64>().max(1) as f64;
        let mut sum = Cost::default();
        let so_far = |more: Cost| {
            sum = sum + more;
            Cost { tokens: (sum.tokens as f64 * scale).round() as u64, ..sum }
        };
        Some(added.into_iter().map(so_far).collect())
    }

    pub(crate) fn usage_of(&self, model: Rates) -> Option<ModelUsage> {
        let cost = *self.counts().by_model.get(&model.id)?;
        let flops = (model.flops_per_token > 0).then_some(cost.flops);
        Some(ModelUsage { tokens_distinct: cost.tokens, tokens_generated: cost.generated_tokens, flops })
    }

    /// How many of a sequence's first tokens it has counted already.
    pub(crate) fn known_of(&self, model: u64, tokens: &[Token]) -> usize {
        self.counts().seen_by_model.get(&model).map_or(0, |seen| tokens.len() - seen.find(tokens).1.len())
    }

    pub(crate) fn note_cache_miss(&self, position: usize) {
        let mut counts = self.counts();
        counts.first_miss = Some(counts.first_miss.map_or(position, |earlier| earlier.min(position)));
        self.0.parent.as_ref().inspect(|parent| parent.note_cache_miss(position));
    }

    /// Counts a sequence, and gives what it has added on this meter.
    pub(crate) fn count(&self, model: Rates, sequence: &Answered<'_>) -> Cost {
        if let Some(parent) = &self.0.parent {
            parent.forget_if_large();
            parent.count(model, sequence);
        }
        let mut counts = self.counts();
        let length = sequence.tokens.len();
        let (end, new) = counts.seen_by_model.entry(model.id).or_default().insert(sequence.tokens);
        counts.remembered += new;
        if let Some(noted) = &mut counts.noted {
            noted.push(Noted { path: sequence.path, model, end, length });
        }
        let cost = Cost {
            tokens: sequence.real_length_of_last(new),
            generated_tokens: sequence.generated as u64,
            ..model.cost_of(length - new..length)
        };
        let own = counts.by_model.entry(model.id).or_default();
        *own = *own + cost;
        counts.usage += Usage {
            tokens_requested: sequence.real_length_of_last(length),
            tokens_distinct: cost.tokens,
            tokens_generated: cost.generated_tokens,
            tokens_computed: sequence.computed as u64,
        };
        cost
    }

    fn forget_if_large(&self) {
        let mut counts = self.counts();
        if counts.remembered > REMEMBERED_TOKENS {
            counts.seen_by_model.clear();
            counts.remembered = 0;
            counts.noted = None;
        }
    }

    pub(crate) fn is_transcribing(&self) -> bool {
        self.counts().transcript.is_some()
    }

    pub(crate) fn transcribe(&self, add: impl FnOnce(&mut Transcript)) {
        self.counts().transcript.as_mut().map(add);
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.counts.lock()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn count(meter: &Meter, id: u64, tokens: &[Token], path: usize) {
        let sequence = Answered { tokens, generated: 0, computed: 0, prompt_scale: 1.0, path };
        meter.count(Rates { id, flops_per_token: 100, flops_per_key: 3 }, &sequence);
    }

    proptest! {
        #[test]
        fn some_paths_cost_what_they_would_alone(requests in vec((0..2u64, 0..5usize, vec(0..3u32, 0..9)), 0..40)) {
            let all = Meter::default().noting_paths();
            for (model, path, tokens) in &requests {
                count(&all, *model, tokens, *path);
            }
            for (last, cost) in all.cost_by_paths(5).unwrap().into_iter().enumerate() {
                let alone = Meter::default();
                for (model, path, tokens) in requests.iter().filter(|request| request.1 <= last) {
                    count(&alone, *model, tokens, *path);
                }
                prop_assert_eq!(cost, alone.counts().by_model.values().fold(Cost::default(), |sum, &own| sum + own));
            }
        }


        #[test]
        fn distinct_tokens_are_the_distinct_prefixes(requests in vec((0..2u64, 0..2usize, vec(0..3u32, 0..9)), 0..40)) {
            let run = Meter::default();
            let searches = [run.child(), run.child()];
            let mut prefixes = HashSet::new();
            for (model, search, tokens) in &requests {
                count(&searches[*search], *model, tokens, 0);
                prefixes.extend((1..=tokens.len()).map(|end| (*search, model, &tokens[..end])));
            }
            for (index, search) in searches.iter().enumerate() {
                let own = prefixes.iter().filter(|prefix| prefix.0 == index).count();
                prop_assert_eq!(search.usage().tokens_distinct, own as u64);
            }
            let all: HashSet<_> = prefixes.iter().map(|prefix| (prefix.1, prefix.2)).collect();
            prop_assert_eq!(run.usage().tokens_distinct, all.len() as u64);
        }
    }
}
