//! Sends choices as one body, or as a stream of events.

use std::convert::Infallible;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::Result;
use crate::fault::json_response;
use crate::queue::Ticket;
use crate::request::Wishes;
use crate::writing::Usage;

/// An entry of `choices`, and what else its piece has to say.
pub(crate) struct Choice {
    /// `None` if the piece adds nothing yet.
    pub(crate) json: Option<Value>,
    pub(crate) search: Option<Value>,
    pub(crate) usage: Usage,
}

/// The start of an id, and the `object` of a whole response and of a chunk.
pub(crate) struct Kind(pub(crate) &'static str, pub(crate) &'static str, pub(crate) &'static str);

pub(crate) fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

fn add(total: &mut Usage, more: Usage) {
    total.prompt += more.prompt;
    total.cached += more.cached;
    total.completion += more.completion;
    total.reasoning += more.reasoning;
}

fn usage_json(Usage { prompt, cached, completion, reasoning }: Usage) -> Value {
    json!({"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion,
           "prompt_tokens_details": {"cached_tokens": cached}, "completion_tokens_details": {"reasoning_tokens": reasoning}})
}

pub(crate) async fn send(
    Kind(prefix, whole, chunk): Kind,
    wishes: &Wishes,
    ticket: Ticket,
    mut choices: BoxStream<'static, Result<Choice>>,
) -> Result<Response> {
    let id = format!("{prefix}-{:032x}", rand::random::<u128>());
    let object = if wishes.streams { chunk } else { whole };
    let mut body = json!({"id": id, "object": object, "created": now(), "model": wishes.model, "choices": []});
    let mut usage = Usage::default();
    if !wishes.streams {
        let mut listed = Vec::new();
        while let Some(choice) = choices.try_next().await? {
            add(&mut usage, choice.usage);
            listed.extend(choice.json.map(|json| with_search(json, choice.search)));
        }
        listed.sort_by_key(|choice| choice["index"].as_u64());
        body["choices"] = listed.into();
        body["usage"] = usage_json(usage);
        return Ok(json_response(&body));
    }
    let streams_usage = wishes.streams_usage;
    let mut has_failed = false;
    let events = begun(choices, wishes).await?.map(Some).chain(stream::iter([None])).flat_map(move |next| {
        let mut data = Vec::new();
        match next {
            _ if has_failed => {}
            Some(Ok(choice)) => {
                add(&mut usage, choice.usage);
                if let Some(json) = choice.json {
                    body["choices"] = vec![with_search(json, choice.search)].into();
                    data.push(body.to_string());
                }
            }
            Some(Err(fault)) => {
                has_failed = true;
                data.push(fault.body().to_string());
            }
            None => {
                body["choices"] = json!([]);
                body["usage"] = usage_json(usage);
                data.extend(streams_usage.then(|| body.to_string()));
                data.push("[DONE]".into());
            }
        }
        stream::iter(data.into_iter().map(|data| Event::default().data(data)))
    });
    Ok(send_events(events, ticket))
}

/// The same stream, once it has begun, so that a fault which shows at once still gets its status. A search takes long,
/// and is not waited for.
pub(crate) async fn begun<T: Send + 'static>(
    mut pieces: BoxStream<'static, Result<T>>,
    wishes: &Wishes,
) -> Result<BoxStream<'static, Result<T>>> {
    let first = if wishes.search.is_none() { pieces.try_next().await? } else { None };
    Ok(stream::iter(first.map(Ok)).chain(pieces).boxed())
}

pub(crate) fn send_events(events: impl Stream<Item = Event> + Send + 'static, ticket: Ticket) -> Response {
    let events = events.map(move |event| {
        let _held_until_the_stream_is_dropped = &ticket;
        Ok::<_, Infallible>(event)
    });
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}

fn with_search(mut choice: Value, search: Option<Value>) -> Value {
    if let Some(search) = search {
        choice["search"] = search;
    }
    choice
}
