//! The one description of how a model's conversations are written.
//!
//! `probes` learns it from the chat template. `fitting` rewrites a conversation so that the template drops nothing, and
//! `shield` keeps data from becoming marks. `calls` writes a call in the model's form, and `grammar` holds a model to it.

mod calls;
mod description;
mod fitting;
mod grammar;
mod probes;
mod shield;

pub use self::description::Format;
pub use self::grammar::Calling;
pub use self::probes::Probe;
pub use self::shield::{GUARD, Shield, defused};
