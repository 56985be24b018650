//! Attention over the radix tree, with every key read in place.
//!
//! libtorch's CPU kernel needs a call for each shared segment, gathered keys, masks and a merge, and
//! at the few rows of a decode step those cost more than the arithmetic. Here a task takes a block of
//! lines (the query heads of consecutive rows that share a kv head), one in each vector lane, past
//! all the keys that any of them sees. Where that makes too few tasks for the threads, the keys are
//! cut into parts as well.

use std::ops::Range;

use branchwise_schedule::Batch;
use tch::{Kind, TchError, Tensor};

use super::Isa;
use super::memory::{data, float_data};
use super::rows::rotate_and_store;
use super::threads::{self, share};
use super::work::{Block, Key, Line, MAX_TILE};

/// Fewer keys than this are not worth a task of their own.
const MIN_PART_KEYS: usize = 128;

/// How a layer turns the products of queries and keys into weights.
#[derive(Clone, Copy)]
pub(crate) struct Scoring<'a> {
    pub(crate) scale: f64,
    pub(crate) cap: Option<f64>,
    /// One more score for each head, in f32, whose value is zero.
    pub(crate) sinks: Option<&'a Tensor>,
}

/// The attention of one batch, for all its layers.
pub(crate) struct TreeAttention<'a> {
    isa: Isa,
    batch: &'a Batch,
    /// `[heads, kv heads, head size]`
    shape: [usize; 3],
    /// For each block of lines, the segments that some line of it sees.
    blocks: Vec<Vec<usize>>,
    slots_used: usize,
    window: Option<usize>,
}

struct Buffers {
    queries: *const f32,
    cache: *const u8,
    /// `[part, row, head, head size]`
    outputs: *mut f32,
    /// `[part, row, head]`
    log_totals: *mut f32,
}

// SAFETY: tasks only read `queries` and `cache`, and each writes its own lines of the rest.
unsafe impl Sync for Buffers {}

impl<'a> TreeAttention<'a> {
    /// Whether the kernel takes heads of this size.
    pub(crate) fn takes(head_size: usize) -> bool {
        head_size.is_multiple_of(MAX_TILE)
    }

    /// `None` if the kernel does not take heads of this size.
    pub(crate) fn new(
        isa: Isa,
        batch: &'a Batch,
        [heads, kv_heads, head_size]: [usize; 3],
        window: Option<usize>,
    ) -> Option<Self> {
        let per_row = heads / kv_heads;
        let width = 2 * isa.lanes();
        let mut blocks = vec![Vec::new(); (batch.tokens.len() * per_row).div_ceil(width)];
        for (index, segment) in batch.segments.iter().enumerate() {
            let seeing = segment.rows.start * per_row / width..(segment.rows.end * per_row).div_ceil(width);
            blocks[seeing].iter_mut().for_each(|block| block.push(index));
        }
        let slots_used = batch
            .segments
            .iter()
            .flat_map(|segment| segment.slots.runs())
            .map(|run| run.end as usize)
            .max()
            .unwrap_or(0);
        Self::takes(head_size).then_some(Self {
            isa,
            batch,
            shape: [heads, kv_heads, head_size],
            blocks,
            slots_used,
            window,
        })
    }

    /// See [`rotate_and_store`].
    pub(crate) fn store(&self, qkv: &Tensor, turns: Option<&Tensor>, cache: &Tensor) -> Result<(), TchError> {
        rotate_and_store(self.isa, qkv, turns, cache, &self.batch.slots)
    }

