//! The replies to one prompt, as pieces: token by token for a stream, and otherwise one for each reply.

use branchwise_lm::{Completion, FinishReason, Meter, Model, Piece, Place, Prompt, Sampling, Token, TokenLogprobs};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde_json::Value;

use crate::request::Wishes;
use crate::{Fault, Result, Service};

/// No token is this long, so a longer text is refused without being encoded.
const TOKEN_BYTES: usize = 256;

/// A token with its log-probability, and the likeliest in its place.
pub(crate) struct Rated {
    pub(crate) token: Token,
    pub(crate) logprob: f32,
    pub(crate) top: TokenLogprobs,
}

/// The next piece of one reply.
#[derive(Default)]
pub(crate) struct Part {
    pub(crate) sample: usize,
    pub(crate) text: String,
    /// See [`Completion::spelt_marks`].
    pub(crate) spelt_marks: Vec<usize>,
    pub(crate) tokens: Vec<Rated>,
    /// In its last piece, `stop` or `length`.
    pub(crate) finish: Option<&'static str>,
    /// In the last piece of a search's reply, what the search found.
    pub(crate) search: Option<Value>,
    /// In the last piece of all, what the prompt and its replies took.
    pub(crate) usage: Usage,
}

#[derive(Default, Clone, Copy)]
pub(crate) struct Usage {
    pub(crate) prompt: u64,
    pub(crate) cached: u64,
    pub(crate) completion: u64,
    /// Those of the completion that are thinking.
    pub(crate) reasoning: u64,
}

/// A prompt that fits the model's context.
pub(crate) struct Writing {
    pub(crate) prompt: Prompt,
    pub(crate) tokens: Vec<Token>,
    /// Its requests count on `meter`.
    pub(crate) model: Model,
    pub(crate) meter: Meter,
    /// Where a conversation leaves the model.
    pub(crate) opening: Place,
    /// The tools that a conversation offers.
    pub(crate) tools: Vec<Value>,
    /// The tokens that can follow it.
    room: usize,
}

pub(crate) fn finish_reason(reason: FinishReason) -> &'static str {
    if reason == FinishReason::Stop { "stop" } else { "length" }
}

impl Writing {
    pub(crate) fn new(service: &Service, prompt: Prompt, field: &str, wishes: &Wishes) -> Result<Self> {
        let meter = Meter::default();
        let model = wishes.client.metered(&meter);
        let context = service.context_tokens();
        let too_long = |length: &str| {
            let cause = format!("it has {length} tokens, and the context holds {context}, the reply included");
            Fault::of(field, cause).with_code("context_length_exceeded")
        };
        let bytes = match &prompt {
            Prompt::Text(text) => text.len(),
            Prompt::Chat(messages) => messages.iter().map(|message| message.content.len()).sum(),
            _ => 0,
        };
        if bytes / TOKEN_BYTES > context {
            return Err(too_long("too many"));
        }
        let tokens = model.encode(prompt.clone())?;
        if tokens.len() + wishes.sampling.max_tokens.min(1) > context {
            return Err(too_long(&tokens.len().to_string()));
        }
        Ok(Self {
            room: context - tokens.len(),
            prompt,
            tokens,
            model,
            meter,
            opening: Place::Start,
            tools: Vec::new(),
        })
    }

    /// With no more tokens than the context has room for. As in OpenAI's API, the limit includes a thought.
    pub(crate) fn fitted(&self, sampling: &Sampling) -> Sampling {
        let mut sampling = sampling.clone();
        sampling.max_tokens = sampling.max_tokens.min(self.room);
        sampling.total_tokens = Some(sampling.max_tokens);
        sampling
    }

    pub(crate) fn parts(self, sampling: Sampling, streams: bool) -> Result<BoxStream<'static, Result<Part>>> {
        // Where a thought and its answer differ, the conversation tells which is which. A constraint heals the border.
        let has_rules =
            sampling.constraint.is_some() || sampling.thinking_tokens.is_some() || !sampling.stop.is_empty();
        let prompt = if has_rules { self.prompt.clone() } else { self.tokens.clone().into() };
        let n = sampling.n;
        let mut ended = 0;
        let pieces = if streams && sampling.max_tokens > 0 {
            self.model.stream(prompt, sampling)?.0.map_ok(of_piece).boxed()
        } else {
            let model = self.model.clone();
            let whole = async move {
                let empty = Completion::new(String::new(), FinishReason::Length, Vec::new(), Vec::new());
                let completions =
                    if sampling.max_tokens == 0 { vec![empty; n] } else { model.generate(prompt, &sampling).await? };
                Ok::<_, branchwise_lm::Error>(stream::iter(
                    completions.into_iter().enumerate().map(of_completion).map(Ok),
                ))
            };
            whole.into_stream().try_flatten().boxed()
        };
        let with_usage = move |mut part: Part| {
            ended += usize::from(part.finish.is_some());
            if ended == n {
                part.usage = self.usage();
            }
            part
        };
        Ok(pieces.map_ok(with_usage).map_err(Fault::from).boxed())
    }

    pub(crate) fn usage(&self) -> Usage {
        let prompt = self.tokens.len() as u64;
        let cached = self.meter.first_cache_miss().map_or(prompt, |position| prompt.min(position as u64));
        Usage { prompt, cached, completion: self.meter.usage().tokens_generated, reasoning: 0 }
    }
}

fn of_piece(Piece { sample, thought, text, spelt_marks, chosen, completion, .. }: Piece) -> Part {
    let tokens = chosen.map(|chosen| Rated {
        token: chosen.token,
        logprob: chosen.logprob,
        top: chosen.top.unwrap_or_default(),
    });
    let finish = completion.map(|completion| finish_reason(completion.finish_reason));
    Part { sample, text: thought + &text, spelt_marks, tokens: Vec::from_iter(tokens), finish, ..Part::default() }
}

fn of_completion((sample, completion): (usize, Completion)) -> Part {
    let text = completion.whole_text();
    let tokens = rated(&completion.token_ids, &completion.token_logprobs, completion.top_logprobs);
    let finish = Some(finish_reason(completion.finish_reason));
    Part { sample, text, spelt_marks: completion.spelt_marks, tokens, finish, ..Part::default() }
}

pub(crate) fn rated(tokens: &[Token], logprobs: &[f32], tops: Vec<TokenLogprobs>) -> Vec<Rated> {
    let mut tops = tops.into_iter();
    let one = |(&token, &logprob)| Rated { token, logprob, top: tops.next().unwrap_or_default() };
    tokens.iter().zip(logprobs).map(one).collect()
}
