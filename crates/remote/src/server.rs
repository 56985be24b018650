//! A server as a language model.

use std::sync::Arc;

use async_trait::async_trait;
use branchwise_lm::{
    Completion, Continuation, Error, FinishReason, LanguageModel, Model, ModelInfo, NextTokens, Prompt, Result, Reward,
    RewardOptions, Sampling, Score, Stats, Tally, Token, TokenLogprobs,
};
use futures::future::{try_join, try_join_all};
use parking_lot::Mutex;
use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use crate::dialect::{self, Call, Dialect, Rendered};
use crate::http::Http;
use crate::{ServerSettings, plain};

/// Asks a server which model it has, and gives the handle to that. It needs a tokio runtime with IO and timers.
pub async fn connect(settings: &ServerSettings) -> Result<Model> {
    if settings.context_tokens == Some(0) {
        return Err(Error::Load("context_tokens must be at least 1".into()));
    }
    let http = Http::new(settings)?;
    let listed = http.ask("/v1/models", None, |reply| reply["data"].as_array().cloned()).await;
    let listed = listed.map_err(|error| Error::Load(error.to_string()))?;
    let entry = match (&settings.name, &listed[..]) {
        (None, [only]) => Some(only),
        (name, _) => listed.iter().find(|entry| name.is_some() && entry["id"].as_str() == name.as_deref()),
    };
    let entry = entry.ok_or_else(|| {
        let names: Vec<_> = listed.iter().filter_map(|entry| entry["id"].as_str()).take(20).collect();
        Error::Load(format!(
            "name (or --model-name) must be one of the models of {}, or absent if there is one: {}",
            http.root,
            names.join(", ")
        ))
    })?;
    let mut info = ModelInfo::default();
    info.name = entry["id"].as_str().unwrap_or_default().into();
    (info.digest, info.device) = (info.name.clone(), http.root.clone());
    info.chat = settings.chat;
    let limit = entry["max_model_len"].as_u64().or(entry["meta"]["n_ctx"].as_u64()).map(|limit| limit as usize);
    info.context_tokens = limit.into_iter().chain(settings.context_tokens).min().unwrap_or(0);
    let dialect = entry["owned_by"].as_str().and_then(dialect::of);
    Ok(Model::new(Arc::new(Server { http, dialect, info, stats: Mutex::default() })))
}

struct Server {
    http: Http,
    dialect: Option<&'static dyn Dialect>,
    /// A `context_tokens` of zero is unknown.
    info: ModelInfo,
    stats: Mutex<Stats>,
}

impl Server {
    async fn call<T>(&self, Call { path, mut body, read }: Call<T>) -> Result<T> {
        body["model"] = Value::from(self.info.name.as_str());
        self.http.ask(path, Some(&body), read).await
    }

    fn dialect(&self) -> Result<&'static dyn Dialect> {
        self.dialect.ok_or_else(|| self.cannot_score())
    }

    fn cannot_score(&self) -> Error {
        let root = &self.http.root;
        Error::Request(format!("{root} gives no log-probabilities for a prompt; vLLM and SGLang do"))
    }

    async fn tokens(&self, prompt: &Prompt) -> Result<Vec<Token>> {
        let dialect = self.dialect()?;
        match prompt {
            Prompt::Text(text) => self.call(dialect.tokenize(text, true)).await,
            Prompt::Tokens(tokens) => Ok(tokens.clone()),
            Prompt::Chat(messages) => match self.call(dialect.render(messages)).await? {
                Rendered::Text(text) => self.call(dialect.tokenize(&text, true)).await,
                Rendered::Tokens(tokens) => Ok(tokens),
            },
            other => Err(Error::Request(format!("{other:?} is not supported"))),
        }
    }

    /// The room that is left after these tokens. Servers would otherwise cut a prompt, or refuse in their own words.
    fn room_after(&self, tokens: &[Token]) -> Result<usize> {
        match (tokens.len(), self.info.context_tokens) {
            (0, _) => Err(Error::Request("the prompt is empty".into())),
            (_, 0) => Ok(usize::MAX),
            (length, context) if length < context => Ok(context - length),
            (length, context) => Err(Error::Request(format!(
                "the prompt has {length} tokens, but the server's context holds {context}, its reply included"
            ))),
        }
    }

    /// A prompt with a text after it.
    fn extended(prompt: &Prompt, text: &str) -> Option<Prompt> {
        match prompt {
            Prompt::Text(start) => Some(format!("{start}{text}").into()),
            Prompt::Chat(messages) => {
                let mut messages = messages.clone();
                match messages.last_mut().filter(|last| last.role == "assistant") {
                    Some(last) => last.content.push_str(text),
                    None => messages.push(branchwise_lm::Message::new("assistant", text)),
                }
                Some(messages.into())
            }
            _ => None,
        }
    }

    async fn score_one(
        &self,
        prompt: &Prompt,
        start: &[Token],
        continuation: Continuation,
        tally: &Tally,
    ) -> Result<Score> {
        let tokens = match continuation {
            Continuation::Tokens(rest) => [self.tokens(prompt).await?, rest].concat(),
            Continuation::Text(text) => match Self::extended(prompt, &text) {
                Some(whole) => self.tokens(&whole).await?,
                None => [start, &self.call(self.dialect()?.tokenize(&text, false)).await?].concat(),
            },
            other => return Err(Error::Request(format!("{other:?} is not supported"))),
        };
        let first = start.iter().zip(&tokens).take_while(|(a, b)| a == b).count();
        if first == 0 {
            return Err(Error::Request("the prompt is empty, so the first token has nothing to follow".into()));
        }
        self.room_after(&tokens)?;
        let logprobs = self.call(self.dialect()?.score(&tokens, first).ok_or_else(|| self.cannot_score())?).await?;
        self.count(tally, &tokens, 0);
        Ok(Score::new(tokens[first..].to_vec(), logprobs))
    }

    /// What a server computes is unknown, so none is counted.
    fn count(&self, tally: &Tally, tokens: &[Token], generated: usize) {
        tally.record(tokens, generated, 0);
        let mut stats = self.stats.lock();
        stats.requests += 1;
        stats.tokens_requested += tokens.len() as u64;
        stats.tokens_generated += generated as u64;
    }
}

