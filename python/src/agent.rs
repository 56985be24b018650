//! Agents, with Python functions as tools and as the supervisor. Each such function returns a future at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use branchwise_agent::{
    self as agent, Agent, AgentSettings, Contract, Effect, Question, Supervisor, Tool, ToolContext,
};
use branchwise_infer::LocalEncoders;
use branchwise_input::Table;
use futures::future::try_join_all;
use parking_lot::Mutex;
use pyo3::prelude::*;
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::bridge::{InputError, raise, settings_from_json, start_blocking, to_json, wait_for};
use crate::environment::PythonEnvironment;
use crate::model::Model;
use crate::task::describe;

#[derive(Deserialize)]
pub(crate) struct Declaration {
    name: String,
    description: String,
    parameters: serde_json::Value,
    effect: Effect,
    timeout: f64,
    shown_bytes: usize,
    takes_workspace: bool,
}

impl Declaration {
    pub(crate) fn contract(self) -> PyResult<Contract> {
        let Self { name, description, parameters, effect, timeout, shown_bytes, .. } = self;
        let mut contract = Contract::new(name, description, parameters, effect);
        contract.timeout =
            Duration::try_from_secs_f64(timeout).map_err(|error| InputError::new_err(format!("timeout: {error}")))?;
        contract.shown_bytes = shown_bytes;
        Ok(contract)
    }
}

struct PythonTool {
    contract: Contract,
    takes_workspace: bool,
    function: Py<PyAny>,
}

impl PythonTool {
    fn new(declaration: &str, function: Py<PyAny>) -> PyResult<Self> {
        let declaration: Declaration = settings_from_json(declaration)?;
        Ok(Self { takes_workspace: declaration.takes_workspace, contract: declaration.contract()?, function })
    }
}

#[async_trait]
impl Tool for PythonTool {
    fn contract(&self) -> Contract {
        self.contract.clone()
    }

    async fn run(&self, arguments: &Table, context: &mut ToolContext<'_>) -> Result<String, String> {
        let folder = if self.takes_workspace { Some(context.folder()?.to_owned()) } else { None };
        let result = wait_for(|py| self.function.call1(py, (to_json(arguments)?, folder))).await;
        result.map_err(|error| describe(error).to_string())
    }
}

struct PythonSupervisor(Py<PyAny>);

#[async_trait]
impl Supervisor for PythonSupervisor {
    async fn ask(&self, question: &Question) -> Result<Option<bool>, String> {
        let answer = wait_for(|py| self.0.call1(py, (&question.kind, &question.preview))).await;
        answer.map_err(|error| format!("the supervisor failed: {}", describe(error)))
    }
}

#[pyclass(frozen)]
pub(crate) struct Finished(Mutex<agent::Finished>);

#[pymethods]
impl Finished {
    fn outcome(&self) -> PyResult<String> {
        to_json(&self.0.lock().outcome)
    }

    fn apply(&self) -> PyResult<()> {
        self.0.lock().apply().map_err(raise)
    }

    fn undo(&self) -> PyResult<()> {
        let outcome = &mut self.0.lock().outcome;
        agent::undo(&outcome.folder).map_err(raise)?;
        outcome.applied = false;
        Ok(())
    }
}

/// What all the agents of one call share: the main model, further ones by name, tools, and the supervisor.
#[derive(FromPyObject)]
pub(crate) struct Crew(Model, BTreeMap<String, Model>, Vec<(String, Py<PyAny>)>, Option<Py<PyAny>>);

/// Each job has an agent's settings, and the branches of its environment if it has one.
#[pyfunction]
pub(crate) fn run_agents(
    future: &Bound<'_, PyAny>,
    jobs: Vec<(String, Option<Bound<'_, PyAny>>)>,
    search: Option<Bound<'_, PyAny>>,
    crew: Crew,
    concurrency: usize,
) -> PyResult<()> {
    let Crew(model, others, tools, supervisor) = crew;
    let tool =
        |(declaration, function): (String, _)| Ok(Arc::new(PythonTool::new(&declaration, function)?) as Arc<dyn Tool>);
    let tools = tools.into_iter().map(tool).collect::<PyResult<Vec<_>>>()?;
    let others: BTreeMap<_, _> = others.into_iter().map(|(name, model)| (name, model.0)).collect();
    let supervisor = supervisor.map(|function| Arc::new(PythonSupervisor(function)));
    let search = search.as_ref().map(crate::algorithm::settings).transpose()?;
    let mut prepared = Vec::new();
    for (settings, branches) in jobs {
        let mut settings: AgentSettings = settings_from_json(&settings)?;
        settings.search.clone_from(&search);
        prepared.push((settings, branches.as_ref().map(PythonEnvironment::new).transpose()?));
    }
    start_blocking(future, async move {
        let info = model.0.info();
        let is_on_server = info.device.contains("://");
        let encoders = Arc::new(LocalEncoders::new(if is_on_server { "auto" } else { &info.device }));
        let seats = Semaphore::new(concurrency.min(prepared.len()));
        let run = async |(settings, environment): (_, Option<PythonEnvironment>)| {
            let _seat = seats.acquire().await;
            let agent = match environment {
                Some(environment) => {
                    Agent::within(Arc::new(environment), settings, &tools, Some(encoders.clone())).await
                }
                None => Agent::new(settings, &tools, Some(encoders.clone())).await,
            };
            let mut agent = agent.map_err(raise)?.with_models(others.clone());
            if let Some(supervisor) = &supervisor {
                agent = agent.supervised(supervisor.clone());
            }
            let mut finished = agent.run(model.0.clone()).await.map_err(raise)?;
            branchwise_cli::write_agent_report(&mut finished).map_err(raise)?;
            Ok(Finished(Mutex::new(finished)))
        };
        try_join_all(prepared.into_iter().map(run)).await
    })
}
