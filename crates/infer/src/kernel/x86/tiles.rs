//! Covers a task's part of a product with tiles, whose sums fit in registers.
//!
//! Every function here needs its instruction set, and pointers that are valid as [`Product`] describes.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::x86_64::*;
use std::ops::Range;

use super::vector::Vector;
use crate::families::Gate;
use crate::kernel::rows::let_through;
use crate::kernel::work::{Ending, Product};

/// The places from which a lone row reads weights at once. One stream leaves a fifth of the memory's speed unused.
const STREAMS: usize = 3;
/// How far ahead of itself a stream fetches, in bytes.
const AHEAD: usize = 1024;

/// The inner loop of one arithmetic.
pub(super) trait Tiles {
    type Floats: Vector;
    const MOST_ROWS: usize;
    /// Whether those rows' sums fit for two panels at once, which takes fewer loads for each product.
    const TAKES_TWO_PANELS: bool = false;
    fn panel_bytes(inputs: usize) -> usize;
    /// Runs `work`, which is inlined, in a function that has this arithmetic's instructions.
    unsafe fn compiled(work: impl FnOnce());
    /// The sums of some rows from `first_row` on, for each of the panels that start at `weights`.
    unsafe fn sums<const ROWS: usize, const PANELS: usize>(
        product: &Product,
        first_row: usize,
        weights: [*const u8; PANELS],
        fetch: Fetch,
    ) -> [[[Self::Floats; 2]; ROWS]; PANELS];
}

/// Brings weights into the cache while a tile is computed.
#[derive(Clone, Copy)]
pub(super) struct Fetch {
    /// From a panel's start.
    offset: usize,
    /// The tiles that share the fetching, so that each fetches this part of what it uses.
    sharers: usize,
}

impl Fetch {
    /// The cache lines to fetch for so many bytes of weights that are used.
    #[inline(always)]
    pub(super) fn lines_for(&self, bytes: usize) -> usize {
        bytes.div_ceil(64 * self.sharers)
    }

    #[inline(always)]
    pub(super) unsafe fn lines<const PANELS: usize>(&mut self, count: usize, weights: [*const u8; PANELS]) {
        for _ in 0..count {
            for panel in weights {
                _mm_prefetch::<_MM_HINT_T1>(panel.wrapping_add(self.offset).cast());
            }
            self.offset += 64;
        }
    }
}

pub(super) unsafe fn cover<T: Tiles>(product: &Product, tiles: Range<usize>, mut panels: Range<usize>) {
    let streamed = if product.rows == 1 { panels.len() / STREAMS } else { 0 };
    for first in panels.start..panels.start + streamed {
        let panels = std::array::from_fn(|stream| first + stream * streamed);
        tile::<T, 1, STREAMS>(product, 0, panels, Fetch { offset: AHEAD, sharers: 1 });
    }
    panels.start += STREAMS * streamed;
    while T::TAKES_TWO_PANELS && panels.len() >= 2 {
        all_tiles::<T, 2>(product, tiles.clone(), [panels.start, panels.start + 1]);
        panels.start += 2;
    }
    panels.for_each(|panel| all_tiles::<T, 1>(product, tiles.clone(), [panel]));
}

unsafe fn all_tiles<T: Tiles, const PANELS: usize>(product: &Product, tiles: Range<usize>, panels: [usize; PANELS]) {
    let panel_bytes = T::panel_bytes(product.inputs);
    let count = tiles.len();
    for (index, rows) in tiles.map(|tile| product.rows_of(tile)).enumerate() {
        // The tiles share the fetching of the next panels. A lone tile fetches just ahead of itself.
        let offset = if count == 1 { 4 * AHEAD } else { PANELS * panel_bytes + panel_bytes * index / count };
        let fetch = Fetch { offset, sharers: count };
        macro_rules! by_rows {
            ($($rows:literal)*) => {
                match rows.len() {
                    $($rows if $rows <= T::MOST_ROWS => tile::<T, $rows, PANELS>(product, rows.start, panels, fetch),)*
                    _ => unreachable!("a tile's sums fit in registers"),
                }
            };
        }
        by_rows!(1 2 3 4 5 6 7 8 9 10 11 12);
    }
}

#[inline(always)]
unsafe fn tile<T: Tiles, const ROWS: usize, const PANELS: usize>(
    product: &Product,
    first_row: usize,
    panels: [usize; PANELS],
    fetch: Fetch,
) {
    let weights = panels.map(|panel| product.panels.add(panel * T::panel_bytes(product.inputs)));
    T::compiled(
        #[inline(always)]
        || {
            let sums = T::sums::<ROWS, PANELS>(product, first_row, weights, fetch);
            for (panel, sums) in panels.iter().zip(&sums) {
                if let Ending::Gate(gate) = product.ending {
                    store_gated(product, gate, first_row, *panel, &{ *sums });
                    continue;
                }
                for (row, sums) in sums.iter().enumerate() {
                    store(product, first_row + row, panel * 2 * T::Floats::LANES, *sums);
                }
            }
        },
    );
}

/// Stores what a panel's gates let through. It is compiled once, and not into each tile.
#[inline(never)]
unsafe fn store_gated<V: Vector>(product: &Product, gate: Gate, first_row: usize, panel: usize, sums: &[[V; 2]]) {
    V::compiled(
        #[inline(always)]
        || {
            let column = panel * V::LANES;
            let width = product.outputs - column;
            for (sums, row) in sums.iter().zip(first_row..) {
                let [mut gates, mut ups, mut results] = [[0.0; 16]; 3];
                sums[0].store(gates.as_mut_ptr());
                sums[1].store(ups.as_mut_ptr());
                let_through(gate, &gates, &ups, &mut results[..V::LANES]);
                let output = product.output.add(row * product.outputs + column);
                if width >= V::LANES {
                    V::load(results.as_ptr()).store(output);
                } else {
                    store_edge(&{ results }[..width], output, false);
                }
            }
        },
    );
}

/// Stores or adds a panel's sums for one row.
#[inline(always)]
unsafe fn store<V: Vector>(product: &Product, row: usize, column: usize, sums: [V; 2]) {
    let outputs = product.outputs;
    let accumulate = matches!(product.ending, Ending::Add);
    let output = product.output.add(row * outputs + column);
    let width = outputs - column;
    if width >= 2 * V::LANES {
        for (half, sum) in sums.into_iter().enumerate() {
            let output = output.add(half * V::LANES);
            if accumulate { sum.add(V::load(output)) } else { sum }.store(output);
        }
    } else {
        let mut edge = [0.0; 32];
        sums[0].store(edge.as_mut_ptr());
        sums[1].store(edge.as_mut_ptr().add(V::LANES));
        store_edge(&edge[..width], output, accumulate);
    }
}

#[inline(never)]
unsafe fn store_edge(values: &[f32], output: *mut f32, accumulate: bool) {
    for (column, value) in values.iter().enumerate() {
        *output.add(column) = if accumulate { *output.add(column) + value } else { *value };
    }
}
