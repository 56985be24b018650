//! The thought comes first: constraints, labels and stop strings apply to the answer.
//!
//! A reply is written in as few requests as that allows. Each goes on from the tokens of the one before, which the
//! cache holds. `request` chooses the way, `sample` writes one completion part by part, and `apart` deals with servers
//! that cannot go on with a reply.

mod apart;
mod opening;
mod request;
mod sample;
