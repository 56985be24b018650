//! Products in bf16: each instruction multiplies pairs, and adds them to sums in f32.
//!
//! Every function here needs its instruction set, and pointers that are valid as [`Product`] describes.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::x86_64::*;
use std::ops::Range;

use super::tiles::{Fetch, Tiles};
use crate::kernel::Arithmetic;
use crate::kernel::isa::BLOCK;
use crate::kernel::work::Product;

const BLOCK_BYTES: usize = Arithmetic::Bf16.block_bytes();
/// The bytes of a panel for one pair of inputs.
const STEP: usize = 128;

pub(super) struct Bf16;

#[inline(always)]
pub(super) unsafe fn pairs(bits: __m512i) -> __m512bh {
    std::mem::transmute(bits)
}

/// Rounds two vectors, and lays them end to end.
#[inline(always)]
pub(super) unsafe fn rounded(first: __m512, second: __m512) -> __m512i {
    std::mem::transmute(_mm512_cvtne2ps_pbh(second, first))
}

#[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512bf16")]
pub(super) unsafe fn narrow(product: &Product, tiles: Range<usize>) {
    let inputs = product.inputs;
    let blocks = product.inputs.div_ceil(BLOCK);
    for rows in tiles.map(|tile| product.rows_of(tile)) {
        let tile = product.narrowed.add(rows.start * blocks * BLOCK_BYTES);
        for (place, row) in rows.clone().enumerate() {
            for block in 0..blocks {
                let present = u32::MAX >> BLOCK.saturating_sub(inputs - block * BLOCK);
                let from = product.input.add(row * inputs + block * BLOCK);
                let first = _mm512_maskz_loadu_ps(present as u16, from);
                let second = _mm512_maskz_loadu_ps((present >> 16) as u16, from.wrapping_add(16));
                _mm512_storeu_si512(
                    tile.add((block * rows.len() + place) * BLOCK_BYTES).cast(),
                    rounded(first, second),
                );
            }
        }
    }
}

impl Tiles for Bf16 {
    type Floats = __m512;
    const MOST_ROWS: usize = 6;
    const TAKES_TWO_PANELS: bool = true;

    fn panel_bytes(inputs: usize) -> usize {
        inputs.next_multiple_of(BLOCK) / 2 * STEP
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512bf16")]
    unsafe fn compiled(work: impl FnOnce()) {
        work();
    }

    #[inline(always)]
    unsafe fn sums<const ROWS: usize, const PANELS: usize>(
        product: &Product,
        first_row: usize,
        weights: [*const u8; PANELS],
        mut fetch: Fetch,
    ) -> [[[__m512; 2]; ROWS]; PANELS] {
        let blocks = product.inputs.div_ceil(BLOCK);
        let input = product.narrowed.add(first_row * blocks * BLOCK_BYTES);
        let mut sums = [[[_mm512_setzero_ps(); 2]; ROWS]; PANELS];
        let lines = fetch.lines_for(BLOCK / 4 * STEP);
        // Half a block at a time, which the compiler unrolls.
        for half in 0..2 * blocks {
            fetch.lines(lines, weights);
            let input = input.add(half / 2 * ROWS * BLOCK_BYTES + half % 2 * BLOCK_BYTES / 2);
            for pair in 0..BLOCK / 4 {
                let mut loaded = [[_mm512_setzero_si512(); 2]; PANELS];
                for (loaded, panel) in loaded.iter_mut().zip(weights) {
                    *loaded = panel.add((half * BLOCK / 4 + pair) * STEP).cast::<[__m512i; 2]>().read_unaligned();
                }
                for row in 0..ROWS {
                    let value = pairs(_mm512_set1_epi32(*input.add(row * BLOCK_BYTES + 4 * pair).cast()));
                    for (sums, [low, high]) in sums.iter_mut().zip(loaded) {
                        let sum = &mut sums[row];
                        *sum =
                            [_mm512_dpbf16_ps(sum[0], pairs(low), value), _mm512_dpbf16_ps(sum[1], pairs(high), value)];
                    }
                }
            }
        }
        sums
    }
}
