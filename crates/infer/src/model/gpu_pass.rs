//! The forward pass on the GPU's kernels. A dense layer of attention is four matrix products and at most seven kernels,
//! whatever the shape of the trees, and every key is read where it lies.

use branchwise_schedule::{Batch, Item, KeyRun, Stretch, Tiling, WorkList};
use tch::{Kind, Tensor};

use super::gpu_recurrence::{Chains, Recurrences};
use super::layer::{AttentionLayer, Mixer, Norms};
use super::linear::Norm;
use super::rope::tokens_and_places;
use super::transfer::{Part, Scratch, Upload};
use super::{Network, Pool, Result, Windows, gpu_feed_forward};
use crate::families::ModelSpec;
use crate::gpu::{Argument, Gpu, arguments};

// How much of its output one program of a kernel makes.
const MERGE_LINES: usize = 16;
const ROTATE_LINES: usize = 32;
/// The integers in the record of a run or an item.
const RECORD: usize = 8;

/// The work lists and the rows' places, laid out as the kernels read them.
pub(super) struct GpuPlan {
    upload: Upload,
    positions: Part,
    slots: Part,
    runs: Part,
    windows: Windows,
    /// One for each of the windows.
    lists: Vec<ListParts>,
    key_count: usize,
}

struct ListParts {
    wide_items: Part,
    narrow_items: Part,
    spans: Part,
    starts: Part,
    members: Part,
}

impl GpuPlan {
    pub(super) fn new(batch: &Batch, spec: &ModelSpec, tiling: Tiling) -> Self {
        let run_record = |KeyRun { first_key, slots, position, rows, new }| -> [usize; RECORD] {
            [first_key, slots.len(), slots.start as usize, position as usize, rows.start, rows.end, new.into(), 0]
        };
        let item_record = |Item { rows, spans, first_partial, .. }: &Item| -> [usize; RECORD] {
            [rows.start, rows.len(), spans.start, spans.end, *first_partial, 0, 0, 0]
        };
        let (mut upload, windows) = (Upload::default(), Windows::new(spec, batch));
        let lay_out = |list: WorkList| ListParts {
            wide_items: upload.add_indices(list.wide.iter().flat_map(item_record)),
            narrow_items: upload.add_indices(list.narrow.iter().flat_map(item_record)),
            spans: upload.add_indices(list.spans.iter().flat_map(|span| [span.start, span.end])),
            starts: upload.add_indices(list.starts),
            members: upload.add_indices(list.members),
        };
        Self {
            lists: windows.all().iter().map(|&window| WorkList::new(batch, tiling, window)).map(lay_out).collect(),
            positions: upload.add(batch.positions.iter().copied()),
            slots: upload.add(batch.slots.iter().copied()),
            runs: upload.add_indices(KeyRun::all(batch).into_iter().flat_map(run_record)),
            key_count: batch.key_count().next_multiple_of(16),
            windows,
            upload,
        }
    }
}

