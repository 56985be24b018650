//! A domain and its problems, as an experiment names them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use branchwise_pddl::{Domain, Problem};
use serde::Deserialize;

use super::blocksworld;
use super::examples::Material;
use super::phrasing::Phrasing;
use super::planning::View;
use super::prompts::{self, PromptFiles, Prompts};
use branchwise_input::find_files;
use branchwise_task::{Error, Result, Table, locate, read_text, task_keys};

/// The keys of `[task]`.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Options {
    pub(super) domain: Option<String>,
    pub(super) problems: Option<String>,
    pub(super) generate: Option<blocksworld::Generate>,
    pub(super) phrasing: Option<String>,
    pub(super) examples: Option<String>,
    pub(super) shots: usize,
    pub(super) view: View,
    pub(super) prompts: PromptFiles,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            domain: None,
            problems: None,
            generate: None,
            phrasing: None,
            examples: None,
            shots: 4,
            view: View::State,
            prompts: PromptFiles::default(),
        }
    }
}

pub(crate) struct PddlTask {
    pub(super) domain: Arc<Domain>,
    pub(super) problems: Vec<(String, Problem)>,
    pub(super) phrasing: Arc<Phrasing>,
    pub(super) view: View,
    /// The user's own problems to make examples from.
    pub(super) examples: Vec<(String, Problem)>,
    pub(super) shots: usize,
    pub(super) templates: prompts::Templates,
    /// Made when the first arm needs them.
    pub(super) prompts: OnceLock<Result<Arc<Prompts>, String>>,
    pub(super) optimal_length: OnceLock<Option<usize>>,
}

impl PddlTask {
    pub(crate) fn load(options: &Table, base: &Path) -> Result<Self> {
        let options: Options = task_keys(options)?;
        let domain_path = options.domain.as_ref().map(|path| locate(base, path));
        let domain = domain_path.as_deref().map_or_else(blocksworld::domain, read_domain)?;
        let read_all = |pattern: &String| {
            let mut files = find_files(base, pattern, "pddl")?;
            let is_domain = |file: &PathBuf| {
                domain_path.as_ref().is_some_and(|domain| domain.canonicalize().ok() == file.canonicalize().ok())
            };
            files.retain(|file| !is_domain(file));
            read_problems(&domain, &files)
        };
        let problems = match (&options.problems, &options.generate) {
            (Some(pattern), None) => read_all(pattern)?,
            (None, Some(generate)) => {
                let excluded = generate.exclude.iter().flatten().map(read_all).collect::<Result<Vec<_>>>()?;
                generate.problems(&domain, &excluded.concat())?
            }
            _ => return Err(Error::Input("give either `problems` (a folder, a glob or a file) or `generate`".into())),
        };
        let examples = options.examples.as_ref().map(read_all).transpose()?.unwrap_or_default();
        Self::new(domain.clone(), problems, examples, &options, base)
    }

    pub(super) fn new(
        domain: Arc<Domain>,
        problems: Vec<(String, Problem)>,
        examples: Vec<(String, Problem)>,
        options: &Options,
        base: &Path,
    ) -> Result<Self> {
        let phrasing = match &options.phrasing {
            Some(path) => Phrasing::read(&locate(base, path), &domain)?,
            None => Phrasing::standard(&domain)?,
        };
        let templates = options.prompts.read(base)?;
        Ok(Self {
            domain,
            problems,
            phrasing: Arc::new(phrasing),
            view: options.view,
            examples,
            shots: options.shots,
            templates,
            prompts: OnceLock::new(),
            optimal_length: OnceLock::new(),
        })
    }

    /// The same task, prompts included, with one other problem.
    pub(super) fn with_only(&self, name: String, problem: Problem) -> Result<Self> {
        Ok(Self {
            domain: self.domain.clone(),
            problems: vec![(name, problem)],
            phrasing: self.phrasing.clone(),
            view: self.view,
            examples: Vec::new(),
            shots: self.shots,
            templates: self.templates.clone(),
            prompts: OnceLock::from(Ok(self.shared_prompts()?)),
            optimal_length: OnceLock::new(),
        })
    }

    /// The length of a shortest plan, if it is the same for all problems and they are small enough to tell.
    pub(super) fn optimal_length(&self) -> Option<usize> {
        *self.optimal_length.get_or_init(|| {
            let length = |problem: &Problem| shortest_length(problem, 70_000);
            let first = length(&self.problems.first()?.1)?;
            self.problems.iter().all(|problem| length(&problem.1) == Some(first)).then_some(first)
        })
    }

    pub(super) fn shared_prompts(&self) -> Result<Arc<Prompts>> {
        let Self { domain, problems, phrasing, examples, shots, .. } = self;
        let material = Material { domain, problems, phrasing, examples, shots: *shots };
        let build = || Prompts::new(&material, &self.templates).map(Arc::new).map_err(|error| error.to_string());
        self.prompts.get_or_init(build).clone().map_err(Error::Input)
    }
}

/// The length of a shortest plan, if the problem is small enough to tell.
pub(super) fn shortest_length(problem: &Problem, max_states: usize) -> Option<usize> {
    Some((problem.initial().facts().len() <= 30).then(|| problem.shortest_plan(max_states))??.len())
}

pub(super) fn read_domain(path: &Path) -> Result<Arc<Domain>> {
    Domain::parse(&path.display().to_string(), &read_text(path)?).map_err(Error::input)
}

pub(super) fn read_problem(domain: &Arc<Domain>, path: &Path) -> Result<Problem> {
    Problem::parse(domain, &path.display().to_string(), &read_text(path)?).map_err(Error::input)
}

/// A problem is named by its file's stem, and by its folder too if stems repeat.
pub(super) fn read_problems(domain: &Arc<Domain>, files: &[PathBuf]) -> Result<Vec<(String, Problem)>> {
    let names = |parts: usize| -> Vec<String> {
        let name = |file: PathBuf| {
            let all: Vec<_> = file.iter().map(|part| part.to_string_lossy()).collect();
            all[all.len().saturating_sub(parts)..].join("/")
        };
        files.iter().map(|file| name(file.with_extension(""))).collect()
    };
    let distinct = (1..8).map(names).find(|names| names.iter().collect::<BTreeSet<_>>().len() == files.len());
    let names = distinct.unwrap_or_else(|| files.iter().map(|file| file.display().to_string()).collect());
    names.into_iter().zip(files).map(|(name, file)| Ok((name, read_problem(domain, file)?))).collect()
}
