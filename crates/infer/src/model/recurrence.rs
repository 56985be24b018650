//! The gated delta rule (Yang et al. 2025) over a tree of sequences, in f32: by our CPU kernel, or on libtorch's calls.
//!
//! `branchwise_schedule::States` cuts a pass into stretches. Those of like length run together, padded, once the
//! stretches that they start from have run.

use std::collections::BTreeMap;

use branchwise_schedule::{Start, Stretch};
use tch::{Device, Kind, Tensor};

use super::Result;
use super::linear::{Linear, Norm};
use super::transfer::{Part, Upload, Uploaded};
use crate::families::RecurrenceSpec;
use crate::kernel::{DeltaRule, times_sigmoid};

/// The tokens that are taken in by one set of matrix products.
const CHUNK: i64 = 64;
/// The most stretches whose states are worked on together.
pub(super) const MOST_TOGETHER: usize = 64;

pub(super) struct Recurrence {
    pub(super) spec: RecurrenceSpec,
    /// Gives what the pool keeps of a token.
    pub(super) inputs: Linear,
    /// `[place, channel]`
    pub(super) convolution: Tensor,
    /// For each head, minus its rate of forgetting, and the bias of what scales that.
    pub(super) decay: Tensor,
    pub(super) decay_bias: Tensor,
    pub(super) norm: Norm,
    pub(super) gate: Linear,
    pub(super) output: Linear,
}

/// A step's stretches in groups, for all its recurrent layers.
pub(super) struct RecurrencePlan<'a> {
    stretches: &'a [Stretch],
    groups: Vec<Group>,
    uploaded: Uploaded,
    /// Where each row's inputs go.
    places: Part,
}

struct Group {
    members: Vec<Member>,
    length: i64,
    /// The places of the inputs of `[stretch, history and then token]`, and whether each is a real one.
    inputs: Part,
    is_real: Part,
    /// The places in `[stretch × token]` that are rows of the step, and those rows.
    places: Part,
    rows: Part,
}

struct Member {
    /// Its number among the pass's stretches.
    index: usize,
    start: Start,
    keep_at: Option<usize>,
    /// Whether another starts from it.
    is_followed: bool,
}

/// Where each row's inputs go.
pub(super) fn places_of_rows(stretches: &[Stretch]) -> impl Iterator<Item = usize> {
    stretches.iter().filter(|stretch| stretch.first_row.is_some()).flat_map(|stretch| stretch.inputs.iter().copied())
}

impl<'a> RecurrencePlan<'a> {
    pub(super) fn new(stretches: &'a [Stretch], history: usize, device: Device) -> Result<Self> {
        let mut alike: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        let mut is_followed = vec![false; stretches.len()];
        // How many stretches must run before each, one after another.
        let mut levels = vec![0; stretches.len()];
        for (index, stretch) in stretches.iter().enumerate() {
            if let Start::After(before) = stretch.start {
                is_followed[before] = true;
                levels[index] = levels[before] + 1;
            }
            alike.entry((levels[index], stretch.inputs.len().next_power_of_two())).or_default().push(index);
        }
        let mut upload = Upload::default();
        let mut groups = Vec::new();
        for indices in alike.values().flat_map(|indices| indices.chunks(MOST_TOGETHER)) {
            let length = indices.iter().map(|&index| stretches[index].inputs.len()).max().unwrap_or(0);
            let (mut members, mut padded, mut places, mut rows) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
            for (position, &index) in indices.iter().enumerate() {
                let Stretch { start, ref inputs, history: ref before, first_row, keep_at } = stretches[index];
                members.push(Member { index, start, keep_at, is_followed: is_followed[index] });
                let padding = |count: usize| std::iter::repeat_n((inputs[0], false), count);
                let real = before.iter().chain(inputs).map(|&place| (place, true));
                padded.extend(padding(history - before.len()).chain(real).chain(padding(length - inputs.len())));
                if let Some(first) = first_row {
                    places.extend(position * length..position * length + inputs.len());
                    rows.extend(first..first + inputs.len());
                }
            }
            groups.push(Group {
                members,
                length: length as i64,
                inputs: upload.add_indices(padded.iter().map(|&(place, _)| place)),
                is_real: upload.add(padded.iter().map(|&(_, is_real)| u32::from(is_real))),
                places: upload.add_indices(places),
                rows: upload.add_longs(rows),
            });
        }
        Ok(Self {
            stretches,
            groups,
            places: upload.add_longs(places_of_rows(stretches)),
            uploaded: upload.send(device)?,
        })
    }
}

