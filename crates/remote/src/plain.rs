//! A server of an unknown kind: only OpenAI's own fields, and text instead of tokens.

use std::sync::Once;

use branchwise_lm::{
    CallForm, Completion, Constraint, Error, FinishReason, Message, Prompt, Result, Sampling, Token, defused,
};
use serde_json::{Value, json};

use crate::dialect::Call;

/// The keywords that OpenAI's strict mode takes.
const STRICT_KEYWORDS: &str = "type properties required additionalProperties items enum const anyOf $ref $defs \
    description title pattern format multipleOf minimum maximum exclusiveMinimum exclusiveMaximum minItems maxItems";
const STRICT_FORMATS: &str = "date-time time date duration email hostname ipv4 ipv6 uuid";

/// No model takes or writes more tokens in one request.
const MOST_REPORTED: u64 = 1 << 24;

/// A completion, and the reasoning that the server gave apart from it.
pub(crate) struct Reply {
    pub(crate) completion: Completion,
    pub(crate) reasoning: String,
    /// As the server has counted them, if it tells.
    pub(crate) prompt_tokens: Option<usize>,
    /// Likewise, with any reasoning that it hides.
    pub(crate) generated_tokens: Option<usize>,
}

impl Reply {
    pub(crate) fn new(text: &str, reasoning: Option<&str>, reason: FinishReason) -> Self {
        let completion = Completion::new(text.into(), reason, Vec::new(), Vec::new());
        Self {
            completion,
            reasoning: reasoning.unwrap_or_default().into(),
            prompt_tokens: None,
            generated_tokens: None,
        }
    }

    /// A count of zero is what some servers give when they have none.
    pub(crate) fn counted(self, prompt: Option<u64>, generated: Option<u64>) -> Self {
        let believed =
            |count: Option<u64>| count.filter(|count| (1..=MOST_REPORTED).contains(count)).map(|count| count as usize);
        Self { prompt_tokens: believed(prompt), generated_tokens: believed(generated), ..self }
    }
}

/// It has no tokenizer to ask, so a text stands in as one token for every four bytes.
pub(crate) fn estimate_tokens(text: &str) -> Vec<Token> {
    text.as_bytes().chunks(4).map(|bytes| bytes.iter().fold(0, |token, &byte| token << 8 | Token::from(byte))).collect()
}

pub(crate) fn estimate_prompt(prompt: &Prompt) -> Vec<Token> {
    match prompt {
        Prompt::Text(text) => estimate_tokens(&json!(text).to_string()),
        Prompt::Chat(messages) => {
            let tools = messages.iter().flat_map(|message| &message.tools).map(Value::to_string);
            estimate_tokens(&tools.chain([json!(messages).to_string()]).collect::<String>())
        }
        _ => Vec::new(),
    }
}

/// OpenAI's o-series, and GPT-5 and later.
pub(crate) fn is_reasoning_model(name: &str) -> bool {
    match name.trim_start_matches("openai/").trim_start_matches("ft:").as_bytes() {
        [b'o', b'1'..=b'9'] | [b'o', b'1'..=b'9', b'-', ..] => true,
        [b'g', b'p', b't', b'-', b'5'..=b'9', ..] => !name.contains("chat"),
        _ => false,
    }
}

pub(crate) fn refuse<T>(what: &str) -> Result<T> {
    Err(Error::Request(format!("only vLLM, SGLang and llama-server can be given {what}")))
}

/// The stop strings to send. Such a server does not tell a stop string from the model's own end, so the end of a
/// step is found in its reply instead.
pub(crate) fn stops(sampling: &Sampling) -> Vec<&String> {
    sampling.stop.iter().filter(|stop| sampling.step.as_ref() != Some(stop)).take(4).collect()
}

/// The two penalties that OpenAI's API has, where they are set. All servers know them by these names.
pub(crate) fn add_penalties(body: &mut Value, sampling: &Sampling) {
    let penalties =
        [("presence_penalty", sampling.penalties.presence), ("frequency_penalty", sampling.penalties.frequency)];
    penalties.into_iter().filter(|penalty| penalty.1 != 0.0).for_each(|(name, value)| body[name] = value.into());
}

/// For a server that would tokenise the marks in a tool's result as marks.
pub(crate) fn with_data_defused(messages: &[Message]) -> Vec<Message> {
    let mut messages = messages.to_vec();
    for result in messages.iter_mut().filter(|message| message.role == "tool") {
        result.content = defused(&result.content);
    }
    messages
}

