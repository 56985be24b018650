//! Attention over the radix tree: the calls that `Layout` chose, merged by log-sum-exp
//! (Juravsky et al. 2024, Hydragen; Yao et al. 2024, DeFT).
//!
//! The query heads that share a kv head count as extra query rows, here called lines, so every key
//! is read once and the kernels need no support for grouped heads.

use std::ops::Range;

use branchwise_schedule::{Batch, Group, Key, Layout, Slot};
use tch::{Kind, Tensor};

use super::Result;
use super::transfer::{Part, Scratch, Upload, Uploaded};
use crate::device::Tuning;
use crate::families::ModelSpec;
use crate::kernel::Scoring;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum AttentionKernel {
    /// libtorch's flash kernel on a CPU, and its memory-efficient kernel on a GPU.
    Fused,
    /// Two matrix products and a softmax. Only this can cap scores.
    Plain,
}

impl AttentionKernel {
    /// Takes `[group, line, kv head, head size]` queries and `[group, key, 2, kv head, head size]` keys
    /// and values. Gives an output shaped like the queries, and f32 log-sum-exps `[group, line, kv head]`.
    ///
    /// There must be a key, no line may be masked wholly, and masked keys must be finite: the CPU
    /// kernel would crash, report a log-sum-exp of zero, or let a NaN through.
    fn attend(
        self,
        queries: &Tensor,
        keys_and_values: &Tensor,
        mask: Option<&Tensor>,
        Scoring { scale, cap, .. }: Scoring<'_>,
    ) -> Result<(Tensor, Tensor)> {
        let q = queries.f_transpose(1, 2)?;
        let by_head = keys_and_values.f_permute([2, 0, 3, 1, 4])?;
        let (k, v) = (by_head.f_get(0)?, by_head.f_get(1)?);
        let (output, log_sum) = match if cap.is_some() { Self::Plain } else { self } {
            Self::Fused if q.device().is_cuda() => {
                let (output, log_sum, _, _) = Tensor::f_internal_scaled_dot_product_efficient_attention(
                    &q, &k, &v, mask, true, 0.0, false, scale,
                )?;
                // This kernel pads its log-sum-exps to a multiple of 32 lines.
                (output, log_sum.f_narrow(2, 0, q.size4()?.2)?)
            }
            Self::Fused => {
                Tensor::f_internal_scaled_dot_product_flash_attention_for_cpu(&q, &k, &v, 0.0, false, mask, scale)?
            }
            Self::Plain => {
                let wide = |tensor: &Tensor| tensor.f_to_kind(Kind::Float);
                let mut scores = wide(&q)?.f_matmul(&wide(&k)?.f_transpose(2, 3)?)?.f_mul_scalar_(scale)?;
                if let Some(cap) = cap {
                    scores = scores.f_div_scalar_(cap)?.f_tanh_()?.f_mul_scalar_(cap)?;
                }
                if let Some(mask) = mask {
                    scores = scores.f_add(mask)?;
                }
                let output = scores.f_softmax(-1, Kind::Float)?.f_matmul(&wide(&v)?)?.f_to_kind(q.f_kind()?)?;
                (output, scores.f_logsumexp([-1], false)?)
            }
        };
        Ok((output.f_transpose(1, 2)?, log_sum.f_transpose(1, 2)?))
    }
}

/// A step's attention calls, as indices into its upload.
pub(super) struct AttentionPlan {
    kv_heads: i64,
    head_size: i64,
    lines_per_row: i64,
    masked: Vec<MaskedPlan>,
    /// Each row's place among the padded rows of all masked calls, unless that is its own number.
    unpad: Option<Part>,
    shared: Vec<(Range<usize>, Keys<Part>)>,
}

struct MaskedPlan {
    groups: i64,
    rows: Part,
    slots: Part,
    first_row_seeing: Part,
    end_row_seeing: Part,
    /// With a window, each row's position, and for each key the first position that no longer sees it.
    window: Option<[Part; 2]>,
}

enum Keys<T> {
    InPlace { first: Slot, count: usize },
    Gathered(T),
}

