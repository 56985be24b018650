//! Writing a run folder, so that it can be resumed after a crash at any point.
//!
//! A search is done once its row is in `results.jsonl`. Its prompts and its tree are written before that, and the
//! summary, which marks a finished run, last of all.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::path::Path;
use std::time::Instant;

use branchwise_input::{LineWriter, Lock, lock, read_lines, replace_file};
use branchwise_lm::Line;
use serde_json::json;

use crate::files_read::FilesRead;
use crate::folder::{CURVES, ENGINE, FILES, PROMPTS, REPORT, RESULTS, RUN, SUMMARY, TREES};
use crate::info::Key;
use crate::{
    DEFAULT_PAGE_BYTES, Ended, Error, Page, Progress, Result, Row, Run, RunInfo, at, products, resume, sources,
};

const LOCK: &str = ".lock";
/// Beyond this many, the lines of prompts that were written are forgotten. One may then be stored twice.
const REMEMBERED_LINES: usize = 100_000;
/// Without a terminal, progress is logged after this long, and then ever more rarely, down to once a minute.
const FIRST_LOG_SECONDS: f64 = 5.0;

/// The one writer of a run folder.
pub struct Ledger {
    run: Run,
    /// What this process was asked to run. The folder may hold more.
    wanted: RunInfo,
    done: HashSet<Key>,
    known_lines: HashSet<String>,
    results: LineWriter,
    pub(crate) trees: LineWriter,
    pub(crate) prompts: LineWriter,
    pub(crate) engine: LineWriter,
    pub(crate) curves: LineWriter,
    pub(crate) files: FilesRead,
    unwritten: Progress,
    opened: Instant,
    sampled: Instant,
    /// The seconds after opening at which progress is logged next.
    next_log: f64,
    tokens_generated: u64,
    _lock: Lock,
}

impl Ledger {
    /// Opens a folder to start or resume a run. Without one, it takes the latest unfinished folder of this
    /// experiment under `runs/`, or else a new one there.
    pub fn open(out: Option<&Path>, info: &RunInfo) -> Result<Self> {
        if let Some(folder) = out {
            return Self::open_at(folder, info);
        }
        let (mut unfinished, fresh) = resume::default_folders(info);
        unfinished.find_map(|folder| Self::open_at(&folder, info).ok()).map_or_else(|| Self::open_at(&fresh, info), Ok)
    }

    /// Fails if another process is writing the folder, or if a run would overwrite files that are not a run's.
    pub(crate) fn check_free(folder: &Path) -> Result<()> {
        Self::check_ours(folder)?;
        folder.join(LOCK).exists().then(|| lock(&folder.join(LOCK), folder.display())).transpose()?;
        Ok(())
    }

    /// Removes what a run has written in a folder, so that it can be written again.
    pub(crate) fn clear(folder: &Path) -> Result<()> {
        let _lock = lock(&folder.join(LOCK), folder.display())?;
        for path in [SUMMARY, RESULTS, TREES, PROMPTS, ENGINE, CURVES, FILES].map(|name| folder.join(name)) {
            if path.exists() {
                std::fs::remove_file(&path).map_err(at(format!("cannot write {}", path.display())))?;
            }
        }
        Ok(())
    }

    fn check_ours(folder: &Path) -> Result<()> {
        let foreign = [RESULTS, TREES, PROMPTS, ENGINE, CURVES, FILES, SUMMARY, REPORT, "prompts", sources::FOLDER]
            .into_iter()
            .chain(products::FOLDERS)
            .find(|name| folder.join(name).exists());
        if let Some(file) = foreign.filter(|_| !folder.join(RUN).exists()) {
            return Err(Error::Input(format!("{} has a {file} but no {RUN}: choose another folder", folder.display())));
        }
        Ok(())
    }

    fn open_at(folder: &Path, wanted: &RunInfo) -> Result<Self> {
        Self::check_ours(folder)?;
        std::fs::create_dir_all(folder).map_err(at(format!("cannot write {}", folder.display())))?;
        let _lock = lock(&folder.join(LOCK), folder.display())?;
        let mut run = Run { folder: folder.into(), info: wanted.clone(), rows: Vec::new(), summary: None };
        if folder.join(RUN).exists() {
            resume::take_over(&mut run, Run::load(folder)?)?;
        }
        replace_file(&folder.join(RUN), format!("{:#}\n", json!(run.info)))?;
        sources::write(&folder.join("prompts"), &run.info.prompts)?;
        sources::write(&folder.join(sources::FOLDER), &run.info.sources)?;

        let done: HashSet<_> = run.rows.iter().map(Row::key).collect();
        let open = |file: &str| LineWriter::open(folder.join(file));
        let lines = read_lines::<Line>(&folder.join(PROMPTS))?.take(REMEMBERED_LINES / 2);
        let known_lines = lines.map(|line| Ok(line?.id)).collect::<Result<_>>()?;
        Ok(Self {
            run,
            wanted: wanted.clone(),
            done,
            known_lines,
            results: open(RESULTS)?,
            trees: open(TREES)?,
            prompts: open(PROMPTS)?,
            engine: open(ENGINE)?,
            curves: open(CURVES)?,
            files: FilesRead::load(folder)?,
            unwritten: Progress::default(),
            opened: Instant::now(),
            sampled: Instant::now(),
            next_log: FIRST_LOG_SECONDS,
            tokens_generated: 0,
            _lock,
        })
    }

