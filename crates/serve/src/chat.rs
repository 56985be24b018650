//! `/v1/chat/completions`.

use axum::extract::State;
use axum::response::Response;
use branchwise_input::Table;
use branchwise_lm::{Addition, CallPiece, Message, Model};
use futures::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::completions::name_of;
use crate::conversation::{Content, Conversation, Growth, message, new_call_id};
use crate::queue::Body;
use crate::request::Wishes;
use crate::response::{Choice, Kind, send};
use crate::tools::Tools;
use crate::writing::{Part, Rated};
use crate::{Fault, Result, Shared};

#[derive(Deserialize)]
struct Request {
    messages: Vec<Turn>,
    tools: Option<Vec<Value>>,
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
    logprobs: Option<bool>,
    top_logprobs: Option<usize>,
    chat_template_kwargs: Option<Table>,
    documents: Option<Value>,
    reasoning_effort: Option<String>,
    continue_final_message: Option<bool>,
    echo: Option<bool>,
}

#[derive(Deserialize)]
struct Turn {
    role: String,
    content: Option<Content>,
    #[serde(flatten)]
    fields: Table,
}

impl Turn {
    fn into_message(self) -> Message {
        let mut message = message(&self.role, self.content);
        message.fields = self.fields.into_iter().filter(|(_, value)| !value.is_null()).collect();
        message
    }
}

pub(crate) async fn complete(State(service): Shared, body: Body) -> Result<Response> {
    let request: Request = body.read()?;
    let messages: Vec<_> = request.messages.into_iter().map(Turn::into_message).collect();
    let is_continued = Message::split_open_turn(&messages).0.len() < messages.len();
    if request.continue_final_message.is_some_and(|wanted| wanted != is_continued) {
        return Err(Fault::of("continue_final_message", "a last message is continued if it is the assistant's"));
    } else if request.echo == Some(true) {
        return Err(Fault::of("echo", "this is not supported in a chat"));
    } else if request.documents.is_some() {
        return Err(Fault::of(
            "documents",
            "give them in `chat_template_kwargs`, if the template has a place for them",
        ));
    }
    let logprobs = (request.logprobs == Some(true)).then(|| request.top_logprobs.unwrap_or(0));
    let mut wishes = Wishes::read(&body, &service, usize::MAX, logprobs)?;
    let mut ticket = service.queue.admit(body, wishes.sequences())?;
    let conversation = Conversation {
        field: "messages",
        messages,
        tools: Tools {
            offered: request.tools.unwrap_or_default(),
            choice: request.tool_choice,
            is_parallel: request.parallel_tool_calls != Some(false),
        },
        reasoning_effort: request.reasoning_effort,
        template_variables: request.chat_template_kwargs.unwrap_or_default(),
    };
    let growths = conversation.answer(&service, &mut wishes, &mut ticket).await?;

    let form = Form { model: service.offer.model.clone(), streams: wishes.streams, has_logprobs: wishes.has_logprobs };
    let mut sent = vec![Sent::default(); wishes.sampling.n];
    let choice = move |growth: Result<Growth>| {
        let Growth { part, added } = growth?;
        let json = form.choice(&part, added, &mut sent[part.sample])?;
        Ok(Choice { json, search: part.search, usage: part.usage })
    };
    send(Kind("chatcmpl", "chat.completion", "chat.completion.chunk"), &wishes, ticket, growths.map(choice).boxed())
        .await
}

/// What the client has had of one choice.
#[derive(Clone, Default)]
struct Sent {
    role: bool,
    call: bool,
}

/// How a request wants its choices.
struct Form {
    model: Model,
    streams: bool,
    has_logprobs: bool,
}

impl Form {
    fn choice(&self, part: &Part, added: Addition, sent: &mut Sent) -> Result<Option<Value>> {
        if added == Addition::default() && sent.role && part.finish.is_none() && !self.has_logprobs {
            return Ok(None);
        }
        let mut message = if sent.role { json!({}) } else { json!({"role": "assistant", "content": null}) };
        sent.role = true;
        sent.call |= !added.calls.is_empty();
        if !added.content.is_empty() || part.finish.is_some() && !sent.call {
            message["content"] = added.content.into();
        }
        if !added.thought.is_empty() {
            message["reasoning_content"] = added.thought.into();
        }
        if !added.calls.is_empty() {
            message["tool_calls"] = added.calls.into_iter().map(|piece| self.call(piece)).collect();
        }
        let tokens = || part.tokens.iter().map(|rated| self.token(rated)).collect::<Result<Vec<_>>>();
        let logprobs = self.has_logprobs.then(tokens).transpose()?.map(|content| json!({"content": content}));
        let finish = if part.finish == Some("stop") && sent.call { Some("tool_calls") } else { part.finish };
        let key = if self.streams { "delta" } else { "message" };
        Ok(Some(json!({"index": part.sample, key: message, "logprobs": logprobs, "finish_reason": finish})))
    }

    fn call(&self, CallPiece { index, name, arguments }: CallPiece) -> Value {
        let mut call = match name {
            Some(name) => {
                json!({"id": new_call_id(), "type": "function", "function": {"name": name, "arguments": arguments}})
            }
            None => json!({"function": {"arguments": arguments}}),
        };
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
