//! APIBench (Patil et al. 2023): write the call that serves a request. It is right if its document is of the
//! request's domain, and a hallucination if no document has it.

use crate::retrieval::retrieval_error;
use branchwise_task::Counts;
use branchwise_task::UNIFORM;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use branchwise_input::to_table;
use branchwise_lm::{Encoders, Message, Model, Reranker};
use branchwise_retrieve::{Document, Query, Ranking, write_call};
use branchwise_search::{Action, Context, HookError, Problem, Settings, Step};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::matching::{Documented, matches};
use super::{Library, Shelf, check_paired};
use branchwise_task::rewards::one_line;
use branchwise_task::{
    Attempt, Benchmark, Error, Fix, Graded, MAIN_MODEL, Needs, Record, Result, Searched, Table, Way, arm_keys, locate,
    read_or_sample, read_records, read_text, task_keys,
};

const RECALL_AT: [usize; 3] = [1, 5, 10];

/// The keys of `[task]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    docs: Option<String>,
    problems: Option<String>,
    answers: Option<String>,
    /// Questions from which the index first learns.
    examples: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Retriever {
    None,
    /// The question's own document.
    Oracle,
    Blend,
    Dense,
    Bm25,
    Fusion,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Calling {
    /// The first document's call, with no model.
    First,
    Constrained,
    Free,
    /// The task's `answers`.
    Recorded,
}

/// An arm's own keys.
#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ArmKeys {
    retriever: Retriever,
    call: Calling,
    k: usize,
    embedder: Option<String>,
    reranker: Option<String>,
    policy: String,
}

impl Default for ArmKeys {
    fn default() -> Self {
        let retriever = Retriever::Blend;
        let call = Calling::Constrained;
        Self { retriever, call, k: 5, embedder: None, reranker: None, policy: MAIN_MODEL.into() }
    }
}

impl ArmKeys {
    /// The model that writes the call, if one does.
    fn writer(&self) -> Option<&str> {
        matches!(self.call, Calling::Constrained | Calling::Free).then_some(&self.policy)
    }

    /// Fails if these settings could have no effect.
    fn check_search(&self, settings: &Settings) -> Result<()> {
        if self.policy == UNIFORM {
            return Err(Error::of_key("policy", "the control that needs no model is `call = \"first\"`"));
        }
        let chooses = settings.samples_paths() || settings.select.is_some() || settings.value.is_some();
        if chooses && self.call != Calling::Free {
            let cause =
                "this gives one call, so there is nothing to sample, select or value. Only `free` calls are sampled";
            return Err(Error::of_key("call", cause));
        }
        Ok(())
    }
}

struct Question {
    text: String,
    /// Only the grading and the oracle see it.
    gold: Document,
}

pub(crate) struct ApiBench {
    library: Library,
    documented: Vec<Documented>,
    questions: Vec<Question>,
    /// By the question's number, from 1.
    answers: Option<BTreeMap<String, String>>,
}

impl ApiBench {
    pub(crate) fn load(options: &Table, base: &Path, encoders: Arc<dyn Encoders>) -> Result<Self> {
        let Options { docs, problems, answers, examples } = task_keys(options)?;
        check_paired(&docs, &problems)?;
        let mut library =
            Library::read(base, docs.as_deref(), include_str!("../../assets/apibench/docs.jsonl"), encoders)?;
        let lacks_call = |document: &&Document| document.api.as_ref().is_some_and(|api| api.example.is_none());
        if let Some(Document { source, .. }) = library.documents.iter().find(lacks_call) {
            return Err(Error::Input(format!("{source}: there is no whole `api_call` to grade answers against")));
        }
        let (file, text) =
            read_or_sample(base, problems.as_deref(), include_str!("../../assets/apibench/sample.jsonl"))?;
        let questions = read_records(&file, &text, &["api_call"])?;
        let questions: Vec<Question> =
            questions.iter().map(|record| read_question(record, &library.documents)).collect::<Result<_>>()?;
        if let Some(path) = examples {
            library.examples = read_records(&path, &read_text(&locate(base, &path))?, &[])?;
            let plain = |text: &str| text.to_lowercase().split_whitespace().collect::<String>();
            let tested: std::collections::HashSet<_> = questions.iter().map(|question| plain(&question.text)).collect();
            let count = library.examples.len();
            library
                .examples
                .retain(|row| branchwise_retrieve::question_of(row).is_ok_and(|text| !tested.contains(&plain(text))));
            if library.examples.len() < count {
                tracing::warn!(
                    "{} of the examples are test questions or have none, and are left out",
                    count - library.examples.len()
                );
            }
        }
        let read_answers = |path: String| -> Result<_> {
            let records = read_records(&path, &read_text(&locate(base, &path))?, &["question_id", "text"])?;
            Ok(records.into_iter().map(|row| (row.fields["question_id"].clone(), row.fields["text"].clone())).collect())
        };
        let documented = library.documents.iter().map(|document| Documented::new(document.label())).collect();
        Ok(Self { library, documented, questions, answers: answers.map(read_answers).transpose()? })
    }
}

