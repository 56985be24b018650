//! The start-up check: kernels are trusted only once they have agreed with plain attention on this device.

mod parts;
mod trial;

pub(crate) use self::trial::Trial;
use self::trial::{VOCAB_SIZE, compare, tolerance};
use branchwise_lm::{Error, Result};
use tch::{Device, Kind};

use crate::device::{Card, device_label, dtype_label, is_out_of_memory, wait_for};
use crate::families::{HeadKind, MixerSpec, ModelSpec};
use crate::gpu::{Gpu, Variants};
use crate::model::{AttentionKernel, Kernels, Placement};
use crate::settings::{KernelChoice, StandIn};

/// The fastest kernels that pass their check with this model's heads. It warns of any that do not.
pub(crate) fn trusted_kernels(spec: &ModelSpec, placement: Placement, choice: KernelChoice) -> Result<Kernels> {
    let device = device_label(placement.device);
    let is_unchecked = matches!(choice, KernelChoice::Idle | KernelChoice::Interpreter { checked: false })
        || StandIn::on(placement.device).is_some();
    let checked = |kernels: Kernels| {
        if !is_unchecked {
            check(spec, placement, kernels.clone())?;
        }
        Ok(kernels)
    };
    if let Some(gpu) = gpu_kernels(spec, placement, choice)? {
        match gpu.and_then(|gpu| checked(Kernels::Gpu(Box::new(gpu)))) {
            Ok(kernels) => return Ok(kernels),
            Err(cause) if wait_for(placement.device).is_err_and(|error| !is_out_of_memory(&error)) => {
                return Err(Error::Load(format!(
                    "our GPU kernels failed on {device}, which this process can no longer use. To do without them, \
                     start it again with BRANCHWISE_KERNEL=libtorch. The cause: {cause}"
                )));
            }
            Err(cause) => {
                tracing::warn!("our GPU kernels are not used on {device}, but libtorch's slower ones: {cause}")
            }
        }
    }
    let fused = Kernels::Torch(AttentionKernel::Fused);
    if !placement.device.is_cuda() {
        return Ok(fused);
    }
    Ok(checked(fused).unwrap_or_else(|cause: String| {
        tracing::warn!("fused attention failed its check on {device}, so the slower plain attention is used: {cause}");
        Kernels::Torch(AttentionKernel::Plain)
    }))
}

/// Where the GPU's kernels are wanted: those, or why they cannot be had.
pub(crate) fn gpu_kernels(
    spec: &ModelSpec,
    placement: Placement,
    choice: KernelChoice,
) -> Result<Option<Result<Gpu, String>>> {
    let dtype = dtype_label(placement.dtype);
    let without_card = |launcher| Variants::new(spec, dtype, Card::H100).map(|variants| Gpu::new(variants, launcher));
    Ok(match (choice, placement.device) {
        (KernelChoice::Idle, _) => Some(without_card(None)),
        (KernelChoice::Interpreter { .. }, Device::Cpu) => {
            let needs_python = || Error::Load("BRANCHWISE_KERNEL=interpreter works only in the Python package".into());
            Some(without_card(Some(Gpu::interpreter().ok_or_else(needs_python)?)))
        }
        (KernelChoice::Libtorch | KernelChoice::Interpreter { .. }, _) => None,
        (_, Device::Cuda(index)) => Some(Gpu::on_card(index, spec, dtype)),
        _ => None,
    })
}

/// Runs a branching text through a few random layers, on these kernels with its prefixes shared, and on
/// the CPU in f32 one sequence at a time with plain attention. Gives the largest difference in logits,
/// relative to the largest logit. The parts that decide something are then checked on their own.
pub(crate) fn check(spec: &ModelSpec, placement: Placement, kernels: Kernels) -> Result<f64, String> {
    let tried = Trial { placement, kernels };
    let reference = Trial {
        placement: Placement::on_libtorch(Device::Cpu, Kind::Float),
        kernels: Kernels::Torch(AttentionKernel::Plain),
    };
    let small = small(spec);
    let one_by_one: Vec<_> = branching_steps().concat().into_iter().map(|sequence| vec![sequence]).collect();
    let found = tried.logits(&small, &branching_steps(), true)?;
    let wanted = reference.logits(&small, &one_by_one, false)?;
    let error = compare("logits", &found, &wanted, tolerance(placement.dtype))?;
    parts::check_reading(&small, &tried, &reference)?;
    parts::check_routing(spec, &tried, &reference)?;
    tracing::debug!("{} passed the check with an error of {error:.1e}", tried.kernels.name(placement));
    Ok(error)
}

/// A quick model that needs the same variants of the kernels, with a layer of each kind and at least two.
pub(crate) fn small(spec: &ModelSpec) -> ModelSpec {
    let mut layers = Vec::new();
    for layer in &spec.layers {
        if !layers.contains(layer) {
            layers.push(layer.clone());
        }
    }
    if let [only] = &layers[..] {
        layers.push(only.clone());
    }
    for layer in &mut layers {
        // Every token goes to every expert, or rounding could send it elsewhere.
        if let Some(experts) = &mut layer.feed_forward.experts {
            experts.count = 3;
            experts.chosen = 3;
        }
        match &mut layer.mixer {
            MixerSpec::Attention(attention) => attention.window = attention.window.map(|window| window.min(200)),
            // Fewer heads, as long as their inputs stay a multiple of 8.
            MixerSpec::Recurrence(recurrence) if recurrence.key_heads > 4 => {
                recurrence.value_heads = 4 * recurrence.value_heads / recurrence.key_heads;
                recurrence.key_heads = 4;
            }
            MixerSpec::Recurrence(_) => {}
        }
    }
    let mut small = ModelSpec {
        layers,
        vocab_size: VOCAB_SIZE,
        hidden_size: spec.hidden_size.min(1040),
        head: HeadKind::Vocabulary,
        logit_scale: 1.0,
        ..spec.clone()
    };
    small.set_inner_width(256);
    small
}

/// A prompt that is long enough for its keys to be split, then many branches, then a single row as in decoding.
pub(crate) fn branching_steps() -> Vec<Vec<Vec<u32>>> {
    let text = |seed: u32, length: u32| (0..length).map(move |at| (at * at * 7 + at * seed + seed) % 256);
    let branch = |at: u32| text(1, 250).chain(text(2 + at / 3, 21)).chain(text(9 + at, 1 + at * 3)).collect::<Vec<_>>();
    vec![vec![branch(0)], (1..8).map(branch).collect(), vec![[branch(0), vec![3]].concat()]]
}
