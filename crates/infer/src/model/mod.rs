//! The forward pass. CPU and CUDA run this same code, but for the x86 kernels behind attention and the linear layer.

mod attention;
mod layer;
mod linear;
mod load;
mod readout;
mod rope;
mod sample;
mod transfer;

use branchwise_schedule::Batch;
use tch::{Device, Kind, TchError, Tensor};

pub(crate) use attention::AttentionKernel;
pub(crate) use linear::{Linear, Placement};
pub(crate) use load::{Failure, Network};
pub(crate) use readout::{Answer, Ask, PendingAnswers, Query};
pub(crate) use sample::{Draw, Pick};

use self::attention::{Attention, AttentionPlan};
use self::layer::Activations;
use self::readout::ReadoutPlan;
use self::transfer::{Scratch, Upload};
use crate::device::{Tuning, prefer_huge_pages};
use crate::kernel::TreeAttention;

type Result<T> = std::result::Result<T, TchError>;

/// A step's attention: by our own CPU kernel, or by libtorch's calls.
enum Attender<'a, Calls> {
    Own(TreeAttention<'a>),
    Torch(Calls),
}

/// A network with its KV pool.
pub(crate) struct Transformer {
    network: Network,
    /// For each layer, `[slot, key or value, kv head, head size]`.
    cache: Vec<Tensor>,
    /// Each slot's final hidden state. With it, any cached position can be read without a forward pass.
    hidden: Tensor,
    kernel: AttentionKernel,
    tuning: Tuning,
    scratch: Scratch,
}

impl Transformer {
    pub(crate) fn new(network: Network, slots: usize, kernel: AttentionKernel, tuning: Tuning) -> Result<Self> {
        let (config, options) = (&network.config, network.placement.options());
        let pool =
            |_| Tensor::f_empty([slots as i64, 2, config.kv_heads, config.head_size], options).map(prefer_huge_pages);
        Ok(Self {
            cache: (0..config.layers).map(pool).collect::<Result<_>>()?,
            hidden: Tensor::f_empty([slots as i64, config.hidden_size], options)?,
            scratch: Scratch::default(),
            network,
            kernel,
            tuning,
        })
    }

    /// The arithmetic that a batch needs, with the head read at this many positions.
    pub(crate) fn flops(&self, batch: &Batch, positions_read: usize) -> f64 {
        let Network { config, head, .. } = &self.network;
        let layers: u64 = self.network.layer_matrices().map(|linear| linear.parameters).sum();
        let head: u64 = head.0.iter().map(|linear| linear.parameters).sum();
        let keys_seen: u64 = batch.positions.iter().map(|&position| u64::from(position) + 1).sum();
        let attention = 2 * (config.layers * config.heads * config.head_size) as u64;
        2.0 * (batch.tokens.len() as u64 * layers + positions_read as u64 * head + keys_seen * attention) as f64
    }

    /// Starts computing the batch and then the queries, with one upload. A GPU goes on after this returns.
    pub(crate) fn launch(&mut self, batch: &Batch, queries: &[Query]) -> Result<PendingAnswers> {
        let Self { network, cache, hidden, kernel, tuning, scratch } = self;
        let (config, device): (_, Device) = (&network.config, network.placement.device);
        let mut upload = Upload::default();
        let [tokens, positions, slots] =
            [&batch.tokens, &batch.positions, &batch.slots].map(|it| upload.add(it.iter().copied()));
        let [heads, kv_heads, head_size] = [config.heads, config.kv_heads, config.head_size].map(|it| it as usize);
        let own = network.placement.isa.and_then(|isa| TreeAttention::new(isa, batch, heads, kv_heads, head_size));
        let attention =
            own.map_or_else(|| Attender::Torch(AttentionPlan::new(batch, config, tuning, &mut upload)), Attender::Own);
        let readout = ReadoutPlan::new(queries, network.outputs, tuning.logit_rows, &mut upload);
        let uploaded = upload.send(device)?;

        if !batch.tokens.is_empty() {
            let kind: Kind = network.placement.kind;
            let slots = uploaded.get(&slots)?;
            let mut state = network.embedding.f_index_select(0, &uploaded.get(&tokens)?)?.f_to_kind(kind)?;
            let turns = network.rope.turns(&uploaded.get(&positions)?)?;
            let mut activations = Activations::new(config, &state, turns, scratch)?;
            let attention: Attender<'_, Attention> = match attention {
                Attender::Own(own) => Attender::Own(own),
                Attender::Torch(plan) => Attender::Torch(plan.bind(&uploaded, *kernel, &state, scratch)?),
            };
            let mut attended =
                scratch.tensor("attended", &[batch.tokens.len() as i64, (heads * head_size) as i64], &state)?;
            for (layer, cache) in network.layers.iter().zip(cache) {
                layer.project(&state, &mut activations)?;
                let _ = cache.f_index_copy_(0, &slots, &activations.keys_and_values)?;
                match &attention {
                    Attender::Own(own) => own.run(&activations.qkv, cache, &mut attended)?,
                    Attender::Torch(calls) => attended = calls.run(&activations.queries, cache)?,
                }
                layer.finish(&attended, &mut state, &mut activations)?;
            }
            let _ = hidden.f_index_copy_(0, &slots, &network.norm.apply(&state)?)?;
        }
        readout.run(&uploaded, hidden, &network.head, scratch)
    }
}
