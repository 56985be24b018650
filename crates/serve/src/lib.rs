//! A model and its searches behind OpenAI's API.
//!
//! A request passes the `guard`, takes its place in the `queue`, and becomes a `writing`, whose pieces
//! `completions`, `chat` and `responses` put into their own forms. The last two share `conversation`.
//! Dropping a request's future or its stream cancels its work.

mod chat;
mod completions;
mod conversation;
mod embeddings;
mod fault;
mod forms;
mod guard;
mod listener;
mod metrics;
mod monitoring;
mod offer;
mod plan;
mod queue;
mod request;
mod response;
mod responses;
mod searching;
mod service;
mod size;
mod tools;
mod unsupported;
mod voting;
mod writing;

use self::fault::{Fault, Result};
pub use self::guard::is_loopback;
pub use self::listener::Listener;
pub use self::offer::{Limits, Offer};
use self::service::{Service, Shared};
