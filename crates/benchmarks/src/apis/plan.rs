//! Several dependent API calls, planned backwards from the request.
//!
//! A state is the calls chosen so far. At each node the retriever proposes the actions: first the APIs that might
//! serve the request, and then those that might return an argument that is still missing.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_lm::{Continuation, Encoders, Prompt};
use branchwise_retrieve::{DocIndex, Document, Query};
use branchwise_search::{Action, Context, HookError, Problem, Settings, Step};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Library, Shelf, check_paired};
use branchwise_task::rewards::{Offer, PolicyPrompts, Rewards, Scorer, Verdict};
use branchwise_task::{Attempt, Benchmark, Needs, Record, Result, Table, Way, read_or_sample, read_records, task_keys};

/// `relevance` is how far an API's score falls short of the best one retrieved with it.
const WEIGHTS: &[(&str, f64)] = &[("likelihood", 0.1), ("relevance", 1.0), ("call", -0.02)];

/// The keys of `[task]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    docs: Option<String>,
    problems: Option<String>,
}

/// An arm's own keys.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ArmKeys {
    k: Option<usize>,
    embedder: Option<String>,
}

struct Request {
    text: String,
    /// The names of the values that the user has.
    given: BTreeSet<String>,
    /// The APIs of the right plan. Only the grading sees them.
    gold: BTreeSet<String>,
}

pub(crate) struct ApiPlan {
    library: Library,
    requests: Vec<Request>,
}

impl ApiPlan {
    pub(crate) fn load(options: &Table, base: &Path, encoders: Arc<dyn Encoders>) -> Result<Self> {
        let Options { docs, problems } = task_keys(options)?;
        check_paired(&docs, &problems)?;
        let library = Library::read(base, docs.as_deref(), include_str!("../../assets/api_plan/docs.jsonl"), encoders)?;
        let (file, text) = read_or_sample(base, problems.as_deref(), include_str!("../../assets/api_plan/sample.csv"))?;
        let read = |record: &Record| {
            let names = |field: &str| {
                let names = record.fields[field].split([',', ';', '\n']).map(str::trim).filter(|name| !name.is_empty());
                names.map(|name| as_documented(name, &library.documents)).collect()
            };
            let request =
                Request { text: record.fields["request"].clone(), given: names("given"), gold: names("calls") };
            match request.gold.iter().find(|name| library.documents.iter().all(|document| document.name != **name)) {
                Some(unknown) => Err(record.error(format!("no API is named `{unknown}`"))),
                None if request.text.trim().is_empty() => Err(record.error("`request` is empty")),
                None => Ok(request),
            }
        };
        let requests =
            read_records(&file, &text, &["request", "given", "calls"])?.iter().map(read).collect::<Result<_, _>>()?;
        Ok(Self { library, requests })
    }
}

/// The name of an API or a parameter, in the documentation's own letter case.
fn as_documented(name: &str, documents: &[Document]) -> String {
    let parameters =
        documents.iter().filter_map(|document| document.api.as_ref()?.parameters["properties"].as_object());
    let known = documents.iter().map(|document| &document.name).chain(parameters.flat_map(Table::keys));
    let alike = known.filter(|known| known.eq_ignore_ascii_case(name)).max_by_key(|known| *known == name);
    alike.map_or(name, String::as_str).to_owned()
}

pub(crate) struct Planner {
    shelf: Arc<Shelf>,
    rewards: Rewards,
    k: usize,
}

#[async_trait]
impl Benchmark for ApiPlan {
    type Arm = Planner;
    type Problem<'a> = Chaining<'a>;

    fn names(&self) -> Vec<String> {
        (1..=self.requests.len()).map(|number| number.to_string()).collect()
    }

    fn identity(&self, index: usize) -> Option<String> {
        Some(self.requests[index].text.clone())
    }

    fn arm(&self, keys: &Table, _: &Settings) -> Result<(Planner, Needs)> {
        let (rewards, ArmKeys { k, embedder }) = Rewards::read(keys)?;
        let rewards = rewards.with_defaults(WEIGHTS, Verdict::Logprob)?;
        let shelf = self.library.shelf(embedder.as_deref())?;
        let k = k.unwrap_or(8);
        let mut needs = rewards.needs(json!({"k": k, "embedder": shelf.embedder.info()}), None);
        needs.given.push("the names of the values that the user has".into());
        Ok((Planner { shelf, rewards, k }, needs))
    }

    async fn problem<'a>(&'a self, index: usize, arm: &'a Planner, attempt: &'a Attempt) -> Result<Self::Problem<'a>> {
        let Request { text, given, .. } = &self.requests[index];
        Ok(Chaining {
            request: text,
            given,
            index: arm.shelf.index().await?,
            k: arm.k,
            scorer: arm.rewards.scorer(attempt)?,
        })
    }

    async fn grade<'a>(&self, index: usize, _: &Self::Problem<'a>, path: Way<'_, Self::Problem<'a>>) -> Result<bool> {
        let names: BTreeSet<_> = path.state().iter().map(|call| call.name.clone()).collect();
        Ok(path.ends_at_goal() && names == self.requests[index].gold)
    }

    fn difficulty(&self, count: usize) -> Option<(&'static str, Vec<f64>)> {
        Some((
            "calls in the right plan",
            self.requests.iter().take(count).map(|request| request.gold.len() as f64).collect(),
        ))
    }
}

