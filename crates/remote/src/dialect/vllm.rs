//! vLLM: `/v1/completions` with its own further fields.

use branchwise_lm::{
    Completion, Constraint, FinishReason, Message, NextTokens, Result, Sampling, Token, TokenLogprobs,
};
use serde_json::{Value, json};

use super::{Call, Dialect, Rendered, parse, select, stopped_by, unsupported, with_top};
use crate::plain::add_penalties;

const COMPLETIONS: &str = "/v1/completions";
/// It refuses more. The rest are applied to its reply.
const MAX_STOPS: usize = 4;

pub(crate) struct Vllm;

/// It lists tokens as `"token_id:7": logprob`.
fn entries(top: &Value) -> Option<Vec<(Token, f32)>> {
    let entry =
        |(name, logprob): (&String, &Value)| Some((name.strip_prefix("token_id:")?.parse().ok()?, parse(logprob)?));
    top.as_object()?.iter().map(entry).collect()
}

impl Dialect for Vllm {
    fn tokenize(&self, text: &str, special: bool) -> Call<Vec<Token>> {
        Call::new("/tokenize", json!({"prompt": text, "add_special_tokens": special}), |reply| parse(&reply["tokens"]))
    }

    fn detokenize(&self, tokens: &[Token]) -> Call<String> {
        Call::new("/detokenize", json!({"tokens": tokens}), |reply| parse(&reply["prompt"]))
    }

    fn render(&self, messages: &[Message]) -> Call<Rendered> {
        let mut body = Message::for_server(messages);
        body["add_generation_prompt"] = true.into();
        Call::new("/tokenize", body, |reply| parse(&reply["tokens"]).map(Rendered::Tokens))
    }

    fn score(&self, tokens: &[Token], first: usize) -> Option<Call<Vec<f32>>> {
        let (body, tokens) = (json!({"prompt": tokens, "max_tokens": 1, "prompt_logprobs": 0}), tokens.to_vec());
        Some(Call::new(COMPLETIONS, body, move |reply| {
            let positions = &reply["choices"][0]["prompt_logprobs"];
            (first..tokens.len()).map(|at| parse(&positions[at][tokens[at].to_string()]["logprob"])).collect()
        }))
    }

    fn generate(&self, tokens: &[Token], sampling: &Sampling, seed: u32) -> Result<Call<Completion>> {
        // A sampler that is left out would take the model's own default.
        let mut body = json!({
            "prompt": tokens, "max_tokens": sampling.max_tokens, "seed": seed, "logprobs": sampling.top_logprobs, "return_token_ids": true,
            "temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": sampling.top_k.unwrap_or(0),
            "min_p": sampling.min_p, "repetition_penalty": sampling.penalties.repetition,
            "stop": sampling.stop.iter().take(MAX_STOPS).collect::<Vec<_>>(),
            "stop_token_ids": sampling.stop_token_ids, "ignore_eos": sampling.ignore_eos,
            "skip_special_tokens": sampling.ignore_eos, "spaces_between_special_tokens": false,
        });
        add_penalties(&mut body, sampling);
        let count = sampling.top_logprobs;
        if count > 0 {
            body["return_tokens_as_token_ids"] = true.into();
        }
        match &sampling.constraint {
            Some(Constraint::JsonSchema(schema)) => body["structured_outputs"] = json!({"json": schema}),
            Some(Constraint::Choices(choices)) => body["structured_outputs"] = json!({"choice": choices}),
            Some(other) => body["structured_outputs"] = json!({"regex": other.as_regex()}),
            None => {}
        }
        Ok(Call::new(COMPLETIONS, body, move |reply| {
            let choice = &reply["choices"][0];
            let reason = match choice["finish_reason"].as_str()? {
                "stop" => FinishReason::Stop,
                "length" => FinishReason::Length,
                _ => return None,
            };
            let (tokens, logprobs) = (parse(&choice["token_ids"])?, parse(&choice["logprobs"]["token_logprobs"])?);
            let completion =
                stopped_by(&choice["stop_reason"], Completion::new(parse(&choice["text"])?, reason, tokens, logprobs));
            with_top(completion, count, |place| entries(&choice["logprobs"]["top_logprobs"][place]))
        }))
    }

    fn next_token_logprobs(&self, tokens: &[Token], of: &NextTokens) -> Result<Call<TokenLogprobs>> {
        let mut body = json!({"prompt": tokens, "max_tokens": 1, "temperature": 0, "return_tokens_as_token_ids": true});
        match of {
            NextTokens::Top(count) => body["logprobs"] = json!(count),
            NextTokens::Tokens(wanted) => (body["logprobs"], body["logprob_token_ids"]) = (json!(1), json!(wanted)),
            _ => return Err(unsupported("vLLM", "give the whole vocabulary's log-probabilities")),
        }
        let of = of.clone();
        Ok(Call::new(COMPLETIONS, body, move |reply| {
            select(entries(&reply["choices"][0]["logprobs"]["top_logprobs"][0])?, &of)
        }))
    }
}
