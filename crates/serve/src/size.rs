//! The memory that a request may take, estimated before any of its work is done.

use branchwise_lm::{Constraint, Continuation, NextTokens, Relayed, Sampling};

use crate::{Fault, Limits, Result};

/// What a sequence takes beside its tokens, and more if it follows a grammar.
const SEQUENCE_BYTES: usize = 2 << 10;
const GRAMMAR_BYTES: usize = 64 << 10;
/// For the copies that the engine keeps of each sequence's prompt.
const PROMPT_TOKEN_BYTES: usize = 16;
/// For a prompt's token that each reply repeats.
const ECHOED_TOKEN_BYTES: usize = 32;
const WRITTEN_TOKEN_BYTES: usize = 96;
/// A stream's tokens wait as events until the client reads them.
const STREAMED_TOKEN_BYTES: usize = 256;
/// For a token with its log-probability in JSON: by its name, as an object with its bytes, or by its id.
pub(crate) const NAMED_LOGPROB_BYTES: usize = 512;
pub(crate) const OBJECT_LOGPROB_BYTES: usize = 1536;
const RELAYED_LOGPROB_BYTES: usize = 256;

/// For a value of a body while it is read, in a list that has grown to twice its length.
const PARSED_VALUE_BYTES: usize = 128;

/// What the memory of a request depends on. It is in floating point, where no product overflows.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    /// Whatever the model writes.
    fixed_bytes: f64,
    /// For each token that the replies may have.
    bytes_per_token: f64,
}

/// How a request's replies are sent.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sending {
    pub(crate) streams: bool,
    pub(crate) echoes: bool,
    /// Zero if it wants no log-probabilities.
    pub(crate) logprob_bytes: usize,
}

impl Size {
    /// For `sequences` replies to each of the prompts of these lengths.
    pub(crate) fn new(prompts: &[usize], sequences: usize, sampling: &Sampling, sending: Sending) -> Self {
        let logprobs = (sampling.top_logprobs + 2) * sending.logprob_bytes;
        let read = PROMPT_TOKEN_BYTES + if sending.echoes { ECHOED_TOKEN_BYTES + logprobs } else { 0 };
        let written = logprobs + if sending.streams { STREAMED_TOKEN_BYTES } else { WRITTEN_TOKEN_BYTES };
        let own = SEQUENCE_BYTES + if sampling.constraint.is_some() { GRAMMAR_BYTES } else { 0 };
        let of_one_each: f64 = prompts.iter().map(|&tokens| own as f64 + tokens as f64 * read as f64).sum();
        // Choices are scored side by side, each with a copy of the prompt.
        let choices = if let Some(Constraint::Choices(choices)) = &sampling.constraint { choices.len() } else { 0 };
        let of_choices = choices as f64 * prompts.iter().sum::<usize>() as f64 * PROMPT_TOKEN_BYTES as f64;
        Self {
            fixed_bytes: of_one_each * sequences as f64 + of_choices,
            bytes_per_token: prompts.len() as f64 * sequences as f64 * written as f64,
        }
    }

    /// That of a relayed call whose prompt has so many tokens, and the most tokens in each of its replies.
    pub(crate) fn of_call(call: &Relayed, prompt_tokens: usize, room: usize, vocabulary: usize) -> (Self, usize) {
        // Its answer lists each sequence's tokens.
        let sending = Sending { streams: true, ..Sending::default() };
        let plain = Self::new(&[prompt_tokens], call.sequences(), &Sampling::default(), sending);
        match call {
            Relayed::Generate(_, sampling) => {
                let sending = Sending { logprob_bytes: RELAYED_LOGPROB_BYTES, ..sending };
                (Self::new(&[prompt_tokens], sampling.n, sampling, sending), sampling.max_tokens.min(room))
            }
            Relayed::Score(_, continuations) => (
                plain,
                continuations.iter().map(Continuation::most_tokens).sum::<usize>().div_ceil(continuations.len().max(1)),
            ),
            Relayed::NextTokenLogprobs(_, NextTokens::Tokens(tokens)) => (plain, tokens.len()),
            Relayed::NextTokenLogprobs(_, NextTokens::Top(count)) => (plain, vocabulary.min(*count)),
            Relayed::NextTokenLogprobs(..) => (plain, vocabulary),
            _ => (plain, 0),
        }
    }

    /// That of reading a body. Each value in JSON follows one of these signs.
    pub(crate) fn of_body(body: &[u8]) -> Self {
        let values = body.iter().filter(|sign| b",:[".contains(sign)).count();
        Self { fixed_bytes: (values * PARSED_VALUE_BYTES) as f64, bytes_per_token: 0.0 }
    }

    pub(crate) fn fixed_bytes(self) -> usize {
        self.fixed_bytes as usize
    }

    /// The longest replies that the limit has room for.
    pub(crate) fn most_tokens(self, limits: &Limits) -> usize {
        ((limits.reply_bytes as f64 - self.fixed_bytes) / self.bytes_per_token) as usize
    }

    /// Fails if replies of this length could take more than the limit.
    pub(crate) fn check(self, max_tokens: usize, limits: &Limits) -> Result<()> {
        let bytes = self.fixed_bytes + self.bytes_per_token * max_tokens as f64;
        if bytes <= limits.reply_bytes as f64 {
            return Ok(());
        }
        let cause = format!(
            "this request could take {:.0} MiB of memory, and the limit is {} (--reply-mib): ask for fewer prompts, \
             samples, tokens or log-probabilities at once",
            (bytes / f64::from(1 << 20)).ceil(),
            limits.reply_bytes >> 20
        );
        Err(Fault::new(axum::http::StatusCode::BAD_REQUEST, cause).with_code("reply_too_large"))
    }
}
