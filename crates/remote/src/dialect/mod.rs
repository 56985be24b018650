//! How each kind of server is asked, and how its replies are read.

mod llama_cpp;
mod sglang;
mod vllm;

use branchwise_lm::{Completion, Error, Message, NextTokens, Result, Sampling, Token, TokenLogprobs};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::{llama_cpp::LlamaCpp, sglang::Sglang, vllm::Vllm};

/// A request's path and body, and how to read its reply.
pub(crate) struct Call<T> {
    pub(crate) path: &'static str,
    pub(crate) body: Value,
    pub(crate) read: Box<Reader<T>>,
}

type Reader<T> = dyn Fn(&Value) -> Option<T> + Send + Sync;

impl<T> Call<T> {
    pub(crate) fn new(
        path: &'static str,
        body: Value,
        read: impl Fn(&Value) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        Self { path, body, read: Box::new(read) }
    }
}

/// A chat in the model's template. Some servers tokenise it at once.
pub(crate) enum Rendered {
    Text(String),
    Tokens(Vec<Token>),
}

pub(crate) trait Dialect: Send + Sync {
    /// See [`Model::takes_patterns`](branchwise_lm::Model::takes_patterns).
    fn takes_patterns(&self) -> bool {
        true
    }

    fn tokenize(&self, text: &str, special: bool) -> Call<Vec<Token>>;

    /// With the special tokens.
    fn detokenize(&self, tokens: &[Token]) -> Call<String>;

    /// Whether it answers 500 where its template refuses a conversation.
    fn refuses_with_server_error(&self) -> bool {
        false
    }

    /// These turns, and the opening of the assistant's.
    fn render(&self, messages: &[Message]) -> Call<Rendered>;

    /// The log-probabilities of `tokens[first..]`, where `first` is at least 1. `None` if the server has no way.
    fn score(&self, tokens: &[Token], first: usize) -> Option<Call<Vec<f32>>>;

    /// One completion. Its text has the marks of thoughts and calls, although they may be special tokens.
    fn generate(&self, tokens: &[Token], sampling: &Sampling, seed: u32) -> Result<Call<Completion>>;

    fn next_token_logprobs(&self, tokens: &[Token], of: &NextTokens) -> Result<Call<TokenLogprobs>>;
}

fn parse<T: DeserializeOwned>(value: &Value) -> Option<T> {
    T::deserialize(value).ok()
}

/// A completion with the stop string that the server names, if it names one.
fn stopped_by(stop: &Value, mut completion: Completion) -> Completion {
    completion.stop = stop.as_str().filter(|stop| !stop.is_empty()).map(str::to_owned);
    completion
}

/// A completion with the `count` likeliest tokens at each of its places, which `at` reads. None are read for zero.
fn with_top(
    mut completion: Completion,
    count: usize,
    mut at: impl FnMut(usize) -> Option<Vec<(Token, f32)>>,
) -> Option<Completion> {
    if count > 0 {
        let places = 0..completion.token_ids.len();
        completion.top_logprobs =
            places.map(|place| select(at(place)?, &NextTokens::Top(count))).collect::<Option<_>>()?;
    }
    Some(completion)
}

fn unsupported(server: &str, what: &str) -> Error {
    Error::Request(format!("{server} cannot {what}"))
}

/// The wanted ones among some tokens with their log-probabilities, in the wanted order.
fn select(mut found: Vec<(Token, f32)>, of: &NextTokens) -> Option<TokenLogprobs> {
    found.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    let (tokens, logprobs) = match of {
        NextTokens::Tokens(tokens) => {
            tokens.iter().map(|token| found.iter().find(|it| it.0 == *token).copied()).collect::<Option<_>>()?
        }
        NextTokens::Top(count) => found.into_iter().take(*count).unzip(),
        _ => return None,
    };
    Some(TokenLogprobs::new(tokens, logprobs))
}
