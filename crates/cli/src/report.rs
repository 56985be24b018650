//! `branchwise report` and `branchwise show`.

use std::path::PathBuf;

use branchwise_experiment::{DEFAULT_PAGE_BYTES, Page, Run};
use branchwise_input::{at, replace_file};
use branchwise_report::Tree;
use branchwise_tasks::{Error, Result};
use bytesize::ByteSize;

use crate::{Verdict, output};

#[derive(clap::Args)]
pub(crate) struct ReportArguments {
    /// Run folders, finished or not, and files from `branchwise bench`
    #[arg(required = true, value_name = "DIR")]
    sources: Vec<PathBuf>,
    /// The page [default: report.html, in the folder if there is just one]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// About how much of each run's trees to take in
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(DEFAULT_PAGE_BYTES))]
    max_size: ByteSize,
}

pub(crate) fn report(ReportArguments { sources, out, max_size }: ReportArguments) -> Result<Verdict> {
    let mut page = Page::new(max_size.as_u64());
    sources.iter().try_for_each(|source| page.add_path(source))?;
    let out = out.unwrap_or_else(|| match &sources[..] {
        [only] if only.is_dir() => only.join("report.html"),
        _ => "report.html".into(),
    });
    replace_file(&out, page.html())?;
    output::print(out.display()).map(|()| Verdict::Yes)
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    /// One line for each tree, as it is stored
    Json,
    /// Graphviz
    Dot,
}

#[derive(clap::Args)]
pub(crate) struct ShowArguments {
    /// A run folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The problem's name
    problem: String,
    /// Only this arm's search
    #[arg(long, value_name = "NAME")]
    arm: Option<String>,
    /// Only this seed's search
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Also show the actions that were never taken
    #[arg(long)]
    untried: bool,
    /// How to print each tree
    #[arg(long, default_value = "text")]
    format: Format,
}

pub(crate) fn show(ShowArguments { folder, problem, arm, seed, untried, format }: ShowArguments) -> Result<Verdict> {
    let (run, fail) = (Run::load(&folder)?, |cause: String| Error::from(at(folder.display())(cause)));
    let mut rows: Vec<_> = run.rows.iter().filter(|row| row.problem == problem).collect();
    rows.retain(|row| arm.as_ref().is_none_or(|arm| *arm == row.arm) && seed.is_none_or(|seed| seed == row.seed));
    if rows.is_empty() {
        let has_problem = run.rows.iter().any(|row| row.problem == problem);
        let some = run
            .rows
            .iter()
            .filter(|row| !has_problem || row.problem == problem)
            .take(6)
            .map(|row| format!("`{}` (arm {}, seed {})", row.problem, row.arm, row.seed));
        return Err(fail(format!("no search matches; the first are {}", some.collect::<Vec<_>>().join(", "))));
    }
    let mut shown = 0;
    for stored in run.trees()? {
        let stored = stored?;
        let matching =
            rows.iter().find(|it| stored["problem"] == problem && stored["arm"] == it.arm && stored["seed"] == it.seed);
        let Some(row) = matching else { continue };
        let tree: Tree =
            serde_json::from_value(stored.clone()).map_err(|error| fail(format!("a tree is damaged: {error}")))?;
        let verdict = if row.solved { "solved" } else { "not solved" };
        let heading = output::plain(&format!("{}, seed {}: {verdict}, stopped by {}", row.arm, row.seed, row.stop));
        output::print(match format {
            Format::Text => format!("{heading}\n{}\n", tree.text(untried)),
            Format::Json => stored.to_string(),
            Format::Dot => tree.dot(untried),
        })?;
        shown += 1;
    }
    match (shown, &rows[0].error) {
        (0, Some(error)) => Err(fail(format!("the search failed, so it has no tree: {error}"))),
        (0, None) => Err(fail("the run kept no trees: see the experiment's `trees` key".into())),
        _ => Ok(Verdict::Yes),
    }
}
