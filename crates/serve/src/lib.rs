//! A model and its searches behind OpenAI's API.
//!
//! A request passes the `guard`, takes its place in the `queue`, and becomes a `writing`, whose pieces `chat` and
//! `completions` put into their own forms. Dropping a request's future or its stream cancels its work.

mod chat;
mod completions;
mod embeddings;
mod fault;
mod guard;
mod listener;
mod metrics;
mod monitoring;
mod offer;
mod plan;
mod queue;
mod request;
mod response;
mod searching;
mod service;
mod writing;

use self::fault::{Fault, Result};
pub use self::guard::is_loopback;
pub use self::listener::Listener;
pub use self::offer::{Limits, Offer};
use self::service::{Service, Shared};
