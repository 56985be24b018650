//! `branchwise serve` as a language model. It is passed the engine's own calls, so nothing is lost on the way.

use std::sync::{Arc, LazyLock, mpsc};

use async_trait::async_trait;
use branchwise_lm::{
    Completion, Constraint, Continuation, Error, Format, LanguageModel, Message, ModelInfo, Need, NextTokens, Place,
    Prompt, Relayed, RelayedAnswer, Reservation, Result, Reward, RewardOptions, Sampling, Score, Stats, Tally, Token,
    TokenLogprobs,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::ServerSettings;
use crate::http::Http;
use crate::openings::Openings;

/// The `owned_by` of our own server's models.
pub const OWNER: &str = "branchwise";
/// Where it takes a [`Relayed`] call.
pub const RELAY_PATH: &str = "/branchwise/1/call";

/// The most of a prompt's last tokens that merge with what follows them.
const BORDER_TOKENS: usize = 4;

/// Encoding blocks its caller, whose own runtime may have no thread left to wait for the reply.
static SIDE: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build());

pub(crate) struct Own {
    http: Http,
    /// Its connections belong to `SIDE`.
    side: Arc<Http>,
    info: ModelInfo,
    format: Arc<Format>,
    openings: Openings,
    template_variables: Map<String, Value>,
    stats: Mutex<Stats>,
}

async fn ask<T: DeserializeOwned>(http: &Http, call: &Relayed) -> Result<RelayedAnswer<T>> {
    http.ask(RELAY_PATH, Some(&json!(call)), |reply| RelayedAnswer::deserialize(reply).ok()).await
}

impl Own {
    pub(crate) async fn connect(http: Http, settings: &ServerSettings) -> Result<Self> {
        let mut info: ModelInfo = ask(&http, &Relayed::Info).await?.result;
        info.device.clone_from(&http.root);
        info.coarse_digest.clone_from(&info.name);
        info.chat &= settings.chat;
        info.context_tokens = info.context_tokens.min(settings.context_tokens.unwrap_or(usize::MAX));
        let (side, template_variables) = (Arc::new(Http::new(settings)?), settings.chat_template_kwargs.clone());
        let format = Arc::new(ask(&http, &Relayed::Format).await?.result);
        Ok(Self {
            http,
            side,
            info,
            format,
            openings: Openings::default(),
            template_variables,
            stats: Mutex::default(),
        })
    }

    async fn call<T: DeserializeOwned>(&self, call: Relayed, tally: &Tally) -> Result<T> {
        let reserved = self.reserve(&call, tally).await?;
        let answer = self.relay(&call, tally).await?;
        reserved.close(&[]).await;
        Ok(answer)
    }

    async fn relay<T: DeserializeOwned>(&self, call: &Relayed, tally: &Tally) -> Result<T> {
        let answer = ask(&self.http, call).await?;
        answer.count(tally, &mut self.stats.lock());
        Ok(answer.result)
    }

    /// Only the prompt is tokenised for this. Any other text is taken to have a token for each byte.
    async fn reserve(&self, call: &Relayed, tally: &Tally) -> Result<Reservation> {
        let mut need = Need::default();
        let mut prompt = None;
        match call {
            Relayed::Score(start, continuations) => {
                prompt = Some(start);
                need.unknown_tokens = continuations.iter().map(|more| more.most_tokens() + BORDER_TOKENS).sum();
            }
            Relayed::Generate(start, sampling) => {
                prompt = Some(start);
                need.replies = sampling.n;
                need.max_tokens = sampling.max_tokens;
                if let Some(constraint) = &sampling.constraint {
                    need.healed_tokens = BORDER_TOKENS;
                    if let Constraint::Choices(choices) = constraint {
                        need.unknown_tokens = choices.iter().map(|choice| choice.len() + BORDER_TOKENS).sum();
                    }
                }
            }
            Relayed::NextTokenLogprobs(start, _) | Relayed::Value(start) => prompt = Some(start),
            // A finished conversation is rendered in another way, and its markers are tokenised apart.
            Relayed::Reward(start, _) => {
                let length = json!(start).to_string().len();
                need.unknown_tokens = length + BORDER_TOKENS;
                prompt = Some(start);
            }
            _ => {}
        }
        let tokens: Vec<Token> = match prompt {
            Some(prompt) if tally.is_limited() => ask(&self.http, &Relayed::Encode(prompt.clone())).await?.result,
            _ => Vec::new(),
        };
        tally.reserve(Need { sequences: vec![&tokens], ..need }).await
    }

