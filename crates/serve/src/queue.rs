//! The bounds on what is taken on: the bytes of all bodies and of all prompts, and the sequences that run or wait.

use crate::size::Size;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use futures::StreamExt;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{Fault, Limits, Result};

/// There is room for this many bodies of the largest size.
const LARGEST_BODIES: usize = 16;
/// And for the prompts of this many requests that take all that one may.
const LARGEST_REQUESTS: usize = 4;
const BODY_TIME: Duration = Duration::from_secs(60);

pub(crate) struct Queue {
    bytes: Arc<Semaphore>,
    sequences: Arc<Semaphore>,
    kibibytes: Arc<Semaphore>,
    length: usize,
}

/// A request's place, which is free again once this is dropped.
pub(crate) struct Ticket {
    _bytes: OwnedSemaphorePermit,
    _sequences: OwnedSemaphorePermit,
    kibibytes: OwnedSemaphorePermit,
}

/// A request's body, which has arrived whole.
pub(crate) struct Body {
    bytes: Vec<u8>,
    room: OwnedSemaphorePermit,
}

fn take(room: &Arc<Semaphore>, count: usize) -> Result<OwnedSemaphorePermit> {
    let busy = || Fault::new(StatusCode::TOO_MANY_REQUESTS, "the queue is full").with_code("rate_limit_exceeded");
    room.clone().try_acquire_many_owned(u32::try_from(count).map_err(|_| busy())?).map_err(|_| busy())
}

impl Queue {
    pub(crate) fn new(limits: &Limits) -> Self {
        let room = |count: usize| Arc::new(Semaphore::new(count));
        Self {
            bytes: room(limits.body_bytes * LARGEST_BODIES),
            sequences: room(limits.queue),
            kibibytes: room((limits.reply_bytes >> 10) * LARGEST_REQUESTS),
            length: limits.queue,
        }
    }

    pub(crate) fn admit(&self, body: Body, sequences: usize) -> Result<Ticket> {
        if sequences > self.length {
            let cause = format!("this asks for {sequences} sequences at once, and the limit is {}", self.length);
            return Err(Fault::new(StatusCode::BAD_REQUEST, cause));
        }
        // However large a request is, it leaves places for others.
        let places = sequences.min(self.length / 2).max(1);
        Ok(Ticket {
            _sequences: take(&self.sequences, places)?,
            _bytes: body.room,
            kibibytes: take(&self.kibibytes, 0)?,
        })
    }

    /// Adds room for what a request takes before anything is written.
    pub(crate) fn hold(&self, ticket: &mut Ticket, size: Size) -> Result<()> {
        ticket.kibibytes.merge(take(&self.kibibytes, size.fixed_bytes() >> 10)?);
        Ok(())
    }

    /// Reads a body, if it is within the limits.
    pub(crate) async fn receive(&self, request: Request, limits: &Limits) -> Result<Body> {
        let limit = limits.body_bytes;
        let mut chunks = request.into_body().into_data_stream();
        let mut body = Body { bytes: Vec::new(), room: take(&self.bytes, 0)? };
        let receiving = async {
            while let Some(chunk) = chunks.next().await {
                let chunk = chunk.map_err(|error| Fault::new(StatusCode::BAD_REQUEST, error.to_string()))?;
                if body.bytes.len() + chunk.len() > limit {
                    return Err(Fault::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a body may have {limit} bytes")));
                }
                body.room.merge(take(&self.bytes, chunk.len())?);
                body.bytes.extend_from_slice(&chunk);
            }
            Size::of_body(&body.bytes).check(0, limits).map(|()| body)
        };
        let too_slow = |_| Fault::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive");
        tokio::time::timeout(BODY_TIME, receiving).await.map_err(too_slow)?
    }

    pub(crate) fn taken(&self) -> usize {
        self.length - self.sequences.available_permits()
    }
}

impl Body {
    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<T> {
        let mut reader = serde_json::Deserializer::from_slice(&self.bytes);
        let unreadable = |error| Fault::new(StatusCode::BAD_REQUEST, format!("the body is not as it must be: {error}"));
        match serde_path_to_error::deserialize(&mut reader) {
            Ok(read) => reader.end().map(|()| read).map_err(unreadable),
            Err(error) if error.inner().is_data() && error.path().iter().len() > 0 => {
                Err(Fault::of(&error.path().to_string(), error.inner()))
            }
            Err(error) => Err(unreadable(error.into_inner())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits =
        Limits { queue: 4, body_bytes: 8, reply_bytes: 1024, search_width: 0, search_tokens: 1, search_seconds: 1.0 };

    fn queue() -> Queue {
        Queue::new(&LIMITS)
    }

    async fn body(queue: &Queue, text: &'static str) -> Result<Body> {
        queue.receive(Request::new(text.into()), &LIMITS).await
    }

    fn kind(fault: Fault) -> String {
        fault.body()["error"]["type"].as_str().unwrap().into()
    }

    #[tokio::test]
    async fn places_are_held_until_the_ticket_is_dropped() {
        let queue = queue();
        let largest = queue.admit(body(&queue, "{}").await.unwrap(), 4).unwrap();
        let _small = queue.admit(body(&queue, "{}").await.unwrap(), 1).unwrap();
        let refused = queue.admit(body(&queue, "{}").await.unwrap(), 2).err().unwrap();
        assert_eq!((kind(refused), queue.taken()), ("rate_limit_error".into(), 3));
        drop(largest);
        assert!(queue.admit(body(&queue, "{}").await.unwrap(), 4).is_ok());
        assert_eq!(queue.taken(), 1);
    }

    #[tokio::test]
    async fn what_could_never_fit_is_the_clients_fault() {
        let queue = queue();
        let too_wide = queue.admit(body(&queue, "{}").await.unwrap(), 5).err().unwrap();
        let too_long = body(&queue, "[1, 2, 3]").await.err().unwrap();
        assert_eq!([too_wide, too_long].map(kind), ["invalid_request_error"; 2]);
    }
}
