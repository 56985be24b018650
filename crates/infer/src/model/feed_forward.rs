//! The second half of a layer: one gated MLP, or a few of many.

use tch::{Device, Kind, Tensor};

use super::linear::{Linear, Norm};
use super::{Placement, Result};
use crate::families::{ExpertsSpec, Gate};

pub(super) struct Mlp {
    pub(super) gate: Gate,
    pub(super) width: i64,
    /// The gate and the up projection in one product, which may [apply the gate](Linear::is_gated) too.
    pub(super) gate_up: Linear,
    pub(super) down: Linear,
}

pub(super) enum FeedForward {
    Dense(Box<Mlp>),
    Experts(Box<Experts>),
}

pub(super) struct Experts {
    pub(super) spec: ExpertsSpec,
    pub(super) gate: Gate,
    pub(super) width: i64,
    /// An output for each expert, and then one for the gate on the shared one.
    pub(super) router: Linear,
    pub(super) gate_up: Stack,
    pub(super) down: Stack,
    pub(super) shared: Option<Mlp>,
}

/// One matrix of every expert.
pub(super) struct Stack {
    each: Vec<Linear>,
    /// `[expert, output, input]`, of which those are views, unless they are packed.
    pub(super) matrices: Option<Tensor>,
    pub(super) biases: Option<Tensor>,
}

impl Stack {
    pub(super) fn new(matrices: &Tensor, biases: Option<Tensor>, placement: Placement) -> Result<Self> {
        let is_packed = placement.arithmetic().is_some();
        let matrices =
            matrices.f_to_kind(if is_packed { matrices.f_kind()? } else { placement.kind })?.f_contiguous()?;
        let biases = biases.map(|biases| biases.f_to_kind(placement.kind)?.f_contiguous()).transpose()?;
        let mut each = Vec::new();
        for expert in 0..matrices.size3()?.0 {
            let bias = biases.as_ref().map(|biases| biases.f_get(expert)).transpose()?;
            each.push(Linear::new(&matrices.f_get(expert)?, bias, placement)?);
        }
        Ok(Self { each, matrices: (!is_packed).then_some(matrices), biases })
    }
}

/// Fills its last argument from `[row, gate or up, width]`, by one set of kernels.
pub(super) type Activate<'a> = &'a dyn Fn(Gate, &Tensor, &Tensor) -> Result<()>;

impl Mlp {
    /// Fills `gated` with what `down` takes. `gate_up` is room for both projections.
    pub(super) fn open(
        &self,
        norm: Option<&Norm>,
        input: &Tensor,
        [mut gate_up, mut gated]: [Tensor; 2],
        activate: Activate<'_>,
    ) -> Result<Tensor> {
        if self.gate_up.is_gated() {
            self.gate_up.store_after(norm, input, &mut gated)?;
        } else {
            self.gate_up.store_after(norm, input, &mut gate_up)?;
            activate(self.gate, &gate_up, &gated)?;
        }
        Ok(gated)
    }
}

impl FeedForward {
    pub(super) fn matrices(&self, rows: usize) -> Vec<&Linear> {
        match self {
            Self::Dense(mlp) => vec![&mlp.gate_up, &mlp.down],
            Self::Experts(experts) => {
                let reached = rows.saturating_mul(experts.spec.chosen as usize);
                let mut matrices = vec![&experts.router];
                matrices.extend(experts.gate_up.each.iter().take(reached));
                matrices.extend(experts.down.each.iter().take(reached));
                matrices.extend(experts.shared.iter().flat_map(|mlp| [&mlp.gate_up, &mlp.down]));
                matrices
            }
        }
    }
}

