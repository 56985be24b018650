//! The seam for tasks.

use async_trait::async_trait;
use branchwise_search::Settings;

use crate::{Attempt, Counts, Error, Grade, Graded, Needs, NodeRecord, Result, Searchable, Searched, Table, Way};

/// A set of problems. The function that loads it is given to [`Registry::with`](crate::Registry::with).
#[async_trait]
pub trait Benchmark: Send + Sync + 'static {
    /// What it keeps of an arm's keys.
    type Arm: Send + Sync;
    /// One problem as one arm searches it. Nothing of the right answer may be within its reach.
    type Problem<'a>: Searchable + Send;

    /// The problems' names, which are distinct.
    fn names(&self) -> Vec<String>;

    /// What a problem shares with those that are the same but for names, so that none is both trained and tested on.
    fn identity(&self, _index: usize) -> Option<String> {
        None
    }

    /// How large a problem is, in any unit, so that learning can begin with the small ones.
    fn size(&self, _index: usize) -> Option<usize> {
        None
    }

    /// A problem that a path solves, to learn from, if there is one. The path is given as a row's plan is.
    fn hindsight(&self, _index: usize, _plan: &[String]) -> Result<Option<Hindsight<Self>>>
    where
        Self: Sized,
    {
        Err(Error::Input("this task cannot pose a problem that a given path solves".into()))
    }

    /// Reads those of an arm's keys that are not the search's.
    fn arm(&self, keys: &Table, settings: &Settings) -> Result<(Self::Arm, Needs)>;

    /// Poses a problem, by its index.
    async fn problem<'a>(&'a self, index: usize, arm: &'a Self::Arm, attempt: &'a Attempt)
    -> Result<Self::Problem<'a>>;

    /// Whether a path solves it. This is asked after the search, of the answer and of every other finished path.
    /// By default, one does that ends at a goal.
    async fn grade<'a>(
        &self,
        _index: usize,
        _problem: &Self::Problem<'a>,
        path: Way<'_, Self::Problem<'a>>,
    ) -> Result<bool> {
        Ok(path.ends_at_goal())
    }

    /// A path's whole grade. A task with scores gives this in place of `grade` and `measure`.
    async fn assess<'a>(
        &self,
        index: usize,
        problem: &Self::Problem<'a>,
        path: Way<'_, Self::Problem<'a>>,
    ) -> Result<Grade> {
        let is_right = self.grade(index, problem, path.clone()).await?;
        Ok(Grade { counts: self.measure(index, path, is_right)?, ..is_right.into() })
    }

    /// Whether grading is cheap enough for every finished path, beside the one that is handed in.
    fn grades_every_path(&self) -> bool {
        true
    }

    /// What it counts of a graded path. A row has the counts of its answer.
    fn measure<'a>(&self, _index: usize, _path: Way<'_, Self::Problem<'a>>, _is_right: bool) -> Result<Counts> {
        Ok(Counts::new())
    }

    /// What a stored node adds to a row's plan.
    fn steps_of(&self, node: &NodeRecord) -> Vec<String> {
        Vec::from_iter(node.action.clone())
    }

    /// Reads and grades a reply again from its stored steps, for a task whose answers are text. `None` for any other.
    async fn mark(&self, _index: usize, _arm: &Self::Arm, _reply: &StoredReply<'_>) -> Result<Option<Mark>> {
        Ok(None)
    }

    /// Whether two answers that [`mark`](Self::mark) gave are equal, though their texts differ.
    async fn same_answer(&self, _first: &str, _second: &str) -> Result<bool> {
        Ok(false)
    }

    /// May add counts of the whole search, notes and words to the record that `record` makes.
    fn conclude<'a>(
        &self,
        _index: usize,
        _problem: &Self::Problem<'a>,
        _outcome: &Searched<Self::Problem<'a>>,
        record: impl FnOnce() -> Graded,
    ) -> Result<Graded> {
        Ok(record())
    }

    /// The prompts in use, as (file name, text), for the run folder.
    fn prompts(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// What its measure of difficulty is called, and its value for the first `count` problems.
    fn difficulty(&self, _count: usize) -> Option<(&'static str, Vec<f64>)> {
        None
    }
}

/// What a path turned out to be good for.
pub struct Hindsight<T> {
    /// A task of one problem.
    pub task: T,
    /// Whether that has another goal than the one that was searched for.
    pub is_relabelled: bool,
    /// For each step of its solution, which of the listed actions are good. The first of those is taken.
    pub route: Vec<Vec<bool>>,
}

/// A finished path as a run keeps it.
pub struct StoredReply<'a> {
    /// Its actions.
    pub steps: Vec<&'a str>,
    /// Its last node, if it comes from a tree.
    pub end: Option<&'a NodeRecord>,
}

/// What a task makes of a reply.
pub struct Mark {
    /// Its answer, if it has one.
    pub answer: Option<String>,
    /// Its verdict and its scores.
    pub grade: Grade,
}
