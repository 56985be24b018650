//! TabMWP (Lu et al. 2023) and ScienceQA's questions without a picture (Lu et al. 2022), with tools of which a program
//! can be planned, as in Chameleon.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_agent::{self as agent, Branching, Contract, Effect, Environment, Goals, Observation, Place, Reference};
use branchwise_agent::{State, object, text};
use branchwise_lm::Encoders;
use branchwise_task::answers::{Grader, Reader, Reply};
use branchwise_task::{Error, Record, Result, Table, Task, task_keys};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::lookup::Corpus;
use crate::python::Python;
use crate::rows::named_rows;

/// The keys of `[task]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    problems: String,
    /// What the tool `search` looks through. Without it there is no such tool.
    corpus: Option<String>,
    timeout: Option<f64>,
    #[serde(default)]
    read: Vec<String>,
    #[serde(default)]
    unconfined: bool,
}

/// What the tools may see of a problem.
#[derive(Clone)]
struct Desk {
    /// The heading first, if it has one. It is empty if there is no table.
    table: Vec<Vec<String>>,
    choices: Vec<String>,
    corpus: Option<Arc<Corpus>>,
    python: Arc<Python>,
}

struct Row {
    name: String,
    goal: String,
    /// One of the choices, or else a number.
    gold: String,
    desk: Desk,
}

struct Problems(Vec<Row>);

/// Both benchmarks' files are read alike, and told apart by their fields.
pub(crate) fn load(options: &Table, base: &Path, encoders: &dyn Encoders) -> Result<Task> {
    let Options { problems, corpus, timeout, read, unconfined } = task_keys(options)?;
    let corpus = corpus.map(|path| Corpus::read(base, &path, encoders).map(Arc::new)).transpose()?;
    let python = Arc::new(Python::new(base, timeout, &read, unconfined));
    let mut rows = Vec::new();
    for (name, record) in named_rows(base, &problems, &["question", "answer"], &["pid", "id"])? {
        let has_picture = record.get("image").is_some_and(|image| !image.is_empty())
            || record.value("metadata").is_some_and(|metadata| metadata["has_image"] == true);
        if has_picture {
            continue;
        }
        let cells = |line: &str| line.split('|').map(|cell| cell.trim().to_owned()).collect();
        let table = record.get("table").unwrap_or_default().lines().map(cells).collect();
        let desk = Desk { table, choices: record.items("choices"), corpus: corpus.clone(), python: python.clone() };
        rows.push(Row { name, goal: goal(&record, &desk.choices), gold: gold(&record, &desk)?, desk });
    }
    if rows.is_empty() {
        return Err(Error::Input(format!("{problems}: there is no question without a picture")));
    }
    Ok(agent::task(Arc::new(Problems(rows))))
}

