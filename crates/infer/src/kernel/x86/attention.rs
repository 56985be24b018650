//! Attention's online softmax. Each line has a lane, so no sum crosses lanes.
//!
//! Every function here needs its instruction set, and pointers that are valid as [`Block`] describes.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::x86_64::*;
use std::f32::consts::LOG2_E;

use super::attention_products::{CHUNK, InBf16, InF32, Products};
use super::bf16::Bf16;
use super::tiles::Tiles;
use super::vector::Vector;
use crate::kernel::Isa;
use crate::kernel::math::{tanh_of_log2, weight};
use crate::kernel::work::{Block, Lanes, MAX_LINES, MAX_TILE, Run, Sums};

/// Sums over each span by itself, and adds those up in turn. A block with few lines takes one vector for each key, and
/// others take two.
pub(in crate::kernel) unsafe fn attend(isa: Isa, block: &Block, spans: &[Vec<Run>]) -> Sums<MAX_LINES> {
    let mut sums = Sums::new(block.head_size);
    macro_rules! by {
        ($instructions:ty, $lanes:literal, $products:ty) => {
            <$instructions>::compiled(
                #[inline(always)]
                || attend_lines::<$lanes, $products>(block, spans, &mut sums),
            )
        };
    }
    match (isa, block.lines.len()) {
        (Isa::Avx512, ..=16) if block.is_bf16 => by!(Bf16, 16, InBf16<16>),
        (Isa::Avx512, _) if block.is_bf16 => by!(Bf16, 32, InBf16<32>),
        (Isa::Avx512, ..=16) => by!(__m512, 16, InF32<__m512, 16, MAX_TILE>),
        (Isa::Avx512, _) => by!(__m512, 32, InF32<__m512, 32, MAX_TILE>),
        (Isa::Avx2, ..=8) => by!(__m256, 8, InF32<__m256, 8, MAX_TILE>),
        (Isa::Avx2, _) => by!(__m256, 16, InF32<__m256, 16, 4>),
    }
    sums
}

/// The keys that are scored together.
struct Chunk {
    /// Their offsets in the cache.
    places: [usize; CHUNK],
    count: usize,
    /// Those that some line does not see, each run with its place in the chunk.
    partly_seen: Vec<(usize, Run)>,
}

#[inline(always)]
unsafe fn attend_lines<const W: usize, P: Products<W>>(block: &Block, spans: &[Vec<Run>], sums: &mut Sums<MAX_LINES>) {
    let size = block.head_size;
    // Scores are in powers of two.
    let scale = LOG2_E * block.scale;
    let seen_by_all = block.lines.iter().map(|line| line.oldest).max().unwrap_or(0);
    // Each line is far from the next, and waiting for them in turn would take a tenth of the time.
    for (line, at) in block.lines.iter().flat_map(|line| (0..size).step_by(16).map(move |at| (line, at))) {
        _mm_prefetch::<_MM_HINT_T0>(line.query.add(at).cast());
    }
    let mut queries = vec![Lanes([0.0; W]); size];
    for (lane, line) in block.lines.iter().enumerate() {
        for (dimension, query) in queries.iter_mut().enumerate() {
            query.0[lane] = scale * *line.query.add(dimension);
        }
    }
    let mut products = P::new(queries);
    let mut scores = [Lanes([0.0; W]); CHUNK];
    let mut chunk = Chunk { places: [0; CHUNK], count: 0, partly_seen: Vec::with_capacity(CHUNK) };
    for span in spans {
        let mut own = Sums::<W>::new(size);
        let mut runs = span.iter().cloned();
        let mut next = runs.next();
        while next.is_some() {
            while chunk.count < CHUNK
                && let Some(run) = &mut next
            {
                let taken = run.slots.len().min(CHUNK - chunk.count) as u32;
                let slots = run.slots.start..run.slots.start + taken;
                for (place, slot) in chunk.places[chunk.count..].iter_mut().zip(slots.clone()) {
                    *place = slot as usize * block.slot_stride;
                }
                if run.position < seen_by_all || run.seeing.len() < block.lines.len() {
                    chunk.partly_seen.push((chunk.count, Run { slots, ..run.clone() }));
                }
                chunk.count += taken as usize;
                run.slots.start += taken;
                run.position += taken;
                if run.slots.is_empty() {
                    next = runs.next();
                }
            }
            let padded = chunk.count.next_multiple_of(MAX_TILE);
            let first = chunk.places[0];
            chunk.places[chunk.count..padded].fill(first);
            let scores = &mut scores[..padded];
            products.score(block, &chunk.places[..padded], scores);
            limit(block, &mut chunk, seen_by_all, scores);
            weigh::<W, P::Floats>(scores, &mut own);
            products.add_values(block, &chunk.places[..padded], scores, &mut own.outputs);
            chunk.count = 0;
        }
        sums.add(&own);
    }
}

/// Caps the scores, and hides those of keys that a line does not see.
#[inline(always)]
fn limit<const W: usize>(block: &Block, chunk: &mut Chunk, seen_by_all: u32, scores: &mut [Lanes<W>]) {
    if let Some(cap) = block.cap {
        for score in scores.iter_mut().flat_map(|scores| &mut scores.0) {
            *score = LOG2_E * cap * tanh_of_log2(*score / cap);
        }
    }
    scores[chunk.count..].fill(Lanes([f32::NEG_INFINITY; W]));
    for (first, run) in chunk.partly_seen.drain(..) {
        for (Lanes(scores), position) in scores[first..][..run.slots.len()].iter_mut().zip(run.position..) {
            for (score, lane) in scores.iter_mut().zip(0..W as u32) {
                *score = if run.seeing.contains(&lane) { *score } else { f32::NEG_INFINITY };
            }
            if position < seen_by_all {
                let too_late = scores.iter_mut().zip(&block.lines).filter(|(_, line)| position < line.oldest);
                too_late.for_each(|(score, _)| *score = f32::NEG_INFINITY);
            }
        }
    }
}

/// Turns scores into weights, and brings the sums so far to their scale.
#[inline(always)]
unsafe fn weigh<const W: usize, V: Vector>(scores: &mut [Lanes<W>], sums: &mut Sums<W>) {
    let old_top = sums.top.0;
    let mut top = old_top;
    let mut total = sums.total.0;
    for Lanes(scores) in &*scores {
        for lane in 0..W {
            top[lane] = if scores[lane] > top[lane] { scores[lane] } else { top[lane] };
        }
    }
    let mut kept = Lanes([0.0; W]);
    for lane in 0..W {
        top[lane] = top[lane].round_ties_even();
        kept.0[lane] = weight(old_top[lane], top[lane]);
        total[lane] *= kept.0[lane];
    }
    for Lanes(scores) in scores {
        for lane in 0..W {
            scores[lane] = weight(scores[lane], top[lane]);
            total[lane] += scores[lane];
        }
    }
    // Left to itself, the compiler does this with gathers and scatters.
    for Lanes(output) in &mut sums.outputs {
        for at in (0..W).step_by(V::LANES) {
            let output = output.as_mut_ptr().add(at);
            V::load(output).multiply(V::load(kept.0.as_ptr().add(at))).store(output);
        }
    }
    sums.top = Lanes(top);
    sums.total = Lanes(total);
}
