//! SGLang: its own `/generate`, which can score a suffix and keep the prefix cached.

use branchwise_lm::{
    Completion, Constraint, FinishReason, Message, NextTokens, Result, Sampling, Token, TokenLogprobs,
};
use serde_json::{Value, json};

use super::{Call, Dialect, Rendered, parse, select, stopped_by, unsupported, with_top};
use crate::plain::add_penalties;

pub(crate) struct Sglang {
    pub(crate) adapter: Option<String>,
}

impl Sglang {
    /// `/generate` ignores `model`, and answers with the base model unless it is told the adapter.
    fn call<T>(&self, mut body: Value, read: impl Fn(&Value) -> Option<T> + Send + Sync + 'static) -> Call<T> {
        if let Some(adapter) = &self.adapter {
            body["lora_path"] = json!(adapter);
        }
        Call::new("/generate", body, read)
    }
}

/// It lists tokens as `[logprob, id, text]`.
fn entries(list: &Value, skip: usize) -> Option<Vec<(Token, f32)>> {
    list.as_array()?.iter().skip(skip).map(|entry| parse(&entry[1]).zip(parse(&entry[0]))).collect()
}

impl Dialect for Sglang {
    fn tokenize(&self, text: &str, special: bool) -> Call<Vec<Token>> {
        Call::new("/tokenize", json!({"prompt": text, "add_special_tokens": special}), |reply| parse(&reply["tokens"]))
    }

    fn detokenize(&self, tokens: &[Token]) -> Call<String> {
        Call::new("/detokenize", json!({"tokens": tokens, "skip_special_tokens": false}), |reply| parse(&reply["text"]))
    }

    fn render(&self, messages: &[Message]) -> Call<Rendered> {
        let body = Message::for_server(messages);
        Call::new("/tokenize", body, |reply| parse(&reply["tokens"]).map(Rendered::Tokens))
    }

    fn score(&self, tokens: &[Token], first: usize) -> Option<Call<Vec<f32>>> {
        // The token at which its list starts has no log-probability.
        let body = json!({"input_ids": tokens, "sampling_params": {"max_new_tokens": 0},
                          "return_logprob": true, "logprob_start_len": first - 1});
        let scored = tokens[first..].to_vec();
        Some(self.call(body, move |reply| {
            let found = entries(&reply["meta_info"]["input_token_logprobs"], 1)?;
            let (tokens, logprobs): (Vec<_>, _) = found.into_iter().unzip();
            (tokens == scored).then_some(logprobs)
        }))
    }

    fn generate(&self, tokens: &[Token], sampling: &Sampling, seed: u32) -> Result<Call<Completion>> {
        let mut parameters = json!({
            "max_new_tokens": sampling.max_tokens, "sampling_seed": seed, "temperature": sampling.temperature,
            "top_p": sampling.top_p, "top_k": sampling.top_k.map_or(-1, |k| k as i64), "min_p": sampling.min_p,
            "repetition_penalty": sampling.penalties.repetition,
            "stop": sampling.stop, "stop_token_ids": sampling.stop_token_ids,
            "ignore_eos": sampling.ignore_eos,
            "skip_special_tokens": sampling.ignore_eos, "spaces_between_special_tokens": false,
        });
        add_penalties(&mut parameters, sampling);
        match &sampling.constraint {
            Some(Constraint::JsonSchema(schema)) => parameters["json_schema"] = schema.to_string().into(),
            Some(other) => parameters["regex"] = json!(other.as_regex()),
            None => {}
        }
        let count = sampling.top_logprobs;
        let body = json!({"input_ids": tokens, "sampling_params": parameters, "return_logprob": true,
                          "top_logprobs_num": count});
        Ok(self.call(body, move |reply| {
            let reason = match reply["meta_info"]["finish_reason"]["type"].as_str()? {
                "stop" => FinishReason::Stop,
                "length" => FinishReason::Length,
                _ => return None,
            };
            let (tokens, logprobs) = entries(&reply["meta_info"]["output_token_logprobs"], 0)?.into_iter().unzip();
            let completion = Completion::new(parse(&reply["text"])?, reason, tokens, logprobs);
            let completion = stopped_by(&reply["meta_info"]["finish_reason"]["matched"], completion);
            with_top(completion, count, |place| entries(&reply["meta_info"]["output_top_logprobs"][place], 0))
        }))
    }

    fn next_token_logprobs(&self, tokens: &[Token], of: &NextTokens) -> Result<Call<TokenLogprobs>> {
        let (key, value, field) = match of {
            NextTokens::Top(count) => ("top_logprobs_num", json!(count), "output_top_logprobs"),
            NextTokens::Tokens(wanted) => ("token_ids_logprob", json!(wanted), "output_token_ids_logprobs"),
            _ => return Err(unsupported("SGLang", "give the whole vocabulary's log-probabilities")),
        };
        let body = json!({"input_ids": tokens, "sampling_params": {"max_new_tokens": 1, "temperature": 0},
                          "return_logprob": true, key: value});
        let of = of.clone();
        Ok(self.call(body, move |reply| select(entries(&reply["meta_info"][field][0], 0)?, &of)))
    }
}
