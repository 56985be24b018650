//! The exercises as an agent's environment. Its place is the program last submitted.

use std::sync::Arc;

use async_trait::async_trait;
use branchwise_agent::{Branching, Contract, Effect, Environment, Observation, Place, Reference, Result};
use branchwise_agent::{Table, ToolCall, Verdict, object, text};
use branchwise_input::digest;
use serde_json::json;

use super::exercise::{Draft, Exercise};
use crate::python::Python;

const SUBMIT: &str = "submit";

pub(super) struct Workbench {
    pub(super) exercise: Arc<Exercise>,
    pub(super) python: Arc<Python>,
}

pub(super) fn goal(exercise: &Exercise) -> String {
    format!("Write this Python function.\n\n```python\n{}\n```", exercise.prompt.trim())
}

pub(super) fn reference(exercise: &Exercise) -> Reference {
    let code = format!("{}\n{}", exercise.prompt.trim_end(), exercise.reference);
    Reference { calls: vec![ToolCall::new(SUBMIT, json!({"code": code}))], answer: None }
}

#[async_trait]
impl Environment for Workbench {
    fn branching(&self) -> Branching {
        Branching::Snapshot
    }

    fn tools(&self) -> Vec<Contract> {
        let parameters = object(json!({"code": {"type": "string", "minLength": 1}}), 1);
        let description = "Hand in the whole function, with any imports. It is tried on the examples.";
        let mut submit = Contract::new(SUBMIT, description, parameters, Effect::Reversible);
        submit.timeout = std::time::Duration::MAX;
        vec![submit]
    }

    async fn reset(&self) -> Result<Place> {
        Ok(Place::new("", Draft::default()))
    }

    async fn call(&self, _: &Place, _: &str, arguments: &Table) -> Result<Observation> {
        let exercise = &self.exercise;
        // The prompt may define helpers, and its own head is a whole function that the new one replaces.
        let code = format!("{}\n\n{}", exercise.prompt, text(arguments, "code"));
        let draft = exercise.try_out(&self.python, code, "").await?;
        Ok(Observation::new(&draft.feedback).at(Place::new(digest(&draft.code), draft)))
    }

    fn answer(&self, place: &Place) -> Option<String> {
        Some(place.get::<Draft>().ok()?.code.clone())
    }

    fn has_verifier(&self) -> bool {
        true
    }

    async fn verdict(&self, place: &Place, _: Option<&Verdict>) -> Result<Verdict> {
        place.get::<Draft>().map(|draft| Verdict::new(draft.score, &draft.feedback))
    }
}
