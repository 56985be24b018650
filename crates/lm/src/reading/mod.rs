//! The one reader of replies: the thought, what is said, and the calls.
//!
//! `reader` takes a reply apart, whole or as far as it has got. `calls` reads each family's form of a call, with
//! `literal` and `typing` for arguments that are not JSON. `unfolding` hands out what a growing reply has gained.

mod calls;
mod literal;
mod reader;
mod said;
mod span;
#[cfg(test)]
mod tests;
mod typing;
mod unfolding;

pub use self::reader::Reader;
pub use self::said::{Call, Said};
pub use self::span::answer_span;
pub(crate) use self::typing::is_quoted_when_forced;
pub use self::unfolding::{Addition, CallPiece, Unfolding};