impl AttentionPlan {
    pub(super) fn new(
        batch: &Batch,
        spec: &ModelSpec,
        window: Option<usize>,
        tuning: &Tuning,
        upload: &mut Upload,
    ) -> Self {
        let layout = Layout::new(batch, tuning.call_cost_keys, window);
        let mut masked = Vec::new();
        let (mut places, mut padded_rows) = (vec![0; batch.tokens.len()], 0);
        for bucket in &layout.buckets {
            for groups in bucket.groups.chunks((tuning.gathered_keys / bucket.keys).max(1)) {
                masked.push(MaskedPlan::new(groups, [bucket.rows, bucket.keys], &batch.positions, window, upload));
                for group in groups {
                    places[group.rows.clone()].iter_mut().zip(padded_rows..).for_each(|(place, at)| *place = at);
                    padded_rows += bucket.rows;
                }
            }
        }
        let in_order = padded_rows == places.len() && places.is_sorted();

        let mut shared = Vec::new();
        for segment in &layout.shared {
            let mut scattered: Vec<Slot> = Vec::new();
            for run in segment.slots.runs() {
                if run.len() == segment.slots.len() || run.len() >= tuning.call_cost_keys {
                    shared.push((segment.rows.clone(), Keys::InPlace { first: run.start, count: run.len() }));
                } else {
                    scattered.extend(run.clone());
                }
            }
            for slots in scattered.chunks(tuning.gathered_keys) {
                shared.push((segment.rows.clone(), Keys::Gathered(upload.add(slots.iter().copied()))));
            }
        }
        let &ModelSpec { heads, kv_heads, head_size, .. } = spec;
        let unpad = (!in_order).then(|| upload.add_indices(places));
        Self { kv_heads, head_size, lines_per_row: heads / kv_heads, masked, unpad, shared }
    }

    /// The keys that each layer copies, padding included.
    pub(super) fn gathered_keys(&self) -> usize {
        let shared = self.shared.iter().map(|(_, keys)| if let Keys::Gathered(slots) = keys { slots.len() } else { 0 });
        self.masked.iter().map(|call| call.slots.len()).chain(shared).sum()
    }

    /// Builds the masks and buffers that all layers use.
    pub(super) fn bind(
        self,
        uploaded: &Uploaded,
        kernel: AttentionKernel,
        like: &Tensor,
        scratch: &mut Scratch,
    ) -> Result<Attention> {
        let Self { kv_heads, head_size, lines_per_row, .. } = self;
        let mut gather = |part: &Part| -> Result<Gather> {
            let buffer = scratch.tensor("gathered", &[part.len() as i64, 2, kv_heads, head_size])?;
            Ok(Gather { slots: uploaded.get(part)?, buffer })
        };
        // Finite, so that a kernel's block of keys that are all masked stays well defined.
        let hidden = if like.f_kind()? == Kind::Half { -6e4 } else { -1e30 };
        let mut masked = Vec::new();
        for plan in &self.masked {
            let rows = uploaded.get(&plan.rows)?;
            let row = rows.f_view([plan.groups, -1, 1, 1])?;
            let bound = |part| uploaded.get(part)?.f_view([plan.groups, 1, 1, -1]);
            let mut unseen = row
                .f_lt_tensor(&bound(&plan.first_row_seeing)?)?
                .f_logical_or(&row.f_ge_tensor(&bound(&plan.end_row_seeing)?)?)?;
            if let Some([positions, first_too_late]) = &plan.window {
                let position = uploaded.get(positions)?.f_view([plan.groups, -1, 1, 1])?;
                unseen = unseen.f_logical_or(&position.f_ge_tensor(&bound(first_too_late)?)?)?;
            }
            let (groups, padded_rows, _, keys) = unseen.size4()?;
            let mask = Tensor::f_zeros([groups, padded_rows, lines_per_row, keys], (like.f_kind()?, like.device()))?
                .f_masked_fill_(&unseen, hidden)?
                .f_view([groups, 1, -1, keys])?
                .f_expand([-1, kv_heads, -1, -1], false)?;
            masked.push(MaskedCall { groups, rows, keys: gather(&plan.slots)?, mask, seen: unseen.f_logical_not()? });
        }
        let mut shared = Vec::new();
        for (rows, keys) in &self.shared {
            shared.push((
                rows.clone(),
                match *keys {
                    Keys::InPlace { first, count } => Keys::InPlace { first, count },
                    Keys::Gathered(ref part) => Keys::Gathered(gather(part)?),
                },
            ));
        }
        let unpad = self.unpad.map(|part| uploaded.get(&part)).transpose()?;
        Ok(Attention { kernel, kv_heads, head_size, lines_per_row, masked, unpad, shared })
    }
}

impl MaskedPlan {
    /// Padding repeats a group's last row, and its first key with nobody to see it.
    fn new(
        groups: &[Group],
        [rows, keys]: [usize; 2],
        positions: &[u32],
        window: Option<usize>,
        upload: &mut Upload,
    ) -> Self {
        let padded_rows =
            || groups.iter().flat_map(|group| (0..rows).map(|at| (group.rows.start + at).min(group.rows.end - 1)));
        let padding = |group: &Group| Key { rows: 0..0, ..group.keys[0] };
        let padded_keys = || {
            groups
                .iter()
                .flat_map(|group| (0..keys).map(|at| group.keys.get(at).cloned().unwrap_or_else(|| padding(group))))
        };
        Self {
            groups: groups.len() as i64,
            rows: upload.add_indices(padded_rows()),
            slots: upload.add(padded_keys().map(|key| key.slot)),
            first_row_seeing: upload.add_indices(padded_keys().map(|key| key.rows.start)),
            end_row_seeing: upload.add_indices(padded_keys().map(|key| key.rows.end)),
            window: window.map(|window| {
                [
                    upload.add(padded_rows().map(|row| positions[row])),
                    upload.add_indices(padded_keys().map(|key| key.position as usize + window)),
                ]
            }),
        }
    }
}

