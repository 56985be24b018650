//! A back end's side of meters and budgets.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::meter::{Answered, Rates};
use crate::path::current_path;
use crate::{Allowance, Cost, Error, Meter, Reservation, Result, Token};

/// Where a back end asks for room before a request, and reports the sequences that it answered.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    pub(crate) model: Rates,
    pub(crate) meter: Option<Meter>,
    pub(crate) allowance: Option<Allowance>,
    /// For a request that is transcribed, the tokens of its sequences.
    pub(crate) sequences: Option<Arc<Mutex<Vec<Vec<Token>>>>>,
    /// See [`Model::for_client`](crate::Model::for_client).
    pub client: Option<u64>,
}

/// The most that a request may cost.
#[derive(Debug, Clone, Default)]
pub struct Need<'a> {
    /// The sequences that it reads, or goes on from.
    pub sequences: Vec<&'a [Token]>,
    /// Further tokens that it may read behind the longest of them.
    pub unknown_tokens: usize,
    /// The tokens of those sequences that count as generated, as a choice among texts does.
    pub recalled_tokens: usize,
    /// How many replies it writes.
    pub replies: usize,
    /// The most tokens in each.
    pub max_tokens: usize,
    /// The prompt's last tokens that each reply may write again, beside those.
    pub healed_tokens: usize,
}

impl<'a> Need<'a> {
    /// To read these sequences.
    pub fn reading(sequences: impl IntoIterator<Item = &'a [Token]>) -> Self {
        Self { sequences: Vec::from_iter(sequences), ..Self::default() }
    }

    /// To write replies to a prompt.
    pub fn writing(prompt: &'a [Token], replies: usize, max_tokens: usize) -> Self {
        Self { replies, max_tokens, ..Self::reading([prompt]) }
    }
}

impl Tally {
    /// Whether [`reserve`](Self::reserve) has anything to do.
    pub fn is_limited(&self) -> bool {
        self.allowance.as_ref().is_some_and(|allowance| allowance.is_limited_in(|limit| limit != Cost::ENDLESS))
    }

    /// Waits until the budget has room for a request, perhaps with shorter replies. Fails if it never will.
    pub async fn reserve(&self, need: Need<'_>) -> Result<Reservation> {
        let (Some(allowance), Some(meter), true) = (&self.allowance, &self.meter, self.is_limited()) else {
            return Ok(Reservation::unlimited(need.max_tokens));
        };
        if self.model.flops_per_token == 0 && allowance.is_limited_in(|limit| limit.flops.is_finite()) {
            return Err(Error::Request("a budget of `flops` needs models whose shape is known".into()));
        }
        let mut sorted = need.sequences.clone();
        sorted.sort_unstable();
        let longest = sorted.iter().map(|tokens| tokens.len()).max().unwrap_or(0);
        let cost = |max_tokens: usize| {
            let mut cost = self.model.cost_of(longest..longest + need.unknown_tokens);
            let mut before: &[Token] = &[];
            for &tokens in &sorted {
                let shared = tokens.iter().zip(before).take_while(|(a, b)| a == b).count();
                cost = cost + self.model.cost_of(meter.known_of(self.model.id, tokens).max(shared)..tokens.len());
                before = tokens;
            }
            let end = longest.saturating_add(max_tokens).saturating_add(need.healed_tokens);
            let reply = self.model.cost_of(longest..end);
            let tokens = reply.tokens.saturating_mul(need.replies as u64);
            let generated_tokens = tokens.saturating_add(need.recalled_tokens as u64);
            cost + Cost { tokens, generated_tokens, flops: reply.flops * need.replies as f64 }
        };
        allowance.reserve(need.max_tokens, cost).await
    }

    /// Notes the position from which a sequence had to be computed.
    pub fn record_cache_miss(&self, position: usize) {
        self.meter.as_ref().inspect(|meter| meter.note_cache_miss(position));
    }

    /// Counts one sequence: all its tokens, how many were generated, and how many were computed for it.
    pub fn record(&self, tokens: &[Token], generated: usize, computed: usize) {
        self.count(Answered { tokens, generated, computed, prompt_scale: 1.0, path: current_path() });
    }

    /// Counts a sequence of made-up tokens, which show what it shares with others. Its prompt had `prompt_tokens`.
    pub fn record_estimate(&self, tokens: &[Token], generated: usize, prompt_tokens: usize) {
        let prompt_scale = prompt_tokens as f64 / (tokens.len() - generated).max(1) as f64;
        self.count(Answered { tokens, generated, computed: 0, prompt_scale, path: current_path() });
    }

    fn count(&self, sequence: Answered<'_>) {
        if let Some(sequences) = &self.sequences {
            sequences.lock().push(sequence.tokens.into());
        }
        let Some(meter) = &self.meter else { return };
        let cost = meter.count(self.model, &sequence);
        self.allowance.as_ref().inspect(|allowance| allowance.charge(cost));
    }
}
