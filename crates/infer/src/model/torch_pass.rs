//! The forward pass on libtorch's calls, with our x86 kernels where the model has them.

use branchwise_schedule::{Batch, Stretch};
use tch::{Kind, Tensor};

use super::attention::{Attention, AttentionKernel, AttentionPlan};
use super::feed_forward::{FeedForward, activate};
use super::layer::{AttentionLayer, Mixer, Norms};
use super::linear::{Linear, Norm};
use super::recurrence::RecurrencePlan;
use super::rope::{rotate, tokens_and_places};
use super::transfer::{Scratch, Upload};
use super::{Network, Pool, Result, Windows};
use crate::device::Tuning;
use crate::families::{Gate, ModelSpec, QkNorm};
use crate::kernel::{Isa, Scoring, TreeAttention, apply_gate, times_sigmoid};

/// A step's attention: by our own CPU kernel, or by libtorch's calls.
enum Attender<'a, Calls> {
    Own(TreeAttention<'a>),
    Torch(Calls),
}

/// Returns the most keys that a layer copied.
pub(super) fn run(
    network: &Network,
    pool: &Pool,
    batch: &Batch,
    stretches: &[Stretch],
    kernel: AttentionKernel,
    tuning: &Tuning,
    scratch: &mut Scratch,
) -> Result<usize> {
    let (spec, placement, windows) = (&network.spec, network.placement, Windows::new(&network.spec, batch));
    let (mut upload, (token_ids, places)) = (Upload::default(), tokens_and_places(batch, spec.long_beyond().is_some()));
    let [tokens, places, slots] = [&token_ids, &places, &batch.slots].map(|it| upload.add(it.iter().copied()));
    let shape = [spec.heads, spec.kv_heads, spec.head_size].map(|it| it as usize);
    let plan = |&window| match placement.isa.and_then(|isa| TreeAttention::new(isa, batch, shape, window)) {
        Some(own) => Attender::Own(own),
        None => Attender::Torch(AttentionPlan::new(batch, spec, window, tuning, &mut upload)),
    };
    let plans: Vec<_> = windows.all().iter().map(plan).collect();
    let uploaded = upload.send(placement.device)?;
    let recurrences = spec.recurrences().next().map(|recurrence| recurrence.convolution as usize - 1);
    let recurrences =
        recurrences.map(|history| RecurrencePlan::new(stretches, history, placement.device)).transpose()?;

    let mut state = network.embed(&token_ids, &uploaded.get(&tokens)?)?;
    if spec.embedding_scale != 1.0 {
        state = state.f_mul_scalar_(spec.embedding_scale)?;
    }
    let (mut attenders, mut keys_copied) = (Vec::new(), 0);
    for plan in plans {
        attenders.push(match plan {
            Attender::Own(own) => Attender::Own(own),
            Attender::Torch(plan) => {
                keys_copied = keys_copied.max(plan.gathered_keys());
                Attender::Torch(plan.bind(&uploaded, kernel, &state, scratch)?)
            }
        });
    }
    let turns = network.ropes.iter().map(|rope| rope.turns(&uploaded.get(&places)?)).collect::<Result<_>>()?;
    let (rows, slots) = (batch.tokens.len() as i64, uploaded.get(&slots)?.f_to_kind(Kind::Int64)?);
    let mut heads = Heads::new(spec, placement.isa, rows, turns, &slots, scratch)?;
    let activate = |gate: Gate, gate_up: &Tensor, output: &Tensor| match placement.isa {
        Some(isa) => apply_gate(isa, gate, gate_up, output),
        None => activate(gate, gate_up, output),
    };
    let mut residual = Residual { state, scale: spec.residual_scale };
    for ((layer, cache), states) in network.layers.iter().zip(&pool.layers).zip(&pool.states) {
        let norm = layer.mixer_norms.before.as_ref();
        let (mixed, output) = match &layer.mixer {
            Mixer::Attention(it) => {
                (heads.attend(it, norm, &residual.state, cache, &attenders[windows.position(&it.spec)])?, &it.output)
            }
            Mixer::Recurrence(it) => (
                it.run(
                    &residual.input(&layer.mixer_norms)?,
                    recurrences.as_ref().expect("the model has them"),
                    cache,
                    states,
                )?,
                &it.output,
            ),
        };
        residual.add_product(output, &mixed, &layer.mixer_norms)?;

        let norms = &layer.feed_forward_norms;
        match &layer.feed_forward {
            FeedForward::Dense(mlp) => {
                let room =
                    [scratch.tensor("gate_up", &[rows, 2 * mlp.width])?, scratch.tensor("gated", &[rows, mlp.width])?];
                let gated = mlp.open(norms.before.as_ref(), &residual.state, room, &activate)?;
                residual.add_product(&mlp.down, &gated, norms)?;
            }
            FeedForward::Experts(experts) => residual.add(experts.run(&residual.input(norms)?, &activate)?, norms)?,
        }
    }
    let _ = pool.hidden.shallow_clone().f_index_copy_(0, &slots, &network.norm.apply(&residual.state)?)?;
    Ok(keys_copied)
}

