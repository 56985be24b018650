//! The kinds of task, the algorithms and the reward functions that an experiment can name.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use branchwise_input::take_group;
use branchwise_search::{Algorithm, seed_for};
use serde::Deserialize;

use crate::{Benchmark, Error, Presets, Result, RewardFunction, Table, Task};

type TaskLoader = dyn Fn(&Table, &Path, &str) -> Result<Task> + Send + Sync;
/// Finds `module:name`, given the experiment's folder.
type Importer<T> = Box<dyn Fn(&str, &Path) -> Result<T> + Send + Sync>;

/// What an experiment can name. The default has no task, and the built-in algorithms.
pub struct Registry {
    kinds: BTreeMap<String, Box<TaskLoader>>,
    algorithms: Vec<Algorithm>,
    sampled: Vec<String>,
    presets: Option<Presets>,
    import_algorithm: Importer<Algorithm>,
    import_function: Importer<Arc<dyn RewardFunction>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Order {
    /// A seed by which the problems are put in a random order, before any limit.
    shuffle: Option<u64>,
}

/// The positions of these names in a random order. That of two names depends on them and on the seed alone.
pub fn shuffled(names: &[String], seed: u64) -> Vec<usize> {
    let mut order = Vec::from_iter(0..names.len());
    // A search's own seed comes from its name too, and must not depend on its place in this order.
    order.sort_by_cached_key(|&index| seed_for(seed_for(seed, "shuffle"), &names[index]));
    order
}

fn needs_python(what: &str) -> Error {
    Error::Input(format!("{what} needs the `branchwise` command of the Python package"))
}

impl Default for Registry {
    fn default() -> Self {
        let python: Box<TaskLoader> = Box::new(|_, _, _| Err(needs_python("a Python task")));
        Self {
            kinds: BTreeMap::from([("python".into(), python)]),
            algorithms: Vec::new(),
            sampled: Vec::new(),
            presets: None,
            import_algorithm: Box::new(|_, _| Err(needs_python("a Python algorithm"))),
            import_function: Box::new(|_, _| Err(needs_python("a Python function"))),
        }
    }
}

impl Registry {
    /// Adds a kind of task. Its loader gets the `[task]` table and the folder that paths are relative to.
    #[must_use]
    pub fn with<B: Benchmark>(
        self,
        kind: &str,
        load: impl Fn(&Table, &Path) -> Result<B> + Send + Sync + 'static,
    ) -> Self {
        self.with_task(kind, move |options, base| load(options, base).map(Task::new))
    }

    /// Likewise, for a loader that may give benchmarks of several types.
    #[must_use]
    pub fn with_task(self, kind: &str, load: impl Fn(&Table, &Path) -> Result<Task> + Send + Sync + 'static) -> Self {
        self.with_placed_task(kind, move |options, base, _| load(options, base))
    }

    /// Likewise, for a task with models of its own, such as an embedder. Its loader also gets the device for those.
    #[must_use]
    pub fn with_placed_task(
        mut self,
        kind: &str,
        load: impl Fn(&Table, &Path, &str) -> Result<Task> + Send + Sync + 'static,
    ) -> Self {
        self.kinds.insert(kind.into(), Box::new(load));
        self
    }

    /// Names kinds that run on a [bundled sample](crate::read_or_sample) if they are given no `problems`.
    #[must_use]
    pub fn with_samples(mut self, kinds: &[&str]) -> Self {
        self.sampled.extend(kinds.iter().map(|kind| kind.to_string()));
        self
    }

    /// Sets the presets that an arm can name.
    #[must_use]
    pub fn with_presets(self, presets: Presets) -> Self {
        Self { presets: Some(presets), ..self }
    }

    /// See [`with_presets`](Self::with_presets).
    pub fn presets(&self) -> Option<Presets> {
        self.presets
    }

    /// Adds an algorithm.
    #[must_use]
    pub fn with_algorithm(mut self, algorithm: Algorithm) -> Self {
        self.algorithms.push(algorithm);
        self
    }

    /// Sets how an arm's `algorithm` and its `function` are found when they have the form `module:name`.
    #[must_use]
    pub fn importing(
        self,
        algorithm: impl Fn(&str, &Path) -> Result<Algorithm> + Send + Sync + 'static,
        function: impl Fn(&str, &Path) -> Result<Arc<dyn RewardFunction>> + Send + Sync + 'static,
    ) -> Self {
        Self { import_algorithm: Box::new(algorithm), import_function: Box::new(function), ..self }
    }

    /// Loads a task.
    pub fn load(&self, kind: &str, options: &Table, base: &Path) -> Result<Task> {
        self.load_on("auto", kind, options, base)
    }

    /// Loads a task, with any models of its own on this device.
    pub fn load_on(&self, device: &str, kind: &str, options: &Table, base: &Path) -> Result<Task> {
        let unknown = || {
            let known: Vec<_> = self.kinds.keys().map(String::as_str).collect();
            Error::Input(format!("unknown kind `{kind}`: the kinds are {}", known.join(", ")))
        };
        let kind = kind.trim().to_lowercase();
        let mut options = options.clone();
        let Order { shuffle } = take_group(&mut options)?;
        let mut task = self.kinds.get(&kind).ok_or_else(unknown)?(&options, base, device)?;
        if let Some(seed) = shuffle {
            task = task.part(&shuffled(&task.names(), seed));
        }
        task.is_sample |= self.sampled.contains(&kind) && options.get("problems").is_none_or(|path| path.is_null());
        Ok(task)
    }

    /// Finds an algorithm.
    pub fn algorithm(&self, name: &str, base: &Path) -> Result<Algorithm> {
        match self.algorithms.iter().find(|algorithm| algorithm.name() == name) {
            Some(added) => Ok(added.clone()),
            None if name.contains(':') => (self.import_algorithm)(name.trim(), base),
            None => Ok(Algorithm::named(name)?),
        }
    }

    /// Loads the reward function that an arm's keys name, if they name one.
    pub fn function(&self, arm: &Table, base: &Path) -> Result<Option<Arc<dyn RewardFunction>>> {
        arm.get("function").and_then(|name| name.as_str()).map(|name| (self.import_function)(name, base)).transpose()
    }
}