/// APIBench has a question's document in `api_data`.
fn read_question(record: &Record, documents: &[Document]) -> Result<Question> {
    let text = branchwise_retrieve::question_of(record).map_err(retrieval_error)?;
    let gold = match record.value("api_data").and_then(|data| data.as_object()) {
        Some(data) => branchwise_retrieve::documents_of(
            vec![Record::new(record.place.clone(), data.clone())],
            &Default::default(),
        )
        .map_err(retrieval_error)?
        .pop(),
        None => documents.iter().find(|document| Some(document.label()) == record.get("api_call")).cloned(),
    };
    Ok(Question { text: text.into(), gold: gold.ok_or_else(|| record.error("no document has this `api_call`"))? })
}

pub(crate) struct Caller {
    keys: ArmKeys,
    shelf: Option<Arc<Shelf>>,
    reranker: Option<Arc<dyn Reranker>>,
}

impl Caller {
    async fn retrieve<'a>(&'a self, question: &'a Question) -> Result<Vec<&'a Document>> {
        let Some(shelf) = &self.shelf else {
            return Ok(Vec::from_iter((self.keys.retriever == Retriever::Oracle).then_some(&question.gold)));
        };
        let mut query = Query::new(&question.text, self.keys.k.max(RECALL_AT[2]));
        query.ranking = match self.keys.retriever {
            Retriever::Dense => Ranking::Dense,
            Retriever::Bm25 => Ranking::Bm25,
            Retriever::Fusion => Ranking::Fusion,
            _ => Ranking::Blend,
        };
        query.reranker.clone_from(&self.reranker);
        Ok(shelf.index().await?.search(&query).await.map_err(retrieval_error)?.iter().map(|hit| hit.document).collect())
    }
}

#[async_trait]
impl Benchmark for ApiBench {
    type Arm = Caller;
    type Problem<'a> = Asking<'a>;

    fn names(&self) -> Vec<String> {
        (1..=self.questions.len()).map(|number| number.to_string()).collect()
    }

    fn identity(&self, index: usize) -> Option<String> {
        Some(self.questions[index].text.clone())
    }

    fn arm(&self, keys: &Table, settings: &Settings) -> Result<(Caller, Needs)> {
        let mut keys: ArmKeys = arm_keys(keys)?;
        if keys.call == Calling::Recorded {
            self.answers.as_ref().ok_or_else(|| Error::of_key("call", "recorded needs the task's `answers`"))?;
            keys.retriever = Retriever::None;
        } else if keys.k == 0 || (keys.retriever, keys.call) == (Retriever::None, Calling::First) {
            return Err(Error::Input("k must be at least 1, and `call = \"first\"` needs a retriever".into()));
        }
        keys.check_search(settings)?;
        let searches = !matches!(keys.retriever, Retriever::None | Retriever::Oracle);
        let shelf = searches.then(|| self.library.shelf(keys.embedder.as_deref())).transpose()?;
        let reranker = keys.reranker.as_ref().map(|name| self.library.encoders.reranker(name, None)).transpose()?;
        let mut needs = Needs { resolved: to_table(&keys), ..Needs::default() };
        needs.resolved["embedder"] = json!(shelf.as_ref().map(|shelf| shelf.embedder.info()));
        needs.given.extend((keys.retriever == Retriever::Oracle).then(|| "the right document".into()));
        if let Some(writer) = keys.writer() {
            needs.models.push(writer.into());
            needs.fixes.push(Fix::Borders);
        }
        if keys.call == Calling::Free && !settings.algorithm.traits().is_greedy {
            needs.fixes.push(Fix::Ranking);
        }
        Ok((Caller { keys, shelf, reranker }, needs))
    }

