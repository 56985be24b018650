//! `branchwise bench`.

mod workloads;

use std::path::PathBuf;
use std::time::Instant;

use branchwise_infer::{Engine, EngineSettings, matmul_ceiling};
use branchwise_lm::{ModelInfo, Stats};
use branchwise_tasks::Result;
use bytesize::ByteSize;
use clap::ValueEnum;
use serde::Serialize;
use serde_json::json;

use self::workloads::Workload;
use crate::output::{self, percent};
use crate::{Verdict, doctor};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The workloads to run [default: all]
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<Workload>,
    /// A Hub id, a folder or a preset
    #[arg(long, value_name = "NAME", default_value = "smollm2-135m")]
    model: String,
    /// Use seeded random weights in the model's shape. A preset then needs no download
    #[arg(long)]
    random_weights: bool,
    /// auto, cpu or cuda:N
    #[arg(long, default_value = "auto")]
    device: String,
    /// f32, bf16 or f16 [default: f32 on a CPU, bf16 on a GPU]
    #[arg(long)]
    dtype: Option<String>,
    /// The KV budget, such as 2GiB or 40%
    #[arg(long, value_name = "SIZE")]
    kv_cache: Option<String>,
    /// The longest sequence to accept, if shorter than the model's own limit
    #[arg(long, value_name = "N")]
    context_tokens: Option<usize>,
    /// The CPU threads that compute
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Turn drafting off in the workloads that use it. The decode workloads never do
    #[arg(long)]
    no_drafting: bool,
    /// Run each workload this often, from a cold cache, and report the run of median time
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    /// Write the results here as JSON
    #[arg(long, value_name = "FILE", default_value = "bench.json")]
    out: PathBuf,
}

#[derive(Serialize)]
struct Measurement {
    workload: String,
    seconds: f64,
    /// The tokens generated for workloads that decode, and the tokens computed for the others.
    tokens_per_second: f64,
    /// Of the workload's calls or searches: the 50th, 90th and 99th percentile.
    latency_seconds: [f64; 3],
    /// The share of the requested tokens that did not have to be computed.
    cache_hits: f64,
    /// The mean share of `batch_tokens` that a step used.
    batch_fill: f64,
    share_of_ceiling: f64,
    tokens_requested: u64,
    tokens_computed: u64,
    tokens_generated: u64,
    tokens_drafted: u64,
    tokens_accepted: u64,
    steps: u64,
    /// The most that the process has held so far.
    peak_memory_bytes: u64,
    /// On a GPU, what is now in use on the card beyond what was at the start.
    device_memory_bytes: Option<u64>,
}

pub(crate) async fn bench(arguments: Arguments) -> Result<Verdict> {
    let mut settings = EngineSettings::new(arguments.model);
    (settings.device, settings.dtype, settings.kv_cache) = (arguments.device, arguments.dtype, arguments.kv_cache);
    (settings.threads, settings.random_weights) = (arguments.threads, arguments.random_weights);
    settings.context_tokens = arguments.context_tokens;
    let workloads = if arguments.workloads.is_empty() { Workload::value_variants() } else { &arguments.workloads };
    let ceiling = matmul_ceiling(&settings)?;
    let engine = Engine::load(&settings)?;
    let info = engine.model().info();

    let mut results = Vec::new();
    for &workload in workloads {
        output::note(format!("running {}", workload.name()));
        engine.set_drafting(workload.drafts() && !arguments.no_drafting);
        let mut runs = Vec::new();
        for _ in 0..arguments.repeats {
            runs.push(measure(&engine, workload, ceiling).await?);
        }
        runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        results.push(runs.swap_remove(runs.len() / 2));
    }

    output::print(table(&results, &info, ceiling))?;
    let report = json!({
        "format": 1,
        "environment": doctor::environment(),
        "model": info,
        "random_weights": settings.random_weights,
        "drafting": !arguments.no_drafting,
        "repeats": arguments.repeats,
        "ceiling_flops_per_second": ceiling,
        "workloads": results,
    });
    let path = arguments.out.display();
    branchwise_input::replace_file(&arguments.out, format!("{report:#}\n"))?;
    output::note(format!("The figures are in {path}; `branchwise report {path}` plots them"));
    Ok(Verdict::Yes)
}

async fn measure(engine: &Engine, workload: Workload, ceiling: f64) -> Result<Measurement> {
    let model = engine.model();
    engine.clear_cache();
    let work = workload.prepare(&model).await?;
    let (before, started) = (model.stats(), Instant::now());
    let mut latencies = work.await?;
    let (after, seconds) = (model.stats(), started.elapsed().as_secs_f64());

    latencies.sort_by(f64::total_cmp);
    let percentile = |percent: usize| latencies[(latencies.len() * percent).div_ceil(100) - 1];
    let grown = |field: fn(&Stats) -> u64| field(&after) - field(&before);
    let (requested, computed) = (grown(|it| it.tokens_requested), grown(|it| it.tokens_computed));
    let (generated, steps) = (grown(|it| it.tokens_generated), grown(|it| it.steps));
    Ok(Measurement {
        workload: workload.name(),
        seconds,
        tokens_per_second: if workload.decodes() { generated } else { computed } as f64 / seconds,
        latency_seconds: [50, 90, 99].map(percentile),
        cache_hits: (1.0 - computed as f64 / requested as f64).max(0.0),
        batch_fill: computed as f64 / (steps as f64 * model.info().batch_tokens as f64),
        share_of_ceiling: (after.flops - before.flops) / seconds / ceiling,
        tokens_requested: requested,
        tokens_computed: computed,
        tokens_generated: generated,
        tokens_drafted: grown(|it| it.tokens_drafted),
        tokens_accepted: grown(|it| it.tokens_accepted),
        steps,
        peak_memory_bytes: peak_memory_bytes(),
        device_memory_bytes: engine.device_memory_bytes(),
    })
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

fn table(results: &[Measurement], info: &ModelInfo, ceiling: f64) -> String {
    let header =
        ["workload", "tokens/s", "p50 s", "p90 s", "p99 s", "cache hits", "batch fill", "of ceiling", "peak memory"];
    let row = |result: &Measurement| {
        let mut cells = vec![result.workload.clone(), format!("{:.1}", result.tokens_per_second)];
        cells.extend(result.latency_seconds.map(|seconds| format!("{seconds:.3}")));
        cells.extend([result.cache_hits, result.batch_fill, result.share_of_ceiling].map(percent));
        cells.push(ByteSize(result.device_memory_bytes.unwrap_or(result.peak_memory_bytes)).to_string());
        cells
    };
    let ModelInfo { name, device, dtype, .. } = info;
    let rows = output::table(&header, results.iter().map(row));
    format!(
        "{rows}\n\n{name} on {device} in {dtype}. The ceiling, libtorch's large matrix product, is {:.0} GFLOP/s.",
        ceiling / 1e9
    )
}
