//! The layouts of packed weights. A panel has the outputs of two vectors.
//!
//! | arithmetic | a panel |
//! |---|---|
//! | f32 | `[input][output]`, in the stored type |
//! | bf16 | `[pair of inputs][output][input of the pair]` |
//! | int8 | for each block, the outputs' scales in bf16, and then `[four inputs][output][input of the four]` |
//!
//! Where bf16 is to be widened, the outputs of the two vectors alternate, so that one load, a shift and a mask give both.

use std::cell::Cell;

use tch::{Device, Kind, TchError, Tensor};

use super::isa::{Arithmetic, BLOCK};
use crate::device::prefer_huge_pages;

/// The outputs that are packed at a time, which bounds the memory for their copies.
const OUTPUTS_AT_ONCE: i64 = 2048;

type Result<T> = std::result::Result<T, TchError>;

/// `[panel, ...]`
pub(super) fn pack(weight: &Tensor, arithmetic: Arithmetic) -> Result<Tensor> {
    let outputs = weight.size2()?.0;
    let width = 2 * arithmetic.isa().lanes() as i64;
    let mut panels = None;
    for (part, start) in weight.f_split(OUTPUTS_AT_ONCE, 0)?.iter().zip((0..).step_by(OUTPUTS_AT_ONCE as usize)) {
        let part = pack_part(part, arithmetic)?;
        let mut shape = part.size();
        let count = std::mem::replace(&mut shape[0], (outputs + width - 1) / width);
        let all = match &panels {
            Some(all) => all,
            None => panels.insert(on_huge_pages(&shape, part.f_kind()?)?),
        };
        all.f_narrow(0, start / width, count)?.f_copy_(&part)?;
    }
    panels.ok_or_else(|| TchError::Shape("a matrix has no outputs".into()))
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

fn pack_part(weight: &Tensor, arithmetic: Arithmetic) -> Result<Tensor> {
    let (outputs, inputs) = weight.size2()?;
    let lanes = arithmetic.isa().lanes() as i64;
    let block = BLOCK as i64;
    let spare_inputs = if matches!(arithmetic, Arithmetic::F32(_)) { 0 } else { (-inputs).rem_euclid(block) };
    let padded = weight.f_constant_pad_nd([0, spare_inputs, 0, (-outputs).rem_euclid(2 * lanes)])?;
    let inputs = inputs + spare_inputs;
    let panels = padded.size2()?.0 / (2 * lanes);
    match arithmetic {
        Arithmetic::F32(_) => {
            let order = if weight.f_kind()? == Kind::BFloat16 { [0, 3, 2, 1] } else { [0, 3, 1, 2] };
            padded.f_reshape([panels, 2, lanes, inputs])?.f_permute(order)
        }
        Arithmetic::Bf16 => padded.f_to_kind(Kind::BFloat16)?.f_reshape([panels, 2 * lanes, -1, 2])?.f_transpose(1, 2),
        _ => {
            let blocks = padded.f_to_kind(Kind::Float)?.f_reshape([panels, 2, lanes, -1, block])?;
            // A little more than is needed, so that the scale is still large enough once it is rounded.
            let scales = blocks.f_abs()?.f_amax([4], true)?.f_mul_scalar_(1.004 / 127.0)?.f_clamp_min_(1e-30)?;
            let scales = scales.f_to_kind(Kind::BFloat16)?;
            let bytes = blocks.f_div(&scales)?.f_round_()?.f_add_scalar_(offset(arithmetic))?.f_to_kind(Kind::Int16)?;
            let bytes = bytes.f_to_kind(Kind::Uint8)?.f_reshape([panels, 2 * lanes, -1, block / 4, 4])?;
            let scales = scales.f_squeeze_dim(4)?.f_permute([0, 3, 2, 1])?.f_contiguous()?.f_flatten(2, 3)?;
            Tensor::f_cat(&[scales.f_view_dtype(Kind::Uint8)?, bytes.f_permute([0, 2, 3, 1, 4])?.f_flatten(2, 4)?], 2)
        }
    }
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
    let alternating = || indices(&|output| output % lanes * 2 + output / lanes % 2);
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
            weights.f_mul(&float(scales)?.f_unsqueeze(2)?)?.f_flatten(1, 2)
        }
    }
}
