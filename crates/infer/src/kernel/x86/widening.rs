//! Products in f32, from weights of any float type.
//!
//! Every function here needs its instruction set, and pointers that are valid as [`Product`] describes.
#![allow(unsafe_op_in_unsafe_fn)]

use std::marker::PhantomData;

use super::tiles::{Fetch, Tiles};
use super::vector::Vector;
use crate::kernel::work::Product;

pub(super) const BF16: u8 = 0;
pub(super) const F16: u8 = 1;
pub(super) const F32: u8 = 2;

/// The inputs between one fetch and the next.
const RUN: usize = 16;

pub(super) struct Widening<V, const KIND: u8>(PhantomData<V>);

impl<V: Vector, const KIND: u8> Widening<V, KIND> {
    /// The bytes of a panel for one input.
    const STEP: usize = 2 * V::LANES * if KIND == F32 { 4 } else { 2 };

    /// A panel's weights for one input.
    #[inline(always)]
    unsafe fn widen(weights: *const u8) -> [V; 2] {
        match KIND {
            BF16 => V::widen_bf16_pairs(weights),
            F16 => [V::widen_f16(weights), V::widen_f16(weights.add(2 * V::LANES))],
            _ => [V::load(weights.cast()), V::load(weights.add(4 * V::LANES).cast())],
        }
    }
}

impl<V: Vector, const KIND: u8> Tiles for Widening<V, KIND> {
    type Floats = V;
    const MOST_ROWS: usize = if V::LANES == 16 { 12 } else { 6 };

    fn panel_bytes(inputs: usize) -> usize {
        inputs * Self::STEP
    }

    #[inline(always)]
    unsafe fn compiled(work: impl FnOnce()) {
        V::compiled(work);
    }

    #[inline(always)]
    unsafe fn sums<const ROWS: usize, const PANELS: usize>(
        product: &Product,
        first_row: usize,
        weights: [*const u8; PANELS],
        mut fetch: Fetch,
    ) -> [[[V; 2]; ROWS]; PANELS] {
        let inputs = product.inputs;
        let input = product.input.cast::<f32>().add(first_row * inputs);
        let mut sums = [[[V::splat(0.0); 2]; ROWS]; PANELS];
        let lines = fetch.lines_for(RUN * Self::STEP);
        for start in (0..inputs).step_by(RUN) {
            fetch.lines(lines, weights);
            for k in start..inputs.min(start + RUN) {
                for (panel, sums) in weights.iter().zip(&mut sums) {
                    let [low, high] = Self::widen(panel.add(k * Self::STEP));
                    for (row, sum) in sums.iter_mut().enumerate() {
                        let value = V::splat(*input.add(row * inputs + k));
                        *sum = [sum[0].add_product(value, low), sum[1].add_product(value, high)];
                    }
                }
            }
        }
        sums
    }
}
