//! Agents, with Python functions as tools and as the supervisor. Each such function returns a future at once.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_agent::{self as agent, Agent, AgentSettings, Contract, Observation, Place, Question, Supervisor, Tool};
use branchwise_infer::LocalEncoders;
use branchwise_input::{Table, parse_table, take_group};
use branchwise_lm::Encoders;
use branchwise_workspace::{self as workspace, FileTool, Folder, FolderSettings, ToolContext};
use futures::future::join_all;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tokio::sync::Semaphore;

use crate::bridge::{attach, describe, from_json, raise, settings_from_json, start_blocking, to_json, wait_for};
use crate::declaration::Declaration;
use crate::environment::PythonEnvironment;
use crate::model::Model;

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

    async fn start(&self, arguments: &Table, folder: Option<PathBuf>) -> Result<String, String> {
        let result = wait_for(|py| self.function.call1(py, (to_json(arguments)?, folder))).await;
        result.map_err(|error| describe(error).to_string())
    }

    /// It as the tool of an agent that works on this folder, or on none.
    fn within(self: &Arc<Self>, folder: Option<&Arc<Folder>>) -> Arc<dyn Tool> {
        match folder {
            Some(folder) if self.takes_workspace => folder.tool(self.clone()),
            _ => self.clone(),
        }
    }
}

#[async_trait]
impl Tool for PythonTool {
    fn contract(&self) -> Contract {
        self.contract.clone()
    }

    async fn call(&self, _: &Place, arguments: &Table) -> agent::Result<Observation> {
        if self.takes_workspace {
            return Ok(Observation::hint("This tool needs a workspace, and there is none."));
        }
        Ok(self.start(arguments, None).await.map_or_else(Observation::hint, Observation::new))
    }
}

#[async_trait]
impl FileTool for PythonTool {
    fn contract(&self) -> Contract {
        self.contract.clone()
    }

    async fn run(&self, arguments: &Table, context: &mut ToolContext<'_>) -> Result<String, String> {
        self.start(arguments, Some(context.folder()?.to_owned())).await
    }
}

struct PythonSupervisor(Py<PyAny>);

#[async_trait]
impl Supervisor for PythonSupervisor {
    async fn ask(&self, question: &Question) -> Result<Option<bool>, String> {
        let answer = wait_for(|py| self.0.call1(py, (question.kind.name(), &question.preview))).await;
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
        workspace::apply_result(&mut self.0.lock()).map_err(raise)
    }

    fn undo(&self) -> PyResult<()> {
        let outcome = &mut self.0.lock().outcome;
        workspace::undo(&outcome.folder).map_err(raise)?;
        outcome.applied = false;
        Ok(())
    }
}

/// The main model, further ones by name, tools with their declarations, and the supervisor.
#[derive(FromPyObject)]
pub(crate) struct GivenCrew(Model, BTreeMap<String, Model>, Vec<(String, Py<PyAny>)>, Option<Py<PyAny>>);

/// What all the agents of one call share.
struct Crew {
    model: branchwise_lm::Model,
    others: BTreeMap<String, branchwise_lm::Model>,
    tools: Vec<Arc<PythonTool>>,
    supervisor: Option<Arc<PythonSupervisor>>,
    encoders: Arc<dyn Encoders>,
}

/// One goal.
struct Job {
    settings: AgentSettings,
    folder: FolderSettings,
    environment: Option<PythonEnvironment>,
}

impl Crew {
    fn new(GivenCrew(model, others, tools, supervisor): GivenCrew) -> PyResult<Self> {
        let device = model.0.info().device;
        let is_on_server = device.contains("://");
        let tool = |(declaration, function): (String, _)| PythonTool::new(&declaration, function).map(Arc::new);
        Ok(Self {
            model: model.0,
            others: others.into_iter().map(|(name, model)| (name, model.0)).collect(),
            tools: tools.into_iter().map(tool).collect::<PyResult<_>>()?,
            supervisor: supervisor.map(|function| Arc::new(PythonSupervisor(function))),
            encoders: Arc::new(LocalEncoders::new(if is_on_server { "auto" } else { &device })),
        })
    }

    async fn run(&self, Job { settings, folder, environment }: Job) -> branchwise_task::Result<Finished> {
        if environment.is_some() && folder.workspace.is_some() {
            return Err(branchwise_task::Error::input("give either an environment or a workspace"));
        }
        let folder = Folder::open_if_any(&folder, &settings).await?;
        let tools: Vec<_> = self.tools.iter().map(|tool| tool.within(folder.as_ref())).collect();
        let encoders = Some(self.encoders.clone());
        let agent = match (environment, folder) {
            (Some(environment), _) => Agent::within(Arc::new(environment), settings, &tools, encoders).await?,
            (None, Some(folder)) => Agent::within(folder, settings, &tools, encoders).await?,
            (None, None) => Agent::new(settings, &tools, encoders).await?,
        };
        let mut agent = agent.with_models(self.others.clone());
        if let Some(supervisor) = &self.supervisor {
            agent = agent.supervised(supervisor.clone());
        }
        let mut finished = workspace::work(agent, self.model.clone()).await?;
        branchwise_cli::write_agent_report(&mut finished)?;
        Ok(Finished(Mutex::new(finished)))
    }
}

/// Each job has an agent's settings, and the branches of its environment if it has one.
/// For each, the future gets a [`Finished`], or else the exception that ended it.
#[pyfunction]
pub(crate) fn run_agents(
    future: &Bound<'_, PyAny>,
    jobs: Vec<(String, Option<Bound<'_, PyAny>>)>,
    search: Option<Bound<'_, PyAny>>,
    crew: GivenCrew,
    concurrency: usize,
) -> PyResult<()> {
    let crew = Crew::new(crew)?;
    let search = search.as_ref().map(crate::algorithm::settings).transpose()?;
    let mut prepared = Vec::new();
    for (keys, branches) in jobs {
        let mut keys: Table = from_json(&keys)?;
        let folder = take_group(&mut keys).map_err(raise)?;
        let mut settings: AgentSettings = parse_table(&keys, &[]).map_err(raise)?;
        settings.search.clone_from(&search);
        prepared.push(Job {
            settings,
            folder,
            environment: branches.as_ref().map(PythonEnvironment::new).transpose()?,
        });
    }
    start_blocking(future, async move {
        let seats = Semaphore::new(concurrency.min(prepared.len()));
        let run = async |job: Job| {
            let _seat = seats.acquire().await;
            crew.run(job).await.map_err(raise)
        };
        let results = join_all(prepared.into_iter().map(run)).await;
        attach(|py| {
            let object = |result: PyResult<Finished>| match result {
                Ok(finished) => finished.into_py_any(py),
                Err(error) => error.into_value(py).into_py_any(py),
            };
            results.into_iter().map(object).collect::<PyResult<Vec<_>>>()
        })
    })
}
