//! Ollama's own API. Through OpenAI's it would wrap a text prompt in the model's chat template, and would cut a prompt
//! that is longer than its context without a word.

use branchwise_lm::{CallForm, Constraint, Message, Prompt, Result, Sampling};
use serde_json::{Value, json};

use crate::dialect::Call;
use crate::plain::{
    Reply, add_penalties, choice_schema, finish_reason, refuse, stops, unwrap_choice, with_data_defused,
};

pub(crate) fn generate(prompt: &Prompt, sampling: &Sampling, seed: u32, context: Option<usize>) -> Result<Call<Reply>> {
    if sampling.ignore_eos || !sampling.stop_token_ids.is_empty() || sampling.top_logprobs > 0 {
        return refuse("ignore_eos, stop_token_ids or top_logprobs");
    }
    // A sampler that is left out would take the model's own default.
    let mut options = json!({
        "num_predict": sampling.max_tokens, "temperature": sampling.temperature, "top_p": sampling.top_p,
        "top_k": sampling.top_k.unwrap_or(0), "min_p": sampling.min_p, "repeat_penalty": sampling.penalties.repetition,
        "seed": seed, "stop": stops(sampling),
    });
    add_penalties(&mut options, sampling);
    if let Some(tokens) = context {
        options["num_ctx"] = tokens.into();
    }
    let (path, mut body) = match prompt {
        Prompt::Text(text) => ("/api/generate", json!({"prompt": text, "raw": true})),
        Prompt::Chat(messages) if messages.last().is_some_and(|last| last.role != "assistant") => {
            ("/api/chat", chat(messages))
        }
        Prompt::Chat(_) => return refuse("an assistant's turn to continue; `chat = false` sends it as text"),
        _ => return refuse("token ids"),
    };
    body["options"] = options;
    for switch in ["stream", "truncate", "shift"] {
        body[switch] = false.into();
    }
    match (&sampling.constraint, prompt) {
        (None, _) => {}
        (Some(Constraint::JsonSchema(schema)), _) => body["format"] = schema.clone(),
        (Some(Constraint::Choices(choices)), Prompt::Chat(_)) => {
            body["format"] = choice_schema(choices);
            return Ok(Call::new(path, body, |reply| read(reply).map(unwrap_choice)));
        }
        (Some(_), _) => return refuse("this constraint"),
    }
    Ok(Call::new(path, body, read))
}

/// It takes a call's arguments as an object, where OpenAI's form has a text.
fn chat(messages: &[Message]) -> Value {
    let mut body = Message::for_server(&with_data_defused(messages));
    let turns = body["messages"].as_array_mut().into_iter().flatten();
    for call in turns.filter_map(|turn| turn.get_mut("tool_calls")?.as_array_mut()).flatten() {
        if let Some(arguments) = call["function"]["arguments"].as_str().and_then(|text| serde_json::from_str(text).ok())
        {
            call["function"]["arguments"] = arguments;
        }
    }
    body
}

fn read(reply: &Value) -> Option<Reply> {
    if reply["done"] == false {
        return None;
    }
    let message = &reply["message"];
    let mut text = reply["response"].as_str().or(message["content"].as_str())?.to_owned();
    if let Some(calls) = message["tool_calls"].as_array().filter(|calls| !calls.is_empty()) {
        text += &CallForm::Json.write(calls);
    }
    let thought = reply["thinking"].as_str().or(message["thinking"].as_str());
    let whole = Reply::new(&text, thought, finish_reason(&reply["done_reason"])?);
    Some(whole.counted(reply["prompt_eval_count"].as_u64(), reply["eval_count"].as_u64()))
}
