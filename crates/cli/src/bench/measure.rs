//! Timing one run of a workload.

use std::time::Instant;

use branchwise_infer::{Engine, Roofline};
use branchwise_lm::Stats;
use branchwise_task::Result;
use serde::Serialize;

use super::work::Scale;
use super::workloads::Workload;

#[derive(Serialize)]
pub(super) struct Measurement {
    pub(super) workload: String,
    /// Of a workload that may shrink to fit.
    pub(super) size: Option<String>,
    pub(super) seconds: f64,
    /// The tokens generated for workloads that decode, and the tokens computed for the others.
    pub(super) tokens_per_second: f64,
    /// Of the workload's calls or searches: the 50th, 90th and 99th percentile.
    pub(super) latency_seconds: [f64; 3],
    /// The share of the requested tokens that did not have to be computed.
    pub(super) cache_hits: f64,
    /// The mean share of `batch_tokens` that a step used.
    pub(super) batch_fill: f64,
    /// The roofline's least time for the same operations and bytes, as a share of the time taken.
    pub(super) share_of_ceiling: f64,
    pub(super) flops_per_second: f64,
    pub(super) bytes_per_second: f64,
    /// All launches of the GPU's kernels in a step, those that set it up and read it out too, over the layers.
    pub(super) launches_per_layer: f64,
    pub(super) keys_copied: u64,
    pub(super) tokens_requested: u64,
    pub(super) tokens_computed: u64,
    pub(super) tokens_generated: u64,
    pub(super) tokens_drafted: u64,
    pub(super) tokens_accepted: u64,
    pub(super) steps: u64,
    /// The most that the process has held so far.
    pub(super) peak_memory_bytes: u64,
    /// On a GPU, what is now in use on the card beyond what was at the start.
    pub(super) device_memory_bytes: Option<u64>,
}

/// What the engines did in one run of a workload, from cold caches.
pub(super) struct Timing {
    pub(super) size: Option<String>,
    pub(super) seconds: f64,
    pub(super) stats: Stats,
    latencies: Vec<f64>,
    layers: usize,
}

impl Timing {
    pub(super) async fn of(engines: &[Engine], workload: Workload, scale: Scale) -> Result<Self> {
        let models: Vec<_> = engines.iter().map(Engine::model).collect();
        let totals = || {
            let mut sum = Stats::default();
            models.iter().for_each(|model| sum += model.stats());
            sum
        };
        engines.iter().for_each(Engine::clear_cache);
        let (work, size) = workload.prepare(&models, scale).await?;
        let before = totals();
        let started = Instant::now();
        let mut latencies = work.await?;
        let seconds = started.elapsed().as_secs_f64();
        latencies.sort_by(f64::total_cmp);
        Ok(Self { size, seconds, stats: totals() - before, latencies, layers: models[0].info().layers })
    }

    pub(super) fn launches_per_layer(&self) -> f64 {
        self.stats.kernel_launches as f64 / (self.stats.steps as f64 * self.layers as f64)
    }

    pub(super) fn measurement(self, workload: Workload, engine: &Engine, roofline: Roofline) -> Measurement {
        let Self { seconds, stats, .. } = self;
        let percentile = |percent: usize| self.latencies[(self.latencies.len() * percent).div_ceil(100) - 1];
        let computed = stats.tokens_computed as f64;
        Measurement {
            workload: workload.name(),
            seconds,
            tokens_per_second: if workload.decodes() { stats.tokens_generated as f64 } else { computed } / seconds,
            latency_seconds: [50, 90, 99].map(percentile),
            cache_hits: (1.0 - computed / stats.tokens_requested as f64).max(0.0),
            batch_fill: computed / (stats.steps as f64 * engine.model().info().batch_tokens as f64),
            share_of_ceiling: roofline.least_seconds(stats.flops, stats.bytes_read) / seconds,
            flops_per_second: stats.flops / seconds,
            bytes_per_second: stats.bytes_read as f64 / seconds,
            launches_per_layer: self.launches_per_layer(),
            keys_copied: stats.keys_copied,
            tokens_requested: stats.tokens_requested,
            tokens_computed: stats.tokens_computed,
            tokens_generated: stats.tokens_generated,
            tokens_drafted: stats.tokens_drafted,
            tokens_accepted: stats.tokens_accepted,
            steps: stats.steps,
            peak_memory_bytes: peak_memory_bytes(),
            device_memory_bytes: engine.device_memory_bytes(),
            size: self.size,
        }
    }
}

fn peak_memory_bytes() -> u64 {
    // SAFETY: all zeros are a valid `rusage`, which `getrusage` then fills in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    usage.ru_maxrss as u64 * if cfg!(target_os = "macos") { 1 } else { 1024 }
}
