//! `/v1/completions`.

use crate::size::NAMED_LOGPROB_BYTES;
use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use branchwise_lm::{Model, Prompt, Token};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::queue::Body;
use crate::request::{Several, Wishes};
use crate::response::{Choice, Kind, send};
use crate::searching::replies_to;
use crate::writing::{Part, Rated, Writing, rated};
use crate::{Fault, Result, Service, Shared};

const DEFAULT_TOKENS: usize = 16;

#[derive(Deserialize)]
struct Request {
    prompt: Several<Given>,
    echo: Option<bool>,
    logprobs: Option<usize>,
    add_special_tokens: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Given {
    Text(String),
    Tokens(Vec<Token>),
}

/// The `logprobs` of a choice, in columns.
#[derive(Clone, Default, serde::Serialize)]
struct Columns {
    tokens: Vec<String>,
    token_logprobs: Vec<Option<f32>>,
    top_logprobs: Vec<Option<Map<String, Value>>>,
    text_offset: Vec<usize>,
    /// In characters, where the next token begins.
    #[serde(skip)]
    offset: usize,
}

/// What a reply has still to send before its own text.
#[derive(Clone, Default)]
struct Unsent {
    text: String,
    columns: Columns,
}

pub(crate) async fn complete(State(service): Shared, body: Body) -> Result<Response> {
    let Request { prompt, echo, logprobs, add_special_tokens } = body.read()?;
    if add_special_tokens == Some(false) {
        return Err(Fault::of("add_special_tokens", "this is not supported: send token ids"));
    }
    let mut wishes = Wishes::read(&body, &service, DEFAULT_TOKENS, logprobs)?;
    let prompts = prompt.into_vec();
    let mut ticket = service.queue.admit(body, prompts.len().saturating_mul(wishes.sequences()))?;
    let mut writings = Vec::new();
    for given in prompts {
        let prompt = match given {
            Given::Text(text) => Prompt::Text(text),
            Given::Tokens(tokens) => Prompt::Tokens(tokens),
        };
        writings.push(Writing::new(&service, prompt, "prompt", &wishes)?);
    }
    let echoes = echo.unwrap_or(false);
    let lengths = Vec::from_iter(writings.iter().map(|writing| writing.tokens.len()));
    wishes.fit(&service, &mut ticket, &lengths, echoes, NAMED_LOGPROB_BYTES)?;
    let wishes = Arc::new(wishes);
    let mut all = Vec::new();
    for (index, writing) in writings.into_iter().enumerate() {
        let choices = choices(service.clone(), wishes.clone(), writing, index, echoes);
        all.push(choices.into_stream().try_flatten().boxed());
    }
    send(Kind("cmpl", "text_completion", "text_completion"), &wishes, ticket, stream::select_all(all).boxed()).await
}

async fn choices(
    service: Arc<Service>,
    wishes: Arc<Wishes>,
    writing: Writing,
    prompt_index: usize,
    echoes: bool,
) -> Result<BoxStream<'static, Result<Choice>>> {
    let model = writing.model.clone();
    let n = wishes.sampling.n;
    let top = wishes.sampling.top_logprobs;
    let text = if let Prompt::Text(text) = &writing.prompt { text.clone() } else { model.decode(&writing.tokens)? };
    let mut start = Unsent::default();
    if echoes && wishes.has_logprobs {
        let (score, likeliest) = model.prompt_logprobs(writing.tokens.clone(), top).await?;
        start.columns.push(&model, writing.tokens[0], None, top)?;
        start.columns.extend(&model, &rated(&score.token_ids, &score.token_logprobs, likeliest), top)?;
        // A start token, and the space that SentencePiece puts before a text, are not in the text.
        let added = start.columns.offset.saturating_sub(text.chars().count());
        start.columns.text_offset.iter_mut().for_each(|offset| *offset = offset.saturating_sub(added));
    }
    start.columns.offset = text.chars().count();
    start.text = if echoes { text } else { String::new() };
    let mut unsent = vec![start; n];
    let parts = replies_to(writing, service, &wishes)?;
    let choice = move |part: Result<Part>| {
        let part = part?;
        let Unsent { mut text, mut columns } = std::mem::take(&mut unsent[part.sample]);
        text += &part.text;
        columns.extend(&model, if wishes.has_logprobs { &part.tokens } else { &[] }, top)?;
        unsent[part.sample].columns.offset = columns.offset;
        let has_news = !text.is_empty() || part.finish.is_some() || wishes.has_logprobs;
        let json = has_news.then(|| {
            json!({"index": prompt_index * n + part.sample, "text": text,
                   "logprobs": wishes.has_logprobs.then_some(columns), "finish_reason": part.finish})
        });
        Ok(Choice { json, search: part.search, usage: part.usage })
    };
    Ok(parts.map(choice).boxed())
}

impl Columns {
    fn extend(&mut self, model: &Model, tokens: &[Rated], top: usize) -> Result<()> {
        tokens.iter().try_for_each(|rated| self.push(model, rated.token, Some(rated), top))
    }

    /// A prompt's first token has no rating. The alternatives always include the token itself.
    fn push(&mut self, model: &Model, token: Token, rated: Option<&Rated>, top: usize) -> Result<()> {
        let bytes = model.spell(&[token])?;
        let mut logprob = rated.map(|rated| rated.logprob);
        let mut alternatives = None;
        if let Some(rated) = rated {
            let likeliest = rated.top.token_ids.iter().copied().zip(rated.top.logprobs.iter().copied()).take(top);
            // Clients tell whether a token was the likeliest by comparing the two numbers exactly.
            let own = likeliest.clone().find(|other| other.0 == token).unwrap_or((token, rated.logprob));
            let mut named = Map::new();
            for (other, logprob) in likeliest.chain([own]) {
                named.entry(name_of(&model.spell(&[other])?)).or_insert(json!(logprob));
            }
            logprob = Some(own.1);
            alternatives = Some(named);
        }
        self.tokens.push(name_of(&bytes));
        self.token_logprobs.push(logprob);
        self.top_logprobs.push(alternatives);
        self.text_offset.push(self.offset);
        let is_continuation = |byte: u8| byte & 0xC0 == 0x80;
        self.offset += bytes.iter().filter(|&&byte| !is_continuation(byte)).count();
        Ok(())
    }
}

/// A token's text. A part of a character is named by its bytes, so that no two tokens share a name.
pub(crate) fn name_of(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| format!("bytes:{}", bytes.escape_ascii()), str::to_owned)
}
