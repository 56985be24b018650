//! `branchwise agent` and `branchwise undo`.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_agent::{Agent, AgentSettings, Outcome, Question, QuestionKind, Stop, Supervisor, Worker};
use branchwise_infer::LocalEncoders;
use branchwise_lm::Encoders;
use branchwise_task::{Error, Result};
use branchwise_workspace::{self as workspace, Folder, FolderSettings};
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::models::{INSTRUCT_MODEL, ModelFlags};
use crate::{Verdict, output, write_agent_report};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    settings: AgentSettings,
    #[command(flatten)]
    folder: FolderSettings,
    /// A Hub id, a folder, a preset or a server's URL
    #[arg(long, value_name = "NAME", default_value = INSTRUCT_MODEL)]
    model: String,
    /// A rule of order: after TOOL, or at the `start`, only these may come
    #[arg(long, value_name = "TOOL=NEXT,...")]
    follows: Vec<String>,
    /// A worker for the strategy supervisor, with its tools
    #[arg(long, value_name = "NAME=TOOL,...")]
    worker: Vec<String>,
    /// Ask before each plan is carried out, and read approvals from the input even if that is no terminal
    #[arg(long)]
    review: bool,
    /// Write the changes to the workspace without asking: with --verify only if that passes, and else unchecked
    #[arg(long)]
    apply: bool,
    /// Print the outcome as JSON instead of the diff
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: ModelFlags,
}

/// `None` if the input has ended.
fn confirm(question: &str) -> Option<bool> {
    output::note(format!("{question} [y/N]"));
    let answer = std::io::stdin().lines().next()?.ok()?;
    Some(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

struct Terminal {
    reviews_plans: bool,
}

#[async_trait]
impl Supervisor for Terminal {
    async fn ask(&self, question: &Question) -> Result<Option<bool>, String> {
        if question.kind == QuestionKind::Plan && !self.reviews_plans {
            return Ok(Some(true));
        }
        let asked = if question.kind == QuestionKind::Outcome {
            "This call was cut short. Did it take effect?"
        } else {
            "Go ahead?"
        };
        let lines: Vec<_> = question.preview.lines().map(output::plain).collect();
        Ok(confirm(&format!("{}\n{asked}", lines.join("\n"))))
    }
}

#[derive(clap::Args)]
pub(crate) struct UndoArguments {
    /// The folder of the agent's journal
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub(crate) fn undo(arguments: &UndoArguments) -> Result<Verdict> {
    let paths = workspace::undo(&arguments.folder)?;
    output::note(format!("These are as they were before: {}", output::plain(&paths.join(", "))));
    Ok(Verdict::Yes)
}

fn tidy_up_on_signals() -> std::io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let wait = move || {
        if let Some(signal) = signals.forever().next() {
            workspace::prepare_to_exit();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    };
    std::thread::Builder::new().spawn(wait).map(drop)
}

/// Flags of the form `KEY=NAME,...` as a table.
fn lists<T>(flag: &str, given: &[String], entry: impl Fn(Vec<String>) -> T) -> Result<BTreeMap<String, T>> {
    let read = |text: &String| {
        let (key, names) =
            text.split_once('=').ok_or_else(|| Error::Input(format!("{flag} {text}: expected a `=`")))?;
        Ok((key.trim().to_owned(), entry(names.split(',').map(|name| name.trim().into()).collect())))
    };
    given.iter().map(read).collect()
}

pub(crate) async fn agent(arguments: Arguments) -> Result<Verdict> {
    let mut settings = arguments.settings;
    settings.follows = lists("--follows", &arguments.follows, |names| names)?;
    settings.workers = lists("--worker", &arguments.worker, |names| {
        let mut worker = Worker::default();
        worker.tools = Some(names);
        worker
    })?;
    tidy_up_on_signals().map_err(branchwise_input::at("cannot watch for signals"))?;
    let encoders: Arc<dyn Encoders> = Arc::new(LocalEncoders::new(&arguments.flags.engine.device));
    let agent = match Folder::open_if_any(&arguments.folder, &settings).await? {
        Some(folder) => Agent::within(folder, settings, &[], Some(encoders)).await?,
        None => Agent::new(settings, &[], Some(encoders)).await?,
    };
    let may_ask = !arguments.json && std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    let terminal = Arc::new(Terminal { reviews_plans: arguments.review });
    let agent = if arguments.review || may_ask { agent.supervised(terminal) } else { agent };
    let mut finished = workspace::work(agent, arguments.flags.open(&arguments.model)?).await?;
    write_agent_report(&mut finished)?;

    let is_done = matches!(finished.outcome.stop, Stop::Verified | Stop::Answered);
    if !arguments.json {
        output::print_verbatim(&finished.outcome.diff)?;
        // Beside a diff, the answer stays out of what may be piped to `git apply`.
        match finished
            .outcome
            .answer
            .as_ref()
            .map(|answer| Vec::from_iter(answer.lines().map(output::plain)).join("\n"))
        {
            Some(answer) if finished.outcome.diff.is_empty() => output::print(answer)?,
            Some(answer) => output::note(answer),
            None => {}
        }
    }
    output::note(closing(&finished.outcome));
    let has_changes = is_done && !finished.outcome.diff.is_empty() && !finished.outcome.applied;
    if has_changes && (arguments.apply || may_ask && confirm("Apply these changes?") == Some(true)) {
        workspace::apply_result(&mut finished)?;
    }
    match (finished.outcome.applied, has_changes) {
        (true, _) => output::note(format!(
            "The changes are applied. `branchwise undo {}` takes them back.",
            finished.outcome.folder.display()
        )),
        (_, true) => output::note("The workspace is untouched. The same command with --apply writes the changes."),
        _ => {}
    }
    if arguments.json {
        output::print(format!("{:#}", json!(finished.outcome)))?;
    }
    Ok(if is_done { Verdict::Yes } else { Verdict::No })
}

fn closing(
    Outcome { stop, deleted, steps, tokens_distinct, verifier_output, suggested_tools, question, folder, .. }: &Outcome,
) -> String {
    let cost = format!("after {steps} steps and {} tokens", output::count(*tokens_distinct));
    let mut lines = vec![match stop {
        Stop::Verified => format!("The verifier passes, {cost}."),
        Stop::Answered => format!("It has answered, {cost}. Nothing has checked that."),
        Stop::AlreadyPassing => {
            "The verifier already passes before any change, so it says nothing of the goal, and nothing \
            was tried. Give one that fails until the goal is met."
                .into()
        }
        _ => format!("Stopped ({}) {cost}.", json!(stop).as_str().unwrap_or_default()),
    }];
    if !verifier_output.is_empty() && !matches!(stop, Stop::Verified | Stop::AlreadyPassing) {
        lines[0] += &format!(" Of the best state, the verifier says:\n{verifier_output}");
    }
    let waiting = |question: &Question| {
        format!("It waits for an answer, which --review reads: {}", output::plain(&question.preview))
    };
    lines.extend(question.as_ref().map(waiting));
    lines.extend((!deleted.is_empty()).then(|| format!("The changes delete: {}", output::plain(&deleted.join(", ")))));
    lines.extend(
        (!suggested_tools.is_empty())
            .then(|| format!("Fused tools that would save steps: {}", suggested_tools.join(", "))),
    );
    if !folder.as_os_str().is_empty() {
        lines.push(format!("The journal, changes.diff and report.html are in {}", folder.display()));
    }
    lines.join("\n")
}