impl Experts {
    /// On libtorch's calls. The rows are sorted by expert, so each expert makes two products, over all its rows from all
    /// trees.
    pub(super) fn run(&self, input: &Tensor, activate: Activate<'_>) -> Result<Tensor> {
        let (rows, hidden_size) = input.size2()?;
        let (kind, device) = (input.f_kind()?, input.device());
        let ExpertsSpec { count, chosen, is_normalised, .. } = self.spec;
        let mut routed = Tensor::f_empty([rows, self.router.outputs], (Kind::Float, device))?;
        self.router.store(input, &mut routed)?;
        let logits = routed.f_narrow(1, 0, count)?;
        let (weights, experts) = if is_normalised {
            let (top, experts) = logits.f_topk(chosen, 1, true, true)?;
            (top.f_softmax(1, None)?, experts)
        } else {
            logits.f_softmax(1, None)?.f_topk(chosen, 1, true, true)?
        };
        // The sizes of the products depend on this, so the host waits for it.
        let experts = Vec::<i64>::try_from(experts.f_view([-1])?.f_to(Device::Cpu)?)?;
        let mut order: Vec<_> = (0..experts.len()).collect();
        order.sort_by_key(|&choice| experts[choice]);
        let mut places = vec![0; order.len()];
        order.iter().zip(0i64..).for_each(|(&choice, place)| places[choice] = place);
        let upload = |values: &[i64]| Tensor::f_from_slice(values)?.f_to(device);
        let sorted =
            input.f_index_select(0, &upload(&Vec::from_iter(order.iter().map(|&choice| choice as i64 / chosen)))?)?;

        let groups: Vec<_> = order.chunk_by(|&a, &b| experts[a] == experts[b]).collect();
        let for_each_expert = |stack: &Stack, from: &Tensor, to: &Tensor| {
            groups.iter().try_for_each(|group| {
                let own = |tensor: &Tensor| tensor.f_narrow(0, places[group[0]], group.len() as i64);
                stack.each[experts[group[0]] as usize].store(&own(from)?, &mut own(to)?)
            })
        };
        let gate_up = Tensor::f_empty([rows * chosen, 2 * self.width], (kind, device))?;
        let gated = Tensor::f_empty([rows * chosen, self.width], (kind, device))?;
        for_each_expert(&self.gate_up, &sorted, &gate_up)?;
        activate(self.gate, &gate_up, &gated)?;
        for_each_expert(&self.down, &gated, &sorted)?;

        let by_row = sorted.f_index_select(0, &upload(&places)?)?.f_view([rows, chosen, hidden_size])?;
        let weights = weights.f_to_kind(kind)?;
        let output = if kind == Kind::Float && !device.is_cuda() {
            // A matrix product's order of adding would depend on the number of rows.
            let weighted = by_row.f_mul(&weights.f_unsqueeze(2)?)?;
            (1..chosen).try_fold(weighted.f_select(1, 0)?.f_contiguous()?, |sum, choice| {
                sum.f_add(&weighted.f_select(1, choice)?)
            })?
        } else {
            weights.f_unsqueeze(1)?.f_bmm(&by_row)?.f_view([rows, hidden_size])?
        };
        let Some(mlp) = &self.shared else { return Ok(output) };
        let room = |width| Tensor::f_empty([rows, width], (kind, device));
        let gated = mlp.open(None, input, [room(2 * mlp.width)?, room(mlp.width)?], activate)?;
        output.f_add(&mlp.down.of(&gated)?.f_mul_(&routed.f_narrow(1, count, 1)?.f_sigmoid()?.f_to_kind(kind)?)?)
    }
}

/// An [`Activate`] on libtorch's calls.
pub(super) fn activate(kind: Gate, gate_up: &Tensor, output: &Tensor) -> Result<()> {
    let width = output.size2()?.1;
    let (gate, up) = (gate_up.f_narrow(1, 0, width)?, gate_up.f_narrow(1, width, width)?);
    match kind {
        Gate::Silu => gate.f_silu_out(output)?.f_mul_(&up),
        Gate::Gelu => gate.f_gelu_out(output, "none")?.f_mul_(&up),
        Gate::TanhGelu => gate.f_gelu_out(output, "tanh")?.f_mul_(&up),
        Gate::Clamped { slope, limit } => {
            let gate = gate.f_clamp_max(limit)?;
            gate.f_mul_scalar(slope)?
                .f_sigmoid_out(output)?
                .f_mul_(&gate)?
                .f_mul_(&up.f_clamp(-limit, limit)?.f_add_scalar_(1)?)
        }
    }
    .map(drop)
}