fn required(call: &Document) -> impl Iterator<Item = (&str, &Value)> {
    let parameters = call.api.iter().map(|api| &api.parameters);
    parameters.flat_map(|schema| {
        let names = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        names.map(|name| (name, &schema["properties"][name]))
    })
}

fn returns(call: &Document, name: &str) -> bool {
    call.api.as_ref().is_some_and(|api| api.returns["properties"].get(name).is_some())
}

pub(crate) struct Chaining<'a> {
    request: &'a str,
    given: &'a BTreeSet<String>,
    index: &'a DocIndex,
    k: usize,
    scorer: Scorer<'a>,
}

impl<'a> Chaining<'a> {
    /// The calls in an order in which they can run, as far as there is one.
    fn runnable(&self, calls: &[&'a Document]) -> Vec<&'a Document> {
        let mut ordered: Vec<&Document> = Vec::new();
        loop {
            let is_known = |name: &str| self.given.contains(name) || ordered.iter().any(|other| returns(other, name));
            let mut waiting = calls.iter().filter(|call| !ordered.contains(call));
            match waiting.find(|call| required(call).all(|(name, _)| is_known(name))) {
                Some(next) => ordered.push(next),
                None => return ordered,
            }
        }
    }

    /// The first argument that is neither given nor returned by another of the calls.
    fn missing(&self, calls: &[&'a Document]) -> Option<(&'a str, &'a Value)> {
        let needs = calls.iter().flat_map(|&call| required(call).map(move |need| (call, need)));
        let is_met = |call: &Document, name: &str| {
            self.given.contains(name) || calls.iter().any(|&other| other != call && returns(other, name))
        };
        needs.filter(|(call, need)| !is_met(call, need.0)).map(|(_, need)| need).next()
    }

    /// One call a line, with `$N.name` for what line N returns and `?` for what is missing.
    fn program(&self, calls: &[&'a Document]) -> String {
        let mut ordered = self.runnable(calls);
        ordered.extend(calls.iter().rev().filter(|call| !ordered.contains(call)).collect::<Vec<_>>());
        let argument = |(name, _): (&str, _)| match ordered.iter().position(|call| returns(call, name)) {
            _ if self.given.contains(name) => name.to_owned(),
            Some(line) => format!("${}.{name}", line + 1),
            None => format!("{name}=?"),
        };
        let line = |call: &&'a Document| {
            format!("{}({})", call.name, required(call).map(argument).collect::<Vec<_>>().join(", "))
        };
        ordered.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}

/// An API, with its relevance.
type Choice<'a> = (&'a Document, f64);

/// What is needed, and the APIs on offer.
struct Need(String, String);

impl PolicyPrompts<Choice<'_>> for Need {
    fn before_action(&self, with_goal: bool) -> Prompt {
        format!("{}\nNeeded: {}\nThe API for it:", self.1, if with_goal { &self.0 } else { "anything" }).into()
    }

    fn continuation(&self, choice: &Choice<'_>) -> Continuation {
        Continuation::Text(format!(" {}\n", choice.0.name))
    }

    fn before_verdict(&self, choice: &Choice<'_>) -> String {
        format!("Needed: {}\nAPI: {}\nThis choice is", self.0, choice.0.text)
    }
}

impl<'a> Problem for Chaining<'a> {
    type State = Vec<&'a Document>;
    type Action = Offer<Choice<'a>>;
    type Key = ();

    async fn initial(&self) -> Result<Self::State, HookError> {
        Ok(Vec::new())
    }

    async fn actions(&self, calls: &Self::State, _: Context) -> Result<Vec<Action<Self::Action>>, HookError> {
        let missing = self.missing(calls);
        let need = missing.map_or(self.request.into(), |(name, schema)| {
            format!("Find the {}. {}", name.replace('_', " "), schema["description"].as_str().unwrap_or_default())
        });
        let mut hits = self.index.search(&Query::new(need.trim(), self.k)).await?;
        hits.retain(|hit| {
            !calls.contains(&hit.document) && missing.map_or(calls.is_empty(), |(name, _)| returns(hit.document, name))
        });
        let listed = hits.iter().map(|hit| format!("{}: {}\n", hit.document.name, hit.document.summary(200))).collect();
        let choices = hits.iter().map(|hit| (hit.document, f64::from(hit.score - hits[0].score))).collect();
        let mut offers = self.scorer.offers(choices, &Need(need, listed)).await?;
        offers
            .iter_mut()
            .for_each(|offer| offer.prior += self.scorer.rewards.weight("relevance") * offer.action.action.1);
        Ok(offers)
    }

    async fn step(
        &self,
        calls: &Self::State,
        offer: &Self::Action,
        _: Context,
    ) -> Result<Step<Self::State>, HookError> {
        let calls = [&calls[..], &[offer.action.0]].concat();
        let is_whole = self.runnable(&calls).len() == calls.len();
        let step =
            self.scorer.add(self.scorer.add(Step::new(calls).goal(is_whole), "relevance", offer.action.1), "call", 1.0);
        let words = |calls: &Self::State| (self.request.into(), calls.iter().map(|call| call.name.clone()).collect());
        self.scorer.complete(step, &offer.opinion, words).await
    }

    fn answer(&self, calls: &Self::State) -> Option<String> {
        Some(self.program(calls))
    }

    fn priors_break_ties(&self) -> bool {
        self.scorer.has_own_rewards()
    }

    fn show_state(&self, calls: &Self::State) -> String {
        self.program(calls)
    }

    fn show_action(&self, offer: &Self::Action) -> String {
        offer.action.0.name.clone()
    }
}
