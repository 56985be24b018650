//! The layouts of packed weights. A panel has the outputs of two vectors.
//!
//! | arithmetic | a panel |
//! |---|---|
//! | f32 | `[input][output]`, in the stored type |
//! | bf16 | `[pair of inputs][output][input of the pair]` |
//! | int8 | for each [`spread`] block, the outputs' scales in bf16, and then `[four inputs][output][input of the four]` |
//!
//! Where bf16 is to be widened, the outputs of the two vectors alternate, so that one load, a shift and a mask give both.

use std::cell::Cell;

use tch::{Device, Kind, TchError, Tensor};

use super::isa::{Arithmetic, BLOCK};
use super::math::{ROUND, spread, to_bf16};
use super::threads::{self, Shared};
use crate::device::prefer_huge_pages;

type Result<T> = std::result::Result<T, TchError>;

/// `[panel, ...]`. Of two parts, each panel has one vector of each.
pub(super) fn pack(parts: &[&Tensor], arithmetic: Arithmetic) -> Result<Tensor> {
    let (outputs, inputs) = parts[0].size2()?;
    let stored = match parts[0].f_kind()? {
        _ if arithmetic == Arithmetic::Bf16 => Kind::BFloat16,
        Kind::Half if arithmetic.is_int8() => Kind::Float,
        kind if parts.iter().all(|part| part.kind() == kind) => kind,
        _ => Kind::Float,
    };
    if outputs == 0 || parts.iter().any(|part| part.size() != [outputs, inputs] || part.device() != Device::Cpu) {
        return Err(TchError::Shape("a matrix has no outputs, or its parts differ".into()));
    }
    let parts = parts.iter().map(|part| part.f_to_kind(stored)?.f_contiguous()).collect::<Result<Vec<_>>>()?;
    let lanes = arithmetic.isa().lanes();
    let [vector, block] = [lanes as i64, BLOCK as i64];
    let count = (outputs as usize * parts.len()).div_ceil(2 * lanes);
    let blocks = (inputs + block - 1) / block;
    let panels = match arithmetic {
        Arithmetic::F32(_) => on_huge_pages(&[count as i64, inputs, 2, vector], stored),
        Arithmetic::Bf16 => on_huge_pages(&[count as i64, blocks * block / 2, 2 * vector, 2], stored),
        _ => on_huge_pages(&[count as i64, blocks, 2 * vector * (2 + block)], Kind::Uint8),
    }?;

    let row_bytes = inputs as usize * stored.elt_size_in_bytes();
    let panel_bytes = panels.numel() * panels.kind().elt_size_in_bytes() / count;
    let from: Vec<_> = parts.iter().map(|part| Shared(part.data_ptr().cast::<u8>())).collect();
    let to = Shared(panels.data_ptr().cast::<u8>());
    threads::run(tch::get_num_threads() as usize, count, &|panel| {
        let row = |place: usize| {
            let (part, row) = if from.len() == 2 {
                (place / lanes, panel * lanes + place % lanes)
            } else {
                (0, panel * 2 * lanes + place)
            };
            // SAFETY: the row is within its tensor, which is contiguous and outlives the tasks.
            if row < outputs as usize { unsafe { from[part].read(row * row_bytes, row_bytes) } } else { &[] }
        };
        let rows: Vec<_> = (0..2 * lanes).map(row).collect();
        // SAFETY: each task has its own panel.
        let panel = unsafe { to.write(panel * panel_bytes, panel_bytes) };
        arithmetic.isa().vectorised(
            #[inline(always)]
            || fill(panel, &rows, stored, arithmetic),
        );
    });
    Ok(panels)
}

/// Where an output stands in a panel whose two vectors alternate.
fn alternating(place: usize, lanes: usize) -> usize {
    place % lanes * 2 + place / lanes
}

/// A panel, from the bytes of its outputs' weights. Outputs beyond the last have none.
#[inline(always)]
fn fill(panel: &mut [u8], rows: &[&[u8]], stored: Kind, arithmetic: Arithmetic) {
    match (arithmetic, stored) {
        (Arithmetic::F32(isa), Kind::BFloat16) => transpose::<2>(panel, rows, |place| alternating(place, isa.lanes())),
        (Arithmetic::F32(_), Kind::Half) => transpose::<2>(panel, rows, |place| place),
        (Arithmetic::F32(_) | Arithmetic::Bf16, _) => transpose::<4>(panel, rows, |place| place),
        (_, Kind::BFloat16) => quantise(panel, rows, arithmetic, |[low, high]| f32::from_le_bytes([0, 0, low, high])),
        _ => quantise(panel, rows, arithmetic, f32::from_le_bytes),
    }
}

/// So many bytes of a row from `start` on, with zeros beyond its end.
#[inline(always)]
fn copy_padded(to: &mut [u8], row: &[u8], start: usize) {
    if let Some(whole) = row.get(start..start + to.len()) {
        return to.copy_from_slice(whole);
    }
    let rest = row.get(start..).unwrap_or_default();
    to.fill(0);
    to[..rest.len()].copy_from_slice(rest);
}

/// Lays the rows' units of `N` bytes side by side, a cache line of each at a time.
#[inline(always)]
fn transpose<const N: usize>(panel: &mut [u8], rows: &[&[u8]], column: impl Fn(usize) -> usize) {
    for (index, part) in panel.chunks_mut(64 * rows.len()).enumerate() {
        for (place, row) in rows.iter().enumerate() {
            let mut line = [0; 64];
            copy_padded(&mut line, row, 64 * index);
            let own = part.as_chunks_mut::<N>().0[column(place)..].iter_mut().step_by(rows.len());
            own.zip(line.as_chunks::<N>().0).for_each(|(to, unit)| *to = *unit);
        }
    }
}

