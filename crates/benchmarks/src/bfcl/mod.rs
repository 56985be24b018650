//! The Berkeley Function Calling Leaderboard (Patil et al. 2025): make the calls that a request needs, or none.

mod matching;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_agent::{self as agent, Branching, Contract, Effect, Environment, Goals, Observation, Place, Reference};
use branchwise_agent::{State, ToolCall};
use branchwise_input::{digest, find_files};
use branchwise_task::{Record, Result, Table, Task, locate, task_keys};
use serde::Deserialize;
use serde_json::{Value, json};

use self::matching::{Accepted, all_match, first_values};
use crate::rows::named_rows;

/// The keys of `[task]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    /// A category's file, or a folder or a glob of several.
    problems: String,
    /// The folder of the accepted answers. The default is `possible_answer` beside the problems.
    answers: Option<String>,
}

struct Request {
    name: String,
    text: String,
    functions: Arc<Functions>,
    accepted: Vec<Accepted>,
}

struct Requests(Vec<Request>);

pub(crate) fn load(options: &Table, base: &Path) -> Result<Task> {
    let Options { problems, answers } = task_keys(options)?;
    let mut requests = Vec::new();
    for file in find_files(base, &problems, "json")? {
        let rows = |path: &Path, required| named_rows(Path::new(""), &path.to_string_lossy(), required, &["id"]);
        let folder = answers.as_ref().map_or_else(|| file.with_file_name("possible_answer"), |path| locate(base, path));
        let answers = folder.join(file.file_name().unwrap_or_default());
        let known: HashMap<_, _> =
            if answers.exists() { rows(&answers, &["id", "ground_truth"])? } else { Vec::new() }.into_iter().collect();
        for (name, record) in rows(&file, &["id", "question", "function"])? {
            let accepted = match known.get(&name) {
                Some(answer) => accepted(answer)?,
                None if name.contains("irrelevance") => Vec::new(),
                None => {
                    return Err(record
                        .error(format!("{} has no accepted answer for `{name}`", answers.display()))
                        .into());
                }
            };
            requests.push(Request {
                name,
                text: request(&record)?,
                functions: Arc::new(Functions::read(&record)?),
                accepted,
            });
        }
    }
    Ok(agent::task(Arc::new(Requests(requests))))
}

fn request(record: &Record) -> Result<String> {
    let Some([Value::Array(messages)]) = record.value("question").and_then(Value::as_array).map(Vec::as_slice) else {
        return Err(record.error("`question` must be a list of one turn; several turns are not supported").into());
    };
    let texts: Vec<_> = messages.iter().filter_map(|message| message["content"].as_str()).collect();
    Ok(format!(
        "Make the calls that this request needs, or none if no tool fits it, and then finish: {}",
        texts.join("\n")
    ))
}

fn accepted(record: &Record) -> Result<Vec<Accepted>> {
    let calls: Vec<HashMap<String, Table>> =
        Deserialize::deserialize(record.value("ground_truth").unwrap_or(&Value::Null))
            .map_err(|error| record.error(format!("`ground_truth` is no list of calls: {error}")))?;
    Ok(calls.into_iter().flatten().collect())
}

/// Its place is the calls so far. None of them runs.
struct Functions(Vec<Contract>);

impl Functions {
    fn read(record: &Record) -> Result<Self> {
        let contract = |function: &Value| {
            let name = function["name"].as_str().ok_or_else(|| record.error("a function has no `name`"))?;
            let description = function["description"].as_str().unwrap_or_default();
            Ok(Contract::new(name, description, function["parameters"].clone(), Effect::Reversible))
        };
        record
            .value("function")
            .into_iter()
            .flat_map(branchwise_input::items)
            .map(contract)
            .collect::<Result<_>>()
            .map(Self)
    }
}

fn place(calls: Vec<ToolCall>) -> Place {
    Place::new(digest(json!(calls).to_string()), calls)
}

#[async_trait]
impl Environment for Functions {
    fn branching(&self) -> Branching {
        Branching::Snapshot
    }

    fn tools(&self) -> Vec<Contract> {
        self.0.clone()
    }

    async fn reset(&self) -> agent::Result<Place> {
        Ok(place(Vec::new()))
    }

    async fn call(&self, before: &Place, tool: &str, arguments: &Table) -> agent::Result<Observation> {
        let mut calls = before.get::<Vec<ToolCall>>()?.clone();
        calls.push(ToolCall::new(tool, json!(arguments)));
        Ok(Observation::new("The call is noted.").at(place(calls)))
    }
}

#[async_trait]
impl Goals for Requests {
    fn names(&self) -> Vec<String> {
        self.0.iter().map(|request| request.name.clone()).collect()
    }

    fn goal(&self, index: usize) -> String {
        self.0[index].text.clone()
    }

    fn given(&self) -> Vec<String> {
        vec!["a check of each call against its schema".into()]
    }

    async fn environment(&self, index: usize) -> agent::Result<Arc<dyn Environment>> {
        Ok(self.0[index].functions.clone())
    }

    /// Where no function fits, a call that was refused was still an attempt to call one.
    async fn grade(&self, index: usize, _: &dyn Environment, state: &State) -> agent::Result<bool> {
        let Request { accepted, functions, .. } = &self.0[index];
        let has_tried = state.turns().any(|turn| functions.0.iter().any(|function| function.name == turn.call.tool));
        Ok(all_match(state.place().get::<Vec<ToolCall>>()?, accepted) && !(has_tried && accepted.is_empty()))
    }

    async fn reference(&self, index: usize) -> agent::Result<Reference> {
        let calls = self.0[index].accepted.iter().map(|(name, values)| ToolCall::new(name, first_values(values)));
        Ok(Reference { calls: calls.collect(), answer: Some(String::new()) })
    }
}
