//! Matrix products with weights that are packed once.
//!
//! libtorch repacks a weight matrix for every product, which dominates at the few rows of a decode step.

use std::cell::RefCell;
use std::time::Instant;

use tch::{Kind, TchError, Tensor};

use super::isa::{Arithmetic, BLOCK};
use super::memory::float_data;
use super::packing;
use super::threads::{self, share};
use super::work::Product;

/// The activations that one task keeps in its cache while the weights stream past.
const CACHED_BYTES: usize = 384 << 10;
/// With this many rows for each thread, a thread keeps to its own, although all then read all weights.
const OWN_ROWS: usize = 96;

impl Arithmetic {
    /// The operations a second of all threads, in a loop of nothing but this arithmetic's instructions.
    pub(crate) fn peak_rate(self) -> f64 {
        const ROUNDS: usize = 1 << 21;
        let threads = tch::get_num_threads() as usize;
        let operations = std::sync::atomic::AtomicU64::new(0);
        let started = Instant::now();
        threads::run(threads, threads, &|_| {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: an `Arithmetic` is in use only if it was detected.
            operations.fetch_add(unsafe { super::x86::spin(self, ROUNDS) }, std::sync::atomic::Ordering::Relaxed);
        });
        operations.into_inner() as f64 / started.elapsed().as_secs_f64()
    }
}

/// A weight matrix as panels of two vectors' width. [`packing`] has the layouts.
pub(crate) struct PackedMatrix {
    arithmetic: Arithmetic,
    panels: Tensor,
    kind: Kind,
    inputs: usize,
    outputs: usize,
}