    async fn problem<'a>(&'a self, index: usize, arm: &'a Caller, attempt: &'a Attempt) -> Result<Self::Problem<'a>> {
        let found = arm.retrieve(&self.questions[index]).await?;
        let ready = match (arm.keys.call, &self.answers) {
            (Calling::Recorded, Some(answers)) => answers
                .get(&(index + 1).to_string())
                .ok_or_else(|| Error::Input("`answers` has none for this question".into()))?,
            _ => found.first().map_or("", |document| document.label()),
        };
        Ok(Asking {
            request: &self.questions[index].text,
            candidates: match arm.keys.call {
                Calling::Constrained if found.is_empty() => self.library.documents.iter().collect(),
                _ => found.iter().copied().take(arm.keys.k).collect(),
            },
            retrieved: arm.shelf.is_some().then_some(found),
            model: arm.keys.writer().map(|name| attempt.model(name)).transpose()?,
            constrained: arm.keys.call == Calling::Constrained,
            ready,
        })
    }

    async fn grade<'a>(&self, index: usize, _: &Self::Problem<'a>, path: Way<'_, Self::Problem<'a>>) -> Result<bool> {
        let mut matching = matches(path.state(), &self.documented).into_iter();
        Ok(matching.any(|document| self.library.documents[document].group == self.questions[index].gold.group))
    }

    fn measure<'a>(&self, index: usize, path: Way<'_, Self::Problem<'a>>, is_right: bool) -> Result<Counts> {
        let gold = &self.questions[index].gold;
        let first = matches(path.state(), &self.documented).first().map(|&position| &self.library.documents[position]);
        let invented = first.is_none() && !path.state().is_empty();
        Ok(Counts::from([
            // Gorilla's scripts look only at the first document with this call, although several domains may have it.
            ("right_by_first_match".into(), first.is_some_and(|document| document.group == gold.group).into()),
            ("hallucinations".into(), invented.into()),
            ("wrong_calls".into(), (!invented && !is_right).into()),
        ]))
    }

    fn conclude<'a>(
        &self,
        index: usize,
        asking: &Self::Problem<'a>,
        _: &Searched<Self::Problem<'a>>,
        record: impl FnOnce() -> Graded,
    ) -> Result<Graded> {
        let mut graded = record();
        let gold = &self.questions[index].gold;
        for (found, k) in asking.retrieved.iter().flat_map(|found| RECALL_AT.map(|k| (found, k))) {
            let top = || found.iter().take(k);
            graded.counts.insert(format!("domain_at_{k}"), top().any(|document| document.group == gold.group).into());
            graded
                .counts
                .insert(format!("recall_at_{k}"), top().any(|document| document.label() == gold.label()).into());
        }
        Ok(graded)
    }
}

/// A problem of one step, whose one action is the call.
pub(crate) struct Asking<'a> {
    request: &'a str,
    candidates: Vec<&'a Document>,
    /// All that the index gave, if one was searched.
    retrieved: Option<Vec<&'a Document>>,
    model: Option<Model>,
    constrained: bool,
    /// The call if there is no model to write it.
    ready: &'a str,
}

impl Asking<'_> {
    async fn write_freely(&self, model: &Model, context: Context) -> Result<Vec<Action<String>>> {
        let listed: String = self
            .candidates
            .iter()
            .map(|document| format!("{}\n  {}\n", document.label(), document.summary(200)))
            .collect();
        let question =
            format!("{listed}\nRequest: {}\n\nWrite the one Python call that loads the right model.", self.request);
        let prompt =
            model.begin_answer(vec![Message::new("user", question.trim_start())], "```python\nmodel =").await?;
        let mut sampling = one_line(96);
        sampling.n = context.samples;
        sampling.temperature = context.temperature;
        sampling.seed = Some(context.seed);
        let completions = model.generate(prompt, &sampling).await?;
        Ok(completions
            .iter()
            .map(|completion| Action::new(completion.text.trim().into(), completion.mean_logprob()))
            .collect())
    }
}

impl Problem for Asking<'_> {
    type State = String;
    type Action = String;
    type Key = ();

    async fn initial(&self) -> Result<String, HookError> {
        Ok(self.request.into())
    }

    async fn actions(&self, _: &String, context: Context) -> Result<Vec<Action<String>>, HookError> {
        let call = match &self.model {
            Some(model) if self.constrained => write_call(self.request, &self.candidates, model).await?.text,
            Some(model) => return Ok(self.write_freely(model, context).await?),
            None => self.ready.into(),
        };
        Ok(vec![Action::new(call, 0.0)])
    }

    async fn step(&self, _: &String, call: &String, _: Context) -> Result<Step<String>, HookError> {
        Ok(Step::new(call.clone()).terminal(true))
    }

    fn answer(&self, call: &String) -> Option<String> {
        Some(call.clone())
    }

    fn sampled_actions(&self) -> bool {
        self.model.is_some() && !self.constrained
    }

    /// No call earns a reward, so the likeliest is the best.
    fn priors_break_ties(&self) -> bool {
        true
    }

    fn show_state(&self, text: &String) -> String {
        text.clone()
    }

    fn show_action(&self, call: &String) -> String {
        call.clone()
    }
}
