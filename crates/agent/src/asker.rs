//! The models as a search asks them: through the journal, and on a budget.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use branchwise_lm::{Completion, Continuation, Cost, Model, Prompt, Sampling};
use branchwise_task::Attempt;
use branchwise_task::rewards::Likelihood;
use serde_json::json;

use crate::budget::Budget;
use crate::journal::{Entry, Journal};
use crate::{Result, telemetry};

/// Models whose requests count on one meter.
pub(crate) struct Account {
    pub(crate) attempt: Attempt,
    /// The tokens that the journal has.
    charged: AtomicU64,
}

impl Account {
    pub(crate) fn new(attempt: Attempt) -> Self {
        Self { attempt, charged: 0.into() }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Asker<'a> {
    pub(crate) journal: &'a Journal,
    pub(crate) budget: &'a Budget<'a>,
    pub(crate) account: &'a Account,
}

impl Asker<'_> {
    pub(crate) fn model(&self, name: &str) -> Result<Model> {
        Ok(self.account.attempt.model(name)?.within(&self.budget.allowance))
    }

    /// What the model answers, without its thought. `turn` is the question's id in the journal.
    pub(crate) async fn answer(
        &self,
        model: &Model,
        turn: &str,
        prompt: Prompt,
        sampling: &Sampling,
    ) -> Result<String> {
        let replies = self.ask(model, turn, prompt, sampling, |reply| reply.read(None).content).await?;
        Ok(replies.into_iter().next().map(|(text, _)| text).unwrap_or_default())
    }

    /// The replies as `kept` gives them to the journal, each with its mean log-probability.
    pub(crate) async fn ask(
        &self,
        model: &Model,
        turn: &str,
        prompt: Prompt,
        sampling: &Sampling,
        kept: impl Fn(&Completion) -> String,
    ) -> Result<Vec<(String, f64)>> {
        self.once(turn, async {
            let completions = telemetry::span("chat", &model.info().name, generate(model, prompt, sampling)).await?;
            // JSON has no minus infinity.
            Ok(completions.iter().map(|reply| (kept(reply), reply.mean_logprob().max(-100.0))).collect())
        })
        .await
    }

    /// The log-probability of each continuation, given that it is one of them.
    pub(crate) async fn choose(
        &self,
        model: &Model,
        turn: &str,
        prompt: Prompt,
        texts: Vec<String>,
    ) -> Result<Vec<f64>> {
        let scoring = async {
            let continuations = texts.into_iter().map(Continuation::Text).collect();
            let logprobs = Likelihood::Normalised.of(model, prompt, None, continuations).await?;
            Ok(logprobs.into_iter().map(|logprob| (String::new(), logprob.max(f64::MIN))).collect())
        };
        Ok(self.once(turn, scoring).await?.into_iter().map(|(_, logprob)| logprob).collect())
    }

    /// The number that `rating` gets from a model.
    pub(crate) async fn rate(&self, turn: &str, rating: impl Future<Output = Result<f64>>) -> Result<f64> {
        let replies =
            self.once(turn, async { Ok(vec![(String::new(), rating.await?.clamp(f64::MIN, f64::MAX))]) }).await?;
        Ok(replies.first().map_or(0.0, |reply| reply.1))
    }

    async fn once(
        &self,
        turn: &str,
        asking: impl Future<Output = Result<Vec<(String, f64)>>>,
    ) -> Result<Vec<(String, f64)>> {
        if let Some(Entry::Reply { replies, tokens, .. }) = self.journal.earlier("reply", turn) {
            self.budget.allowance.charge(Cost { tokens, ..Cost::default() });
            return Ok(replies);
        }
        let replies = asking.await?;
        let so_far = self.account.attempt.meter.usage().tokens_distinct;
        let tokens = so_far - self.account.charged.swap(so_far, Relaxed);
        self.journal.write(Entry::Reply { turn: turn.into(), replies: replies.clone(), tokens })?;
        Ok(replies)
    }
}

async fn generate(model: &Model, prompt: Prompt, sampling: &Sampling) -> Result<Vec<Completion>> {
    let message = |role: &str, text: &str| json!({"role": role, "parts": [{"type": "text", "content": text}]});
    if telemetry::is_on() {
        telemetry::note("gen_ai.provider.name", "branchwise");
        telemetry::note("gen_ai.request.model", model.info().name);
        telemetry::note("gen_ai.request.max_tokens", sampling.max_tokens as i64);
        telemetry::note("gen_ai.request.temperature", sampling.temperature);
        telemetry::note("gen_ai.request.choice.count", sampling.n as i64);
        if let Ok(tokens) = model.encode(prompt.clone()) {
            telemetry::note("gen_ai.usage.input_tokens", tokens.len() as i64);
        }
    }
    telemetry::note_content("gen_ai.input.messages", || match &prompt {
        Prompt::Chat(turns) => turns.iter().map(|turn| message(&turn.role, &turn.content)).collect(),
        Prompt::Text(text) => json!([message("user", text)]),
        _ => json!([]),
    });
    let completions = model.generate(prompt, sampling).await?;
    telemetry::note("gen_ai.usage.output_tokens", completions.iter().map(|it| it.token_ids.len() as i64).sum::<i64>());
    telemetry::note_content("gen_ai.output.messages", || {
        let reply = |it: &Completion| {
            let mut reply = message("assistant", &it.whole_text());
            reply["finish_reason"] = json!(it.finish_reason);
            reply
        };
        completions.iter().map(reply).collect()
    });
    Ok(completions)
}
