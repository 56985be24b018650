//! The `branchwise` command line. It is a library so that the Python package can add its own tasks.

mod agent;
mod agent_report;
mod bench;
mod docs;
mod doctor;
mod loading;
mod models;
mod output;
mod plan;
mod report;
mod run;
mod serve;
mod summary;
mod watch;

use std::ffi::OsString;
use std::panic::AssertUnwindSafe;

use branchwise_task::{Error, Registry, Result};
use clap::{Parser, Subcommand};

pub use bench::check_bench_file;
pub use run::run_options;
pub use {agent_report::write_agent_report, summary::closing};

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
    #[command(disable_help_flag = true)]
    Ray {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Write a run's trees as training data
    #[command(disable_help_flag = true)]
    Export {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Train a policy and a value on their own searches, in rounds
    #[command(disable_help_flag = true)]
    Learn {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Write one page that shows and compares runs and benchmarks
    Report(report::ReportArguments),
    /// Show a run's report live, in a browser on this machine
    Watch(watch::Arguments),
    /// Print a problem's trees
    Show(report::ShowArguments),
    /// Find a plan for a PDDL problem
    Plan(plan::PlanArguments),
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
    Bench(bench::Arguments),
    /// Show versions and devices, and check the fused attention on each device
    Doctor(doctor::Arguments),
}

/// What a command that ran has to say.
#[derive(Clone, Copy)]
enum Verdict {
    Yes = 0,
    No = 1,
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
        Command::Ray { .. } | Command::Export { .. } | Command::Learn { .. } => {
            Err(Error::Input("this needs the `branchwise` command of the Python package".into()))
        }
        Command::Report(arguments) => report::report(arguments),
        Command::Show(arguments) => report::show(arguments),
        Command::Plan(arguments) => runtime.block_on(plan::plan(arguments)),
        Command::Validate(arguments) => plan::validate(&arguments),
        Command::Docs(command) => runtime.block_on(docs::docs(command)),
        Command::Agent(arguments) => runtime.block_on(agent::agent(*arguments)),
        Command::Undo(arguments) => agent::undo(&arguments),
        Command::Serve(arguments) => runtime.block_on(serve::serve(*arguments)),
        Command::Bench(arguments) => runtime.block_on(bench::bench(arguments)),
        Command::Doctor(arguments) => doctor::doctor(&arguments),
    }
}
