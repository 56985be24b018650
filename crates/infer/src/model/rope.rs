//! Rotary position embeddings, as one complex multiplication.

use branchwise_lm::Token;
use branchwise_schedule::Batch;
use tch::{Device, Kind, Tensor};

use super::Result;
use super::transfer::Upload;
use crate::families::RopeSpec;

/// Marks the tokens of a sequence that LongRoPE treats as long. They share nothing with those of a short one.
pub(crate) const LONG: Token = 1 << 30;

/// Each row's token, and its place in the tables of turns. With LongRoPE, each position has two places.
pub(super) fn tokens_and_places(batch: &Batch, has_long: bool) -> (Vec<Token>, Vec<u32>) {
    let row = |(&token, &position): (&Token, &u32)| {
        (token & !LONG, if has_long { 2 * position + u32::from(token & LONG != 0) } else { position })
    };
    batch.tokens.iter().zip(&batch.positions).map(row).unzip()
}

pub(super) struct Rope {
    /// `[short or long, 1, pair]`
    frequencies: Tensor,
    on_host: Tensor,
    gain: f64,
    /// With the number of its places.
    table: Option<(Tensor, usize)>,
}

impl Rope {
    pub(super) fn new(spec: &RopeSpec, has_long: bool, device: Device) -> Result<Self> {
        // In f32 and in transformers' order of operations: far into a text, the last bit shows.
        let exponents = Tensor::f_arange_start_step(0, spec.size, 2, (Kind::Float, Device::Cpu))?;
        let plain = Tensor::f_pow_scalar(spec.theta, &exponents.f_div_scalar(spec.size as f64)?)?.f_reciprocal()?;
        let (plain, mut scaled) = (Vec::<f32>::try_from(&plain)?, Vec::new());
        for is_long in [false].into_iter().chain(has_long.then_some(true)) {
            scaled.extend(plain.iter().enumerate().map(|(pair, &it)| spec.frequency(pair, it.into(), is_long) as f32));
        }
        let on_host = Tensor::f_from_slice(&scaled)?.f_view([-1, 1, spec.size / 2])?;
        Ok(Self { frequencies: on_host.f_to(device)?, on_host, gain: spec.gain, table: None })
    }

    /// The complex numbers `[row, 1, pair]` for these places.
    pub(super) fn turns(&self, places: &Tensor) -> Result<Tensor> {
        let frequencies = if places.device().is_cuda() { &self.frequencies } else { &self.on_host };
        let kinds = frequencies.size3()?.0;
        let positions = places.f_floor_divide_scalar(kinds)?.f_to_kind(Kind::Float)?.f_view([-1, 1, 1])?;
        let angles = positions.f_mul(&frequencies.f_index_select(0, &places.f_remainder(kinds)?)?)?;
        Tensor::f_complex(&angles.f_cos()?.f_mul_scalar_(self.gain)?, &angles.f_sin()?.f_mul_scalar_(self.gain)?)
    }

    /// `[place, pair, cosine or sine]` in one dimension, for at least this many places. It is made on the host, so
    /// that a step which needs a longer one has no more launches than any other.
    pub(super) fn table(&mut self, places: usize) -> Result<Tensor> {
        if let Some((table, _)) = self.table.as_ref().filter(|(_, count)| *count >= places) {
            return Ok(table.shallow_clone());
        }
        let count = places.next_power_of_two().max(4096);
        let turns = self.turns(&Tensor::f_arange(count as i64, (Kind::Int, Device::Cpu))?)?;
        let mut upload = Upload::default();
        let part = upload.add_singles(Vec::<f32>::try_from(turns.f_view_as_real()?.f_view([-1])?)?);
        let table = upload.send(self.frequencies.device())?.singles(&part)?;
        self.table = Some((table.shallow_clone(), count));
        Ok(table)
    }
}

/// Turns `pairs`, of shape `[row, head, pair, 2]`, in place.
pub(super) fn rotate(pairs: &mut Tensor, turns: &Tensor) -> Result<()> {
    if pairs.f_kind()? == Kind::Float {
        return pairs.f_view_as_complex()?.f_mul_(turns).map(drop);
    }
    pairs.f_copy_(&pairs.f_to_kind(Kind::Float)?.f_view_as_complex()?.f_mul_(turns)?.f_view_as_real()?)
}
