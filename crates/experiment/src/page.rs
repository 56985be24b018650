//! What goes into a report page.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use branchwise_input::{read_lines, read_text};
use branchwise_lm::{Line, Meter, Stats};
use branchwise_report::pack;
use branchwise_task::{Graded, TreeRecord};
use serde_json::{Value, json};

use crate::folder::PROMPTS;
use crate::info::Key;
use crate::{ArmSummary, Error, Progress, Result, Row, Run, RunInfo, Summary, TreeDetail, statistics, trees};

/// About how much room each run's trees get in a page, unless the user gives more.
pub const DEFAULT_PAGE_BYTES: u64 = 20_000_000;

/// A report of runs and benchmarks, as one self-contained page.
pub struct Page {
    max_bytes: u64,
    runs: Vec<Value>,
    benches: Vec<Value>,
}

impl Page {
    /// An empty page, which takes about `max_bytes` of each run's trees.
    pub fn new(max_bytes: u64) -> Self {
        Self { max_bytes, runs: Vec::new(), benches: Vec::new() }
    }

    /// Adds a run folder, or a file that `branchwise bench` wrote.
    pub fn add_path(&mut self, path: &Path) -> Result<()> {
        if !path.is_file() {
            return self.add_run(&Run::load(path)?);
        }
        match serde_json::from_str::<Value>(&read_text(path)?) {
            Ok(bench) if bench["format"] == 1 && (bench["devices"].is_array() || bench["workloads"].is_array()) => {
                let devices = bench.get("devices").cloned().unwrap_or_else(|| json!([bench]));
                self.benches.push(json!({"name": distinct_name(path, &self.benches), "devices": devices}));
                Ok(())
            }
            _ => Err(Error::Input(format!("{} is neither a run folder nor a bench file of format 1", path.display()))),
        }
    }

    pub(crate) fn add_run(&mut self, run: &Run) -> Result<()> {
        let progress = run.progress()?;
        let summary = run.summary.clone().map_or_else(|| run.summarise(), Ok)?;
        let lines = read_lines(&run.folder.join(PROMPTS))?.map(|line| Ok(line?));
        let mut entry = self.entry(&run.rows, run.trees()?, lines)?;
        entry["name"] = distinct_name(&run.folder, &self.runs).into();
        // A report is passed around more freely than code is.
        entry["info"] = json!(RunInfo { sources: Default::default(), ..run.info.clone() });
        entry["summary"] = json!(summary);
        (entry["finished"], entry["timeline"]) = (run.summary.is_some().into(), timeline(&progress));
        entry["experiment_toml"] = toml::to_string(&run.info.experiment).unwrap_or_default().into();
        self.runs.push(entry);
        Ok(())
    }

    /// Adds searches that have no run folder.
    pub fn add_searches(&mut self, name: &str, rows: &[Row], trees: Vec<TreeRecord>, lines: Vec<Line>) -> Result<()> {
        let mut entry = self.entry(rows, trees.into_iter().map(Ok), lines.into_iter().map(Ok))?;
        let mut summary = Summary::default();
        for row in rows {
            if summary.arms.iter().all(|arm| arm.name != row.arm) {
                summary.arms.push(ArmSummary { name: row.arm.clone(), ..ArmSummary::default() });
            }
        }
        summary.differences = statistics::estimate(&mut summary.arms, rows);
        (entry["name"], entry["info"], entry["summary"]) = (name.into(), json!({"arms": []}), json!(summary));
        (entry["finished"], entry["timeline"]) = (true.into(), json!([]));
        self.runs.push(entry);
        Ok(())
    }

    /// Adds graded searches as one arm that ended for one reason. Each has a name, and the meter with its transcript.
    pub fn add_graded(&mut self, arm: &str, stop: &str, searches: Vec<(String, Graded, Meter)>) -> Result<()> {
        let (mut rows, mut all_trees, mut all_lines) = (Vec::new(), Vec::new(), Vec::new());
        for (problem, report, meter) in searches {
            let mut row = Row { arm: arm.into(), problem, ..Row::default() };
            row.fill(Ok(&report), meter.usage());
            row.stop = stop.into();
            let (tree, lines) = trees::record(&row, report.tree, meter.take_transcript(), TreeDetail::Full);
            rows.push(row);
            all_trees.push(tree);
            all_lines.extend(lines);
        }
        self.add_searches(arm, &rows, all_trees, all_lines)
    }