    fn call_blocking<T: DeserializeOwned + Send + 'static>(&self, call: Relayed) -> Result<T> {
        let runtime = SIDE.as_ref().map_err(|error| Error::Backend(format!("cannot start a thread: {error}")))?;
        let (http, (sender, receiver)) = (self.side.clone(), mpsc::channel());
        runtime.spawn(async move { sender.send(ask(&http, &call).await).ok() });
        Ok(receiver.recv().map_err(|error| Error::Backend(error.to_string()))??.result)
    }

    fn with_variables(&self, prompt: Prompt) -> Prompt {
        match prompt {
            Prompt::Chat(mut messages) => {
                messages
                    .iter_mut()
                    .take(1)
                    .for_each(|it| it.template_variables.extend(self.template_variables.clone()));
                Prompt::Chat(messages)
            }
            Prompt::Continued(start, written) => Prompt::Continued(Box::new(self.with_variables(*start)), written),
            other => other,
        }
    }
}

#[async_trait]
impl LanguageModel for Own {
    fn info(&self) -> ModelInfo {
        self.info.clone()
    }

    fn stats(&self) -> Stats {
        *self.stats.lock()
    }

    async fn score(&self, prompt: Prompt, continuations: Vec<Continuation>, tally: &Tally) -> Result<Vec<Score>> {
        self.call(Relayed::Score(self.with_variables(prompt), continuations), tally).await
    }

    async fn generate(&self, prompt: Prompt, sampling: &Sampling, tally: &Tally) -> Result<Vec<Completion>> {
        let mut call = Relayed::Generate(self.with_variables(prompt), Box::new(sampling.clone()));
        let reserved = self.reserve(&call, tally).await?;
        if let Relayed::Generate(_, sampling) = &mut call {
            sampling.max_tokens = reserved.max_tokens;
        }
        let completions: Vec<_> = self.relay(&call, tally).await?;
        reserved.close(&completions).await;
        Ok(completions)
    }

    async fn next_token_logprobs(&self, prompt: Prompt, of: NextTokens, tally: &Tally) -> Result<TokenLogprobs> {
        self.call(Relayed::NextTokenLogprobs(self.with_variables(prompt), of), tally).await
    }

    async fn reward(&self, prompt: Prompt, options: &RewardOptions, tally: &Tally) -> Result<Vec<Reward>> {
        self.call(Relayed::Reward(self.with_variables(prompt), options.clone()), tally).await
    }

    async fn value(&self, prompt: Prompt, tally: &Tally) -> Result<f64> {
        self.call(Relayed::Value(self.with_variables(prompt)), tally).await
    }

    async fn format(&self) -> Result<Arc<Format>> {
        Ok(self.format.clone())
    }

    async fn opening(&self, turns: &[Message]) -> Result<Place> {
        let relay = async |short: Vec<Message>| {
            Ok(ask(&self.http, &Relayed::Opening(self.with_variables(short.into()))).await?.result)
        };
        self.openings.of(turns, relay).await
    }

    fn shields_data(&self) -> bool {
        true
    }

    fn encode(&self, prompt: &Prompt) -> Result<Vec<Token>> {
        self.call_blocking(Relayed::Encode(self.with_variables(prompt.clone())))
    }

    fn decode(&self, tokens: &[Token]) -> Result<String> {
        self.call_blocking(Relayed::Decode(tokens.into()))
    }
}
