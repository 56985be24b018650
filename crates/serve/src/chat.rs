//! `/v1/chat/completions`.

use axum::extract::State;
use axum::response::Response;
use branchwise_input::Table;
use branchwise_lm::{Addition, Constraint, Message, Model, Prompt, Unfolding};
use branchwise_schema::Schema;
use futures::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::completions::name_of;
use crate::queue::Body;
use crate::request::Wishes;
use crate::response::{Choice, Kind, send};
use crate::searching::replies_to;
use crate::writing::{Part, Rated, Writing};
use crate::{Fault, Result, Shared};

/// A prompt's last tokens, among which one that opens a thought would be.
const OPENING_TOKENS: usize = 8;

#[derive(Deserialize)]
struct Request {
    messages: Vec<Turn>,
    tools: Option<Vec<Value>>,
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
    logprobs: Option<bool>,
    top_logprobs: Option<usize>,
    chat_template_kwargs: Option<Table>,
    reasoning_effort: Option<String>,
    functions: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct Turn {
    role: String,
    content: Option<Content>,
    #[serde(flatten)]
    fields: Table,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a text, or a list of text parts")]
enum Content {
    Text(String),
    Parts(Vec<TextPart>),
}

#[derive(Deserialize)]
struct TextPart {
    text: String,
}

impl Turn {
    fn into_message(self) -> Message {
        let content = match self.content {
            None => String::new(),
            Some(Content::Text(text)) => text,
            Some(Content::Parts(parts)) => Vec::from_iter(parts.into_iter().map(|part| part.text)).join("\n"),
        };
        let mut message = Message::new(if self.role == "developer" { "system" } else { &self.role }, content);
        message.fields = self.fields.into_iter().filter(|(_, value)| !value.is_null()).collect();
        message
    }
}

/// The tools on offer, and the form of the reply. `format` is that of a reply without a call, if it has one.
fn read_tools(
    tools: Vec<Value>,
    choice: Option<Value>,
    format: Option<Constraint>,
) -> Result<(Vec<Value>, Option<Constraint>)> {
    if !tools.iter().all(|tool| tool["function"]["name"].is_string()) {
        return Err(Fault::of("tools", "each must have a `function` with a `name`"));
    }
    let choice = choice.unwrap_or("auto".into());
    let (wanted, answer) = match (choice.as_str(), choice["function"]["name"].as_str(), format) {
        (Some("auto"), _, Some(Constraint::JsonSchema(schema))) if !tools.is_empty() => (None, Some(schema)),
        (Some("auto"), _, format) => return Ok((tools, format)),
        (Some("none"), _, format) => return Ok((Vec::new(), format)),
        (Some("required"), name, _) | (None, name @ Some(_), _) => (name, None),
        _ => return Err(Fault::of("tool_choice", "expected none, auto, required, or a function")),
    };
    let mut calls = Vec::new();
    for function in
        tools.iter().map(|tool| &tool["function"]).filter(|function| wanted.is_none_or(|name| function["name"] == name))
    {
        let parameters = function.get("parameters").cloned().unwrap_or(json!({"type": "object", "properties": {}}));
        let arguments = Schema::of_arguments(&parameters).map_err(|cause| Fault::of("tools", cause))?.for_decoding();
        calls.push(
            json!({"type": "object", "properties": {"name": {"const": function["name"]}, "arguments": arguments},
                          "required": ["name", "arguments"], "additionalProperties": false}),
        );
    }
    if calls.is_empty() {
        return Err(Fault::of("tool_choice", "there is no such tool"));
    }
    let mut either = Table::new();
    if let Some(answer) = answer {
        // Its references start at the root.
        either.extend(
            ["$defs", "definitions"].into_iter().filter_map(|key| Some((key.into(), answer.get(key)?.clone()))),
        );
        calls.push(answer);
    }
    either.insert("anyOf".into(), calls.into());
    Ok((tools, Some(Constraint::JsonSchema(either.into()))))
}

pub(crate) async fn complete(State(service): Shared, body: Body) -> Result<Response> {
    let request: Request = body.read()?;
    if request.functions.is_some_and(|functions| !functions.is_empty()) {
        return Err(Fault::of("functions", "give them as `tools`"));
    }
    let logprobs = (request.logprobs == Some(true)).then(|| request.top_logprobs.unwrap_or(0));
    let mut wishes = Wishes::read(&body, &service, usize::MAX, logprobs)?;
    let ticket = service.queue.admit(body, wishes.sequences())?;
    let format = wishes.sampling.constraint.take();
    let (tools, form) = read_tools(request.tools.unwrap_or_default(), request.tool_choice, format)?;
    wishes.sampling.constraint = form;

    let mut messages: Vec<_> = request.messages.into_iter().map(Turn::into_message).collect();
    let first = messages.first_mut().ok_or_else(|| Fault::of("messages", "there must be at least one"))?;
    first.tools.clone_from(&tools);
    first.template_variables.extend(request.reasoning_effort.map(|effort| ("reasoning_effort".into(), effort.into())));
    first.template_variables.extend(request.chat_template_kwargs.unwrap_or_default());
    let mut writing = Writing::new(&service, service.offer.model.conversation(messages), "messages", &wishes)?;
    let opening = writing.model.decode(&writing.tokens[writing.tokens.len().saturating_sub(OPENING_TOKENS)..])?;
    writing.starts_thinking = opening.trim_end().ends_with("<think>");
    if writing.starts_thinking && wishes.sampling.constraint.is_some() {
        // A constrained reply has no room for a thought.
        let closed: Option<Prompt> = writing.prompt.with_text("\n</think>\n\n");
        writing = Writing::new(&service, closed.unwrap_or(writing.prompt), "messages", &wishes)?;
    }

    let form = Form {
        model: writing.model.clone(),
        streams: wishes.streams,
        has_logprobs: wishes.has_logprobs,
        most_calls: if request.parallel_tool_calls == Some(false) { 1 } else { usize::MAX },
    };
    let mut replies = vec![(Unfolding::new(&tools, writing.starts_thinking), true); wishes.sampling.n];
    let choice = move |part: Result<Part>| {
        let part = part?;
        let (reply, is_first) = &mut replies[part.sample];
        let json = form.choice(&part, reply.push(&part.text, part.finish.is_some()), std::mem::take(is_first))?;
        Ok(Choice { json, search: part.search, usage: part.usage })
    };
    let choices = replies_to(writing, service.clone(), &wishes)?.map(choice).boxed();
    send(Kind("chatcmpl", "chat.completion", "chat.completion.chunk"), &wishes, ticket, choices).await
}

/// How a request wants its choices.
struct Form {
    model: Model,
    streams: bool,
    has_logprobs: bool,
    most_calls: usize,
}

impl Form {
    fn choice(&self, part: &Part, added: Addition, is_first: bool) -> Result<Option<Value>> {
        if added == Addition::default() && !is_first && part.finish.is_none() && !self.has_logprobs {
            return Ok(None);
        }
        let mut message = if is_first { json!({"role": "assistant", "content": null}) } else { json!({}) };
        if !added.content.is_empty() || part.finish.is_some() && added.calls.is_empty() {
            message["content"] = added.content.into();
        }
        if !added.reasoning.is_empty() {
            message["reasoning_content"] = added.reasoning.into();
        }
        if !added.calls.is_empty() {
            message["tool_calls"] =
                added.calls.iter().take(self.most_calls).enumerate().map(|call| self.call(call)).collect();
        }
        let tokens = || part.tokens.iter().map(|rated| self.token(rated)).collect::<Result<Vec<_>>>();
        let logprobs = self.has_logprobs.then(tokens).transpose()?.map(|content| json!({"content": content}));
        let finish =
            if part.finish == Some("stop") && !added.calls.is_empty() { Some("tool_calls") } else { part.finish };
        let key = if self.streams { "delta" } else { "message" };
        Ok(Some(json!({"index": part.sample, key: message, "logprobs": logprobs, "finish_reason": finish})))
    }

    fn call(&self, (index, call): (usize, &Value)) -> Value {
        let function =
            json!({"name": call["function"]["name"], "arguments": call["function"]["arguments"].to_string()});
        // The same call may be made twice in a conversation. Mistral's templates take only ids of nine characters.
        let id = format!("{:09x}", rand::random::<u64>() >> 28);
        let mut call = json!({"id": id, "type": "function", "function": function});
        if self.streams {
            call["index"] = index.into();
        }
        call
    }

    fn token(&self, Rated { token, logprob, top }: &Rated) -> Result<Value> {
        let entry = |(&token, logprob): (_, &f32)| {
            let bytes = self.model.spell(&[token])?;
            Ok(json!({"token": name_of(&bytes), "logprob": logprob, "bytes": bytes}))
        };
        let mut own = entry((token, logprob))?;
        own["top_logprobs"] = top.token_ids.iter().zip(&top.logprobs).map(entry).collect::<Result<_>>()?;
        Ok(own)
    }
}
