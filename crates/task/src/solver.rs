//! A benchmark without its types, and the one solver that runs any of them.

use std::sync::Arc;

use async_trait::async_trait;
use branchwise_search::{Aggregate, NodeId, Settings};

use crate::{Attempt, Benchmark, Graded, Grades, Hindsight, Mark, Needs, NodeRecord, Result, Searchable};
use crate::{StoredReply, Table, TreeRecord, Way, check_without_answers};

/// A loaded benchmark of any type.
#[derive(Clone)]
pub struct Task {
    benchmark: Arc<dyn AnyBenchmark>,
    /// The benchmark's index for each of this task's problems.
    indices: Arc<[usize]>,
    /// Turns an arm's keys into the benchmark's.
    adapt: Arc<dyn Fn(&Table) -> Table + Send + Sync>,
    /// Its problems are a bundled sample, and not those of the benchmark whose name it has.
    pub is_sample: bool,
    /// A digest of all its problems, for a task whose files may not show that those have changed.
    pub contents: Option<String>,
}

/// A task as one arm approaches it.
#[derive(Clone)]
pub struct Arm {
    /// What it needs.
    pub needs: Needs,
    solver: Arc<dyn Solver>,
    indices: Arc<[usize]>,
}

impl Task {
    /// Wraps a benchmark.
    pub fn new(benchmark: impl Benchmark) -> Self {
        let indices = (0..benchmark.names().len()).collect();
        Self {
            benchmark: Arc::new(benchmark),
            indices,
            adapt: Arc::new(Table::clone),
            is_sample: false,
            contents: None,
        }
    }

    /// Only these problems.
    #[must_use]
    pub fn part(&self, indices: &[usize]) -> Self {
        let indices = indices.iter().filter_map(|&index| self.indices.get(index).copied()).collect();
        Self { indices, ..self.clone() }
    }

    /// The same, with each arm's keys changed by a function.
    #[must_use]
    pub fn adapting(self, adapt: impl Fn(&Table) -> Table + Send + Sync + 'static) -> Self {
        Self { adapt: Arc::new(adapt), ..self }
    }

    /// See [`Benchmark::names`].
    pub fn names(&self) -> Vec<String> {
        let names = self.benchmark.any_names();
        self.indices.iter().map(|&index| names[index].clone()).collect()
    }

    /// See [`Benchmark::identity`]. Letter case and spacing do not count.
    pub fn identity(&self, index: usize) -> Option<String> {
        Some(self.benchmark.any_identity(self.indices[index])?.to_lowercase().split_whitespace().collect())
    }

    /// See [`Benchmark::size`].
    pub fn size(&self, index: usize) -> Option<usize> {
        self.benchmark.any_size(self.indices[index])
    }

    /// See [`Benchmark::hindsight`].
    pub fn hindsight(&self, index: usize, plan: &[String]) -> Result<Option<Hindsight<Self>>> {
        self.benchmark.any_hindsight(self.indices[index], plan)
    }

    /// See [`Benchmark::arm`].
    pub fn arm(&self, keys: &Table, settings: &Settings) -> Result<Arm> {
        let (solver, needs) = self.benchmark.clone().any_arm(&(self.adapt)(keys), settings)?;
        if needs.lacks_answers {
            check_without_answers(settings)?;
        }
        Ok(Arm { needs, solver, indices: self.indices.clone() })
    }

    /// See [`Benchmark::prompts`].
    pub fn prompts(&self) -> Vec<(String, String)> {
        self.benchmark.any_prompts()
    }

    /// See [`Benchmark::difficulty`].
    pub fn difficulty(&self, count: usize) -> Option<(&'static str, Vec<f64>)> {
        let indices = &self.indices[..count];
        let (name, values) = self.benchmark.any_difficulty(indices.iter().max().map_or(0, |last| last + 1))?;
        Some((name, indices.iter().map(|&index| values[index]).collect()))
    }
}

impl Arm {
    /// These settings, with the task's defaults filled in. `has_verifier` tells whether their `value` is one.
    pub fn completed(&self, settings: &Settings, has_verifier: bool) -> Settings {
        let mut settings = settings.clone();
        let is_verified = has_verifier && self.needs.takes_verifier;
        settings.aggregate.get_or_insert(if is_verified { Aggregate::Last } else { self.needs.aggregate });
        settings
    }

    /// Searches a problem, by its index, and grades what it finds. A checker that fails costs only the grade.
    pub async fn solve(&self, index: usize, attempt: &Attempt) -> Result<Graded> {
        let mut attempt = attempt.clone();
        attempt.settings = self.completed(&attempt.settings, attempt.verifier().is_some());
        let mut graded = self.solver.solve(self.indices[index], &attempt).await?;
        graded.plan = self.plan(&graded.tree);
        Ok(graded)
    }