#[async_trait]
impl LanguageModel for Server {
    fn info(&self) -> ModelInfo {
        self.info.clone()
    }

    fn stats(&self) -> Stats {
        *self.stats.lock()
    }

    fn check_scoring(&self) -> Result<()> {
        self.dialect()?.score(&[0, 0], 1).map(drop).ok_or_else(|| self.cannot_score())
    }

    async fn score(&self, prompt: Prompt, continuations: Vec<Continuation>, tally: &Tally) -> Result<Vec<Score>> {
        self.check_scoring()?;
        let mut trimmed = prompt.clone();
        let end = match &mut trimmed {
            Prompt::Text(text) => Some(text),
            Prompt::Chat(messages) => messages.last_mut().filter(|it| it.role == "assistant").map(|it| &mut it.content),
            _ => None,
        };
        if let Some(text) = end.filter(|_| continuations.iter().all(|it| matches!(it, Continuation::Text(_)))) {
            text.truncate(text.trim_end_matches(' ').len());
        }
        let start = self.tokens(&trimmed).await?;
        try_join_all(continuations.into_iter().map(|it| self.score_one(&prompt, &start, it, tally))).await
    }

    async fn generate(&self, prompt: Prompt, sampling: &Sampling, tally: &Tally) -> Result<Vec<Completion>> {
        let (mut sampling, seed) = (sampling.clone(), sampling.seed.unwrap_or_else(rand::random));
        let mut tokens = Vec::new();
        if self.dialect.is_some() {
            tokens = self.tokens(&prompt).await?;
            sampling.max_tokens = sampling.max_tokens.min(self.room_after(&tokens)?);
        }
        // Each sample is a request with a seed of its own, which all three take if it is below 2^31.
        let sample = async |number: usize| {
            let mut rng = ChaCha8Rng::seed_from_u64(seed);
            rng.set_stream(number as u64);
            let seed = rng.next_u32() >> 1;
            let (call, tokens) = match self.dialect {
                Some(dialect) => (dialect.generate(&tokens, &sampling, seed)?, tokens.clone()),
                None => plain::generate(&prompt, &sampling, seed)?,
            };
            let mut completion = self.call(call).await?;
            let written =
                self.dialect.map_or_else(|| plain::estimate_tokens(&completion.text), |_| completion.token_ids.clone());
            self.count(tally, &[&tokens[..], &written].concat(), written.len());
            if let Some(end) = sampling.stop.iter().filter_map(|stop| completion.text.find(stop)).min() {
                completion.text.truncate(end);
                completion.finish_reason = FinishReason::Stop;
            }
            Ok(completion)
        };
        try_join_all((0..sampling.n).map(sample)).await
    }

    async fn next_token_logprobs(&self, prompt: Prompt, of: NextTokens, tally: &Tally) -> Result<TokenLogprobs> {
        let tokens = self.tokens(&prompt).await?;
        self.room_after(&tokens)?;
        let logprobs = self.call(self.dialect()?.next_token_logprobs(&tokens, &of)?).await?;
        self.count(tally, &tokens, 0);
        Ok(logprobs)
    }

    /// Only a language model's own verdict can be read, from its labels at the end of the prompt.
    async fn reward(&self, prompt: Prompt, options: &RewardOptions, tally: &Tally) -> Result<Vec<Reward>> {
        let (Some([good, bad]), None) = (&options.labels, &options.marker) else {
            return Err(Error::Request("a judge on a server needs `labels`, and cannot have a `marker`".into()));
        };
        let score = |label: &String| self.score(prompt.clone(), vec![label.clone().into()], tally);
        let (bad, good) = try_join(score(bad), score(good)).await?;
        Ok(vec![Reward::new(bad.iter().chain(&good).map(|score| score.logprob as f32).collect())])
    }
}
