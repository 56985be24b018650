//! The one parser of the command line, and which code runs each command.

use std::ffi::OsString;
use std::panic::AssertUnwindSafe;

use branchwise_task::{Error, Registry, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use serde_json::{Value, json};

use crate::{Verdict, agent, bench, docs, doctor, hosted, output, plan, report, run, serve, watch};

/// Tree search over language models.
///
/// Exit status: 0 done; 1 it ran and the answer is no; 2 bad input or set-up.
#[derive(Parser)]
#[command(name = "branchwise", bin_name = "branchwise", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run an experiment and write its run folder
    Run(run::Arguments),
    /// Join the folders of a run's shards
    Merge(run::MergeArguments),
    /// Grade a finished run and vote again, without a model
    Regrade(run::RegradeArguments),
    /// Run an experiment or the benchmarks on a Ray cluster
    #[command(subcommand)]
    Ray(hosted::Ray),
    /// Write a run's trees as training rows for TRL
    Export(hosted::Export),
    /// Train a policy and a value on their own searches, in rounds
    Learn(hosted::Learn),
    /// Write one page that shows and compares runs and benchmarks
    Report(report::ReportArguments),
    /// Show a run's report live, in a browser on this machine
    Watch(watch::Arguments),
    /// Print a problem's trees
    Show(report::ShowArguments),
    /// Find a plan for a PDDL problem
    Plan(Box<plan::PlanArguments>),
    /// Check a plan against a PDDL problem
    Validate(plan::ValidateArguments),
    /// Index and search documentation, and write calls that keep to it
    #[command(subcommand)]
    Docs(docs::Command),
    /// Pursue a goal with tools, or on a copy of a folder until a command passes
    Agent(Box<agent::Arguments>),
    /// Take back the changes that an agent applied
    Undo(agent::UndoArguments),
    /// Serve a model and its searches behind OpenAI's API
    Serve(Box<serve::Arguments>),
    /// Measure the engine on named workloads
    Bench(Box<bench::Arguments>),
    /// Show versions and devices, and check the fused attention on each device
    Doctor(doctor::Arguments),
}

const BAD_INPUT: u8 = 2;

/// Runs the command line, whose first argument is the program's name, and returns the exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>, registry: Registry) -> u8 {
    let command = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments.command,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { BAD_INPUT } else { 0 };
        }
    };
    start_logging();
    std::panic::set_hook(Box::new(|panic| output::note(format!("internal error, please report it: {panic}"))));
    match std::panic::catch_unwind(AssertUnwindSafe(|| dispatch(command, registry))) {
        Ok(Ok(verdict)) => verdict as u8,
        Ok(Err(error)) => {
            output::note(format!("error: {error}"));
            BAD_INPUT
        }
        Err(_) => BAD_INPUT,
    }
}

/// If this is a good command line for a command that the Python package carries out: its `command` and its options.
pub fn hosted_command(arguments: impl IntoIterator<Item = OsString>) -> Option<Value> {
    let parser = Arguments::command();
    let matches = parser.clone().try_get_matches_from(arguments).ok()?;
    let (command, options) = match Arguments::from_arg_matches(&matches).ok()?.command {
        Command::Export(options) => ("export", json!(options)),
        Command::Learn(options) => ("learn", json!(options)),
        Command::Ray(hosted::Ray::Run(options)) => ("ray run", json!(options)),
        Command::Ray(hosted::Ray::Start { arguments }) => ("ray start", json!({"arguments": arguments})),
        Command::Ray(hosted::Ray::Bench(options)) => {
            let given = matches.subcommand_matches("ray")?.subcommand_matches("bench")?;
            let arguments = hosted::for_each_worker(parser.find_subcommand("bench")?, given);
            ("ray bench", json!({"cluster": options.cluster, "out": options.bench.out, "arguments": arguments}))
        }
        _ => return None,
    };
    Some(json!({"command": command, "options": options}))
}

/// All the built-in kinds of task, with encoders on the default device.
pub fn registry() -> Registry {
    branchwise_tasks::registry_with(|device| std::sync::Arc::new(branchwise_infer::LocalEncoders::new(device)))
}

/// Sends the engine's notices to stderr. `BRANCHWISE_LOG` sets the level.
pub fn start_logging() {
    let filter = std::env::var("BRANCHWISE_LOG").unwrap_or_else(|_| "branchwise=info".into());
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    let _ = logger.without_time().with_target(false).with_ansi(false).try_init();
}

fn dispatch(command: Command, registry: Registry) -> Result<Verdict> {
    let runtime =
        tokio::runtime::Runtime::new().map_err(|error| Error::Input(format!("cannot start threads: {error}")))?;
    match command {
        Command::Run(arguments) => runtime.block_on(run::run(arguments, registry)),
        Command::Merge(arguments) => run::merge(&arguments),
        Command::Regrade(arguments) => runtime.block_on(run::regrade(arguments, registry)),
        Command::Watch(arguments) => runtime.block_on(watch::watch(arguments)),
        Command::Ray(_) | Command::Export(_) | Command::Learn(_) => {
            Err(Error::Input("this needs the `branchwise` command of the Python package".into()))
        }
        Command::Report(arguments) => report::report(arguments),
        Command::Show(arguments) => report::show(arguments),
        Command::Plan(arguments) => runtime.block_on(plan::plan(*arguments)),
        Command::Validate(arguments) => plan::validate(&arguments),
        Command::Docs(command) => runtime.block_on(docs::docs(command)),
        Command::Agent(arguments) => runtime.block_on(agent::agent(*arguments)),
        Command::Undo(arguments) => agent::undo(&arguments),
        Command::Serve(arguments) => runtime.block_on(serve::serve(*arguments)),
        Command::Bench(arguments) => runtime.block_on(bench::bench(*arguments)),
        Command::Doctor(arguments) => doctor::doctor(&arguments),
    }
}
