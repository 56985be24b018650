//! A feed-forward on the GPU's kernels. One with experts takes seven launches for any routing, and the host never
//! learns that routing.

use tch::{Kind, Tensor};

use super::Result;
use super::feed_forward::{Experts, FeedForward, Mlp, Stack};
use super::transfer::Scratch;
use crate::families::{ExpertsSpec, Gate};
use crate::gpu::{Gpu, arguments, elementwise_programs};

/// The rows that one program of `route_rows` takes.
const ROUTED_ROWS: usize = 8;

pub(super) fn run(
    feed_forward: &FeedForward,
    input: &Tensor,
    output: &Tensor,
    gpu: &Gpu,
    scratch: &mut Scratch,
) -> Result<()> {
    match feed_forward {
        FeedForward::Dense(mlp) => dense(mlp, input, output, gpu, scratch),
        FeedForward::Experts(experts) => mixture(experts, input, output, gpu, scratch),
    }
}

fn dense(mlp: &Mlp, input: &Tensor, output: &Tensor, gpu: &Gpu, scratch: &mut Scratch) -> Result<()> {
    let rows = input.size2()?.0;
    let gate_up = scratch.tensor("gate_up", &[rows, 2 * mlp.width])?;
    let gated = scratch.tensor("gated", &[rows, mlp.width])?;
    mlp.gate_up.store_on(Some(gpu), input, &gate_up)?;
    gate(mlp.gate, &gate_up, &gated, gpu)?;
    mlp.down.store_on(Some(gpu), &gated, output)
}

fn mixture(experts: &Experts, input: &Tensor, output: &Tensor, gpu: &Gpu, scratch: &mut Scratch) -> Result<()> {
    let (rows, hidden_size) = input.size2()?;
    let routing = Routing::new(experts, input, gpu, scratch)?;
    let chosen = experts.spec.chosen;
    let gate_up = scratch.tensor("gate_up", &[rows * chosen, 2 * experts.width])?;
    let gated = scratch.tensor("gated", &[rows * chosen, experts.width])?;
    let products = scratch.tensor("products", &[rows * chosen, hidden_size])?;
    routing.product(&experts.gate_up, input, &gate_up, gpu)?;
    gate(experts.gate, &gate_up, &gated, gpu)?;
    routing.product(&experts.down, &gated, &products, gpu)?;

    let shared = scratch.tensor("shared", &[rows, hidden_size])?;
    if let Some(mlp) = &experts.shared {
        dense(mlp, input, &shared, gpu, scratch)?;
    }
    let arguments = arguments![
        products: &products,
        weights: &routing.weights,
        shared: &shared,
        logits: &routing.logits,
        output: output,
        rows: rows,
        chosen: chosen,
        width: hidden_size,
        stride: routing.logits.size2()?.1,
        shared_column: if experts.shared.is_some() { experts.spec.count } else { -1 },
    ];
    gpu.launch(gpu.variants.mix_experts, elementwise_programs(rows, hidden_size), arguments)
}

/// Which experts each row goes to, on the device. One expert of one row is a choice.
struct Routing {
    spec: ExpertsSpec,
    logits: Tensor,
    weights: Tensor,
    /// The choices by expert, and each expert's part of them.
    order: Tensor,
    groups: Tensor,
}

impl Routing {
    fn new(experts: &Experts, input: &Tensor, gpu: &Gpu, scratch: &mut Scratch) -> Result<Self> {
        let ExpertsSpec { count, chosen, is_normalised, .. } = experts.spec;
        let rows = input.size2()?.0;
        let stride = (experts.router.outputs as usize).next_multiple_of(8) as i64;
        let choices = scratch.tensor_of(Kind::Int, "choices", &[rows * chosen])?;
        let routing = Self {
            spec: experts.spec,
            logits: scratch.tensor_of(Kind::Float, "router", &[rows, stride])?,
            weights: scratch.tensor_of(Kind::Float, "choice_weights", &[rows * chosen])?,
            order: scratch.tensor_of(Kind::Int, "order", &[rows * chosen])?,
            groups: scratch.tensor_of(Kind::Int, "groups", &[2 * count])?,
        };
        experts.router.store_on(Some(gpu), input, &routing.logits.f_narrow(1, 0, experts.router.outputs)?)?;
        let arguments = arguments![
            logits: &routing.logits,
            choices: &choices,
            weights: &routing.weights,
            rows: rows,
            stride: stride,
            experts: count,
            chosen: chosen,
            is_normalised: i64::from(is_normalised),
        ];
        gpu.launch(gpu.variants.route_rows, (rows as usize).div_ceil(ROUTED_ROWS), arguments)?;
        let arguments =
            arguments![choices: &choices, order: &routing.order, groups: &routing.groups, choice_count: rows * chosen];
        gpu.launch(gpu.variants.group_choices, count as usize, arguments)?;
        Ok(routing)
    }

    /// `inputs` has a row for each choice, or for each row of the step.
    fn product(&self, stack: &Stack, inputs: &Tensor, products: &Tensor, gpu: &Gpu) -> Result<()> {
        let (input_rows, width) = inputs.size2()?;
        let (choices, outputs) = products.size2()?;
        let matrices = stack.matrices.as_ref().expect("only our CPU kernels pack them");
        let arguments = arguments![
            inputs: inputs,
            matrices: matrices,
            biases: stack.biases.as_ref().unwrap_or(matrices),
            order: &self.order,
            groups: &self.groups,
            products: products,
            experts: self.spec.count,
            choices_per_input: choices / input_rows,
            width: width,
            outputs: outputs,
            has_bias: i64::from(stack.biases.is_some()),
        ];
        let tile = gpu.variants.expert_tile(choices as usize / self.spec.count as usize);
        // Each expert that is chosen at all starts a tile, and the other choices fill tiles up.
        let started = choices.min(self.spec.count) as usize;
        let tiles = started + (choices as usize - started) / tile.lines;
        gpu.launch(tile.variant, tiles * (outputs as usize).div_ceil(tile.columns), arguments)
    }
}

fn gate(gate: Gate, gate_up: &Tensor, output: &Tensor, gpu: &Gpu) -> Result<()> {
    const SWISH: i64 = 0;
    const TANH_GELU: i64 = 1;
    const GELU: i64 = 2;
    let (activation, slope, limit, up_offset) = match gate {
        Gate::Silu => (SWISH, 1.0, 0.0, 0.0),
        Gate::TanhGelu => (TANH_GELU, 1.0, 0.0, 0.0),
        Gate::Gelu => (GELU, 1.0, 0.0, 0.0),
        Gate::Clamped { slope, limit } => (SWISH, slope, limit, 1.0),
    };
    let (rows, width) = output.size2()?;
    let arguments = arguments![
        gate_up: gate_up,
        output: output,
        rows: rows,
        width: width,
        activation: activation,
        slope: slope,
        limit: limit,
        up_offset: up_offset,
    ];
    gpu.launch(gpu.variants.gate, elementwise_programs(rows, width), arguments)
}
