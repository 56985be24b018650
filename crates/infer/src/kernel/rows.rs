//! What lies between the matrix products, each in one pass over a row.

use std::f32::consts::LOG2_E;

use branchwise_schedule::Slot;
use tch::{Kind, TchError, Tensor};

use super::Isa;
use super::math::{exp2, reduce, to_bf16};
use super::memory::{data, float_data};
use super::threads::{Shared, for_rows};

/// RMS normalisation of a contiguous tensor over its last dimension.
pub(crate) fn rms_norm(isa: Isa, input: &Tensor, gain: &Tensor, epsilon: f32) -> Result<Tensor, TchError> {
    let output = input.f_empty_like()?;
    let width = gain.numel();
    let rows = input.numel() / width;
    let from = Shared(float_data(input, rows, width)?);
    let to = Shared(float_data(&output, rows, width)?);
    let gain = Shared(float_data(gain, 1, width)?);
    for_rows(rows, width, &|rows| {
        isa.vectorised(
            #[inline(always)]
            || {
                for row in rows {
                    // SAFETY: `float_data` vouches for the sizes, and each task has its own rows.
                    let (input, gain, output) =
                        unsafe { (from.read(row * width, width), gain.read(0, width), to.write(row * width, width)) };
                    let squares = reduce(input, 0.0, |value| value * value, |a, b| a + b);
                    let scale = 1.0 / (squares / width as f32 + epsilon).sqrt();
                    for at in 0..width {
                        output[at] = input[at] * scale * gain[at];
                    }
                }
            },
        );
    });
    Ok(output)
}

/// Fills `[row, width]` from `[row, gate or up, width]`.
pub(crate) fn gate_by_silu(isa: Isa, gate_up: &Tensor, output: &Tensor) -> Result<(), TchError> {
    let (rows, width) = output.size2().map(|(rows, width)| (rows as usize, width as usize))?;
    let from = Shared(float_data(gate_up, rows, 2 * width)?);
    let to = Shared(float_data(output, rows, width)?);
    for_rows(rows, width, &|rows| {
        isa.vectorised(
            #[inline(always)]
            || {
                for row in rows {
                    // SAFETY: `float_data` vouches for the sizes, and each task has its own rows.
                    let (both, output) =
                        unsafe { (from.read(2 * row * width, 2 * width), to.write(row * width, width)) };
                    let (gates, ups) = both.split_at(width);
                    for at in 0..width {
                        let small = exp2(-LOG2_E * gates[at].abs());
                        let sigmoid = if gates[at] < 0.0 { small } else { 1.0 } / (1.0 + small);
                        output[at] = gates[at] * sigmoid * ups[at];
                    }
                }
            },
        );
    });
    Ok(())
}

/// Turns the queries and keys of `qkv` by the complex `turns`, `[row, 1, pair]`, and puts each row's keys and values
/// into its slot of `cache`, which is in f32 or bf16.
///
/// Attention gives a hidden value the weight zero, which would make NaN of infinity. So values that are not finite are
/// stored as zeros, and their keys get the NaN. That reaches only the rows that see them.
pub(super) fn rotate_and_store(
    isa: Isa,
    qkv: &Tensor,
    turns: Option<&Tensor>,
    cache: &Tensor,
    slots: &[Slot],
) -> Result<(), TchError> {
    let (capacity, _, kv_heads, head_size) = cache.size4()?;
    let rows = slots.len();
    let width = qkv.size2()?.1 as usize;
    let kind = cache.f_kind()?;
    let stored = 2 * (kv_heads * head_size) as usize;
    let head_size = head_size as usize;
    let pairs = turns.map_or(0, |turns| turns.numel() / rows);
    if slots.iter().any(|&slot| i64::from(slot) >= capacity) || 2 * pairs > head_size || stored > width {
        return Err(TchError::Shape("the rows do not fit the cache".into()));
    }
    let turns = turns.map(|turns| data(turns, Kind::ComplexFloat, rows * pairs)).transpose()?;
    let turns = Shared(turns.map_or(std::ptr::dangling_mut::<[f32; 2]>(), <*mut u8>::cast));
    let is_narrow = kind == Kind::BFloat16;
    let cache = data(cache, if is_narrow { kind } else { Kind::Float }, capacity as usize * stored)?;
    let qkv = Shared(float_data(qkv, rows, width)?);
    let wide = Shared(cache.cast());
    let narrow = Shared(cache.cast());
    for_rows(rows, width, &|rows| {
        isa.vectorised(
            #[inline(always)]
            || {
                for row in rows {
                    // SAFETY: `data` vouches for the sizes, and each task has its own rows.
                    let (all, turns) = unsafe { (qkv.write(row * width, width), turns.read(row * pairs, pairs)) };
                    for head in all[..width - stored / 2].chunks_exact_mut(head_size) {
                        for (pair, &[cos, sin]) in head.as_chunks_mut::<2>().0.iter_mut().zip(turns) {
                            *pair = [pair[0] * cos - pair[1] * sin, pair[0] * sin + pair[1] * cos];
                        }
                    }
                    let (keys, values) = all[width - stored..].split_at_mut(stored / 2);
                    if reduce(values, 0.0, |value| value * 0.0, |a, b| a + b).is_nan() {
                        keys.fill(f32::NAN);
                        values.fill(0.0);
                    }
                    let start = slots[row] as usize * stored;
                    let keys_and_values = &all[width - stored..];
                    if is_narrow {
                        // SAFETY: the slot is within the cache, and no other row has it.
                        for (kept, &value) in unsafe { narrow.write(start, stored) }.iter_mut().zip(keys_and_values) {
                            *kept = to_bf16(value);
                        }
                    } else {
                        // SAFETY: likewise.
                        unsafe { wide.write(start, stored) }.copy_from_slice(keys_and_values);
                    }
                }
            },
        );
    });
    Ok(())
}