pub(super) fn run(
    network: &mut Network,
    pool: &Pool,
    batch: &Batch,
    stretches: &[Stretch],
    mut plan: GpuPlan,
    gpu: &Gpu,
    scratch: &mut Scratch,
) -> Result<()> {
    let (tokens, places) = tokens_and_places(batch, network.spec.long_beyond().is_some());
    let place_count = places.iter().max().map_or(0, |&last| last as usize + 1);
    let turns = network.ropes.iter_mut().map(|rope| rope.table(place_count)).collect::<Result<_>>()?;
    let spec = &network.spec;
    let &ModelSpec { hidden_size, heads, kv_heads, head_size, .. } = spec;
    let token_part = plan.upload.add(tokens.iter().copied());
    let places = plan.upload.add(places);
    let recurrence = spec.recurrences().next();
    let chains = recurrence.map(|recurrence| Chains::new(stretches, recurrence.convolution as usize, &mut plan.upload));
    let uploaded = plan.upload.send(network.placement.device)?;
    let (rows, key_count) = (batch.tokens.len() as i64, plan.key_count as i64);
    let partials = plan.lists.iter().map(|list| list.members.len() as i64).max().unwrap_or(0);
    // The uploaded tensor and the scratch buffers outlive these views of them.
    let part = |part: &Part| uploaded.get(part).map(|view| Argument::from(&view));
    let list = |parts: &ListParts| {
        Ok(List {
            spans: part(&parts.spans)?,
            starts: part(&parts.starts)?,
            members: part(&parts.members)?,
            wide_items: (part(&parts.wide_items)?, parts.wide_items.len() / RECORD),
            narrow_items: (part(&parts.narrow_items)?, parts.narrow_items.len() / RECORD),
        })
    };
    let lists = plan.lists.iter().map(list).collect::<Result<Vec<_>>>()?;
    let recurrences = recurrence.zip(chains).map(|(spec, chains)| Recurrences::new(spec, &chains, &uploaded, scratch));
    let recurrences = recurrences.transpose()?;
    // Looking the embeddings up is one launch.
    gpu.count(1);
    let pass = Pass {
        gpu,
        spec,
        any_norm: &network.norm,
        rows,
        key_count,
        turns,
        positions: part(&plan.positions)?,
        places: part(&places)?,
        slots: part(&plan.slots)?,
        keys: scratch.tensor_of(Kind::Int, "keys", &[4 * key_count])?,
        partials: scratch.tensor_of(Kind::Float, "partials", &[partials, heads, head_size])?,
        log_sums: scratch.tensor_of(Kind::Float, "log_sums", &[partials, heads])?,
        state: network.embed(&tokens, &uploaded.get(&token_part)?)?,
        normed: scratch.tensor("normed", &[rows, hidden_size])?,
        addend: scratch.tensor("addend", &[rows, hidden_size])?,
        qkv: scratch.tensor("qkv", &[rows, (heads + 2 * kv_heads) * head_size])?,
        queries: scratch.tensor("queries", &[rows, heads * head_size])?,
        attended: scratch.tensor("attended", &[rows, heads * head_size])?,
    };

    let table = arguments![runs: part(&plan.runs)?, keys: &pass.keys, key_count: key_count];
    gpu.launch(gpu.variants.expand_keys, plan.runs.len() / RECORD, table)?;
    pass.scale(&pass.state, spec.embedding_scale)?;
    // The norms of the part whose output is in `addend`.
    let mut pending = None;
    for ((layer, cache), states) in network.layers.iter().zip(&pool.layers).zip(&pool.states) {
        let input = pass.add_and_norm(pending, layer.mixer_norms.before.as_ref(), None)?;
        match &layer.mixer {
            Mixer::Attention(it) => pass.attention(it, input, cache, &lists[plan.windows.position(&it.spec)])?,
            Mixer::Recurrence(recurrence) => {
                let gated =
                    recurrences.as_ref().expect("the model has them").run(recurrence, input, cache, states, gpu)?;
                recurrence.output.store_on(Some(gpu), gated, &pass.addend)?;
            }
        }
        let input = pass.add_and_norm(Some(&layer.mixer_norms), layer.feed_forward_norms.before.as_ref(), None)?;
        gpu_feed_forward::run(&layer.feed_forward, input, &pass.addend, gpu, scratch)?;
        pending = Some(&layer.feed_forward_norms);
    }
    pass.add_and_norm(pending, Some(&network.norm), Some(&pool.hidden)).map(drop)
}

/// A work list on the device.
struct List {
    spans: Argument,
    starts: Argument,
    members: Argument,
    /// The records, and their number.
    wide_items: (Argument, usize),
    narrow_items: (Argument, usize),
}

/// The buffers of one pass. A pointer that a kernel is told not to use gets any buffer of its type.
struct Pass<'a> {
    gpu: &'a Gpu,
    spec: &'a ModelSpec,
    any_norm: &'a Norm,
    rows: i64,
    key_count: i64,
    /// A table for each of the network's RoPEs.
    turns: Vec<Tensor>,
    positions: Argument,
    /// Each row's place in those tables.
    places: Argument,
    slots: Argument,
    keys: Tensor,
    partials: Tensor,
    log_sums: Tensor,
    /// The residual stream.
    state: Tensor,
    normed: Tensor,
    /// The output of a mixer or of a feed-forward, which the next norm adds to the state.
    addend: Tensor,
    qkv: Tensor,
    queries: Tensor,
    attended: Tensor,
}