#[derive(Clone)]
#[repr(align(64))]
struct CacheLine(#[allow(dead_code, reason = "it is read through pointers")] [u8; 64]);

thread_local! {
    static NARROWED: RefCell<Vec<CacheLine>> = const { RefCell::new(Vec::new()) };
}

impl PackedMatrix {
    /// Packs a `[outputs, inputs]` CPU tensor of f32, bf16 or f16.
    pub(crate) fn new(weight: &Tensor, arithmetic: Arithmetic) -> Result<Self, TchError> {
        let (outputs, inputs) = weight.size2()?;
        let panels = packing::pack(weight, arithmetic)?;
        Ok(Self { arithmetic, kind: panels.f_kind()?, panels, inputs: inputs as usize, outputs: outputs as usize })
    }

    pub(crate) fn bytes(&self) -> u64 {
        (self.panels.numel() * self.kind.elt_size_in_bytes()) as u64
    }

    /// The weights of these outputs, in f32.
    pub(crate) fn rows(&self, outputs: &[u32]) -> Result<Tensor, TchError> {
        packing::unpack(&self.panels, self.arithmetic, outputs)?.f_narrow(1, 0, self.inputs as i64)?.f_contiguous()
    }

    /// Stores `input · weightᵀ` in `output`, or adds it there.
    pub(crate) fn multiply(&self, input: &Tensor, output: &mut Tensor, accumulate: bool) -> Result<(), TchError> {
        let arithmetic = self.arithmetic;
        let rows = input.size2()?.0 as usize;
        let input = float_data(input, rows, self.inputs)?;
        let output = float_data(output, rows, self.outputs)?;
        let row_bytes = self.inputs.div_ceil(BLOCK) * arithmetic.block_bytes();
        let is_narrow = !matches!(arithmetic, Arithmetic::F32(_));
        NARROWED.with_borrow_mut(|narrowed| {
            let lines = if is_narrow { (rows * row_bytes).div_ceil(64) } else { 0 };
            narrowed.resize(lines.max(narrowed.len()), CacheLine([0; 64]));
            let product = Product {
                input,
                narrowed: narrowed.as_mut_ptr().cast(),
                panels: self.panels.data_ptr().cast(),
                output,
                rows,
                tiles: rows.div_ceil(arithmetic.tile_rows()),
                inputs: self.inputs,
                outputs: self.outputs,
                accumulate,
            };
            #[cfg(target_arch = "x86_64")]
            if is_narrow {
                threads::for_rows(product.tiles, arithmetic.tile_rows() * self.inputs, &|tiles| {
                    // SAFETY: the arithmetic was detected, and both buffers have their sizes.
                    unsafe { super::x86::narrow(arithmetic, &product, tiles) }
                });
            }
            self.run(&product, row_bytes);
        });
        Ok(())
    }

    fn run(&self, product: &Product, row_bytes: usize) {
        let arithmetic = self.arithmetic;
        let kind = self.kind;
        let threads = tch::get_num_threads() as usize;
        let groups = product.tiles.div_ceil((CACHED_BYTES / row_bytes / arithmetic.tile_rows()).max(4));
        let groups = if product.rows >= OWN_ROWS * threads { groups.next_multiple_of(threads) } else { groups };
        // Tiles may be two panels wide.
        let panels = self.outputs.div_ceil(2 * arithmetic.isa().lanes());
        let pairs = panels.div_ceil(2);
        // Few rows are bound by memory and want long streams; many rows want tasks to even out.
        let strips = pairs.min(if product.rows <= 32 { threads } else { (12 * threads).div_ceil(groups) });
        threads::run(threads, groups * strips, &|task| {
            let tiles = share(product.tiles, groups, task / strips);
            let pairs = share(pairs, strips, task % strips);
            let panels = 2 * pairs.start..panels.min(2 * pairs.end);
            #[cfg(target_arch = "x86_64")]
            // SAFETY: the arithmetic was detected, and `multiply` and `new` vouch for the buffers.
            unsafe {
                super::x86::multiply(arithmetic, kind, product, tiles, panels)
            };
            #[cfg(not(target_arch = "x86_64"))]
            unreachable!("no kernel is available for {:?}", (kind, tiles, panels));
        });
    }
}

#[cfg(test)]
mod tests {
    use tch::Device;

    use super::*;

    fn random(rows: i64, columns: i64) -> Tensor {
        Tensor::randn([rows, columns], (Kind::Float, Device::Cpu))
    }

    /// Activations as the arithmetic rounds them.
    fn rounded(input: &Tensor, arithmetic: Arithmetic) -> Tensor {
        let round = |block: &Tensor| {
            let inverse = block.abs().amax([1], true).reciprocal() * 127.0;
            (block * &inverse).round() / inverse
        };
        match arithmetic {
            Arithmetic::F32(_) => input.copy(),
            Arithmetic::Bf16 => input.to_kind(Kind::BFloat16),
            _ => Tensor::cat(&Vec::from_iter(input.split(BLOCK as i64, 1).iter().map(round)), 1),
        }
    }

    #[test]
    fn products_equal_libtorchs_of_the_rounded_factors() {
        tch::manual_seed(0);
        for arithmetic in Arithmetic::available() {
            for kind in [Kind::BFloat16, Kind::Half, Kind::Float] {
                for (inputs, outputs) in [(1, 1), (7, 33), (64, 16), (2100, 95), (9, 1000)] {
                    let weight = random(outputs, inputs).to_kind(kind);
                    let packed = PackedMatrix::new(&weight, arithmetic).unwrap();
                    let kept = packed.rows(&Vec::from_iter(0..outputs as u32)).unwrap().to_kind(Kind::Double);
                    let rounding = (&kept - &weight).abs().max().double_value(&[]) / kept.abs().max().double_value(&[]);
                    let allowed = if matches!(arithmetic, Arithmetic::F32(_)) { 0.0 } else { 1.0 / 250.0 };
                    assert!(rounding <= allowed, "{arithmetic:?} {kind:?}: {rounding}");
                    for rows in (1..=14).chain([25, 130]) {
                        // Rounding a byte's half the other way would look like a fault, so the input has none.
                        let input = rounded(&random(rows, inputs), arithmetic).to_kind(Kind::Float);
                        let product = input.to_kind(Kind::Double).mm(&kept.tr());
                        let start = random(rows, outputs);
                        for (accumulate, expected) in [(false, product.copy()), (true, product + &start)] {
                            let mut output = start.copy();
                            packed.multiply(&input, &mut output, accumulate).unwrap();
                            let error = (output - expected).abs().max().double_value(&[]);
                            assert!(error < 1e-3, "{arithmetic:?} {kind:?} {rows}x{inputs}x{outputs}: {error}");
                        }
                    }
                }
            }
        }
    }
}
