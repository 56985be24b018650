//! A user's `Environment` class, for one agent or as an experiment's goals. Python's `Branches` keeps its states.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_agent::{Branching, Contract, Environment, Goals, Observation, Place, Result, State, Verdict};
use branchwise_input::Table;
use branchwise_task::{Fix, Grade};
use pyo3::prelude::*;
use serde_json::{Value, json};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::bridge::describe;
use crate::bridge::{from_json, settings_from_json, to_json, wait_for, wait_for_grade};
use crate::declaration::Declaration;

/// What an environment says of itself at a place.
struct Standing {
    object: Py<PyAny>,
    opening: String,
    progress: f64,
    /// By tool and parameter.
    choices: BTreeMap<String, BTreeMap<String, Vec<Value>>>,
}

struct PythonPlace(Place);

impl FromPyObject<'_, '_> for PythonPlace {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let text = |name: &str| object.getattr(name)?.extract::<String>();
        let standing = Standing {
            object: object.to_owned().unbind(),
            opening: text("opening")?,
            progress: object.getattr("progress")?.extract()?,
            choices: from_json(&text("choices")?)?,
        };
        Ok(Self(Place::new(text("digest")?, standing)))
    }
}

/// The fields of `Observation` in `branches.py`.
#[derive(FromPyObject)]
struct Seen {
    text: String,
    has_failed: bool,
    ends: bool,
    by_chance: bool,
    has_drawn: bool,
    place: Option<PythonPlace>,
}

#[derive(Clone)]
pub(crate) struct PythonEnvironment {
    branches: Arc<Py<PyAny>>,
    goal: String,
    branching: Branching,
    tools: Vec<Contract>,
    has_verifier: bool,
    has_grade: bool,
    /// Keeps an experiment's other runs out of an environment that never branches.
    _turn: Option<Arc<OwnedMutexGuard<()>>>,
}

impl PythonEnvironment {
    pub(crate) fn new(branches: &Bound<'_, PyAny>) -> PyResult<Self> {
        let declarations: Vec<String> = branches.getattr("declarations")?.extract()?;
        let contract = |text: &String| settings_from_json::<Declaration>(text)?.contract();
        Ok(Self {
            branches: Arc::new(branches.clone().unbind()),
            goal: branches.getattr("goal")?.extract()?,
            branching: from_json(&to_json(branches.getattr("branching")?.extract::<String>()?)?)?,
            tools: declarations.iter().map(contract).collect::<PyResult<_>>()?,
            has_verifier: branches.getattr("has_verifier")?.extract()?,
            has_grade: branches.getattr("has_grade")?.extract()?,
            _turn: None,
        })
    }

    async fn make(&self, place: &Place, tool: &str, arguments: &Table, chance: Option<u64>) -> Result<Observation> {
        let here = &place.get::<Standing>()?.object;
        let calling = wait_for(|py| self.branches.call_method1(py, "call", (here, tool, to_json(arguments)?, chance)));
        let seen: Seen = calling.await.map_err(describe)?;
        let mut observation = Observation::new(seen.text);
        observation.is_hint = seen.has_failed;
        observation.ends = seen.ends;
        observation.by_chance = seen.by_chance;
        observation.has_drawn = seen.has_drawn;
        observation.place = seen.place.map(|place| place.0);
        Ok(observation)
    }
}

#[async_trait]
impl Environment for PythonEnvironment {
    fn branching(&self) -> Branching {
        self.branching
    }

    fn tools(&self) -> Vec<Contract> {
        self.tools.clone()
    }

    async fn reset(&self) -> Result<Place> {
        let place: PythonPlace = wait_for(|py| self.branches.call_method0(py, "reset")).await.map_err(describe)?;
        Ok(place.0)
    }

    fn describe(&self, place: &Place, _: &Verdict) -> Result<String> {
        Ok(place.get::<Standing>()?.opening.clone())
    }

    async fn call(&self, place: &Place, tool: &str, arguments: &Table) -> Result<Observation> {
        self.make(place, tool, arguments, None).await
    }

    async fn imagine(&self, place: &Place, tool: &str, arguments: &Table, seed: u64) -> Result<Observation> {
        self.make(place, tool, arguments, Some(seed)).await
    }

    fn has_verifier(&self) -> bool {
        self.has_verifier
    }

    async fn verdict(&self, place: &Place, _: Option<&Verdict>) -> Result<Verdict> {
        Ok(Verdict::new(place.get::<Standing>()?.progress, ""))
    }

    fn narrow(&self, place: &Place, contract: &Contract, schema: &mut Value) -> Result<()> {
        for (parameter, values) in place.get::<Standing>()?.choices.get(&contract.name).into_iter().flatten() {
            let Some(own) = schema["properties"].get_mut(parameter) else {
                let cause = format!("choices(): the tool `{}` has no parameter `{parameter}`", contract.name);
                return Err(branchwise_input::Error::new(cause).into());
            };
            if !values.is_empty() {
                *own = json!({"enum": values});
            }
        }
        Ok(())
    }
}

pub(crate) struct PythonGoals {
    names: Vec<String>,
    environments: Vec<PythonEnvironment>,
    turns: Vec<Arc<Mutex<()>>>,
}

impl PythonGoals {
    pub(crate) fn new(py: Python<'_>, names: Vec<String>, branches: &[Py<PyAny>]) -> PyResult<Self> {
        let environments =
            branches.iter().map(|each| PythonEnvironment::new(each.bind(py))).collect::<PyResult<_>>()?;
        Ok(Self { turns: names.iter().map(|_| Arc::default()).collect(), names, environments })
    }
}

#[async_trait]
impl Goals for PythonGoals {
    fn names(&self) -> Vec<String> {
        self.names.clone()
    }

    fn goal(&self, index: usize) -> String {
        self.environments[index].goal.clone()
    }

    fn given(&self) -> Vec<String> {
        let all_graded = self.environments.iter().all(|environment| environment.has_grade);
        Vec::from_iter((!all_graded).then(|| "its own goal test as the grader".into()))
    }

    fn has_answers(&self) -> bool {
        self.environments.iter().all(|environment| !environment.has_verifier)
    }

    fn fixes(&self) -> Vec<Fix> {
        vec![Fix::Chance]
    }

    async fn environment(&self, index: usize) -> Result<Arc<dyn Environment>> {
        let mut environment = self.environments[index].clone();
        if environment.branching == Branching::Never {
            environment._turn = Some(Arc::new(self.turns[index].clone().lock_owned().await));
        }
        Ok(Arc::new(environment))
    }

    async fn grade(&self, index: usize, environment: &dyn Environment, state: &State) -> Result<bool> {
        Ok(self.assess(index, environment, state).await?.is_right)
    }

    async fn assess(&self, index: usize, _: &dyn Environment, state: &State) -> Result<Grade> {
        let branches = &self.environments[index].branches;
        let here = &state.place().get::<Standing>()?.object;
        Ok(wait_for_grade(|py| branches.call_method1(py, "grade", (here, state.answer()))).await.map_err(describe)?)
    }
}
