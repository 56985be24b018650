//! Who acts: with which model, which tools, and which way to end.

use std::sync::Arc;

use serde_json::json;

use crate::stage::Stage;
use crate::tools::{ASK, FINISH, Later, Menu, Offered, Runner, START};
use crate::{Contract, Effect, Result, State, Strategy, Worker, object, phrase, text};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// The one agent of a run, or its supervisor.
    Lead,
    /// It carries out one step of a plan.
    StepOfPlan,
    /// It does one task for a supervisor, and reports.
    Worker,
}

pub(crate) struct Role {
    pub(crate) kind: Kind,
    /// Its model's name.
    pub(crate) model: String,
    /// Every tool that it may call, as they were when the run began.
    first: Menu,
    /// Those that it is told of from the start.
    pub(crate) shown: Menu,
    later: Later,
    /// Whether it gets the tools that come later.
    takes_new: bool,
}

impl Role {
    pub(crate) async fn lead(stage: &Stage) -> Result<Self> {
        let Stage { settings, toolbox, environment, .. } = stage;
        let task = || object(json!({"task": phrase(300)}), 1);
        let mut tools = toolbox.offered.clone();
        if settings.strategy == Strategy::Supervisor {
            let offer = |(name, worker): (&String, &Worker)| {
                let own = worker.tools.clone().map_or_else(|| "every tool".into(), |tools| tools.join(", "));
                let description = format!("Give a task to this worker, who has {own}. {}", worker.description);
                Offered::new(Runner::Worker, Contract::new(name, description.trim(), task(), Effect::Reversible))
            };
            tools = settings.workers.iter().map(offer).collect::<Result<_>>()?;
        } else if settings.strategy == Strategy::Rewoo {
            let parameters = object(json!({"question": phrase(300)}), 1);
            let description = "Have a language model answer a question, which may hold earlier results.";
            let contract = Contract::new(toolbox.free_name(ASK), description, parameters, Effect::ReadOnly);
            tools.push(Offered::new(Runner::Ask, contract)?);
        }
        if !environment.has_verifier() {
            let answer = object(json!({"answer": environment.answer_schema()}), 1);
            tools.push(finish(stage, "End the run with your answer.", answer)?);
        }
        let role = Self::new(stage, Kind::Lead, &settings.policy, tools).await?;
        Ok(Self { takes_new: settings.strategy != Strategy::Supervisor, ..role })
    }

    pub(crate) async fn step_of_plan(stage: &Stage) -> Result<Self> {
        let ending = if stage.environment.has_verifier() {
            finish(stage, "End your step of the plan.", object(json!({}), 0))?
        } else {
            report(stage)?
        };
        let tools = stage.toolbox.offered.iter().cloned().chain([ending]).collect();
        Self::new(stage, Kind::StepOfPlan, &stage.settings.policy, tools).await
    }

    pub(crate) async fn worker(stage: &Stage, worker: &Worker) -> Result<Self> {
        let mut tools = stage.toolbox.offered.clone();
        tools.retain(|tool| worker.tools.as_ref().is_none_or(|own| own.iter().any(|name| name == tool.name())));
        tools.push(report(stage)?);
        let role =
            Self::new(stage, Kind::Worker, worker.model.as_ref().unwrap_or(&stage.settings.policy), tools).await?;
        Ok(Self { takes_new: worker.tools.is_none(), ..role })
    }

    async fn new(stage: &Stage, kind: Kind, model: &str, tools: Vec<Arc<Offered>>) -> Result<Self> {
        let mut all = Menu(tools.clone());
        let mut shown = Menu(tools);
        let catalogue = stage.toolbox.catalogue.as_ref();
        if let Some(catalogue) = catalogue.filter(|catalogue| all.0.iter().any(|tool| catalogue.has(tool.name()))) {
            shown.0.retain(|tool| !catalogue.has(tool.name()));
            shown.0.extend(catalogue.find(&stage.settings.goal, |name| has(&all, name)).await?.0);
            shown.0.push(catalogue.finder.clone());
            all.0.push(catalogue.finder.clone());
        }
        Ok(Self { kind, model: model.into(), first: all, shown, later: stage.toolbox.later.clone(), takes_new: true })
    }

    /// Every tool that it may call at some point.
    pub(crate) fn all(&self) -> Menu {
        self.later.update(self.first.clone(), self.takes_new)
    }

    /// The tools that it knows of in a state: those shown, and those that it has found.
    pub(crate) fn known(&self, state: &State) -> Menu {
        let found = self.first.0.iter().filter(|tool| state.found_tools.iter().any(|name| name == tool.name()));
        let known =
            Menu(self.shown.0.iter().chain(found.filter(|tool| !has(&self.shown, tool.name()))).cloned().collect());
        self.later.update(known, self.takes_new)
    }

    /// Those of them that may come next. A rule that leaves it none does not bind it.
    pub(crate) fn next(&self, stage: &Stage, state: &State) -> Menu {
        let last = state.turns().rfind(|turn| turn.executed).map_or(START, |turn| &turn.call.tool);
        let known = self.known(state);
        let rule = stage.settings.follows.get(last);
        let mut next = known.clone();
        next.0.retain(|tool| rule.is_none_or(|allowed| allowed.iter().any(|name| name == tool.name())));
        if next.0.is_empty() { known } else { next }
    }

    /// Only the tool with which it ends, if it has one.
    pub(crate) fn ending(&self) -> Menu {
        Menu(self.first.0.iter().filter(|tool| matches!(tool.runner, Runner::Finish)).cloned().collect())
    }

    /// What searching the catalogue gives.
    pub(crate) async fn find_tools(&self, stage: &Stage, arguments: &crate::Table) -> Result<Menu> {
        let Some(catalogue) = &stage.toolbox.catalogue else { return Ok(Menu::default()) };
        let all = self.all();
        Ok(self.later.update(catalogue.find(text(arguments, "need"), |name| has(&all, name)).await?, false))
    }
}

fn has(menu: &Menu, name: &str) -> bool {
    menu.0.iter().any(|tool| tool.name() == name)
}

fn finish(stage: &Stage, description: &str, parameters: serde_json::Value) -> Result<Arc<Offered>> {
    Offered::new(
        Runner::Finish,
        Contract::new(stage.toolbox.free_name(FINISH), description, parameters, Effect::ReadOnly),
    )
}

fn report(stage: &Stage) -> Result<Arc<Offered>> {
    finish(stage, "End your task, and report what you found.", object(json!({"answer": {"type": "string"}}), 1))
}
