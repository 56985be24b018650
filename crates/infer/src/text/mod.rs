//! Between text and tokens.

mod added;
mod chat;
mod constraint;
mod conversations;
mod jinja;
#[cfg(test)]
mod tests;
mod tokenizer;

pub(crate) use chat::ChatTemplate;
pub(crate) use constraint::{Grammars, Healing};
pub(crate) use conversations::Conversations;
pub(crate) use tokenizer::Tokenizer;
