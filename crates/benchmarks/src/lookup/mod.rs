//! HotpotQA (Yang et al. 2018) and FEVER (Thorne et al. 2018): answer a question, or check a claim, by looking things up.

mod corpus;
mod scoring;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_agent::{self as agent, Environment, Goals, Reference, State};
use branchwise_lm::Encoders;
use branchwise_retrieve::{DEFAULT_EMBEDDER, Document};
use branchwise_task::{Counts, Record, Result, Table, Task, task_keys};
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) use self::corpus::Corpus;
use self::corpus::Library;
use crate::rows::named_rows;

const LABELS: [&str; 3] = ["SUPPORTS", "REFUTES", "NOT ENOUGH INFO"];

/// The keys of `[task]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    problems: String,
    /// Searched instead of each row's own pages.
    corpus: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Questions,
    Claims,
}

struct Row {
    name: String,
    goal: String,
    gold: String,
    corpus: Arc<Corpus>,
}

struct Lookups {
    kind: Kind,
    rows: Vec<Row>,
    has_own_pages: bool,
}

pub(crate) fn load(kind: Kind, options: &Table, base: &Path, encoders: &dyn Encoders) -> Result<Task> {
    let Options { problems, corpus } = task_keys(options)?;
    let shared = corpus.map(|path| Corpus::read(base, &path, encoders).map(Arc::new)).transpose()?;
    let required: &[&str] = if kind == Kind::Questions { &["question", "answer"] } else { &["claim"] };
    let named = named_rows(base, &problems, required, &["_id", "id"])?;
    let embedder = encoders.embedder(DEFAULT_EMBEDDER, None)?;
    let mut rows = Vec::new();
    for (name, record) in named {
        let (goal, gold, pages) = if kind == Kind::Questions { question(&record) } else { claim(&record)? };
        if pages.is_empty() && shared.is_none() {
            return Err(record.error("it has no pages of its own to search: give a `corpus`").into());
        }
        let corpus = shared.clone().unwrap_or_else(|| Arc::new(Corpus::of_pages(pages, embedder.clone())));
        rows.push(Row { name, goal, gold, corpus });
    }
    Ok(agent::task(Arc::new(Lookups { kind, rows, has_own_pages: shared.is_none() })))
}

fn page(title: &str, text: String) -> Document {
    let mut page = Document::default();
    page.name = title.into();
    page.text = text;
    page
}

/// Its `context` is a list of titles with their sentences or, on the Hugging Face Hub, a list of each.
fn question(record: &Record) -> (String, String, Vec<Document>) {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let context = record.value("context").unwrap_or(&Value::Null);
    let pairs: Vec<_> = match context {
        Value::Object(_) => list(&context["title"]).into_iter().zip(list(&context["sentences"])).collect(),
        _ => list(context).iter().map(|pair| (pair[0].clone(), pair[1].clone())).collect(),
    };
    let of_pair = |(title, sentences): (Value, Value)| {
        let sentences: Vec<_> =
            list(&sentences).iter().filter_map(|sentence| Some(sentence.as_str()?.trim().to_owned())).collect();
        Some(page(title.as_str()?, sentences.join(" ")))
    };
    let field = |name: &str| record.get(name).unwrap_or_default().trim();
    let goal = format!("Answer this question in a few words: {}", field("question"));
    (goal, field("answer").into(), pairs.into_iter().filter_map(of_pair).collect())
}

/// The original's `evidence` only names pages of Wikipedia. The symmetric set's is their text.
fn claim(record: &Record) -> Result<(String, String, Vec<Document>)> {
    let label = record.get("gold_label").or(record.get("label")).unwrap_or_default();
    let gold =
        LABELS.into_iter().find(|known| scoring::normalised(known) == scoring::normalised(&label.replace('_', " ")));
    let gold = gold.ok_or_else(|| record.error(format!("the `label` must be one of {}", LABELS.join(", "))))?;
    let texts = record.value("evidence").into_iter().flat_map(branchwise_input::items).filter_map(Value::as_str);
    let pages = texts.zip(1..).map(|(text, number)| page(&format!("Evidence {number}"), text.into()));
    let claim = record.get("claim").unwrap_or_default().trim();
    Ok((
        format!(
            "Find the evidence on this claim, and say whether it SUPPORTS or REFUTES it, or has NOT ENOUGH INFO: {claim}"
        ),
        gold.into(),
        pages.collect(),
    ))
}

#[async_trait]
impl Goals for Lookups {
    fn names(&self) -> Vec<String> {
        self.rows.iter().map(|row| row.name.clone()).collect()
    }

    fn goal(&self, index: usize) -> String {
        self.rows[index].goal.clone()
    }

    fn given(&self) -> Vec<String> {
        Vec::from_iter(self.has_own_pages.then(|| "a search of each problem's own pages".into()))
    }

    async fn environment(&self, index: usize) -> agent::Result<Arc<dyn Environment>> {
        let answer_schema = match self.kind {
            Kind::Questions => json!({"type": "string", "maxLength": 200}),
            Kind::Claims => json!({"enum": LABELS}),
        };
        Ok(Arc::new(Library { corpus: self.rows[index].corpus.clone(), answer_schema }))
    }

    async fn grade(&self, index: usize, _: &dyn Environment, state: &State) -> agent::Result<bool> {
        Ok(state
            .answer()
            .is_some_and(|answer| scoring::normalised(answer) == scoring::normalised(&self.rows[index].gold)))
    }

    fn measure(&self, index: usize, state: &State) -> Counts {
        let mut counts = Counts::new();
        if self.kind == Kind::Questions {
            let f1 = state.answer().map_or(0.0, |answer| scoring::f1(answer, &self.rows[index].gold));
            counts.insert("f1_millionths".into(), (1e6 * f1).round() as u64);
        }
        counts
    }

    async fn reference(&self, index: usize) -> agent::Result<Reference> {
        Ok(Reference { calls: Vec::new(), answer: Some(self.rows[index].gold.clone()) })
    }
}