    /// A row's plan, from the path of its tree.
    pub fn plan(&self, tree: &TreeRecord) -> Vec<String> {
        tree.path.iter().flat_map(|&id| self.solver.steps_of(&tree.nodes[id])).collect()
    }

    /// See [`Benchmark::grades_every_path`].
    pub fn grades_every_path(&self) -> bool {
        self.solver.grades_every_path()
    }

    /// See [`Benchmark::mark`].
    pub async fn mark(&self, index: usize, reply: &StoredReply<'_>) -> Result<Option<Mark>> {
        self.solver.mark(self.indices[index], reply).await
    }

    /// See [`Benchmark::same_answer`].
    pub async fn same_answer(&self, first: &str, second: &str) -> Result<bool> {
        self.solver.same_answer(first, second).await
    }
}

/// Each method is that of [`Benchmark`] with the same name.
trait AnyBenchmark: Send + Sync {
    fn any_names(&self) -> Vec<String>;
    fn any_identity(&self, index: usize) -> Option<String>;
    fn any_size(&self, index: usize) -> Option<usize>;
    fn any_hindsight(&self, index: usize, plan: &[String]) -> Result<Option<Hindsight<Task>>>;
    fn any_arm(self: Arc<Self>, keys: &Table, settings: &Settings) -> Result<(Arc<dyn Solver>, Needs)>;
    fn any_prompts(&self) -> Vec<(String, String)>;
    fn any_difficulty(&self, count: usize) -> Option<(&'static str, Vec<f64>)>;
}

impl<B: Benchmark> AnyBenchmark for B {
    fn any_names(&self) -> Vec<String> {
        self.names()
    }

    fn any_identity(&self, index: usize) -> Option<String> {
        self.identity(index)
    }

    fn any_size(&self, index: usize) -> Option<usize> {
        self.size(index)
    }

    fn any_hindsight(&self, index: usize, plan: &[String]) -> Result<Option<Hindsight<Task>>> {
        let Some(Hindsight { task, is_relabelled, route }) = self.hindsight(index, plan)? else { return Ok(None) };
        Ok(Some(Hindsight { task: Task::new(task), is_relabelled, route }))
    }

    fn any_arm(self: Arc<Self>, keys: &Table, settings: &Settings) -> Result<(Arc<dyn Solver>, Needs)> {
        let (arm, needs) = self.arm(keys, settings)?;
        Ok((Arc::new(BenchmarkArm { benchmark: self, arm }), needs))
    }

    fn any_prompts(&self) -> Vec<(String, String)> {
        self.prompts()
    }

    fn any_difficulty(&self, count: usize) -> Option<(&'static str, Vec<f64>)> {
        self.difficulty(count)
    }
}

/// A [`BenchmarkArm`] without its types.
#[async_trait]
trait Solver: Send + Sync {
    async fn solve(&self, index: usize, attempt: &Attempt) -> Result<Graded>;
    async fn mark(&self, index: usize, reply: &StoredReply<'_>) -> Result<Option<Mark>>;
    async fn same_answer(&self, first: &str, second: &str) -> Result<bool>;
    fn steps_of(&self, node: &NodeRecord) -> Vec<String>;
    fn grades_every_path(&self) -> bool;
}

struct BenchmarkArm<B: Benchmark> {
    benchmark: Arc<B>,
    arm: B::Arm,
}

#[async_trait]
impl<B: Benchmark> Solver for BenchmarkArm<B> {
    async fn solve(&self, index: usize, attempt: &Attempt) -> Result<Graded> {
        let Self { benchmark, arm } = self;
        let problem = benchmark.problem(index, arm, attempt).await?;
        let mut outcome = problem.search_in(attempt).await?;
        if !benchmark.grades_every_path() {
            outcome.candidates.clear();
            outcome.interim.clear();
        }
        let grade = |end: NodeId| benchmark.assess(index, &problem, Way::new(&outcome.tree, end));
        let (grades, error) = match Grades::of(&outcome, grade).await {
            Ok(grades) => (grades, None),
            Err(error) => (Grades::default(), Some(error.to_string())),
        };
        let record = || problem.record(&outcome, attempt.settings.backup, &grades);
        let is_pool =
            attempt.settings.samples_a_pool() && problem.has_independent_paths() && benchmark.grades_every_path();
        Ok(Graded { is_pool, error, ..benchmark.conclude(index, &problem, &outcome, record)? })
    }

    async fn mark(&self, index: usize, reply: &StoredReply<'_>) -> Result<Option<Mark>> {
        self.benchmark.mark(index, &self.arm, reply).await
    }

    async fn same_answer(&self, first: &str, second: &str) -> Result<bool> {
        self.benchmark.same_answer(first, second).await
    }

    fn steps_of(&self, node: &NodeRecord) -> Vec<String> {
        self.benchmark.steps_of(node)
    }

    fn grades_every_path(&self) -> bool {
        self.benchmark.grades_every_path()
    }
}
