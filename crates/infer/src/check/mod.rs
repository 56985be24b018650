//! The start-up check: kernels are trusted only once they have agreed with plain attention on this device.

mod parts;

use branchwise_lm::{Error, Result};
use branchwise_schedule::{Limits, Scheduler};
use tch::{Device, Kind, TchError};

use crate::checkpoint::Weights;
use crate::device::{Card, Tuning, device_label, dtype_label, guarded, is_out_of_memory, wait_for};
use crate::families::{HeadKind, MixerSpec, ModelSpec};
use crate::gpu::{Gpu, Variants};
use crate::model::{Ask, AttentionKernel, Kernels, Network, Placement, Progress, Query, Transformer};
use crate::settings::{KernelChoice, StandIn};
use crate::torch_message;

/// Two blocks of the kernel that reads the logits, and an odd rest.
const VOCAB_SIZE: i64 = 2 * 4096 + 77;
const CACHE_TOKENS: usize = 1024;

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

/// One side of a comparison.
pub(crate) struct Trial {
    pub(crate) placement: Placement,
    pub(crate) kernels: Kernels,
}

impl Trial {
    /// Runs `work` on a model with random weights.
    fn with_model<T>(
        &self,
        spec: &ModelSpec,
        work: impl FnOnce(&mut Transformer) -> Result<T, TchError>,
    ) -> Result<T, String> {
        let weights = Weights::random(self.placement.device);
        let network = weights.and_then(|weights| Network::load(spec.clone(), weights, self.placement));
        let tuning = Tuning { call_cost_keys: 128, ..Tuning::GPU };
        let mut model = Transformer::new(network.map_err(|error| error.to_string())?, self.kernels.clone(), tuning);
        let outcome = guarded(|| {
            model.make_pool(CACHE_TOKENS)?;
            work(&mut model)
        });
        outcome.flatten().map_err(|error| torch_message(&error))
    }

    /// The logits after each sequence of each step. Unless they `share`, each step starts from an empty cache.
    pub(crate) fn logits(&self, spec: &ModelSpec, steps: &[Vec<Vec<u32>>], share: bool) -> Result<Vec<f32>, String> {
        self.with_model(spec, |model| {
            let mut scheduler =
                Scheduler::new(Limits { cache_tokens: CACHE_TOKENS, batch_tokens: CACHE_TOKENS, sequences: 64 });
            let mut logits = Vec::new();
            for sequences in steps {
                let ids: Vec<_> = sequences.iter().map(|tokens| scheduler.submit(tokens.clone())).collect();
                let batch = scheduler.plan().batch;
                let progress = model.forward(&batch, model.plan(&batch), usize::MAX)?;
                if !matches!(progress, Progress::Rows(rows) if rows == batch.tokens.len()) {
                    return Err(TchError::Torch("the check's pool is too small for its steps".into()));
                }
                let slots = ids.iter().zip(sequences).flat_map(|(&id, tokens)| scheduler.slots(id, tokens.len() - 1));
                let queries: Vec<_> = slots.flatten().map(|slot| Query { slot, ask: Ask::Logits }).collect();
                logits.extend(model.read(&queries)?.wait()?.into_iter().flat_map(|answer| answer.values));
                for id in ids {
                    scheduler.remove(id);
                }
                if !share {
                    scheduler.clear_cache();
                }
            }
            Ok(logits)
        })
    }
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

fn tolerance(dtype: Kind) -> f64 {
    match dtype {
        Kind::Float => 1e-4,
        Kind::Half => 5e-3,
        _ => 4e-2,
    }
}

/// The largest difference relative to the largest wanted number, if that is within the tolerance.
fn compare(what: &str, found: &[f32], wanted: &[f32], tolerance: f64) -> Result<f64, String> {
    let scale = wanted.iter().fold(0.0, |largest: f32, number| largest.max(number.abs()));
    let differences = found.iter().zip(wanted).map(|(found, wanted)| f64::from(((found - wanted) / scale).abs()));
    let error = differences.max_by(f64::total_cmp).unwrap_or(f64::NAN);
    if error <= tolerance { Ok(error) } else { Err(format!("{what} differ by {error:.1e}, more than {tolerance:.0e}")) }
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
    let branch = |it: u32| text(1, 250).chain(text(2 + it / 3, 21)).chain(text(9 + it, 1 + it * 3)).collect::<Vec<_>>();
    vec![vec![branch(0)], (1..8).map(branch).collect(), vec![[branch(0), vec![3]].concat()]]
}
