//! The exercises as a benchmark. An arm writes drafts as its actions or, with a `strategy`, submits them as an agent.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_agent::{self as agent, AgentArm, Mission, PRESETS, Reflections, calls_at};
use branchwise_input::to_table;
use branchwise_search::{Backup, Outcome, Problem, Settings};
use branchwise_task::{Attempt, Benchmark, Counts, Error, Fix, Graded, Grades, InputError, Needs, NodeRecord, Record};
use branchwise_task::{Result, Searchable, Table, UNIFORM, Way, arm_keys, read_or_sample, read_records, task_keys};
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::coding::{ArmKeys, Author, Coding, Writer};
use super::environment::{self, Workbench};
use super::exercise::{Draft, Exercise};
use crate::python::Python;

const GIVEN: &str = "the docstring's examples as tests";

/// The keys of `[task]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    problems: Option<String>,
    /// The seconds that one run of a solution's tests may take.
    timeout: Option<f64>,
    read: Vec<String>,
    unconfined: bool,
}

pub(crate) struct Exercises {
    exercises: Vec<Arc<Exercise>>,
    python: Arc<Python>,
}

impl Exercises {
    pub(crate) fn load_humaneval(options: &Table, base: &Path) -> Result<Self> {
        let sample = include_str!("../../assets/humaneval/sample.jsonl");
        Self::load(options, base, Some(sample), Exercise::HUMANEVAL, Exercise::of_humaneval)
    }

    pub(crate) fn load_mbpp(options: &Table, base: &Path) -> Result<Self> {
        Self::load(options, base, None, Exercise::MBPP, Exercise::of_mbpp)
    }

    fn load(
        options: &Table,
        base: &Path,
        sample: Option<&str>,
        fields: &[&str],
        read: fn(&Record) -> Result<Exercise>,
    ) -> Result<Self> {
        let Options { problems, timeout, read: readable, unconfined } = task_keys(options)?;
        if problems.is_none() && sample.is_none() {
            return Err(InputError::missing_key("problems").into());
        }
        let (file, text) = read_or_sample(base, problems.as_deref(), sample.unwrap_or_default())?;
        let records = read_records(&file, &text, fields)?;
        Ok(Self {
            exercises: records.iter().map(|record| read(record).map(Arc::new)).collect::<Result<_>>()?,
            python: Arc::new(Python::new(base, timeout, &readable, unconfined)),
        })
    }

    fn drafting(&self, keys: &Table, settings: &Settings) -> Result<(Coder, Needs)> {
        let keys: ArmKeys = arm_keys(keys)?;
        let mut needs = Needs { resolved: to_table(&keys), given: vec![GIVEN.into()], ..Needs::default() };
        match keys.solution {
            Author::Model if keys.policy == UNIFORM => {
                let cause =
                    "drafts cannot be listed, so none can be drawn evenly. The control here is solution = \"empty\"";
                return Err(Error::of_key("policy", cause));
            }
            Author::Model => {
                needs.models.push(keys.policy.clone());
                needs.fixes.extend([Fix::Borders, Fix::Choosing]);
            }
            Author::Reference => {
                if let Some(lacking) = self.exercises.iter().find(|exercise| exercise.reference.is_empty()) {
                    return Err(Error::of_key("solution", format!("{} has no `canonical_solution`", lacking.name)));
                }
                needs.given = vec!["the reference solution".into()];
            }
            Author::Empty => {}
        }
        needs.fixes.extend(Fix::of_search(settings, false, true));
        Ok((Coder::Drafts(keys), needs))
    }
}

/// How an arm goes about an exercise.
pub(crate) enum Coder {
    Drafts(ArmKeys),
    Agent(Box<AgentArm>),
}

/// One exercise as an arm searches it.
pub(crate) enum Work<'a> {
    Drafts(Box<Coding<'a>>),
    Agent(Box<Mission>),
}

/// A node's state, which either way holds a draft.
pub(crate) enum Progress {
    Draft(Draft),
    Agent(agent::State),
}

