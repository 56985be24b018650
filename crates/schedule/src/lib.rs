//! The tensor-free half of the engine: which tokens are cached, and which are computed next.
//! It can be tested and measured without libtorch.

mod batch;
mod draft;
mod free;
mod inputs;
mod layout;
mod radix;
mod scheduler;
mod slots;
mod states;
mod work;

pub use batch::{Batch, Segment};
pub use draft::{Drafter, Guess};
pub use layout::{Bucket, Group, Key, Layout};
pub use scheduler::{Counters, Limits, Scheduler, SequenceId, Step};
pub use slots::Slots;
pub use states::{Pass, Start, StateRoom, States, Stretch};
pub use work::{Item, KeyRun, Tiling, WorkList};

/// An index into a model's vocabulary.
pub type Token = u32;

/// A place in the KV pool. It holds one token's keys and values for every layer.
pub type Slot = u32;