    /// The rows, as many trees as fit, and the lines of those trees' prompts.
    fn entry(
        &self,
        rows: &[Row],
        all_trees: impl Iterator<Item = Result<TreeRecord>>,
        mut all_lines: impl Iterator<Item = Result<Line>>,
    ) -> Result<Value> {
        let mut positions: HashMap<_, _> = rows.iter().map(Row::key).zip(0usize..).collect();
        let (mut packed, mut bytes, mut left_out) = (serde_json::Map::new(), 0, 0);
        let mut prompts = Prompts::default();
        for tree in all_trees {
            let tree = tree?;
            let key = Key { arm: tree.arm.clone(), problem: tree.problem.clone(), seed: tree.seed };
            let Some(position) = positions.remove(&key) else { continue };
            if bytes >= self.max_bytes {
                left_out =
                    1 + rows.iter().filter(|row| row.error.is_none() && positions.contains_key(&row.key())).count();
                break;
            }
            let before = prompts.bytes;
            let tree = pack(&for_page(tree, |id| prompts.index(id, &mut all_lines))?);
            // Text packs to about a third.
            bytes += (tree.len() + (prompts.bytes - before) / 3) as u64;
            packed.insert(position.to_string(), tree.into());
        }
        Ok(json!({"rows": rows, "trees": packed, "trees_left_out": left_out, "prompts": pack(&json!(prompts.list))}))
    }

    /// The page.
    pub fn html(&self) -> String {
        branchwise_report::page(&self.data())
    }

    /// The page's data for a server whose `/version` changes when there is newer.
    pub fn live_data(&self, version: &str) -> Value {
        let mut data = self.data();
        data["live"] = true.into();
        data["version"] = version.into();
        data
    }

    fn data(&self) -> Value {
        let names: Vec<_> = self.runs.iter().chain(&self.benches).filter_map(|it| it["name"].as_str()).collect();
        json!({"title": names.join(", "), "runs": self.runs, "benches": self.benches})
    }
}

/// A tree without its token ids, in the model's own words, and with the positions of its prompts' last lines.
fn for_page(mut tree: TreeRecord, mut position: impl FnMut(&str) -> Result<Option<usize>>) -> Result<Value> {
    for node in &mut tree.nodes {
        node.action = node.label.take().or(node.action.take());
        for reply in node.calls.iter_mut().flat_map(|call| &mut call.replies) {
            reply.token_ids.clear();
            reply.after = None;
        }
    }
    let mut shown = json!(tree);
    for (id, node) in tree.nodes.iter().enumerate() {
        for (number, call) in node.calls.iter().enumerate() {
            shown["nodes"][id]["calls"][number]["prompt"] = json!(position(&call.prompt)?);
        }
    }
    Ok(shown)
}

/// The lines of prompts as the page has them: each with the position of the one before it.
#[derive(Default)]
struct Prompts {
    list: Vec<(Option<usize>, String)>,
    positions: HashMap<String, usize>,
    bytes: usize,
}

impl Prompts {
    /// Reads on until it has this line. Lines are stored in the order of their trees, so few are read in vain.
    fn index(&mut self, id: &str, lines: &mut impl Iterator<Item = Result<Line>>) -> Result<Option<usize>> {
        while !self.positions.contains_key(id) {
            let Some(Line { id, after, text, token_ids, .. }) = lines.next().transpose()? else { return Ok(None) };
            if token_ids.is_empty() && !self.positions.contains_key(&id) {
                self.bytes += text.len();
                self.list.push((after.and_then(|after| self.positions.get(&after).copied()), text));
                self.positions.insert(id, self.list.len() - 1);
            }
        }
        Ok(Some(self.positions[id]))
    }
}

/// The last part of a path, or more of it if that is taken.
fn distinct_name(path: &Path, others: &[Value]) -> String {
    let taken: HashSet<_> = others.iter().filter_map(|other| other["name"].as_str()).collect();
    let last = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
    let numbered = (2..).map(|number| format!("{} ({number})", path.display()));
    let mut names = [last, path.display().to_string()].into_iter().chain(numbered);
    names.find(|name| !taken.contains(name.as_str())).unwrap_or_default()
}

/// Samples are joined into stretches of about equal length, since a short one holds a few steps or none.
fn timeline(progress: &[Progress]) -> Value {
    const STRETCHES: f64 = 50.0;
    let length = progress.iter().map(|sample| sample.seconds).sum::<f64>() / STRETCHES;
    let mut stretches: Vec<Progress> = Vec::new();
    for sample in progress {
        match stretches.last_mut() {
            Some(last) if last.seconds < length || sample.models.is_empty() => last.add(sample),
            _ => stretches.push(sample.clone()),
        }
    }
    let mut seconds = 0.0;
    let point = |stretch: &Progress| {
        seconds += stretch.seconds;
        let sum = |field: fn(&Stats) -> u64| stretch.models.values().map(field).sum::<u64>() as f64;
        let (computed, requested) = (sum(|it| it.tokens_computed), sum(|it| it.tokens_requested));
        // A ratio with nothing to divide by becomes null.
        let (batch_fill, cache_hits) =
            (computed / stretch.batch_room as f64, 1.0 - computed.min(requested) / requested);
        let rate = computed / stretch.seconds;
        json!({"seconds": seconds, "tokens_per_second": rate, "batch_fill": batch_fill, "cache_hits": cache_hits})
    };
    // A server does not say what it computes.
    let has_engine = stretches.iter().any(|stretch| stretch.batch_room > 0);
    stretches.iter().filter(|_| has_engine).map(point).collect()
}