fn goal(record: &Record, choices: &[String]) -> String {
    let part = |heading: &str, field: &str| {
        record.get(field).filter(|text| !text.trim().is_empty()).map(|text| format!("{heading}{}", text.trim()))
    };
    let question = part("Answer this question: ", "question");
    let is_listed = question.as_ref().is_some_and(|question| question.contains("\nOptions:"));
    let options = (!choices.is_empty() && !is_listed).then(|| format!("Options: {}", choices.join("; ")));
    let parts = [
        question,
        options,
        part("Unit: ", "unit"),
        part("Context: ", "hint"),
        part("Table: ", "table_title"),
        part("", "table"),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n")
}

/// TabMWP gives a choice's text. ScienceQA gives its position, or in some copies its letter.
fn gold(record: &Record, Desk { choices, table, .. }: &Desk) -> Result<String> {
    let given = record.get("answer").unwrap_or_default().trim();
    let position = match given.as_bytes() {
        _ if !table.is_empty() => None,
        [letter @ b'A'..=b'J'] => Some(usize::from(letter - b'A')),
        _ => given.parse().ok(),
    };
    let gold = if choices.is_empty() {
        number(given).map(|_| given)
    } else {
        position
            .and_then(|at: usize| choices.get(at))
            .or(choices.iter().find(|choice| choice.trim() == given))
            .map(String::as_str)
    };
    Ok(gold
        .ok_or_else(|| record.error(format!("the answer `{given}` is neither a number nor one of the choices")))?
        .into())
}

/// To two decimals, as TabMWP compares them.
fn number(text: &str) -> Option<f64> {
    let reader = Reader { grader: Grader::Number, ..Reader::default() };
    let plain = reader.answer(Reply { text, starts_thinking: false, is_cut: false })?;
    let (above, below) = plain.split_once('/').unwrap_or((&plain, "1"));
    Some((100.0 * above.parse::<f64>().ok()? / below.parse::<f64>().ok()?).round())
}

impl Desk {
    /// The heading and the rows that have a text, or else the columns that it heads.
    fn look_up(&self, wanted: &str) -> String {
        let has = |cell: &String| cell.to_lowercase().contains(&wanted.trim().to_lowercase());
        let Some((heading, body)) = self.table.split_first() else { return String::new() };
        let rows: Vec<_> = body.iter().filter(|row| row.iter().any(has)).collect();
        let columns: Vec<_> = (0..heading.len()).filter(|&column| has(&heading[column])).collect();
        let lines: Vec<_> = match (&rows[..], &columns[..]) {
            ([], []) => return "No cell has that.".into(),
            ([], _) => self
                .table
                .iter()
                .map(|row| Vec::from_iter(columns.iter().filter_map(|&at| row.get(at).cloned())).join(" | "))
                .collect(),
            _ => [heading].into_iter().chain(rows).map(|row| row.join(" | ")).collect(),
        };
        lines.join("\n")
    }
}

#[async_trait]
impl Environment for Desk {
    fn branching(&self) -> Branching {
        Branching::Stateless
    }

    fn tools(&self) -> Vec<Contract> {
        let of_text = |name: &str| object(json!({name: {"type": "string", "minLength": 1}}), 1);
        let table = if self.table.is_empty() { "" } else { " `table` is the table, as a list of rows of texts." };
        let mut python = Contract::new(
            "python",
            format!("Run Python, and show what it prints.{table}"),
            of_text("code"),
            Effect::ReadOnly,
        );
        python.timeout = std::time::Duration::MAX;
        let description = "Show the table's rows that have a text, or the column that it heads.";
        let look_up = (!self.table.is_empty())
            .then(|| Contract::new("table_lookup", description, of_text("text"), Effect::ReadOnly));
        look_up.into_iter().chain(self.corpus.as_ref().map(|_| Corpus::search_tool())).chain([python]).collect()
    }

    async fn call(&self, _: &Place, tool: &str, arguments: &Table) -> agent::Result<Observation> {
        Ok(Observation::new(match (tool, &self.corpus) {
            ("search", Some(corpus)) => corpus.search(text(arguments, "query")).await?,
            ("table_lookup", _) => self.look_up(text(arguments, "text")),
            _ => {
                let start = "import json\nscope = {'table': json.load(open('table.json', encoding='utf-8'))}\n\
                             exec(compile(open('code.py', encoding='utf-8').read(), 'code.py', 'exec'), scope)";
                let files = [
                    ("start.py", start),
                    ("code.py", text(arguments, "code")),
                    ("table.json", &json!(self.table).to_string()),
                ];
                // A result may become another call's argument, so one that went well is only what was printed.
                self.python.run(&files).await?.to_string().trim_end_matches("[exit status 0]").trim_end().into()
            }
        }))
    }

    fn answer_schema(&self) -> Value {
        if self.choices.is_empty() { json!({"type": "string", "maxLength": 40}) } else { json!({"enum": self.choices}) }
    }
}

#[async_trait]
impl Goals for Problems {
    fn names(&self) -> Vec<String> {
        self.0.iter().map(|row| row.name.clone()).collect()
    }

    fn goal(&self, index: usize) -> String {
        self.0[index].goal.clone()
    }

    async fn environment(&self, index: usize) -> agent::Result<Arc<dyn Environment>> {
        Ok(Arc::new(self.0[index].desk.clone()))
    }

    async fn grade(&self, index: usize, _: &dyn Environment, state: &State) -> agent::Result<bool> {
        let Row { gold, desk, .. } = &self.0[index];
        let is_right = |answer: &str| {
            if desk.choices.is_empty() { number(answer) == number(gold) } else { answer.trim() == gold.trim() }
        };
        Ok(state.answer().is_some_and(is_right))
    }

    async fn reference(&self, index: usize) -> agent::Result<Reference> {
        Ok(Reference { calls: Vec::new(), answer: Some(self.0[index].gold.clone()) })
    }
}