/// A step's attention calls, ready to run on each layer.
pub(super) struct Attention {
    kernel: AttentionKernel,
    kv_heads: i64,
    head_size: i64,
    lines_per_row: i64,
    masked: Vec<MaskedCall>,
    unpad: Option<Tensor>,
    shared: Vec<(Range<usize>, Keys<Gather>)>,
}

struct MaskedCall {
    groups: i64,
    rows: Tensor,
    keys: Gather,
    mask: Tensor,
    /// `[group, row, 1, key]`
    seen: Tensor,
}

struct Gather {
    slots: Tensor,
    buffer: Tensor,
}

impl Gather {
    fn from(&self, cache: &Tensor) -> Result<Tensor> {
        cache.f_index_select_out(&self.buffer, 0, &self.slots)
    }
}

impl Attention {
    /// Takes `[row, head, head size]` queries and a layer's pool. Gives `[row, heads × head size]`.
    pub(super) fn run(&self, queries: &Tensor, cache: &Tensor, scoring: Scoring<'_>) -> Result<Tensor> {
        let Self { kv_heads, head_size, lines_per_row, .. } = *self;
        let (heads, queries) = (kv_heads * lines_per_row, queries.f_contiguous()?);
        let (mut outputs, mut log_sums) = (Vec::new(), Vec::new());
        for call in &self.masked {
            let whole = self.masked.len() == 1 && self.unpad.is_none();
            let own = if whole { queries.shallow_clone() } else { queries.f_index_select(0, &call.rows)? };
            let own = own.f_view([call.groups, -1, kv_heads, head_size])?;
            let mut keys = call.keys.from(cache)?.f_view([call.groups, -1, 2, kv_heads, head_size])?;
            // A key that is not finite would get past the mask. So it is taken out, and the rows that see it get NaN.
            let is_bad = keys.f_sum_dim_intlist(&[2, 3, 4][..], false, Kind::Float)?.f_isfinite()?.f_logical_not_()?;
            let sees_bad = call.seen.f_logical_and(&is_bad.f_view([call.groups, 1, 1, -1])?)?.f_any_dim(3, false)?;
            let _ = keys.f_nan_to_num_(0.0, 0.0, 0.0)?;
            let (output, log_sum) = self.kernel.attend(&own, &keys, Some(&call.mask), scoring)?;
            outputs
                .push(output.f_reshape([-1, heads * head_size])?.f_masked_fill_(&sees_bad.f_view([-1, 1])?, f64::NAN)?);
            log_sums.push(log_sum.f_reshape([-1, heads])?);
        }
        let output = self.collect(outputs)?;
        if self.shared.is_empty() && scoring.sinks.is_none() {
            return Ok(output);
        }

        let output = output.f_to_kind(Kind::Float)?.f_view([1, -1, kv_heads, head_size])?;
        let log_sum = self.collect(log_sums)?.f_view([1, -1, kv_heads])?;
        let lines = queries.f_view([1, -1, kv_heads, head_size])?;
        for (rows, keys) in &self.shared {
            let own = |tensor: &Tensor| {
                tensor.f_narrow(1, rows.start as i64 * lines_per_row, rows.len() as i64 * lines_per_row)
            };
            let keys = match keys {
                Keys::InPlace { first, count } => cache.f_narrow(0, i64::from(*first), *count as i64)?,
                Keys::Gathered(gather) => gather.from(cache)?,
            };
            let (part, part_log_sum) = self.kernel.attend(&own(&lines)?, &keys.f_unsqueeze(0)?, None, scoring)?;
            let so_far = own(&log_sum)?;
            let weight = part_log_sum.f_sub(&so_far)?.f_sigmoid_()?.f_unsqueeze(3)?;
            let _ = own(&output)?.f_lerp_tensor_(&part.f_to_kind(Kind::Float)?, &weight)?;
            let _ = so_far.f_logaddexp_out(&so_far, &part_log_sum)?;
        }
        let mut output = output.f_view([-1, heads, head_size])?;
        if let Some(sinks) = scoring.sinks {
            output = output.f_mul_(&log_sum.f_view([-1, heads])?.f_sub(sinks)?.f_sigmoid_()?.f_unsqueeze(2)?)?;
        }
        output.f_view([-1, heads * head_size])?.f_to_kind(queries.f_kind()?)
    }

    /// Puts the masked calls' results in row order.
    fn collect(&self, parts: Vec<Tensor>) -> Result<Tensor> {
        let padded = if let [only] = &parts[..] { only.f_contiguous()? } else { Tensor::f_cat(&parts, 0)? };
        match &self.unpad {
            Some(places) => padded.f_index_select(0, places),
            None => Ok(padded),
        }
    }
}
