//! The kernels for x86 CPUs: matrix products, attention, what lies between them, and the reading of logits.
//!
//! Activations are always in f32. Only the factors of a product are narrower. All run on libtorch's own OpenMP threads.

mod attention;
mod isa;
mod logits;
mod math;
mod matrix;
mod memory;
mod packing;
mod recurrence;
mod rows;
mod threads;
mod work;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(crate) use attention::{Scoring, TreeAttention};
pub(crate) use isa::{Arithmetic, Isa};
pub(crate) use logits::{Question, read_logits};
pub(crate) use matrix::PackedMatrix;
pub(crate) use recurrence::DeltaRule;
pub(crate) use rows::{apply_gate, rms_norm, times_sigmoid};
pub(crate) use work::Ending;