/// The call for one completion.
pub(crate) fn generate(prompt: &Prompt, sampling: &Sampling, seed: u32, is_reasoning: bool) -> Result<Call<Reply>> {
    if sampling.top_k.is_some() || sampling.ignore_eos || !sampling.stop_token_ids.is_empty() {
        return refuse("top_k, ignore_eos or stop_token_ids");
    }
    if sampling.min_p > 0.0 || sampling.penalties.repetition != 1.0 || sampling.top_logprobs > 0 {
        return refuse("min_p, repetition_penalty or top_logprobs");
    }
    let mut body = json!({"max_tokens": sampling.max_tokens, "temperature": sampling.temperature,
                          "top_p": sampling.top_p, "seed": seed});
    add_penalties(&mut body, sampling);
    if !stops(sampling).is_empty() {
        body["stop"] = json!(stops(sampling));
    }
    let path = match prompt {
        Prompt::Text(text) => {
            body["prompt"] = json!(text);
            "/v1/completions"
        }
        Prompt::Chat(messages) if messages.last().is_some_and(|last| last.role != "assistant") => {
            if is_reasoning {
                static TOLD: Once = Once::new();
                TOLD.call_once(|| tracing::warn!("OpenAI's reasoning models always sample, at their own temperature"));
                body = json!({"max_completion_tokens": sampling.max_tokens, "seed": seed});
            }
            for (key, value) in Message::for_server(&with_data_defused(messages)).as_object().into_iter().flatten() {
                body[key] = value.clone();
            }
            "/v1/chat/completions"
        }
        Prompt::Chat(_) => return refuse("an assistant's turn to continue; `chat = false` sends it as text"),
        _ => return refuse("token ids"),
    };
    let (schema, read): (_, fn(&Value) -> _) = match (&sampling.constraint, prompt) {
        (Some(Constraint::JsonSchema(schema)), Prompt::Chat(_)) => (Some(schema.clone()), read),
        (Some(Constraint::Choices(choices)), Prompt::Chat(_)) => {
            (Some(choice_schema(choices)), |reply| read(reply).map(unwrap_choice))
        }
        (Some(_), _) => return refuse("this constraint"),
        (None, _) => (None, read),
    };
    if let Some(schema) = schema {
        let mut format = json!({"name": "reply", "schema": schema});
        if schema["type"] == "object" && is_strict(&schema) {
            format["strict"] = true.into();
        }
        body["response_format"] = json!({"type": "json_schema", "json_schema": format});
    }
    Ok(Call::new(path, body, read))
}

/// Whether OpenAI can enforce a schema. Without `strict` it takes one only as a hint, and with it refuses any other.
fn is_strict(schema: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return false };
    let is_among = |word: &str, words: &str| words.split_whitespace().any(|it| it == word);
    let named = |key: &str| schema[key].as_object().into_iter().flatten();
    let may_be =
        |name: &str| schema["type"] == name || schema["type"].as_array().is_some_and(|it| it.contains(&name.into()));
    let is_required = |name: &String| schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
    let is_closed = schema["additionalProperties"] == false && named("properties").all(|(name, _)| is_required(name));
    let inner = named("properties").chain(named("$defs")).map(|(_, inner)| inner);
    keywords.keys().all(|keyword| is_among(keyword, STRICT_KEYWORDS))
        && ["type", "anyOf", "$ref"].iter().any(|key| keywords.contains_key(*key))
        && schema["format"].as_str().is_none_or(|format| is_among(format, STRICT_FORMATS))
        && (is_closed || !may_be("object"))
        && (keywords.contains_key("items") || !may_be("array"))
        && inner.chain(keywords.get("items")).chain(schema["anyOf"].as_array().into_iter().flatten()).all(is_strict)
}

/// Some servers take only an object at the top of a schema.
pub(crate) fn choice_schema(choices: &[String]) -> Value {
    json!({"type": "object", "properties": {"choice": {"type": "string", "enum": choices}}, "required": ["choice"],
           "additionalProperties": false})
}

/// With the text that the object of a [`choice_schema`] holds.
pub(crate) fn unwrap_choice(mut reply: Reply) -> Reply {
    if let Some(choice) = serde_json::from_str::<Value>(&reply.completion.text).unwrap_or_default()["choice"].as_str() {
        reply.completion.text = choice.into();
    }
    reply
}

fn read(reply: &Value) -> Option<Reply> {
    let choice = &reply["choices"][0];
    let (message, reason) = (&choice["message"], finish_reason(&choice["finish_reason"])?);
    let mut text: String = match (&choice["text"], &message["content"]) {
        (Value::String(text), _) | (_, Value::String(text)) => text.clone(),
        (_, Value::Array(parts)) => {
            parts.iter().filter(|part| part["type"] == "text").filter_map(|part| part["text"].as_str()).collect()
        }
        // The model only reasoned, or declined.
        (_, Value::Null) if message.is_object() => message["refusal"].as_str().unwrap_or_default().into(),
        _ => return None,
    };
    // The server has taken the calls out of the text. They go back in, in the commonest form.
    if let Some(calls) = message["tool_calls"].as_array().filter(|calls| !calls.is_empty()) {
        text += &CallForm::Json.write(calls);
    }
    let reasoning = message["reasoning_content"].as_str().or(message["reasoning"].as_str());
    let [prompt, completion, total] =
        ["prompt_tokens", "completion_tokens", "total_tokens"].map(|key| reply["usage"][key].as_u64());
    // Some servers leave the reasoning out of `completion_tokens`, but not out of the total.
    let rest = total.zip(prompt).map(|(total, prompt)| total.saturating_sub(prompt));
    Some(Reply::new(&text, reasoning, reason).counted(prompt, completion.max(rest)))
}

/// `None` if the server broke the reply off, as with `abort`, `error` and `content_filter`.
pub(crate) fn finish_reason(said: &Value) -> Option<FinishReason> {
    match &*said.as_str().unwrap_or("stop").to_lowercase() {
        "stop" | "stop_sequence" | "eos" | "eos_token" | "end_turn" | "tool_calls" => Some(FinishReason::Stop),
        "length" | "max_tokens" | "model_length" => Some(FinishReason::Length),
        _ => None,
    }
}
