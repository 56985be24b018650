//! What the inner loops are given to work on.

use std::ops::Range;

use branchwise_schedule::Slot;

use super::threads::share;

/// One product, as the tasks see it.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(super) struct Product {
    pub(super) input: *const f32,
    /// The input in a narrow arithmetic's type: `[tile][block][row of the tile]`.
    pub(super) narrowed: *mut u8,
    pub(super) panels: *const u8,
    pub(super) output: *mut f32,
    pub(super) rows: usize,
    pub(super) tiles: usize,
    pub(super) inputs: usize,
    pub(super) outputs: usize,
    pub(super) accumulate: bool,
}

// SAFETY: tasks only read `input` and `panels`. Each writes its own tiles of `narrowed`, before any are read, and its
// own rectangle of `output`.
unsafe impl Sync for Product {}

impl Product {
    pub(super) fn rows_of(&self, tile: usize) -> Range<usize> {
        share(self.rows, self.tiles, tile)
    }
}

/// The most keys, or dimensions of a value, whose sums are in registers together.
pub(super) const MAX_TILE: usize = 8;

/// A key, its position, and the lines of a block that see it unless it is beyond their window.
pub(super) type Key = (Slot, u32, Range<usize>);

/// One block of lines of one kv head.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(super) struct Block {
    pub(super) head_size: usize,
    pub(super) lines: Vec<Line>,
    pub(super) scale: f32,
    pub(super) cap: Option<f32>,
    /// This head's key and value in slot 0, and the bytes to the next slot.
    pub(super) keys: *const u8,
    pub(super) values: *const u8,
    pub(super) is_bf16: bool,
    pub(super) slot_stride: usize,
}

/// Where a line's query is, and where its results go.
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(super) struct Line {
    pub(super) query: *const f32,
    pub(super) output: *mut f32,
    /// The base-two logarithm of its softmax's denominator.
    pub(super) log_total: *mut f32,
    /// The first position that it sees.
    pub(super) oldest: u32,
}
