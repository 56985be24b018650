//! A bound on the memory that a step allocates, which must stay free beside the weights and the pool.

use super::recurrence::MOST_TOGETHER;
use super::{Placement, PoolCost};
use crate::device::Tuning;
use crate::families::{FeedForwardSpec, ModelSpec};

/// cuBLAS's workspace, the uploads, the tables of keys and of turns, and the allocator's rounding.
const SMALL_BUFFERS_BYTES: u64 = 128 << 20;

/// The most answers in one download that are as wide as the head.
const MOST_WHOLE_ROWS: usize = 512;

/// About the most numbers in one download.
pub(super) fn most_answer_numbers(tuning: &Tuning, outputs: usize) -> usize {
    (tuning.logit_rows.min(MOST_WHOLE_ROWS) * outputs).max(1 << 20)
}

/// For steps on the GPU's kernels, or else on libtorch's calls.
pub(crate) fn working_bytes(spec: &ModelSpec, placement: Placement, tuning: &Tuning, on_gpu_kernels: bool) -> u64 {
    let &ModelSpec { hidden_size, heads, kv_heads, head_size, .. } = spec;
    let rows = tuning.batch_tokens as i64;
    let logits = tuning.logit_rows as i64 * spec.most_outputs();
    let feed_forward = |FeedForwardSpec { width, experts, .. }: FeedForwardSpec| match experts {
        Some(experts) => experts.chosen * (3 * width + 2 * hidden_size) + 3 * experts.shared_width.unwrap_or(0),
        None => 3 * width,
    };
    let widest = spec.layers.iter().map(|layer| feed_forward(layer.feed_forward)).max().unwrap_or(0);
    let recurrence = spec.recurrences().next();

    // In the model's type, and in f32.
    let mut numbers = rows * (widest + 4 * hidden_size + 6 * heads * head_size);
    let mut floats = most_answer_numbers(tuning, spec.most_outputs() as usize) as i64;
    if on_gpu_kernels {
        // Each row has a few partial results.
        floats += 4 * rows * heads * head_size + logits;
        if let Some(recurrence) = recurrence {
            let pass_tokens = PoolCost::new(spec, placement, tuning.batch_tokens).most_pass_tokens() as i64;
            floats += (pass_tokens + 3 * rows) * recurrence.inputs();
        }
    } else {
        // Attention has masks and gathered keys. Sampling makes many copies of the logits, and sorts them.
        numbers += rows * (widest + heads / kv_heads * 8192) + tuning.gathered_keys as i64 * 3 * kv_heads * head_size;
        floats += 3 * rows * heads * head_size + 16 * logits;
        if let Some(recurrence) = recurrence {
            floats += 16 * rows * recurrence.inputs() + 4 * MOST_TOGETHER as i64 * recurrence.state_size();
        }
    }
    let bytes = numbers as u64 * placement.kind.elt_size_in_bytes() as u64 + 4 * floats as u64;
    // The buffers that steps reuse have a quarter to spare.
    bytes + bytes / 4 + if placement.device.is_cuda() { SMALL_BUFFERS_BYTES } else { 0 }
}
