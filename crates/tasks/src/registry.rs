//! The kinds of task, and the reward functions, that an experiment can name.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use branchwise_lm::Encoders;

use crate::apis::{ApiBench, ApiPlan};
use crate::game24::Game24;
use crate::horizon::Horizon;
use crate::humaneval::HumanEval;
use crate::pddl::PddlTask;
use crate::prontoqa::ProntoQa;
use crate::questions::Questions;
use crate::{Error, Result, RewardFunction, Table, Task};

type TaskLoader = dyn Fn(&Table, &Path) -> Result<Arc<dyn Task>> + Send + Sync;
type FunctionLoader = dyn Fn(&str, &Path) -> Result<Arc<dyn RewardFunction>> + Send + Sync;

/// The kinds of task that an experiment can name. The default has the built-in ones that need no encoder.
pub struct Registry {
    kinds: BTreeMap<String, Box<TaskLoader>>,
    functions: Box<FunctionLoader>,
}

fn needs_python(what: &str) -> Error {
    Error::Input(format!("{what} needs the `branchwise` command of the Python package"))
}

impl Default for Registry {
    fn default() -> Self {
        Self { kinds: BTreeMap::new(), functions: Box::new(|_, _| Err(needs_python("a Python function"))) }
            .with("pddl", |options, base| Ok(Arc::new(PddlTask::load(options, base)?)))
            .with("game24", |options, base| Ok(Arc::new(Game24::load(options, base)?)))
            .with("gsm8k", |options, base| Ok(Arc::new(Questions::load_gsm8k(options, base)?)))
            .with("prontoqa", |options, base| Ok(Arc::new(ProntoQa::load(options, base)?)))
            .with("questions", |options, base| Ok(Arc::new(Questions::load(options, base)?)))
            .with("humaneval", |options, base| Ok(Arc::new(HumanEval::load(options, base)?)))
            .with("horizon", |options, _| Ok(Arc::new(Horizon::load(options)?)))
            .with("python", |_, _| Err(needs_python("a Python task")))
    }
}

impl Registry {
    /// Adds a kind. Its loader gets the `[task]` table and the folder that paths are relative to.
    #[must_use]
    pub fn with(
        mut self,
        kind: &str,
        load: impl Fn(&Table, &Path) -> Result<Arc<dyn Task>> + Send + Sync + 'static,
    ) -> Self {
        self.kinds.insert(kind.into(), Box::new(load));
        self
    }

    /// Adds the kinds that search documentation: `apibench` and `api_plan`.
    #[must_use]
    pub fn with_encoders(self, encoders: Arc<dyn Encoders>) -> Self {
        let shared = encoders.clone();
        self.with("apibench", move |options, base| Ok(Arc::new(ApiBench::load(options, base, shared.clone())?)))
            .with("api_plan", move |options, base| Ok(Arc::new(ApiPlan::load(options, base, encoders.clone())?)))
    }

    /// Sets how an arm's `function` is found, from its name and the experiment's folder.
    #[must_use]
    pub fn with_functions(
        self,
        load: impl Fn(&str, &Path) -> Result<Arc<dyn RewardFunction>> + Send + Sync + 'static,
    ) -> Self {
        Self { functions: Box::new(load), ..self }
    }

    /// Loads a task.
    pub fn load(&self, kind: &str, options: &Table, base: &Path) -> Result<Arc<dyn Task>> {
        let unknown = || {
            let known: Vec<_> = self.kinds.keys().map(String::as_str).collect();
            Error::Input(format!("unknown kind `{kind}`: the kinds are {}", known.join(", ")))
        };
        self.kinds.get(&kind.trim().to_lowercase()).ok_or_else(unknown)?(options, base)
    }

    /// Loads the reward function that an arm's keys name, if they name one.
    #[doc(hidden)]
    pub fn function(&self, arm: &Table, base: &Path) -> Result<Option<Arc<dyn RewardFunction>>> {
        arm.get("function").and_then(|name| name.as_str()).map(|name| (self.functions)(name, base)).transpose()
    }
}
