//! `branchwise bench`.

mod beam;
mod measure;
mod work;
mod workloads;

use std::path::PathBuf;

use branchwise_infer::{Engine, EngineSettings, Roofline};
use branchwise_lm::ModelInfo;
use branchwise_task::Result;
use bytesize::ByteSize;
use clap::ValueEnum;
use serde::Serialize;
use serde_json::{Value, json};

use self::measure::{Measurement, Timing};
use self::work::Scale;
use self::workloads::Workload;
use crate::models::named;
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
    /// Run each workload this often, from a cold cache, and report the run of median time
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    /// Write the results here as JSON
    #[arg(long, value_name = "FILE", default_value = "bench.json")]
    pub(crate) out: PathBuf,
    #[command(flatten)]
    engine: EngineSettings,
}

/// The contents of bench.json.
#[derive(Serialize)]
struct Report {
    format: u64,
    environment: Value,
    model: ModelInfo,
    random_weights: bool,
    drafting: bool,
    repeats: u16,
    ceiling_flops_per_second: f64,
    ceiling_bytes_per_second: f64,
    workloads: Vec<Measurement>,
    host_step: Option<HostTime>,
}

#[derive(Serialize)]
struct HostTime {
    milliseconds_per_step: f64,
    size: String,
}

/// Copies of one model, loaded when a workload needs another number of them.
struct Engines<'a> {
    settings: &'a EngineSettings,
    loaded: Vec<Engine>,
}

impl Engines<'_> {
    fn for_workload(&mut self, workload: Workload) -> Result<&[Engine]> {
        if self.loaded.len() != copies(workload) {
            self.loaded.drain(..).for_each(|engine| engine.close());
            let all = vec![self.settings.clone(); copies(workload)];
            self.loaded = Engine::load_together(&all).map_err(|(_, error)| error)?;
        }
        Ok(&self.loaded)
    }
}

fn copies(workload: Workload) -> usize {
    if workload == Workload::Beam { 2 } else { 1 }
}

/// Fails if a path holds anything but the figures of an earlier benchmark.
pub fn check_bench_file(path: &std::path::Path) -> Result<()> {
    let is_figures = |start: &[u8]| {
        let start: String = String::from_utf8_lossy(start).split_whitespace().collect();
        [r#"{"format":1,"environment":"#, r#"{"format":1,"devices":"#].iter().any(|opening| start.starts_with(opening))
    };
    Ok(branchwise_input::check_replaceable(path, "a file of benchmark figures", is_figures)?)
}

pub(crate) async fn bench(arguments: Arguments) -> Result<Verdict> {
    let settings = named(&arguments.engine, &arguments.model);
    let workloads = if arguments.workloads.is_empty() { Workload::value_variants() } else { &arguments.workloads };
    check_bench_file(&arguments.out)?;
    let roofline = Roofline::measure(&settings)?;
    let mut engines = Engines { settings: &settings, loaded: Vec::new() };
    let model = match workloads.iter().find(|&&workload| workload != Workload::Host) {
        Some(&first) => engines.for_workload(first)?[0].model().info(),
        None => Engine::load_idle(&settings)?.model().info(),
    };
    let mut report = Report {
        format: 1,
        environment: json!(doctor::environment()),
        model,
        random_weights: settings.random_weights,
        drafting: arguments.engine.drafting,
        repeats: arguments.repeats,
        ceiling_flops_per_second: roofline.flops_per_second,
        ceiling_bytes_per_second: roofline.bytes_per_second,
        workloads: Vec::new(),
        host_step: None,
    };
    let scale = if report.model.device == "cpu" { Scale::Small } else { Scale::Full };

    for &workload in workloads {
        output::note(format!("running {}", workload.name()));
        if workload == Workload::Host {
            let Timing { stats, size, .. } =
                median(&idle(&settings, workload)?, workload, Scale::Full, &report).await?;
            let milliseconds_per_step = 1e3 * stats.busy_seconds / stats.steps as f64;
            report.host_step = Some(HostTime { milliseconds_per_step, size: size.unwrap_or_default() });
        } else {
            let engines = engines.for_workload(workload)?;
            let timing = median(engines, workload, scale, &report).await?;
            let mut result = timing.measurement(workload, &engines[0], roofline);
            if report.model.kernels != "triton" {
                let at_full_size = Timing::of(&idle(&settings, workload)?, workload, Scale::Full).await?;
                result.launches_per_layer = at_full_size.launches_per_layer();
            }
            report.workloads.push(result);
        }
        branchwise_input::replace_file(&arguments.out, format!("{:#}\n", json!(report)))?;
    }

    output::print(table(&report))?;
    let path = arguments.out.display();
    output::note(format!("The figures are in {path}; `branchwise report {path}` plots them"));
    Ok(Verdict::Yes)
}

fn idle(settings: &EngineSettings, workload: Workload) -> Result<Vec<Engine>> {
    (0..copies(workload)).map(|_| Ok(Engine::load_idle(settings)?)).collect()
}

async fn median(engines: &[Engine], workload: Workload, scale: Scale, report: &Report) -> Result<Timing> {
    engines.iter().for_each(|engine| engine.set_drafting(workload.drafts() && report.drafting));
    let mut runs = Vec::new();
    for _ in 0..report.repeats {
        runs.push(Timing::of(engines, workload, scale).await?);
    }
    runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    Ok(runs.swap_remove(runs.len() / 2))
}

fn table(report: &Report) -> String {
    let header = [
        "workload",
        "tokens/s",
        "p50 s",
        "p90 s",
        "p99 s",
        "cache hits",
        "batch fill",
        "of roofline",
        "launches",
        "peak memory",
    ];
    let row = |result: &Measurement| {
        let mut cells = vec![result.workload.clone(), format!("{:.1}", result.tokens_per_second)];
        cells.extend(result.latency_seconds.map(|seconds| format!("{seconds:.3}")));
        cells.extend([result.cache_hits, result.batch_fill, result.share_of_ceiling].map(percent));
        cells.push(format!("{:.1}", result.launches_per_layer));
        cells.push(ByteSize(result.device_memory_bytes.unwrap_or(result.peak_memory_bytes)).to_string());
        cells
    };
    let mut lines = vec![output::table(&header, report.workloads.iter().map(row)), String::new()];
    for Measurement { workload, size, .. } in &report.workloads {
        lines.extend(size.as_ref().map(|size| format!("{workload} is {size}.")));
    }
    if let Some(HostTime { milliseconds_per_step, size }) = &report.host_step {
        lines.push(format!("The host takes {milliseconds_per_step:.2} ms for a GPU's step of {size}."));
    }
    let ModelInfo { name, device, dtype, quantize, kernels, .. } = &report.model;
    let dtype = quantize.as_ref().map_or(dtype.clone(), |weights| format!("{dtype} with {weights} weights"));
    let flops = report.ceiling_flops_per_second / 1e9;
    let bytes = report.ceiling_bytes_per_second / 1e9;
    lines.push(format!(
        "{name} on {device} in {dtype} ({kernels}). The roofline is {flops:.0} GFLOP/s and {bytes:.0} GB/s."
    ));
    lines.push("Launches are those of the GPU's kernels, at full size, for each layer of a step.".into());
    lines.join("\n")
}
