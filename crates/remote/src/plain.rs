//! A server of an unknown kind: only OpenAI's own fields, and text instead of tokens.

use branchwise_lm::{Completion, Constraint, Error, FinishReason, Prompt, Result, Sampling, Token};
use serde_json::{Value, json};

use crate::dialect::Call;

/// It has no tokenizer to ask, so a text's cost is counted as one token for every four bytes.
pub(crate) fn estimate_tokens(text: &str) -> Vec<Token> {
    text.as_bytes().chunks(4).map(|bytes| bytes.iter().fold(0, |token, &byte| token << 8 | Token::from(byte))).collect()
}

/// The call for one completion, and the prompt's estimated tokens.
pub(crate) fn generate(prompt: &Prompt, sampling: &Sampling, seed: u32) -> Result<(Call<Completion>, Vec<Token>)> {
    let refuse = |what: &str| Err(Error::Request(format!("only vLLM, SGLang and llama-server can be given {what}")));
    if sampling.top_k.is_some() || sampling.ignore_eos || !sampling.stop_token_ids.is_empty() {
        return refuse("top_k, ignore_eos or stop_token_ids");
    }
    let mut body = json!({"max_tokens": sampling.max_tokens, "temperature": sampling.temperature,
                          "top_p": sampling.top_p, "seed": seed});
    if !sampling.stop.is_empty() {
        body["stop"] = sampling.stop.iter().take(4).cloned().collect();
    }
    let (path, key, value) = match prompt {
        Prompt::Text(text) => ("/v1/completions", "prompt", json!(text)),
        Prompt::Chat(messages) if messages.last().is_some_and(|last| last.role != "assistant") => {
            ("/v1/chat/completions", "messages", json!(messages))
        }
        _ => return refuse("token ids, or an assistant's turn to continue"),
    };
    match (&sampling.constraint, prompt) {
        (Some(Constraint::JsonSchema(schema)), Prompt::Chat(_)) => {
            body["response_format"] =
                json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}});
        }
        (Some(_), _) => return refuse("this constraint"),
        (None, _) => {}
    }
    let tokens = estimate_tokens(&value.to_string());
    body[key] = value;
    Ok((Call::new(path, body, read), tokens))
}

fn read(reply: &Value) -> Option<Completion> {
    let choice = &reply["choices"][0];
    let text = choice["text"].as_str().or(choice["message"]["content"].as_str())?;
    let reason = if choice["finish_reason"] == "length" { FinishReason::Length } else { FinishReason::Stop };
    Some(Completion::new(text.into(), reason, Vec::new(), Vec::new()))
}