    /// Fails if a further worker would not give the same results as the first.
    pub fn check(&self, other: &RunInfo) -> Result<()> {
        // Workers are told their searches by index, so the order matters too.
        let order = |info: &RunInfo| json!([info.problems, info.seeds, info.refused, info.arms.len()]);
        other.check_against(&self.wanted, "the workers differ")?;
        match order(other) == order(&self.wanted) {
            true => Ok(()),
            false => Err(Error::Input("the workers differ in their problems, seeds or arms".into())),
        }
    }

    /// The searches that have no row yet, grouped by problem.
    pub fn pending(&self) -> Vec<Vec<usize>> {
        let is_pending = |&index: &usize| self.wanted.search(index).is_some_and(|it| !self.done.contains(&it.2));
        let groups = self.wanted.searches().map(|searches| searches.filter(is_pending).collect::<Vec<_>>());
        groups.filter(|group| !group.is_empty()).collect()
    }

    /// Writes a search down, and gives its row. One that is already there is dropped.
    pub fn record(
        &mut self,
        Ended { row, tree, lines, scaling, tokens_computed, files }: Ended,
    ) -> Result<Option<&Row>> {
        if self.done.contains(&row.key()) {
            return Ok(None);
        }
        if self.known_lines.len() > REMEMBERED_LINES {
            self.known_lines.clear();
        }
        self.prompts.append(lines.iter().filter(|line| !self.known_lines.contains(&line.id)))?;
        self.known_lines.extend(lines.into_iter().map(|line| line.id));
        self.files.add(files)?;
        self.trees.append(tree)?;
        self.curves.append(scaling)?;
        self.results.append([&row])?;
        *self.unwritten.computed.entry(row.arm.clone()).or_default() += tokens_computed;
        self.done.insert(row.key());
        self.run.rows.push(row);
        Ok(self.run.rows.last())
    }

    /// Adds what a worker's models have done. Samples get rarer as the run gets longer.
    pub fn sample(&mut self, progress: &Progress) -> Result<()> {
        self.unwritten.add(progress);
        self.tokens_generated += progress.usage.tokens_generated;
        self.log_progress();
        let interval = (self.opened.elapsed().as_secs_f64() / 100.0).clamp(0.45, 30.0);
        if self.sampled.elapsed().as_secs_f64() >= interval { self.flush() } else { Ok(()) }
    }

    fn log_progress(&mut self) {
        let seconds = self.opened.elapsed().as_secs_f64();
        if seconds < self.next_log || std::io::stderr().is_terminal() {
            return;
        }
        self.next_log = seconds + seconds.min(60.0);
        let (rows, pending) = (&self.run.rows, self.pending().iter().map(Vec::len).sum::<usize>());
        let (solved, failed) =
            (rows.iter().filter(|row| row.solved).count(), rows.iter().filter(|row| row.error.is_some()).count());
        let (ended, all, tokens) = (rows.len(), rows.len() + pending, self.tokens_generated);
        tracing::info!(
            "{seconds:.0} s: {ended}/{all} searches, {solved} solved, {failed} failed, {tokens} tokens generated"
        );
    }

    fn flush(&mut self) -> Result<()> {
        self.unwritten.seconds = std::mem::replace(&mut self.sampled, Instant::now()).elapsed().as_secs_f64();
        self.engine.append([std::mem::take(&mut self.unwritten)])?;
        [&self.prompts, &self.trees, &self.curves, &self.results].into_iter().try_for_each(LineWriter::sync)?;
        Ok(())
    }

    /// Writes the report and the summary.
    pub fn finish(mut self) -> Result<Run> {
        let missing: usize = self.pending().iter().map(Vec::len).sum();
        if missing > 0 {
            return Err(Error::Input(format!("{missing} searches have not ended; run the same command to resume")));
        }
        self.flush()?;
        let mut run = self.run;
        run.summary = Some(run.summarise()?);
        let mut page = Page::new(DEFAULT_PAGE_BYTES);
        page.add_run(&run)?;
        products::write(&run)?;
        replace_file(&run.folder.join(REPORT), page.html())?;
        replace_file(&run.folder.join(SUMMARY), format!("{:#}\n", json!(run.summary)))?;
        Ok(run)
    }
}
