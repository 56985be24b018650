//! Products in bf16: each instruction multiplies pairs, and adds them to sums in f32.
//!
//! Every function here needs its instruction set, and pointers that are valid as [`Product`] describes.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::x86_64::*;

use super::tiles::{Fetch, Tiles};
use crate::kernel::Arithmetic;
use crate::kernel::isa::BLOCK;
use crate::kernel::work::Product;

const BLOCK_BYTES: usize = Arithmetic::Bf16.block_bytes();
/// The bytes of a panel for one pair of inputs.
const STEP: usize = 128;

/// So many pairs at a time, the compiler unrolls.
const UNROLLED: usize = 8;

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

/// Rounds a row's blocks, and puts them `stride` bytes apart.
#[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512bf16")]
pub(super) unsafe fn narrow(values: &[f32], to: *mut u8, stride: usize) {
    for start in (0..values.len().next_multiple_of(BLOCK)).step_by(32) {
        let present = ((1u64 << values.len().saturating_sub(start).min(32)) - 1) as u32;
        let from = values.as_ptr().wrapping_add(start);
        let first = _mm512_maskz_loadu_ps(present as u16, from);
        let second = _mm512_maskz_loadu_ps((present >> 16) as u16, from.wrapping_add(16));
        _mm512_storeu_si512(to.add(start / BLOCK * stride + 2 * (start % BLOCK)).cast(), rounded(first, second));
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
        let input = product.input.add(first_row * blocks * BLOCK_BYTES);
        let mut sums = [[[_mm512_setzero_ps(); 2]; ROWS]; PANELS];
        let lines = fetch.lines_for(UNROLLED * STEP);
        for first_pair in (0..blocks * BLOCK / 2).step_by(UNROLLED) {
            fetch.lines(lines, weights);
            let input = input.add(2 * first_pair / BLOCK * ROWS * BLOCK_BYTES + 4 * first_pair % BLOCK_BYTES);
            for pair in 0..UNROLLED {
                let mut loaded = [[_mm512_setzero_si512(); 2]; PANELS];
                for (loaded, panel) in loaded.iter_mut().zip(weights) {
                    *loaded = panel.add((first_pair + pair) * STEP).cast::<[__m512i; 2]>().read_unaligned();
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