impl Recurrence {
    /// Stores the rows' inputs in `pool`, updates the kept `states`, and gives what the output projection takes.
    pub(super) fn run(
        &self,
        input: &Tensor,
        plan: &RecurrencePlan<'_>,
        pool: &Tensor,
        states: &Tensor,
    ) -> Result<Tensor> {
        let RecurrenceSpec { value_heads, value_size, .. } = self.spec;
        let _ = pool.shallow_clone().f_index_copy_(0, &plan.uploaded.longs(&plan.places)?, &self.inputs.of(input)?)?;
        let rows = input.size2()?.0;
        let options = (Kind::Float, input.device());
        let mut outputs = Tensor::f_empty([rows, value_heads, value_size], options)?;
        let Self { spec, convolution, decay, decay_bias, .. } = self;
        match self.norm.isa {
            Some(isa) => DeltaRule { spec: *spec, convolution, decay, decay_bias }.run(
                isa,
                plan.stretches,
                pool,
                states,
                &outputs,
            )?,
            None => self.in_chunks(plan, pool, states, &mut outputs)?,
        }
        let mut normed = self.norm.apply(&outputs.f_to_kind(input.f_kind()?)?)?.f_view([rows, -1])?;
        let mut gates = Tensor::f_empty([rows, self.gate.outputs], options)?;
        self.gate.store(input, &mut gates)?;
        match self.norm.isa {
            Some(isa) => times_sigmoid(isa, &normed, &gates).and_then(|()| normed.f_mul_(&gates)),
            None => gates.f_silu_()?.f_mul_(&normed)?.f_to_kind(input.f_kind()?),
        }
    }

    fn in_chunks(&self, plan: &RecurrencePlan<'_>, pool: &Tensor, states: &Tensor, outputs: &mut Tensor) -> Result<()> {
        let RecurrenceSpec { value_heads, key_size, value_size, .. } = self.spec;
        let uploaded = &plan.uploaded;
        let states = states.f_view([-1, value_heads, key_size, value_size])?;
        let options = (Kind::Float, pool.device());
        let mut ends: BTreeMap<usize, Tensor> = BTreeMap::new();
        for group in &plan.groups {
            let start = |member: &Member| match member.start {
                Start::Empty => Tensor::f_zeros([value_heads, key_size, value_size], options),
                Start::Kept(place) => states.f_get(place as i64),
                Start::After(before) => Ok(ends[&before].shallow_clone()),
            };
            let mut state = Tensor::f_stack(&group.members.iter().map(start).collect::<Result<Vec<_>>>()?, 0)?;
            let by_stretch = |part: &Part| uploaded.get(part)?.f_view([group.members.len() as i64, -1]);
            let inputs = by_stretch(&group.inputs)?;
            let is_real = by_stretch(&group.is_real)?;
            let mut parts = Vec::new();
            for first in (0..group.length).step_by(CHUNK as usize) {
                let count = CHUNK.min(group.length - first) + self.spec.convolution - 1;
                let tokens =
                    self.tokens(pool, &inputs.f_narrow(1, first, count)?, &is_real.f_narrow(1, first, count)?)?;
                parts.push(tokens.advance(&mut state)?);
            }
            let own = Tensor::f_cat(&parts, 2)?.f_transpose(1, 2)?.f_flatten(0, 1)?;
            let own = own.f_index_select(0, &uploaded.get(&group.places)?)?;
            let _ = outputs.f_index_copy_(0, &uploaded.longs(&group.rows)?, &own)?;
            for (member, position) in group.members.iter().zip(0..) {
                let end = state.f_get(position)?;
                if let Some(place) = member.keep_at {
                    states.f_get(place as i64)?.f_copy_(&end)?;
                }
                if member.is_followed {
                    ends.insert(member.index, end);
                }
            }
        }
        Ok(())
    }

