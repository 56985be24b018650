//! llama.cpp's `llama-server`: its own `/completion`, which gives token ids. It cannot score a prompt.

use branchwise_lm::{
    Completion, Constraint, FinishReason, MARKS, Message, NextTokens, Result, Sampling, Token, TokenLogprobs,
};
use serde_json::{Value, json};

use super::{Call, Dialect, Rendered, parse, select, stopped_by, unsupported, with_top};
use crate::plain::add_penalties;

const NAME: &str = "llama-server";
const COMPLETION: &str = "/completion";

pub(crate) struct LlamaCpp;

fn entry(entry: &Value) -> Option<(Token, f32)> {
    parse(&entry["id"]).zip(parse(&entry["logprob"]))
}

/// A text as a literal in a GBNF grammar.
fn literal(text: &str) -> String {
    let spell = |c: char| if c.is_ascii_alphanumeric() { c.into() } else { format!("\\U{:08X}", c as u32) };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}

impl Dialect for LlamaCpp {
    fn takes_patterns(&self) -> bool {
        false
    }

    fn tokenize(&self, text: &str, special: bool) -> Call<Vec<Token>> {
        Call::new("/tokenize", json!({"content": text, "add_special": special}), |reply| parse(&reply["tokens"]))
    }

    fn detokenize(&self, tokens: &[Token]) -> Call<String> {
        Call::new("/detokenize", json!({"tokens": tokens}), |reply| parse(&reply["content"]))
    }

    fn refuses_with_server_error(&self) -> bool {
        true
    }

    fn render(&self, messages: &[Message]) -> Call<Rendered> {
        Call::new("/apply-template", Message::for_server(messages), |reply| parse(&reply["prompt"]).map(Rendered::Text))
    }

    fn score(&self, _: &[Token], _: usize) -> Option<Call<Vec<f32>>> {
        None
    }

    fn generate(&self, tokens: &[Token], sampling: &Sampling, seed: u32) -> Result<Call<Completion>> {
        if !sampling.stop_token_ids.is_empty() {
            return Err(unsupported(NAME, "stop at token ids: use stop strings"));
        }
        let mut body = json!({
            "prompt": tokens, "n_predict": sampling.max_tokens, "seed": seed, "return_tokens": true,
            "n_probs": sampling.top_logprobs.max(1),
            "samplers": ["temperature", "top_k", "top_p"], "temperature": sampling.temperature,
            "top_k": sampling.top_k.unwrap_or(0), "top_p": sampling.top_p, "stop": sampling.stop,
            "ignore_eos": sampling.ignore_eos, "preserved_tokens": *MARKS,
        });
        if sampling.min_p > 0.0 || sampling.penalties != Default::default() {
            body["samplers"] = json!(["penalties", "temperature", "top_k", "top_p", "min_p"]);
            body["min_p"] = sampling.min_p.into();
            body["repeat_penalty"] = sampling.penalties.repetition.into();
            body["repeat_last_n"] = (tokens.len() + sampling.max_tokens).into();
            add_penalties(&mut body, sampling);
        }
        let count = sampling.top_logprobs;
        match &sampling.constraint {
            Some(Constraint::JsonSchema(schema)) => body["json_schema"] = schema.clone(),
            Some(Constraint::Choices(choices)) => {
                let choices: Vec<_> = choices.iter().map(|choice| literal(choice)).collect();
                body["grammar"] = format!("root ::= {}", choices.join(" | ")).into();
            }
            // It would ignore one without a word.
            Some(_) => return Err(unsupported(NAME, "follow a regular expression: set `constrain = false`")),
            None => {}
        }
        Ok(Call::new(COMPLETION, body, move |reply| {
            let reason = match reply["stop_type"].as_str()? {
                "eos" | "word" => FinishReason::Stop,
                "limit" => FinishReason::Length,
                _ => return None,
            };
            let tokens: Vec<Token> = parse(&reply["tokens"])?;
            // It lists no entry for a stop string's tokens or for parts of a character. Those count zero.
            let mut listed = reply["completion_probabilities"].as_array().into_iter().flatten().peekable();
            let places: Vec<_> = tokens.iter().map(|&token| listed.next_if(|it| it["id"] == token)).collect();
            let logprobs = places.iter().map(|place| place.and_then(entry).map_or(0.0, |it| it.1)).collect();
            let completion = Completion::new(parse(&reply["content"])?, reason, tokens, logprobs);
            let top = |place: usize| places[place].and_then(|it| it["top_logprobs"].as_array()).into_iter().flatten();
            with_top(stopped_by(&reply["stopping_word"], completion), count, |place| top(place).map(entry).collect())
        }))
    }

    fn next_token_logprobs(&self, tokens: &[Token], of: &NextTokens) -> Result<Call<TokenLogprobs>> {
        let &NextTokens::Top(count) = of else {
            return Err(unsupported(NAME, "give log-probabilities but those of the likeliest tokens"));
        };
        let body = json!({"prompt": tokens, "n_predict": 1, "temperature": 0, "n_probs": count});
        Ok(Call::new(COMPLETION, body, move |reply| {
            let top = reply["completion_probabilities"][0]["top_logprobs"].as_array()?;
            select(top.iter().filter_map(entry).collect(), &NextTokens::Top(count))
        }))
    }
}