impl Pass<'_> {
    fn scale(&self, tensor: &Tensor, factor: f64) -> Result<()> {
        if factor == 1.0 { Ok(()) } else { self.gpu.call(|| tensor.shallow_clone().f_mul_scalar_(factor).map(drop)) }
    }

    fn attention(&self, layer: &AttentionLayer, input: &Tensor, cache: &Tensor, list: &List) -> Result<()> {
        layer.qkv.store_on(Some(self.gpu), input, &self.qkv)?;
        self.rotate_and_store(layer, cache)?;
        self.attend(layer, cache, list)?;
        layer.apply_gate(input, &self.attended, self.gpu)?;
        layer.output.store_on(Some(self.gpu), &self.attended, &self.addend)
    }

    /// Adds the output of the part with the norms `adding`. Its norm goes to `normed`, or else to each row's slot in
    /// `by_slot`. Gives what the next part takes, which without a norm is the state itself.
    fn add_and_norm(&self, adding: Option<&Norms>, norm: Option<&Norm>, by_slot: Option<&Tensor>) -> Result<&Tensor> {
        let (variants, addend_norm) = (&self.gpu.variants, adding.and_then(|norms| norms.after.as_ref()));
        adding.map(|_| self.scale(&self.addend, self.spec.residual_scale)).transpose()?;
        let (next_input, norm) = norm.map_or((&self.state, self.any_norm), |norm| (&self.normed, norm));
        let arguments = arguments![
            state: &self.state,
            addend: &self.addend,
            addend_weight: &addend_norm.unwrap_or(norm).weight,
            weight: &norm.weight,
            output: by_slot.unwrap_or(&self.normed),
            output_rows: self.slots,
            rows: self.rows,
            width: self.spec.hidden_size,
            adding: i64::from(adding.is_some()) + i64::from(addend_norm.is_some()),
            scatter: i64::from(by_slot.is_some()),
            epsilon: norm.epsilon,
            weight_offset: norm.offset,
        ];
        self.gpu
            .launch(variants.add_and_norm, (self.rows as usize).div_ceil(variants.norm_rows), arguments)
            .map(|()| next_input)
    }

    fn rotate_and_store(&self, layer: &AttentionLayer, cache: &Tensor) -> Result<()> {
        let &ModelSpec { heads, kv_heads, head_size, norm_epsilon, .. } = self.spec;
        let [query_norm, key_norm] = layer.qk_norms.as_ref().map_or([self.any_norm; 2], <[_; 2]>::each_ref);
        let arguments = arguments![
            qkv: &self.qkv,
            queries: &self.queries,
            pool: cache,
            slots: self.slots,
            positions: self.places,
            turns: layer.rope.map_or(&self.log_sums, |rope| &self.turns[rope]),
            query_weight: &query_norm.weight,
            key_weight: &key_norm.weight,
            rows: self.rows,
            heads: heads,
            kv_heads: kv_heads,
            head_size: head_size,
            rotary_size: layer.spec.rope.as_ref().map_or(0, |rope| rope.size),
            norm: layer.spec.qk_norm as i64,
            epsilon: norm_epsilon,
            weight_offset: query_norm.offset,
        ];
        let lines = (self.rows * (heads + 2 * kv_heads)) as usize;
        self.gpu.launch(self.gpu.variants.rotate_and_store, lines.div_ceil(ROTATE_LINES), arguments)
    }

    fn attend(&self, layer: &AttentionLayer, cache: &Tensor, list: &List) -> Result<()> {
        let (&ModelSpec { heads, kv_heads, head_size, .. }, variants) = (self.spec, &self.gpu.variants);
        let kinds = [(variants.wide_attention, list.wide_items), (variants.narrow_attention, list.narrow_items)];
        for (variant, (items, count)) in kinds {
            let arguments = arguments![
                queries: &self.queries,
                pool: cache,
                keys: &self.keys,
                positions: self.positions,
                items: items,
                spans: list.spans,
                partials: &self.partials,
                log_sums: &self.log_sums,
                key_count: self.key_count,
                heads: heads,
                kv_heads: kv_heads,
                head_size: head_size,
                window: layer.spec.window.unwrap_or(0) as i64,
                scale: layer.spec.scale,
                cap: layer.spec.cap.unwrap_or(0.0),
            ];
            self.gpu.launch(variant, count * kv_heads as usize, arguments)?;
        }
        let arguments = arguments![
            partials: &self.partials,
            log_sums: &self.log_sums,
            starts: list.starts,
            members: list.members,
            sinks: layer.sinks.as_ref().unwrap_or(&self.log_sums),
            output: &self.attended,
            rows: self.rows,
            heads: heads,
            head_size: head_size,
            has_sinks: i64::from(layer.sinks.is_some()),
        ];
        self.gpu.launch(variants.merge_partials, ((self.rows * heads) as usize).div_ceil(MERGE_LINES), arguments)
    }
}