impl Progress {
    fn draft(&self) -> Result<&Draft> {
        match self {
            Self::Draft(draft) => Ok(draft),
            Self::Agent(state) => Ok(state.place().get()?),
        }
    }

    fn agent(&self) -> Option<&agent::State> {
        if let Self::Agent(state) = self { Some(state) } else { None }
    }
}

impl Searchable for Work<'_> {
    type State = Progress;
    type Action = String;

    async fn search_in(&self, attempt: &Attempt) -> Result<Outcome<Progress, String>> {
        Ok(match self {
            Self::Drafts(coding) => coding.search_in(attempt).await?.map_states(Progress::Draft),
            Self::Agent(mission) => mission.search_in(attempt).await?.map_states(Progress::Agent),
        })
    }

    fn record(&self, outcome: &Outcome<Progress, String>, backup: Backup, grades: &Grades) -> Graded {
        match self {
            Self::Drafts(coding) => {
                let in_words =
                    |state: &Progress| state.draft().map(|draft| coding.show_state(draft)).unwrap_or_default();
                Graded::new(outcome, backup, grades, in_words, String::clone)
            }
            Self::Agent(mission) => mission.record_within(outcome, backup, grades, Progress::agent),
        }
    }

    fn has_independent_paths(&self) -> bool {
        match self {
            Self::Drafts(coding) => coding.has_independent_paths(),
            Self::Agent(mission) => mission.has_independent_paths(),
        }
    }
}

#[async_trait]
impl Benchmark for Exercises {
    type Arm = Coder;
    type Problem<'a> = Work<'a>;

    fn names(&self) -> Vec<String> {
        self.exercises.iter().map(|exercise| exercise.name.clone()).collect()
    }

    fn identity(&self, index: usize) -> Option<String> {
        Some(self.exercises[index].prompt.clone())
    }

    fn arm(&self, keys: &Table, settings: &Settings) -> Result<(Coder, Needs)> {
        if !keys.contains_key(PRESETS.key) {
            return self.drafting(keys, settings);
        }
        let (arm, needs) = AgentArm::read(keys, settings, vec![GIVEN.into()])?;
        Ok((Coder::Agent(Box::new(arm)), needs))
    }

    async fn problem<'a>(&'a self, index: usize, arm: &'a Coder, attempt: &'a Attempt) -> Result<Self::Problem<'a>> {
        let exercise = &self.exercises[index];
        self.python.start().await?;
        Ok(match arm {
            Coder::Drafts(keys) => Work::Drafts(Box::new(Coding {
                exercise,
                writer: match keys.solution {
                    Author::Model => Writer::Model(attempt.model(&keys.policy)?),
                    Author::Reference => Writer::Fixed(&exercise.reference),
                    Author::Empty => Writer::Fixed("    pass\n"),
                },
                keys,
                python: &self.python,
                reflections: Reflections::new(keys.reflections),
                own_tests: OnceCell::new(),
            })),
            Coder::Agent(arm) => {
                let workbench = Arc::new(Workbench { exercise: exercise.clone(), python: self.python.clone() });
                let reference = async { Ok(environment::reference(exercise)) };
                Work::Agent(Box::new(arm.mission(environment::goal(exercise), workbench, reference).await?))
            }
        })
    }

    async fn grade<'a>(&self, index: usize, _: &Self::Problem<'a>, path: Way<'_, Self::Problem<'a>>) -> Result<bool> {
        self.exercises[index].passes_hidden_tests(&self.python, &path.state().draft()?.code).await
    }

    fn measure<'a>(&self, _: usize, path: Way<'_, Self::Problem<'a>>, _: bool) -> Result<Counts> {
        Ok(Counts::from([("visible_tests_passed".into(), path.state().draft()?.passes().into())]))
    }

    fn steps_of(&self, node: &NodeRecord) -> Vec<String> {
        let calls = calls_at(node);
        if calls.is_empty() { Vec::from_iter(node.action.clone()) } else { calls }
    }
}