/// The state that every part reads and adds to.
struct Residual {
    state: Tensor,
    scale: f64,
}

impl Residual {
    fn input(&self, norms: &Norms) -> Result<Tensor> {
        norms.before.as_ref().map_or_else(|| Ok(self.state.shallow_clone()), |norm| norm.apply(&self.state))
    }

    fn add_product(&mut self, linear: &Linear, input: &Tensor, norms: &Norms) -> Result<()> {
        if norms.after.is_none() && self.scale == 1.0 {
            return linear.add(input, &mut self.state);
        }
        self.add(linear.of(input)?, norms)
    }

    fn add(&mut self, addend: Tensor, norms: &Norms) -> Result<()> {
        let mut addend = if let Some(norm) = &norms.after { norm.apply(&addend)? } else { addend };
        if self.scale != 1.0 {
            addend = addend.f_mul_scalar_(self.scale)?;
        }
        self.state.f_add_(&addend).map(drop)
    }
}

/// The buffers of attention and the views into them, made once for all layers.
struct Heads<'a> {
    qkv: Tensor,
    /// `[row, head, head size]`
    queries: Tensor,
    keys: Tensor,
    /// `[row, key or value, kv head, head size]`
    keys_and_values: Tensor,
    /// For each of the network's RoPEs, the pairs that it turns and by what.
    rotations: Vec<(Tensor, Tensor)>,
    attended: Tensor,
    slots: &'a Tensor,
    isa: Option<Isa>,
}

impl<'a> Heads<'a> {
    fn new(
        spec: &ModelSpec,
        isa: Option<Isa>,
        rows: i64,
        turns: Vec<Tensor>,
        slots: &'a Tensor,
        scratch: &mut Scratch,
    ) -> Result<Self> {
        let &ModelSpec { heads, kv_heads, head_size, .. } = spec;
        let qkv = scratch.tensor("qkv", &[rows, (heads + 2 * kv_heads) * head_size])?;
        let by_head = qkv.f_view([rows, -1, head_size])?;
        let rotation = |turns: Tensor| {
            let turned = by_head.f_narrow(1, 0, heads + kv_heads)?.f_narrow(2, 0, 2 * turns.size3()?.2)?;
            Ok((turned.f_unflatten(2, [-1, 2])?, turns))
        };
        Ok(Self {
            queries: by_head.f_narrow(1, 0, heads)?,
            keys: by_head.f_narrow(1, heads, kv_heads)?,
            keys_and_values: by_head.f_narrow(1, heads, 2 * kv_heads)?.f_unflatten(1, [2, kv_heads])?,
            rotations: turns.into_iter().map(rotation).collect::<Result<_>>()?,
            attended: scratch.tensor("attended", &[rows, heads * head_size])?,
            qkv,
            slots,
            isa,
        })
    }

    /// Stores the rows' keys and values, and gives what the output projection takes.
    fn attend(
        &mut self,
        layer: &AttentionLayer,
        norm: Option<&Norm>,
        input: &Tensor,
        cache: &Tensor,
        by: &Attender<'_, Attention>,
    ) -> Result<Tensor> {
        layer.qkv.store_after(norm, input, &mut self.qkv)?;
        for (norm, heads) in layer.qk_norms.iter().flatten().zip([&self.queries, &self.keys]) {
            let mut together = heads.f_flatten(if layer.spec.qk_norm == QkNorm::WholeWidth { 1 } else { 2 }, 2)?;
            together.f_copy_(&norm.apply(&together)?)?;
        }
        let rotation = layer.rope.map(|rope| &mut self.rotations[rope]);
        let scoring = Scoring { scale: layer.spec.scale, cap: layer.spec.cap, sinks: layer.sinks.as_ref() };
        let attended = match by {
            Attender::Own(own) => {
                own.store(&self.qkv, rotation.map(|(_, turns)| &*turns), cache)?;
                own.run(&self.qkv, cache, scoring, &mut self.attended)?;
                self.attended.shallow_clone()
            }
            Attender::Torch(calls) => {
                if let Some((pairs, turns)) = rotation {
                    rotate(pairs, turns)?;
                }
                let _ = cache.shallow_clone().f_index_copy_(0, self.slots, &self.keys_and_values)?;
                calls.run(&self.queries, cache, scoring)?
            }
        };
        let Some(gate) = &layer.gate else { return Ok(attended) };
        let mut openness = attended.f_empty_like()?;
        gate.store_after(norm, input, &mut openness)?;
        match self.isa {
            Some(isa) => times_sigmoid(isa, &attended, &openness).map(|()| attended),
            None => attended.f_mul(&openness.f_sigmoid_()?),
        }
    }
}
