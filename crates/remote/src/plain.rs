//! A server of an unknown kind: only OpenAI's own fields, and text instead of tokens.

use branchwise_lm::{Completion, Constraint, Error, FinishReason, Prompt, Result, Sampling, Token};
use serde_json::{Value, json};

use crate::dialect::{Call, continues};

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
        Prompt::Chat(messages) if !messages.is_empty() && !continues(messages) => {
            ("/v1/chat/completions", "messages", json!(messages))
        }
        Prompt::Chat(_) => return refuse("an assistant's turn to continue; `chat = false` sends it as text"),
        _ => return refuse("token ids"),
    };
    let (schema, read): (_, fn(&Value) -> _) = match (&sampling.constraint, prompt) {
        (Some(Constraint::JsonSchema(schema)), Prompt::Chat(_)) => (Some(schema.clone()), read),
        (Some(Constraint::Choices(choices)), Prompt::Chat(_)) => (Some(choice_schema(choices)), read_choice),
        (Some(_), _) => return refuse("this constraint"),
        (None, _) => (None, read),
    };
    if let Some(schema) = schema {
        body["response_format"] = json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}});
    }
    let tokens = estimate_tokens(&value.to_string());
    body[key] = value;
    Ok((Call::new(path, body, read), tokens))
}

/// Some servers take only an object at the top of a schema.
fn choice_schema(choices: &[String]) -> Value {
    json!({"type": "object", "properties": {"choice": {"type": "string", "enum": choices}}, "required": ["choice"],
           "additionalProperties": false})
}

fn read_choice(reply: &Value) -> Option<Completion> {
    let mut completion = read(reply)?;
    if let Some(choice) = serde_json::from_str::<Value>(&completion.text).unwrap_or_default()["choice"].as_str() {
        completion.text = choice.into();
    }
    Some(completion)
}

fn read(reply: &Value) -> Option<Completion> {
    let choice = &reply["choices"][0];
    let text = choice["text"].as_str().or(choice["message"]["content"].as_str())?;
    let reason = if choice["finish_reason"] == "length" { FinishReason::Length } else { FinishReason::Stop };
    Some(Completion::new(text.into(), reason, Vec::new(), Vec::new()))
}
