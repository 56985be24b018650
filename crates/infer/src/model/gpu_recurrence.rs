//! A recurrent layer on the GPU's kernels: seven launches, whatever the number of sequences and the shape of the trees.

use branchwise_schedule::{Start, Stretch};
use tch::{Kind, Tensor};

use super::Result;
use super::recurrence::Recurrence;
use super::transfer::{Part, Scratch, Upload, Uploaded};
use crate::families::RecurrenceSpec;
use crate::gpu::{Gpu, arguments, elementwise_programs};

/// The values of one head that a program of `delta_rule` takes, and the heads that one of `norm_and_gate` takes.
const VALUE_LINES: usize = 16;
const NORMED_LINES: usize = 32;

const NONE: i32 = -1;
const FROM_STRETCH_BEFORE: i32 = -2;

/// A pass's stretches as the kernels read them, for all its recurrent layers.
pub(super) struct Chains {
    /// Where each row's inputs go.
    places: Part,
    sources: Part,
    tokens: usize,
    starts: Part,
    records: Part,
}

impl Chains {
    pub(super) fn new(stretches: &[Stretch], taps: usize, upload: &mut Upload) -> Self {
        let mut chains: Vec<Vec<usize>> = Vec::new();
        let mut chain_of = Vec::new();
        for (index, stretch) in stretches.iter().enumerate() {
            let chain = if let Start::After(before) = stretch.start { chain_of[before] } else { chains.len() };
            chains.resize_with(chains.len().max(chain + 1), Vec::new);
            chains[chain].push(index);
            chain_of.push(chain);
        }

        let place = |place: Option<usize>| place.map_or(NONE, |place| place as i32);
        let mut starts = vec![0];
        let mut records = Vec::new();
        let mut sources = Vec::new();
        let mut tokens = 0;
        for chain in &chains {
            for &index in chain {
                let Stretch { start, ref inputs, ref history, first_row, keep_at } = stretches[index];
                let start = match start {
                    Start::Empty => NONE,
                    Start::Kept(place) => place as i32,
                    Start::After(before) if before + 1 == index => FROM_STRETCH_BEFORE,
                    Start::After(before) => stretches[before].keep_at.expect("a branch point is kept") as i32,
                };
                let end_token = tokens + inputs.len();
                records.extend([tokens as i32, end_token as i32, place(first_row), start, place(keep_at), 0, 0, 0]);
                tokens = end_token;
                let mut spanned = vec![NONE; taps - 1 - history.len()];
                spanned.extend(history.iter().chain(inputs).map(|&place| place as i32));
                sources.extend(spanned.windows(taps).flatten());
            }
            starts.push(starts[starts.len() - 1] + chain.len());
        }
        Self {
            places: upload.add_longs(super::recurrence::places_of_rows(stretches)),
            sources: upload.add_signed(sources),
            tokens,
            starts: upload.add_indices(starts),
            records: upload.add_signed(records),
        }
    }
}

/// The buffers of one pass.
pub(super) struct Recurrences {
    spec: RecurrenceSpec,
    rows: i64,
    places: Tensor,
    sources: Tensor,
    starts: Tensor,
    records: Tensor,
    inputs: Tensor,
    mixed: Tensor,
    outputs: Tensor,
    gates: Tensor,
    gated: Tensor,
}

impl Recurrences {
    pub(super) fn new(
        spec: RecurrenceSpec,
        chains: &Chains,
        uploaded: &Uploaded,
        scratch: &mut Scratch,
    ) -> Result<Self> {
        let places = uploaded.longs(&chains.places)?;
        let rows = places.size1()?;
        let width = spec.value_heads * spec.value_size;
        Ok(Self {
            spec,
            rows,
            places,
            sources: uploaded.get(&chains.sources)?,
            starts: uploaded.get(&chains.starts)?,
            records: uploaded.get(&chains.records)?,
            inputs: scratch.tensor("recurrent_inputs", &[rows, spec.inputs()])?,
            mixed: scratch.tensor_of(Kind::Float, "mixed", &[chains.tokens as i64, spec.inputs()])?,
            outputs: scratch.tensor_of(Kind::Float, "recurrent_outputs", &[rows, width])?,
            gates: scratch.tensor_of(Kind::Float, "recurrent_gates", &[rows, width])?,
            gated: scratch.tensor("recurrent_gated", &[rows, width])?,
        })
    }

    /// Stores the rows' inputs in `pool`, updates the kept `states` in place, and gives what the output projection takes.
    pub(super) fn run(
        &self,
        layer: &Recurrence,
        input: &Tensor,
        pool: &Tensor,
        states: &Tensor,
        gpu: &Gpu,
    ) -> Result<&Tensor> {
        let RecurrenceSpec { key_heads, key_size, value_heads, value_size, convolution } = self.spec;
        let (tokens, width) = self.mixed.size2()?;
        layer.inputs.store_on(Some(gpu), input, &self.inputs)?;
        gpu.call(|| pool.shallow_clone().f_index_copy_(0, &self.places, &self.inputs).map(drop))?;
        let arguments = arguments![
            inputs: pool,
            sources: &self.sources,
            weights: &layer.convolution,
            mixed: &self.mixed,
            tokens: tokens,
            taps: convolution,
            width: width,
            channels: self.spec.channels(),
        ];
        gpu.launch(gpu.variants.convolve, elementwise_programs(tokens, width), arguments)?;

        let arguments = arguments![
            mixed: &self.mixed,
            few_mixed: &self.mixed,
            chains: &self.starts,
            stretches: &self.records,
            rates: &layer.decay,
            rate_biases: &layer.decay_bias,
            states: states,
            outputs: &self.outputs,
            width: width,
            key_heads: key_heads,
            heads: value_heads,
            key_size: key_size,
            value_size: value_size,
        ];
        let programs_per_chain = value_heads as usize * (value_size as usize).div_ceil(VALUE_LINES);
        gpu.launch(gpu.variants.delta_rule, (self.starts.numel() - 1) * programs_per_chain, arguments)?;

        layer.gate.store_on(Some(gpu), input, &self.gates)?;
        let lines = self.rows * value_heads;
        let arguments = arguments![
            outputs: &self.outputs,
            gates: &self.gates,
            weight: &layer.norm.weight,
            gated: &self.gated,
            lines: lines,
            value_size: value_size,
            epsilon: layer.norm.epsilon,
        ];
        gpu.launch(gpu.variants.norm_and_gate, (lines as usize).div_ceil(NORMED_LINES), arguments)?;
        Ok(&self.gated)
    }
}
