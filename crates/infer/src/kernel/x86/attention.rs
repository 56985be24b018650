//! Attention's online softmax. Each line has a lane, so no sum crosses lanes.
//!
//! Every function here needs its instruction set, and pointers that are valid as [`Block`] describes.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::x86_64::*;
use std::f32::consts::LOG2_E;

use super::attention_products::{CHUNK, InBf16, InF32, Lanes, Products};
use super::bf16::Bf16;
use super::tiles::Tiles;
use super::vector::Vector;
use crate::kernel::Isa;
use crate::kernel::math::{exp2, tanh_of_log2};
use crate::kernel::work::{Block, Key, MAX_TILE};

/// A block with few lines takes one vector for each key, and others take two.
pub(in crate::kernel) unsafe fn attend(isa: Isa, block: &Block, keys: impl Iterator<Item = Key>) {
    macro_rules! by {
        ($instructions:ty, $lanes:literal, $products:ty) => {
            <$instructions>::compiled(
                #[inline(always)]
                || attend_lines::<$lanes, $products>(block, keys),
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
}

#[inline(always)]
unsafe fn attend_lines<const W: usize, P: Products<W>>(block: &Block, mut keys: impl Iterator<Item = Key>) {
    let size = block.head_size;
    // Scores are in powers of two.
    let scale = LOG2_E * block.scale;
    let seen_by_all = block.lines.iter().map(|line| line.oldest).max().unwrap_or(0);
    // Each line is far from the next, and waiting for them in turn would take a tenth of the time.
    for (line, at) in block.lines.iter().flat_map(|line| (0..size).step_by(16).map(move |at| (line, at))) {
        _mm_prefetch::<_MM_HINT_T0>(line.query.add(at).cast());
        _mm_prefetch::<_MM_HINT_T1>(line.output.add(at).cast());
    }
    let mut queries = vec![Lanes([0.0; W]); size];
    let mut outputs = vec![Lanes([0.0; W]); size];
    for (lane, line) in block.lines.iter().enumerate() {
        for (dimension, query) in queries.iter_mut().enumerate() {
            query.0[lane] = scale * *line.query.add(dimension);
        }
    }
    let mut products = P::new(queries);
    let mut top = [f32::MIN; W];
    let mut total = [0.0f32; W];
    let mut places = [0; CHUNK];
    let mut scores = [Lanes([0.0; W]); CHUNK];
    // The keys of a chunk that some line does not see: their place in it, their position, and the lines that may.
    let mut partly_seen = Vec::with_capacity(CHUNK);
    loop {
        let mut count = 0;
        for (slot, position, seeing) in keys.by_ref().take(CHUNK) {
            places[count] = slot as usize * block.slot_stride;
            if position < seen_by_all || seeing.len() < block.lines.len() {
                partly_seen.push((count, position, seeing));
            }
            count += 1;
        }
        if count == 0 {
            break;
        }
        let padded = count.next_multiple_of(MAX_TILE);
        for spare in count..padded {
            places[spare] = places[0];
            partly_seen.push((spare, 0, 0..0));
        }
        let places = &places[..padded];
        let scores = &mut scores[..padded];
        products.score(block, places, scores);

        if let Some(cap) = block.cap {
            for score in scores.iter_mut().flat_map(|scores| &mut scores.0) {
                *score = LOG2_E * cap * tanh_of_log2(*score / cap);
            }
        }
        for (key, position, seeing) in partly_seen.drain(..) {
            let Lanes(scores) = &mut scores[key];
            let seeing = seeing.start as u32..seeing.end as u32;
            for (score, lane) in scores.iter_mut().zip(0..W as u32) {
                *score = if seeing.contains(&lane) { *score } else { f32::NEG_INFINITY };
            }
            if position < seen_by_all {
                let too_late = scores.iter_mut().zip(&block.lines).filter(|(_, line)| position < line.oldest);
                too_late.for_each(|(score, _)| *score = f32::NEG_INFINITY);
            }
        }
        let old_top = top;
        for Lanes(scores) in &*scores {
            for lane in 0..W {
                top[lane] = if scores[lane] > top[lane] { scores[lane] } else { top[lane] };
            }
        }
        let mut kept = Lanes([0.0; W]);
        for lane in 0..W {
            kept.0[lane] = exp2(old_top[lane] - top[lane]);
            total[lane] *= kept.0[lane];
        }
        for Lanes(scores) in &mut *scores {
            for lane in 0..W {
                scores[lane] = exp2(scores[lane] - top[lane]);
                total[lane] += scores[lane];
            }
        }
        // Left to itself, the compiler does this with gathers and scatters.
        for Lanes(output) in &mut outputs {
            for at in (0..W).step_by(P::Floats::LANES) {
                let output = output.as_mut_ptr().add(at);
                let kept = P::Floats::load(kept.0.as_ptr().add(at));
                P::Floats::load(output).multiply(kept).store(output);
            }
        }
        products.add_values(block, places, scores, &mut outputs);
    }
    for (lane, line) in block.lines.iter().enumerate() {
        // A line may see none of a part's keys.
        let share = if total[lane] == 0.0 { 0.0 } else { 1.0 / total[lane] };
        *line.log_total = top[lane] + total[lane].log2();
        outputs.iter().enumerate().for_each(|(dimension, output)| *line.output.add(dimension) = share * output.0[lane]);
    }
}
