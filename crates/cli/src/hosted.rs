//! The options of the commands that the Python package carries out.

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Subcommand};
use serde::Serialize;

use crate::bench;

#[derive(Args, Serialize)]
pub(crate) struct Export {
    /// A run folder
    run: String,
    /// Which rows to make
    #[arg(long, value_parser = ["sft", "preference", "unpaired", "value"])]
    format: String,
    /// It is replaced only if it is an export
    #[arg(long, value_name = "FILE.jsonl")]
    out: String,
    /// Take only this arm, or the arms of this sweep
    #[arg(long, value_name = "NAME")]
    arm: Option<String>,
}

#[derive(Args, Serialize)]
pub(crate) struct Learn {
    /// A file with [learn], or the name of a bundled experiment
    experiment: String,
    /// It is resumed if it holds a run [default: an unfinished or a new one under runs/]
    #[arg(long, value_name = "DIR")]
    out: Option<String>,
    /// Override a setting
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

#[derive(Subcommand)]
pub(crate) enum Ray {
    /// Run an experiment
    Run(RayRun),
    /// Measure every device at the same time
    Bench(Box<RayBench>),
    /// `ray start`, without usage statistics and cloud metadata probes
    #[command(disable_help_flag = true)]
    Start {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

#[derive(Args, Serialize)]
pub(crate) struct Cluster {
    /// The cluster [default: the one that Ray finds, or a new one here]
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<String>,
    /// [default: one for each GPU, or without GPUs for each node]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
}

#[derive(Args, Serialize)]
pub(crate) struct RayRun {
    /// An experiment file, or the name of a bundled one
    experiment: String,
    /// The run folder, on this machine, as for `branchwise run`
    #[arg(long, value_name = "DIR")]
    out: Option<String>,
    /// Override a setting
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    cluster: Cluster,
}

#[derive(Args)]
pub(crate) struct RayBench {
    #[command(flatten)]
    pub(crate) cluster: Cluster,
    #[command(flatten)]
    pub(crate) bench: bench::Arguments,
}

/// Those of the `given` arguments that are the command `bench`'s own, but for its output.
pub(crate) fn for_each_worker(bench: &clap::Command, given: &ArgMatches) -> Vec<String> {
    let mut words = Vec::new();
    for argument in bench.get_arguments().filter(|argument| argument.get_id() != "out") {
        let id = argument.get_id().as_str();
        if given.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        let values = given.get_raw(id).into_iter().flatten().map(|value| value.to_string_lossy());
        match argument.get_long() {
            None => words.extend(values.map(String::from)),
            Some(flag) if argument.get_action().takes_values() => {
                words.extend(values.map(|value| format!("--{flag}={value}")))
            }
            Some(flag) => words.push(format!("--{flag}")),
        }
    }
    words
}
