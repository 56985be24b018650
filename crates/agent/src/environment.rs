//! The seam for what an agent acts in.

use std::any::Any;

use async_trait::async_trait;
use branchwise_input::Table;
use serde_json::{Value, json};

use crate::{Archive, Contract, Observation, Place, Result, ToolCall, Verdict};

/// How a search can try several calls from one place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Branching {
    /// Each place is a copy of its own, and no call has an effect outside it.
    Snapshot,
    /// A place is reached again by repeating the calls that led to it.
    Replay,
    /// No call changes anything, as in a look-up.
    Stateless,
    /// There is one real environment. A call that changes it is made between searches, and needs no approval.
    Never,
}

/// How the harness treats an environment, and speaks of it. The default suits a world that is explored.
#[derive(Debug, Clone)]
pub struct Manner {
    /// What the model is told of its job, in place of the usual words.
    pub job: Option<&'static str>,
    /// How a hint says "at this place".
    pub here: &'static str,
    /// Whether a return to an earlier place counts as going in circles.
    pub going_back_is_futile: bool,
    /// Whether [`narrow`](Environment::narrow) lists choices that the model must be held to, and not mere aids.
    pub lists_choices: bool,
    /// Whether a [`verdict`](Environment::verdict) needs that on the first place.
    pub compares_with_start: bool,
    /// A tool that shows the model the verdict.
    pub verdict_tool: Option<Contract>,
    /// The pairs of tools that are also offered as one.
    pub fused: &'static [[&'static str; 2]],
    /// Whether an added tool takes the place of its own of that name. If not, that is an error.
    pub tools_give_way: bool,
}

impl Default for Manner {
    fn default() -> Self {
        Self {
            job: None,
            here: "here",
            going_back_is_futile: false,
            lists_choices: true,
            compares_with_start: false,
            verdict_tool: None,
            fused: &[],
            tools_give_way: false,
        }
    }
}

/// What differs between two places, for the user to read.
#[derive(Debug, Clone, Default)]
pub struct Difference {
    /// As a unified diff.
    pub diff: String,
    /// The names of what is gone.
    pub deleted: Vec<String>,
}

/// Something to act in through tools. Nothing that it shows may depend on how the result will be graded.
#[async_trait]
pub trait Environment: Any + Send + Sync {
    /// How it branches.
    fn branching(&self) -> Branching;

    /// Its tools.
    fn tools(&self) -> Vec<Contract>;

    /// The place at the start.
    async fn reset(&self) -> Result<Place> {
        Ok(Place::default())
    }

    /// What the model is shown of a place from which it starts, after the goal.
    fn describe(&self, _place: &Place, _verdict: &Verdict) -> Result<String> {
        Ok(String::new())
    }

    /// Makes a call that meets its tool's contract. An error ends the run, so a hint for the model is an observation.
    async fn call(&self, place: &Place, tool: &str, arguments: &Table) -> Result<Observation>;

    /// Makes a call on a branch that the search may take back. If it draws on chance, it must use `seed` and say
    /// [so](Observation::by_chance), or else the search would see the future.
    async fn imagine(&self, place: &Place, tool: &str, arguments: &Table, _seed: u64) -> Result<Observation> {
        self.call(place, tool, arguments).await
    }

    /// Whether [`verdict`](Self::verdict) can tell that the goal is met. If not, a run ends with an answer.
    fn has_verifier(&self) -> bool {
        false
    }

    /// What the agent may know of its progress. `at_start` is the verdict on the first place, if its [`Manner`] asks for it.
    async fn verdict(&self, _place: &Place, _at_start: Option<&Verdict>) -> Result<Verdict> {
        Ok(Verdict::default())
    }

    /// The JSON Schema of an answer.
    fn answer_schema(&self) -> Value {
        json!({"type": "string"})
    }

    /// May narrow the schema under which a tool's arguments are decoded, to what makes sense at a place.
    fn narrow(&self, _place: &Place, _contract: &Contract, _schema: &mut Value) -> Result<()> {
        Ok(())
    }

    /// May refuse a call that fits its schema, with a hint, or bring its arguments into a normal form.
    fn check(&self, _contract: &Contract, _call: &mut ToolCall) -> Result<(), String> {
        Ok(())
    }

    /// Joins what two workers did, who both began at `start`. `None` if that clashes.
    fn merge(&self, start: &Place, first: &Place, second: &Place) -> Result<Option<Place>> {
        let changed: Vec<_> = [first, second].into_iter().filter(|place| place.digest() != start.digest()).collect();
        Ok((changed.len() < 2).then(|| changed.first().copied().unwrap_or(start).clone()))
    }

    /// The answer that a place is by itself, as a program is.
    fn answer(&self, _place: &Place) -> Option<String> {
        None
    }

    /// What has changed from one place to another.
    fn difference(&self, _before: &Place, _after: &Place) -> Difference {
        Difference::default()
    }

    /// An added tool's result, without what the model may not see.
    fn redact(&self, text: String) -> String {
        text
    }

    /// How the harness treats it.
    fn manner(&self) -> Manner {
        Manner::default()
    }

    /// How its places are kept in a journal, if they can be.
    fn archive(&self) -> Option<&dyn Archive> {
        None
    }
}

/// The environment of an agent that has only added tools.
pub(crate) struct Bare;

#[async_trait]
impl Environment for Bare {
    fn branching(&self) -> Branching {
        Branching::Stateless
    }

    fn tools(&self) -> Vec<Contract> {
        Vec::new()
    }

    async fn call(&self, _: &Place, tool: &str, _: &Table) -> Result<Observation> {
        Err(crate::bad_input(format!("there is no tool `{tool}`")))
    }
}
