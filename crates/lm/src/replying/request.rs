//! Chooses how a request is answered. Most need no more than one call of the back end.

use futures::future::try_join_all;

use super::sample::{Sample, Shared};
use crate::{Completion, Model, Place, Prompt, Result, Sampling};

impl Model {
    pub(crate) async fn generate_reply(&self, prompt: &Prompt, sampling: &Sampling) -> Result<Vec<Completion>> {
        let max_tokens = sampling.max_tokens.min(sampling.total_tokens.unwrap_or(usize::MAX));
        let sampling = &Sampling { max_tokens, ..sampling.clone() };
        if !prompt.is_chat() && sampling.thinking_tokens.is_none() {
            return self.generate_part(prompt, sampling).await;
        }
        let opening = self.opening(prompt).await?;
        let mut completions = self.generate_from(opening, prompt, sampling).await?;
        for completion in &mut completions {
            completion.opening = opening;
        }
        Ok(completions)
    }

    async fn generate_from(&self, opening: Place, prompt: &Prompt, sampling: &Sampling) -> Result<Vec<Completion>> {
        let has_rules =
            sampling.constraint.is_some() || !sampling.stop.is_empty() || sampling.thinking_tokens.is_some();
        if !has_rules || opening == Place::Answer {
            return self.generate_part(prompt, sampling).await;
        } else if opening == Place::Unknown {
            let replies = self.generate_part(prompt, sampling).await?.into_iter().enumerate();
            return try_join_all(replies.map(|(sample, first)| self.with_answer(prompt, sampling, sample, first)))
                .await;
        }
        let shared = Shared::new(self, prompt, sampling, opening);
        if sampling.constraint.is_some() {
            let Some(start) = self.start_before_answer(prompt, opening).await? else {
                return self.generate_part(prompt, sampling).await;
            };
            return try_join_all((0..sampling.n).map(|index| Sample::after(&shared, index, &start).constrained()))
                .await;
        }
        // A thought that the model opens can run on in the first request, unless that is longer than its budget.
        let start = match sampling.thinking_tokens {
            _ if opening.is_thought() => Some(Completion::empty()),
            Some(budget) if budget < sampling.max_tokens => self.opened_thought(prompt, opening).await?,
            _ => None,
        };
        let samples: Vec<_> = match start {
            Some(start) => (0..sampling.n).map(|index| Sample::after(&shared, index, &start)).collect(),
            None => {
                let replies = self.generate_part(prompt, sampling).await?.into_iter().enumerate();
                replies.map(|(index, first)| Sample::answering(&shared, index, first)).collect()
            }
        };
        try_join_all(samples.into_iter().map(Sample::free)).await
    }

    /// What all replies begin with, or `None` if the answer begins where the prompt ends.
    async fn start_before_answer(&self, prompt: &Prompt, opening: Place) -> Result<Option<Completion>> {
        let thought = match opening {
            Place::Unknown | Place::Answer => return Ok(None),
            Place::Start if !prompt.is_chat() || self.format().await?.thinking.is_none() => return Ok(None),
            Place::Start => return self.opened_thought(prompt, opening).await,
            Place::Header => self.opened_thought(prompt, opening).await?,
            Place::Thought(_) | Place::Between => None,
        };
        Ok(Some(thought.unwrap_or_else(Completion::empty)))
    }

    /// The prompt with all that comes before the model's answer: its likeliest thought of at most `thinking_tokens`,
    /// and any header. Labels are scored after this.
    pub async fn before_answer(&self, prompt: Prompt, thinking_tokens: usize) -> Result<Prompt> {
        if !prompt.is_chat() {
            return Ok(prompt);
        }
        let opening = self.opening(&prompt).await?;
        let Some(start) = self.start_before_answer(&prompt, opening).await? else { return Ok(prompt) };
        let sampling = Sampling { thinking_tokens: Some(thinking_tokens), ..Sampling::default() };
        let shared = Shared::new(self, &prompt, &sampling, opening);
        let mut sample = Sample::after(&shared, 0, &start);
        sample.reach_answer().await?;
        let written = sample.written();
        Ok(prompt.then(&written))
    }
}
