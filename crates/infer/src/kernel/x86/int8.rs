//! Products of bytes. A block's products are summed exactly as integers, and then scaled and added in f32.
//!
//! Every function here needs its instruction set, and pointers that are valid as [`Product`] describes.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::x86_64::*;

use super::tiles::{Fetch, Tiles};
use super::vector::Vector;
use crate::kernel::Arithmetic;
use crate::kernel::isa::BLOCK;
use crate::kernel::math::spread;
use crate::kernel::packing::offset;
use crate::kernel::work::Product;

/// A block of one row's activations.
#[repr(C)]
struct Block {
    /// Four to a word.
    bytes: [i32; BLOCK / 4],
    scale: f32,
    /// What takes the weights' offset out of a sum again.
    start: i32,
}

const _: () = assert!(size_of::<Block>() == Arithmetic::Int8Avx2.block_bytes());

/// Quantises a row's blocks, and puts them `stride` bytes apart.
#[target_feature(enable = "avx2,fma")]
pub(super) unsafe fn narrow(values: &[f32], to: *mut u8, stride: usize, arithmetic: Arithmetic) {
    let (whole, rest) = values.as_chunks();
    for (index, block) in whole.iter().enumerate() {
        *to.add(index * stride).cast() = quantised(block, offset(arithmetic));
    }
    if !rest.is_empty() {
        let mut last = [0.0; BLOCK];
        last[..rest.len()].copy_from_slice(rest);
        *to.add(whole.len() * stride).cast() = quantised(&last, offset(arithmetic));
    }
}

#[inline]
#[target_feature(enable = "avx2,fma")]
unsafe fn quantised(values: &[f32; BLOCK], offset: i64) -> Block {
    let mut values = *values;
    spread(&mut values);
    let values = std::mem::transmute::<[f32; BLOCK], [__m256; BLOCK / 8]>(values);
    // Without their signs, the bits of floats order as the floats do, and a NaN is the largest.
    let mut sizes = _mm256_setzero_si256();
    for value in values {
        sizes = _mm256_max_epi32(sizes, _mm256_and_si256(_mm256_castps_si256(value), _mm256_set1_epi32(i32::MAX)));
    }
    let largest = f32::from_bits(across(sizes, |a, b| _mm256_max_epi32(a, b)) as u32);
    let inverse = _mm256_set1_ps(127.0 / largest.max(1e-30));
    let mut bytes = [0; BLOCK / 4];
    let mut sums = _mm256_setzero_si256();
    for (values, bytes) in values.as_chunks::<4>().0.iter().zip(bytes.as_chunks_mut::<8>().0) {
        let whole = |at: usize| _mm256_cvtps_epi32(_mm256_mul_ps(values[at], inverse));
        let [a, b, c, d] = [whole(0), whole(1), whole(2), whole(3)];
        sums = _mm256_add_epi32(sums, _mm256_add_epi32(_mm256_add_epi32(a, b), _mm256_add_epi32(c, d)));
        let packed = _mm256_packs_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
        // Packing works within each half of a vector.
        let ordered = _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        _mm256_storeu_si256(bytes.as_mut_ptr().cast(), ordered);
    }
    let start = across(sums, |a, b| _mm256_add_epi32(a, b)).wrapping_mul(-offset as i32);
    Block { bytes, scale: largest / 127.0, start }
}

/// Joins all the words of a vector.
#[inline(always)]
unsafe fn across(eight: __m256i, join: impl Fn(__m256i, __m256i) -> __m256i) -> i32 {
    let four = join(eight, _mm256_permute2x128_si256::<1>(eight, eight));
    let two = join(four, _mm256_shuffle_epi32::<0b1110>(four));
    _mm256_cvtsi256_si32(join(two, _mm256_shuffle_epi32::<1>(two)))
}

/// The instructions for dot products of bytes.
pub(super) trait Bytes {
    type Floats: Vector;
    type Words: Copy;
    const MOST_ROWS: usize;
    unsafe fn with_instructions(work: impl FnOnce());
    unsafe fn splat(word: i32) -> Self::Words;
    unsafe fn to_floats(words: Self::Words) -> Self::Floats;
    /// Adds to each word the products of its four weights and its four activations.
    unsafe fn add_dot(sums: Self::Words, weights: Self::Words, activations: Self::Words) -> Self::Words;
}