    /// Reads `[stretch, history and then token]` from the pool. Padding writes nothing and forgets nothing.
    fn tokens(&self, pool: &Tensor, places: &Tensor, is_real: &Tensor) -> Result<Tokens> {
        let (RecurrenceSpec { key_heads, key_size, value_heads, value_size, convolution }, (count, span)) =
            (self.spec, places.size2()?);
        let (channels, length, is_real) = (self.spec.channels(), span - convolution + 1, is_real.f_unsqueeze(2)?);
        let stored = pool.f_index_select(0, &places.f_flatten(0, 1)?)?.f_view([count, span, -1])?;
        let mut stored = stored.f_to_kind(Kind::Float)?.f_mul_(&is_real)?;
        let flaws = stored.f_sum_dim_intlist(2, true, None)?.f_mul_scalar_(0)?.f_cumsum(1, None)?;
        let _ = stored.f_nan_to_num_(0.0, 0.0, 0.0)?;
        let shifted = |place: i64| stored.f_narrow(1, place, length)?.f_narrow(2, 0, channels);
        let mut mixed = shifted(0)?.f_mul(&self.convolution.f_get(0)?)?;
        for place in 1..convolution {
            mixed = mixed.f_addcmul_(&shifted(place)?, &self.convolution.f_get(place)?)?;
        }
        let mixed = mixed.f_silu_()?;
        let heads = |first: i64, heads: i64, size: i64| {
            mixed.f_narrow(2, first, heads * size)?.f_unflatten(2, [heads, size])?.f_transpose(1, 2)
        };
        let unit = |first: i64| {
            let vectors = heads(first, key_heads, key_size)?;
            let factor = vectors.f_square()?.f_sum_dim_intlist(3, true, None)?.f_add_scalar_(1e-6)?.f_rsqrt_()?;
            vectors.f_mul(&factor)?.f_repeat_interleave_self_int(value_heads / key_heads, 1, None)
        };
        let own = |tensor: &Tensor| tensor.f_narrow(1, convolution - 1, length);
        let number = |first: i64| own(&stored)?.f_narrow(2, first, value_heads);
        let by_head = |numbers: Tensor| numbers.f_mul(&own(&is_real)?)?.f_transpose(1, 2)?.f_unsqueeze(3);
        Ok(Tokens {
            queries: unit(0)?.f_div_scalar_((key_size as f64).sqrt())?,
            keys: unit(key_heads * key_size)?,
            values: heads(2 * key_heads * key_size, value_heads, value_size)?,
            flaws: own(&flaws)?.f_unsqueeze(1)?,
            strengths: by_head(number(channels)?.f_sigmoid()?)?,
            log_decays: by_head(
                number(channels + value_heads)?.f_add(&self.decay_bias)?.f_softplus()?.f_mul_(&self.decay)?,
            )?,
        })
    }
}

/// Each is `[stretch, head, token, size]`, and the last three have the size 1.
struct Tokens {
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    strengths: Tensor,
    log_decays: Tensor,
    /// Zero, and NaN from the first token on whose inputs are not finite. Those are taken out of the others, where the
    /// chunk's products would spread them to the tokens before.
    flaws: Tensor,
}

impl Tokens {
    /// Token by token, the state decays, and what it recalls for the key is moved towards the value. Those changes
    /// depend on each other through a triangular system, so a whole chunk is solved at once. Gives the outputs.
    fn advance(&self, state: &mut Tensor) -> Result<Tensor> {
        let Self { queries, keys, values, strengths, log_decays, flaws } = self;
        let (length, since_start) = (keys.size4()?.2, log_decays.f_cumsum(2, None)?);
        let (decays, across) = (since_start.f_exp()?, keys.f_transpose(2, 3)?);
        let between = since_start.f_sub(&since_start.f_transpose(2, 3)?)?.f_tril_(0)?.f_exp_()?.f_tril_(0)?;
        let mut changes = values.f_sub(&keys.f_matmul(state)?.f_mul_(&decays)?)?.f_mul_(strengths)?;
        if length > 1 {
            let overlaps = keys.f_matmul(&across)?.f_mul_(&between)?.f_mul_(strengths)?;
            changes = overlaps.f_linalg_solve_triangular(&changes, false, true, true)?;
        }
        let recalled = queries.f_matmul(state)?.f_mul_(&decays)?;
        let outputs = recalled.f_add(&queries.f_matmul(&across)?.f_mul_(&between)?.f_matmul(&changes)?)?;
        let until_end = across.f_mul(&between.f_narrow(2, length - 1, 1)?)?;
        let mut decayed = state.f_mul_(&decays.f_add(flaws)?.f_narrow(2, length - 1, 1)?)?.f_flatten(0, 1)?;
        let _ = decayed.f_baddbmm_(&until_end.f_flatten(0, 1)?, &changes.f_flatten(0, 1)?)?;
        outputs.f_add(flaws)
    }
}
