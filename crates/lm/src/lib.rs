//! What a language model is asked and what it answers.
//!
//! Tasks call a [`Model`]. Back ends implement [`LanguageModel`]. A [`Meter`] counts what a search
//! asked for. Nothing here touches a tensor.

/// Field-wise `+=` and `-` for a struct of counts.
macro_rules! counters {
    ($name:ident: $($field:ident),+) => {
        impl std::ops::AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)+
            }
        }

        impl std::ops::Sub for $name {
            type Output = Self;

            fn sub(mut self, earlier: Self) -> Self {
                $(self.$field -= earlier.$field;)+
                self
            }
        }
    };
}

mod asking;
mod chat;
mod encoder;
mod error;
mod meter;
mod model;
mod observer;
mod origin;
mod relay;
mod reply;
mod request;
mod sampling;
mod steps;
mod stream;
mod thinking;
mod tool_calls;
mod transcript;
mod unfolding;
mod written;

pub use chat::Message;
pub use encoder::{EmbedAs, Embedder, EmbedderInfo, Encoders, Reranker};
pub use error::{Error, Result};
pub use meter::{Meter, ModelUsage, Tally, Usage};
pub use model::{LanguageModel, Model};
pub use observer::{Chosen, Observer};
pub use origin::{Origin, Steering};
pub use relay::{Relayed, RelayedAnswer};
pub use reply::{Completion, FinishReason, ModelInfo, Reward, Score, Stats, TokenLogprobs};
pub use request::{Continuation, NextTokens, Prompt, RewardOptions};
pub use sampling::{Constraint, Penalties, Sampling, SamplingKeys};
pub use stream::{Ender, Piece};
pub use tool_calls::MARKUP;
pub use transcript::{Exchange, Line, Prompts, Reply, Transcript};
pub use unfolding::{Addition, Unfolding};
pub use written::Written;

/// An index into a model's vocabulary.
pub type Token = u32;
