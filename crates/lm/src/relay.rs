//! A back end's calls as data, so that a model in another process answers exactly as one in this.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Continuation, Meter, Model, NextTokens, Prompt, Result, RewardOptions, Sampling, Tally, Token};

/// A call of the [`LanguageModel`](crate::LanguageModel) method of that name.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each holds its method's arguments")]
pub enum Relayed {
    Info,
    Format,
    Opening(Prompt),
    Score(Prompt, Vec<Continuation>),
    Generate(Prompt, Box<Sampling>),
    NextTokenLogprobs(Prompt, NextTokens),
    Reward(Prompt, RewardOptions),
    Value(Prompt),
    Encode(Prompt),
    Decode(Vec<Token>),
}

impl Relayed {
    /// How many sequences it asks for.
    pub fn sequences(&self) -> usize {
        match self {
            Self::Score(_, continuations) => continuations.len(),
            Self::Generate(_, sampling) => sampling.n,
            _ => 1,
        }
    }
}

/// What a call gave, and what it cost.
#[derive(Debug, Serialize, Deserialize)]
pub struct RelayedAnswer<T> {
    /// The method's result.
    pub result: T,
    /// For each sequence, how many tokens it shares with the one before, and its others.
    sequences: Vec<(usize, Vec<Token>)>,
    generated: usize,
    computed: usize,
}

impl<T> RelayedAnswer<T> {
    /// Counts its cost here as it was counted there.
    pub fn count(&self, tally: &Tally, stats: &mut crate::Stats) {
        let (mut tokens, mut totals) = (Vec::new(), (self.generated, self.computed));
        for (shared, own) in &self.sequences {
            tokens.truncate(*shared);
            tokens.extend(own);
            let (generated, computed) = std::mem::take(&mut totals);
            tally.record(&tokens, generated, computed);
            stats.requests += 1;
            stats.tokens_requested += tokens.len() as u64;
        }
        stats.tokens_generated += self.generated as u64;
        stats.tokens_computed += self.computed as u64;
    }
}

impl Model {
    /// The tokens in the prompt of a call that has several sequences or writes one, and otherwise zero.
    pub fn relayed_length(&self, call: &Relayed) -> usize {
        match call {
            Relayed::Score(prompt, _) | Relayed::Generate(prompt, _) => {
                self.backend.encode(prompt).map_or(0, |tokens| tokens.len())
            }
            _ => 0,
        }
    }

    /// Has the back end answer another process's call.
    pub async fn answer(&self, call: Relayed) -> Result<RelayedAnswer<Value>> {
        let (backend, meter, kept) = (&self.backend, Meter::default(), Arc::default());
        let tally = Tally { meter: Some(meter.clone()), sequences: Some(Arc::clone(&kept)), ..self.tally.clone() };
        let result = match call {
            Relayed::Info => json!(backend.info()),
            Relayed::Format => json!(*backend.format().await?),
            Relayed::Opening(prompt) => json!(self.opening(&prompt).await?),
            Relayed::Score(prompt, continuations) => json!(backend.score(prompt, continuations, &tally).await?),
            Relayed::Generate(prompt, sampling) => {
                sampling.check()?;
                json!(backend.generate(prompt, &sampling, &tally).await?)
            }
            Relayed::NextTokenLogprobs(prompt, of) => json!(backend.next_token_logprobs(prompt, of, &tally).await?),
            Relayed::Reward(prompt, options) => json!(backend.reward(prompt, &options, &tally).await?),
            Relayed::Value(prompt) => json!(backend.value(prompt, &tally).await?),
            Relayed::Encode(prompt) => json!(backend.encode(&prompt)?),
            Relayed::Decode(tokens) => json!(backend.decode(&tokens)?),
        };
        let (mut sequences, mut before) = (Vec::new(), Vec::new());
        for tokens in std::mem::take(&mut *kept.lock()) {
            let shared = tokens.iter().zip(&before).take_while(|(token, other)| token == other).count();
            sequences.push((shared, tokens[shared..].to_vec()));
            before = tokens;
        }
        let (generated, computed) = (meter.usage().tokens_generated as usize, meter.usage().tokens_computed as usize);
        Ok(RelayedAnswer { result, sequences, generated, computed })
    }
}