#[inline(always)]
fn quantise<const N: usize>(panel: &mut [u8], rows: &[&[u8]], arithmetic: Arithmetic, widen: impl Fn([u8; N]) -> f32) {
    for (index, block) in panel.chunks_mut(rows.len() * (2 + BLOCK)).enumerate() {
        let (scales, words) = block.split_at_mut(2 * rows.len());
        for (place, row) in rows.iter().enumerate() {
            let mut stored = [[0; N]; BLOCK];
            copy_padded(stored.as_flattened_mut(), row, N * BLOCK * index);
            let mut weights = [0.0; BLOCK];
            for (weight, stored) in weights.iter_mut().zip(stored) {
                *weight = widen(stored) / 8.0;
            }
            spread(&mut weights);
            // Without their signs, the bits of floats order as the floats do, and a NaN is the largest.
            let mut largest = 0;
            for weight in weights {
                largest = weight.abs().to_bits().max(largest);
            }
            // A little more than is needed, so that the scale is still large enough once it is rounded.
            let scale = to_bf16(f32::from_bits(largest.max(1e-28f32.to_bits())) * (1.004 / 127.0));
            scales.as_chunks_mut().0[alternating(place, rows.len() / 2)] = scale.to_le_bytes();
            let inverse = 1.0 / f32::from_bits(u32::from(scale) << 16);
            let mut bytes = [0; BLOCK];
            for (byte, weight) in bytes.iter_mut().zip(weights) {
                *byte = weight.mul_add(inverse, ROUND).to_bits().wrapping_add(offset(arithmetic) as u32) as u8;
            }
            let own = words.as_chunks_mut::<4>().0[place..].iter_mut().step_by(rows.len());
            own.zip(bytes.as_chunks().0).for_each(|(to, word)| *to = *word);
        }
    }
}

/// Small matrices are cut from larger allocations, since a huge page needs 2 MiB. In a virtual machine, ordinary pages
/// slow the streaming of weights down.
fn on_huge_pages(shape: &[i64], kind: Kind) -> Result<Tensor> {
    const ARENA_BYTES: i64 = 64 << 20;
    thread_local! {
        static REST: Cell<Option<Tensor>> = const { Cell::new(None) };
    }
    let bytes = shape.iter().product::<i64>() * kind.elt_size_in_bytes() as i64;
    if !(1 << 18..ARENA_BYTES / 4).contains(&bytes) {
        return Tensor::f_empty(shape, (kind, Device::Cpu)).map(prefer_huge_pages);
    }
    let arena = match REST.take().filter(|rest| rest.numel() as i64 >= bytes) {
        Some(rest) => rest,
        None => prefer_huge_pages(Tensor::f_empty([ARENA_BYTES], (Kind::Uint8, Device::Cpu))?),
    };
    REST.set(Some(arena.f_slice(0, (bytes + 63) / 64 * 64, None, 1)?));
    arena.f_narrow(0, 0, bytes)?.f_view_dtype(kind)?.f_view(shape)
}

/// VNNI multiplies unsigned bytes with signed ones, so its weights are stored with this added.
pub(super) const fn offset(arithmetic: Arithmetic) -> i64 {
    if matches!(arithmetic, Arithmetic::Int8Avx2) { 0 } else { 128 }
}

/// `[output, padded input]` in f32, for these outputs.
pub(super) fn unpack(panels: &Tensor, arithmetic: Arithmetic, outputs: &[u32]) -> Result<Tensor> {
    let lanes = arithmetic.isa().lanes() as i64;
    let indices = |of: &dyn Fn(i64) -> i64| {
        Tensor::f_from_slice(&Vec::from_iter(outputs.iter().map(|&output| of(output.into()))))
    };
    let panel = indices(&|output| output / (2 * lanes))?;
    let place = indices(&|output| output % (2 * lanes))?;
    let alternating = || indices(&|output| alternating((output % (2 * lanes)) as usize, lanes as usize) as i64);
    // From `[panel, output within it, ...]`.
    let select = |all: Tensor, place: &Tensor| all.f_index(&[Some(&panel), Some(place)]);
    let float = |tensor: Tensor| tensor.f_to_kind(Kind::Float);
    match arithmetic {
        Arithmetic::F32(_) => {
            let place = if panels.f_kind()? == Kind::BFloat16 { alternating()? } else { place.shallow_clone() };
            float(select(panels.f_flatten(2, 3)?.f_transpose(1, 2)?, &place)?)
        }
        Arithmetic::Bf16 => float(select(panels.f_transpose(1, 2)?, &place)?)?.f_flatten(1, 2),
        _ => {
            let parts = panels.f_split_with_sizes([4 * lanes, 2 * lanes * BLOCK as i64], 2)?;
            let scales = select(parts[0].f_view_dtype(Kind::BFloat16)?.f_transpose(1, 2)?, &alternating()?)?;
            let bytes = select(parts[1].f_unflatten(2, [-1, 2 * lanes, 4])?.f_permute([0, 3, 1, 2, 4])?, &place)?;
            let bytes = if offset(arithmetic) == 0 { bytes.f_view_dtype(Kind::Int8)? } else { bytes };
            let weights = float(bytes)?.f_sub_scalar_(offset(arithmetic))?.f_flatten(2, 3)?;
            let mut weights = Vec::<f32>::try_from(weights.f_mul(&float(scales)?.f_unsqueeze(2)?)?.f_flatten(0, 2)?)?;
            weights.as_chunks_mut().0.iter_mut().for_each(spread);
            Tensor::f_from_slice(&weights)?.f_view([outputs.len() as i64, -1])
        }
    }
}