    /// Takes rows that start with their queries, and a layer's pool. Fills `[row, heads × head size]`.
    /// Heads are in the order in which they were loaded: `[line, kv head]`.
    pub(crate) fn run(
        &self,
        projected: &Tensor,
        cache: &Tensor,
        scoring: Scoring<'_>,
        output: &mut Tensor,
    ) -> Result<(), TchError> {
        let rows = self.batch.tokens.len();
        let [heads, kv_heads, head_size] = self.shape;
        let kind = if cache.f_kind()? == Kind::BFloat16 { Kind::BFloat16 } else { Kind::Float };
        let row_stride = (heads + 2 * kv_heads) * head_size;
        let head_bytes = head_size * kind.elt_size_in_bytes();
        let used = cache.f_narrow(0, 0, self.slots_used as i64)?;
        let output = float_data(output, rows, heads * head_size)?;
        let threads = tch::get_num_threads() as usize;
        let whole_tasks = kv_heads * self.blocks.len();
        let most_keys = (0..self.blocks.len()).map(|block| self.key_count(block)).max().unwrap_or(0);
        let parts = (2 * threads).div_ceil(whole_tasks.max(1)).min(most_keys / MIN_PART_KEYS).max(1);
        let mut log_totals = vec![0.0; parts * rows * heads];
        let sinks = scoring.sinks.map(Vec::<f32>::try_from).transpose()?;
        let merges = parts > 1 || sinks.is_some();
        let scale = scoring.scale as f32;
        let cap = scoring.cap.map(|cap| cap as f32);
        let mut partial = vec![0.0; if merges { log_totals.len() * head_size } else { 0 }];
        let buffers = &Buffers {
            queries: float_data(projected, rows, row_stride)?,
            cache: data(&used, kind, self.slots_used * 2 * kv_heads * head_size)?,
            outputs: if merges { partial.as_mut_ptr() } else { output },
            log_totals: log_totals.as_mut_ptr(),
        };
        let per_row = heads / kv_heads;
        let width = 2 * self.isa.lanes();
        threads::run(threads, parts * whole_tasks, &|task| {
            let part = task / whole_tasks;
            let task = task % whole_tasks;
            let block = task / kv_heads;
            let kv_head = task % kv_heads;
            let lines = block * width..(rows * per_row).min((block + 1) * width);
            let place = |line: usize| {
                let row = line / per_row;
                let head = line % per_row * kv_heads + kv_head;
                let result = (part * rows + row) * heads + head;
                Line {
                    query: buffers.queries.wrapping_add(row * row_stride + head * head_size),
                    output: buffers.outputs.wrapping_add(result * head_size),
                    log_total: buffers.log_totals.wrapping_add(result),
                    oldest: self.oldest_seen(row),
                }
            };
            let keys = buffers.cache.wrapping_add(kv_head * head_bytes);
            let work = Block {
                head_size,
                lines: lines.clone().map(place).collect(),
                scale,
                cap,
                keys,
                values: keys.wrapping_add(kv_heads * head_bytes),
                is_bf16: kind == Kind::BFloat16,
                slot_stride: 2 * kv_heads * head_bytes,
            };
            let keys = self.blocks[block].iter().flat_map(|&segment| self.keys(segment, block, lines.clone()));
            let own = share(self.key_count(block), parts, part);
            let keys = keys.skip(own.start).take(own.len());
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `isa` was detected, and `float_data` vouches for the buffers, up to the highest slot of any key.
            unsafe {
                super::x86::attend(self.isa, &work, keys)
            };
            #[cfg(not(target_arch = "x86_64"))]
            unreachable!("no kernel is available for {:?}", (work.head_size, keys.count()));
        });
        if merges {
            // SAFETY: `float_data` vouches for the size, and the tasks have ended.
            let output = unsafe { std::slice::from_raw_parts_mut(output, rows * heads * head_size) };
            merge_parts(&partial, &log_totals, sinks.as_deref(), head_size, output);
        }
        Ok(())
    }

    /// No line of the block sees more keys than this.
    fn key_count(&self, block: usize) -> usize {
        self.blocks[block]
            .iter()
            .map(|&segment| self.batch.segments[segment].slots.len() - self.too_old(segment, block))
            .sum()
    }

    fn oldest_seen(&self, row: usize) -> u32 {
        self.window.map_or(0, |window| (self.batch.positions[row] as usize + 1).saturating_sub(window) as u32)
    }

    /// How many of a segment's first keys no line of the block sees.
    fn too_old(&self, segment: usize, block: usize) -> usize {
        let segment = &self.batch.segments[segment];
        let per_row = self.shape[0] / self.shape[1];
        let width = 2 * self.isa.lanes();
        let rows = (block * width / per_row).max(segment.rows.start)
            ..((block + 1) * width).div_ceil(per_row).min(segment.rows.end);
        let oldest = self.window.and_then(|_| rows.map(|row| self.oldest_seen(row)).min()).unwrap_or(0);
        (oldest.saturating_sub(segment.position) as usize).min(segment.slots.len())
    }

    /// The keys of a segment that some of these lines see.
    fn keys(&self, segment: usize, block: usize, lines: Range<usize>) -> impl Iterator<Item = Key> {
        let too_old = self.too_old(segment, block);
        let segment = &self.batch.segments[segment];
        let per_row = self.shape[0] / self.shape[1];
        let lane = move |row: usize| (row * per_row).clamp(lines.start, lines.end) - lines.start;
        let seeing =
            move |index: usize| lane(segment.rows.start + if segment.new { index } else { 0 })..lane(segment.rows.end);
        segment
            .slots
            .iter()
            .enumerate()
            .skip(too_old)
            .map(move |(index, slot)| (slot, segment.position + index as u32, seeing(index)))
            .take_while(|key| !key.2.is_empty())
    }
}

/// Averages each line's parts, weighted by their shares of the softmax.
fn merge_parts(partial: &[f32], log_totals: &[f32], sinks: Option<&[f32]>, head_size: usize, output: &mut [f32]) {
    let lines = output.len() / head_size;
    for (line, output) in output.chunks_exact_mut(head_size).enumerate() {
        let parts = || (line..log_totals.len()).step_by(lines);
        let sink = sinks.map_or(f32::NEG_INFINITY, |sinks| sinks[line % sinks.len()] * std::f32::consts::LOG2_E);
        let top = parts().map(|part| log_totals[part]).fold(sink.max(f32::MIN), f32::max);
        let weight = |part: usize| (log_totals[part] - top).exp2();
        let total = parts().map(weight).sum::<f32>() + (sink - top).exp2();
        output.fill(0.0);
        for part in parts() {
            let share = weight(part) / total;
            output.iter_mut().zip(&partial[part * head_size..]).for_each(|(sum, value)| *sum += share * value);
        }
    }
}
