//! Running a small model on some kernels, and comparing what comes out.

use crate::checkpoint::Weights;
use crate::device::{Tuning, guarded};
use crate::families::ModelSpec;
use crate::model::{Ask, Kernels, Network, Placement, Progress, Query, Transformer};
use crate::torch_message;
use branchwise_lm::Result;
use branchwise_schedule::{Limits, Scheduler};
use tch::{Kind, TchError};

/// Two blocks of the kernel that reads the logits, and an odd rest.
pub(super) const VOCAB_SIZE: i64 = 2 * 4096 + 77;

pub(super) const CACHE_TOKENS: usize = 1024;

/// One side of a comparison.
pub(crate) struct Trial {
    pub(crate) placement: Placement,
    pub(crate) kernels: Kernels,
}

impl Trial {
    /// Runs `work` on a model with random weights.
    pub(super) fn with_model<T>(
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

pub(super) fn tolerance(dtype: Kind) -> f64 {
    match dtype {
        Kind::Float => 1e-4,
        Kind::Half => 5e-3,
        _ => 4e-2,
    }
}

/// The largest difference relative to the largest wanted number, if that is within the tolerance.
pub(super) fn compare(what: &str, found: &[f32], wanted: &[f32], tolerance: f64) -> Result<f64, String> {
    let scale = wanted.iter().fold(0.0, |largest: f32, number| largest.max(number.abs()));
    let differences = found.iter().zip(wanted).map(|(found, wanted)| f64::from(((found - wanted) / scale).abs()));
    let error = differences.max_by(f64::total_cmp).unwrap_or(f64::NAN);
    if error <= tolerance { Ok(error) } else { Err(format!("{what} differ by {error:.1e}, more than {tolerance:.0e}")) }
}