macro_rules! bytes {
    ($name:ident, $floats:ty, $words:ty, $rows:expr, $features:literal, $splat:ident, $convert:ident,
     $add_dot:ident) => {
        pub(super) struct $name;

        impl Bytes for $name {
            type Floats = $floats;
            type Words = $words;
            const MOST_ROWS: usize = $rows;
            #[target_feature(enable = $features)]
            unsafe fn with_instructions(work: impl FnOnce()) {
                work()
            }
            #[inline(always)]
            unsafe fn splat(word: i32) -> $words {
                $splat(word)
            }
            #[inline(always)]
            unsafe fn to_floats(words: $words) -> $floats {
                $convert(words)
            }
            #[inline(always)]
            unsafe fn add_dot(sums: $words, weights: $words, activations: $words) -> $words {
                $add_dot(sums, weights, activations)
            }
        }
    };
}

#[rustfmt::skip]
bytes!(Vnni512, __m512, __m512i, 6, "avx512f,avx512bw,avx512vl,avx512vnni", _mm512_set1_epi32, _mm512_cvtepi32_ps,
    _mm512_dpbusd_epi32);
#[rustfmt::skip]
bytes!(Vnni256, __m256, __m256i, 4, "avx2,fma,avxvnni", _mm256_set1_epi32, _mm256_cvtepi32_ps,
    _mm256_dpbusd_avx_epi32);
bytes!(Avx2, __m256, __m256i, 4, "avx2,fma", _mm256_set1_epi32, _mm256_cvtepi32_ps, add_signed_dot);

/// Two products of weights with an offset could overflow their 16 bits, so the weights' signs go to the activations.
#[inline(always)]
unsafe fn add_signed_dot(sums: __m256i, weights: __m256i, activations: __m256i) -> __m256i {
    let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), _mm256_sign_epi8(activations, weights));
    _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
}

impl<B: Bytes> Tiles for B {
    type Floats = B::Floats;
    const MOST_ROWS: usize = <B as Bytes>::MOST_ROWS;

    fn panel_bytes(inputs: usize) -> usize {
        inputs.div_ceil(BLOCK) * (1 + BLOCK / 2) * size_of::<B::Words>()
    }

    #[inline(always)]
    unsafe fn compiled(work: impl FnOnce()) {
        B::with_instructions(work);
    }

    #[inline(always)]
    unsafe fn sums<const ROWS: usize, const PANELS: usize>(
        product: &Product,
        first_row: usize,
        weights: [*const u8; PANELS],
        mut fetch: Fetch,
    ) -> [[[B::Floats; 2]; ROWS]; PANELS] {
        let blocks = product.inputs.div_ceil(BLOCK);
        let vector = size_of::<B::Words>();
        let input = product.input.cast::<Block>().add(first_row * blocks).cast::<[Block; ROWS]>();
        let mut sums = [[[B::Floats::splat(0.0); 2]; ROWS]; PANELS];
        let lines = fetch.lines_for((1 + BLOCK / 2) * vector);
        for block in 0..blocks {
            let rows = &*input.add(block);
            let start = block * (1 + BLOCK / 2) * vector;
            let mut exact = [[[B::splat(0); 2]; ROWS]; PANELS];
            for exact in &mut exact {
                for (exact, row) in exact.iter_mut().zip(rows) {
                    *exact = [B::splat(row.start); 2];
                }
            }
            fetch.lines(lines, weights);
            for four in 0..BLOCK / 4 {
                for (panel, exact) in weights.iter().zip(&mut exact) {
                    let [low, high] =
                        panel.add(start + (1 + 2 * four) * vector).cast::<[B::Words; 2]>().read_unaligned();
                    for (exact, row) in exact.iter_mut().zip(rows) {
                        let bytes = B::splat(row.bytes[four]);
                        *exact = [B::add_dot(exact[0], low, bytes), B::add_dot(exact[1], high, bytes)];
                    }
                }
            }
            for ((panel, exact), sums) in weights.iter().zip(&exact).zip(&mut sums) {
                let scales = B::Floats::widen_bf16_pairs(panel.add(start));
                for ((exact, sum), row) in exact.iter().zip(sums).zip(rows) {
                    for half in 0..2 {
                        let scale = scales[half].multiply(B::Floats::splat(row.scale));
                        sum[half] = sum[half].add_product(B::to_floats(exact[half]), scale);
                    }
                }
            }
        }
        sums
    }
}
