//! The short way to write a benchmark whose problems are all an agent's.

use std::sync::Arc;

use async_trait::async_trait;
use branchwise_input::Table;
use branchwise_search::Settings;
use branchwise_task::{
    self as task, Attempt, Benchmark, Counts, Fix, Grade, Graded, Needs, NodeRecord, Searched, Task, Way,
};

use crate::{AgentArm, Environment, Mission, Reference, Result, State, bad_input, calls_at};

/// A set of goals, each with its environment and a hidden grade.
#[async_trait]
pub trait Goals: Send + Sync + 'static {
    /// The goals' names, which are distinct.
    fn names(&self) -> Vec<String>;

    /// A goal in words.
    fn goal(&self, index: usize) -> String;

    /// The help that an agent gets, such as "the admissible commands".
    fn given(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether its paths give answers that can be voted on. They do unless it has a verifier.
    fn has_answers(&self) -> bool {
        true
    }

    /// The fixes that make its results differ from those of an earlier release.
    fn fixes(&self) -> Vec<Fix> {
        Vec::new()
    }

    /// A new environment for one run.
    async fn environment(&self, index: usize) -> Result<Arc<dyn Environment>>;

    /// Whether a state solves it. This is asked after the run, and the agent never learns of it.
    async fn grade(&self, index: usize, environment: &dyn Environment, state: &State) -> Result<bool>;

    /// A state's whole grade, which a task with scores gives itself.
    async fn assess(&self, index: usize, environment: &dyn Environment, state: &State) -> Result<Grade> {
        let is_right = self.grade(index, environment, state).await?;
        Ok(Grade { counts: self.measure(index, state), ..is_right.into() })
    }

    /// Whether grading is cheap enough for every finished path of a search, beside the one that is handed in.
    fn grades_every_path(&self) -> bool {
        true
    }

    /// What it counts of a graded state.
    fn measure(&self, _index: usize, _state: &State) -> Counts {
        Counts::new()
    }

    /// May add notes to the record of a run that ended in this state, or change its answer.
    fn conclude(
        &self,
        _index: usize,
        _environment: &dyn Environment,
        _state: &State,
        _graded: &mut Graded,
    ) -> Result<()> {
        Ok(())
    }

    /// A known solution, with which the grading itself can be checked.
    async fn reference(&self, _index: usize) -> Result<Reference> {
        Err(bad_input("this task has no reference solutions"))
    }
}

/// The task of these goals.
pub fn task(goals: Arc<dyn Goals>) -> Task {
    Task::new(Missions(goals))
}

struct Missions(Arc<dyn Goals>);

#[async_trait]
impl Benchmark for Missions {
    type Arm = AgentArm;
    type Problem<'a> = Mission;

    fn names(&self) -> Vec<String> {
        self.0.names()
    }

    fn identity(&self, index: usize) -> Option<String> {
        Some(self.0.goal(index))
    }

    fn arm(&self, keys: &Table, search: &Settings) -> task::Result<(AgentArm, Needs)> {
        let (arm, mut needs) = AgentArm::read(keys, search, self.0.given())?;
        needs.lacks_answers = !self.0.has_answers();
        needs.fixes.extend(self.0.fixes());
        Ok((arm, needs))
    }

    async fn problem<'a>(&'a self, index: usize, arm: &'a AgentArm, _: &'a Attempt) -> task::Result<Self::Problem<'a>> {
        Ok(arm.mission(self.0.goal(index), self.0.environment(index).await?, self.0.reference(index)).await?)
    }

    async fn assess<'a>(
        &self,
        index: usize,
        mission: &Self::Problem<'a>,
        path: Way<'_, Self::Problem<'a>>,
    ) -> task::Result<Grade> {
        Ok(self.0.assess(index, mission.environment(), path.state()).await?)
    }

    fn grades_every_path(&self) -> bool {
        self.0.grades_every_path()
    }

    fn steps_of(&self, node: &NodeRecord) -> Vec<String> {
        calls_at(node)
    }

    async fn same_answer(&self, first: &str, second: &str) -> task::Result<bool> {
        Ok(AgentArm::same_answer(first, second))
    }

    fn conclude<'a>(
        &self,
        index: usize,
        mission: &Self::Problem<'a>,
        outcome: &Searched<Self::Problem<'a>>,
        record: impl FnOnce() -> Graded,
    ) -> task::Result<Graded> {
        let mut graded = record();
        self.0.conclude(index, mission.environment(), outcome.state(), &mut graded)?;
        Ok(graded)
    }
}
