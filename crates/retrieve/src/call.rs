//! Writing a call under the documentation's constraint.

use branchwise_input::Table;
use branchwise_lm::{Constraint, Error as ModelError, FinishReason, Message, Model, Sampling};
use branchwise_schema::Schema;
use serde::Serialize;
use serde_json::Value;

use crate::vectors::best;
use crate::{DocIndex, Document, Hit, Query, Result, bad_input};

const DESCRIPTION_CHARACTERS: usize = 200;
/// A reply has room for this many tokens, and for one more for each byte of the request, which it may have to repeat.
const REPLY_TOKENS: usize = 512;
/// If the likeliest arguments break the schema, this many more are sampled.
const FURTHER_TRIES: usize = 8;
const FURTHER_TEMPERATURE: f64 = 0.7;
/// More candidates than this are not listed in the prompt, and only constrain the answer.
const MAX_LISTED: usize = 50;
/// The candidate of rank n counts as n to this power times less likely than the first, before the model is asked.
const RANK_WEIGHT: f64 = 3.0;

/// A call whose name and parameters are documented ones.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Call<'a> {
    /// As in Python: `name(parameter=value)`.
    pub text: String,
    /// The arguments. There are none where the documentation gives a whole call.
    pub arguments: Table,
    /// What documents it.
    #[serde(flatten, serialize_with = "cite")]
    pub document: &'a Document,
}

fn cite<S: serde::Serializer>(Document { name, source, record, .. }: &Document, to: S) -> Result<S::Ok, S::Error> {
    serde_json::json!({"name": name, "source": source, "record": record}).serialize(to)
}

/// When a request is said to fit nothing.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct CallOptions {
    /// A candidate whose cosine is below this does not fit. The default, 0.2, suits the default embedder.
    pub min_similarity: f32,
}

impl Default for CallOptions {
    fn default() -> Self {
        Self { min_similarity: 0.2 }
    }
}

impl DocIndex {
    /// Retrieves candidates for a request and has the model call one. `None` if nothing fits.
    pub async fn call(&self, query: &Query, model: &Model, options: CallOptions) -> Result<Option<Call<'_>>> {
        if self.documents().iter().all(|document| document.api.is_none()) {
            return Err(bad_input("the index has no APIs: they come from APIBench, OpenAPI, tool schemas or a module"));
        }
        let hits = self.search(&Query { only_apis: true, ..query.clone() }).await?;
        let is_named = |document: &Document| document.name.to_lowercase() == query.text.trim().to_lowercase();
        let fits = |hit: &&Hit<'_>| {
            hit.similarity.is_none_or(|cosine| cosine >= options.min_similarity) || is_named(hit.document)
        };
        match &hits.iter().filter(fits).map(|hit| hit.document).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            candidates => write_call(&query.text, candidates, model).await.map(Some),
        }
    }
}

/// Has the model choose among documents of APIs, best first, and fill in the arguments under that one's schema.
pub async fn write_call<'a>(request: &str, candidates: &[&'a Document], model: &Model) -> Result<Call<'a>> {
    let document = choose(request, candidates, model).await?;
    let schema = document.api.as_ref().filter(|api| api.example.is_none()).map(|api| &api.parameters);
    let Some(schema) = schema else {
        return Ok(Call { text: document.label().into(), arguments: Table::new(), document });
    };
    let describe = |(name, parameter): (&String, &Value)| {
        format!(
            "- {name}: {}\n",
            parameter["description"].as_str().or(parameter["type"].as_str()).unwrap_or("any value")
        )
    };
    let schema = Schema::of_arguments(schema).map_err(|cause| bad_input(format!("{}: {cause}", document.source)))?;
    let properties = schema.json()["properties"].as_object().into_iter().flatten();
    let parameters: String = properties.filter(|property| *property.1 != false).map(describe).collect();
    let question = format!(
        "{}: {}\nIts parameters:\n{parameters}\nRequest: {request}\n\nWrite the arguments for this request as JSON.",
        document.name,
        document.summary(DESCRIPTION_CHARACTERS)
    );
    let arguments = write_arguments(model, question, &schema, REPLY_TOKENS + request.len()).await?;
    let written: Vec<_> = arguments.iter().map(|(name, value)| format!("{name}={}", as_python(value))).collect();
    Ok(Call { text: format!("{}({})", document.name, written.join(", ")), arguments, document })
}

/// The likeliest of the model's replies that is whole and meets the whole schema.
async fn write_arguments(model: &Model, question: String, schema: &Schema, max_tokens: usize) -> Result<Table> {
    let prompt = model.conversation(vec![Message::new("user", question)]);
    let mut sampling = constrained(Constraint::JsonSchema(schema.for_decoding()), max_tokens);
    let mut first_fault = None;
    for (replies, temperature) in [(1, 0.0), (FURTHER_TRIES, FURTHER_TEMPERATURE)] {
        sampling.n = replies;
        sampling.temperature = temperature;
        let mut replies = model.generate(prompt.clone(), &sampling).await?;
        replies.sort_by(|a, b| b.mean_logprob().total_cmp(&a.mean_logprob()));
        for reply in replies {
            let fault = match serde_json::from_str::<Table>(&reply.text) {
                Ok(arguments) => match schema.check(&arguments.clone().into()) {
                    Ok(()) => return Ok(arguments),
                    Err(faults) => faults,
                },
                Err(_) if reply.finish_reason != FinishReason::Stop => {
                    format!("it did not end within {max_tokens} tokens")
                }
                Err(_) => "it is no JSON object".into(),
            };
            first_fault.get_or_insert(format!("{:.300} ({fault})", reply.text));
        }
    }
    Err(unconstrained(&first_fault.unwrap_or_default()).into())
}

fn constrained(constraint: Constraint, max_tokens: usize) -> Sampling {
    let mut sampling = Sampling::default();
    sampling.max_tokens = max_tokens;
    sampling.constraint = Some(constraint);
    sampling.keep_malformed = true;
    sampling.seed = Some(0);
    sampling
}

async fn choose<'a>(request: &str, candidates: &[&'a Document], model: &Model) -> Result<&'a Document> {
    let mut distinct: Vec<&Document> = Vec::new();
    for &candidate in candidates {
        if distinct.iter().all(|other| other.label() != candidate.label()) {
            distinct.push(candidate);
        }
    }
    if distinct.len() < 2 {
        return distinct.pop().ok_or_else(|| bad_input("there is no API to choose from"));
    }
    let listed = if distinct.len() <= MAX_LISTED { &distinct[..] } else { &[] };
    let listed: String = listed
        .iter()
        .map(|document| format!("{}\n  {}\n", document.label(), document.summary(DESCRIPTION_CHARACTERS)))
        .collect();
    let question = |request: &str| {
        format!("{listed}\nRequest: {request}\n\nWhich API serves this request best?").trim_start().to_owned()
    };
    if listed.is_empty() || model.check_scoring().is_err() {
        let labels = distinct.iter().map(|document| document.label().to_owned()).collect();
        let prompt = model.conversation(vec![Message::new("user", question(request))]);
        let replies = model.generate(prompt, &constrained(Constraint::Choices(labels), REPLY_TOKENS)).await?;
        let reply: String = replies.into_iter().map(|reply| reply.text).collect();
        return Ok(distinct
            .into_iter()
            .find(|document| document.label() == reply)
            .ok_or_else(|| unconstrained(&reply))?);
    }
    // A small model favours some names and places whatever is asked, so only what the request changes counts.
    let lines: Vec<_> = distinct.iter().map(|document| format!("{}\n", document.label())).collect();
    let score = async |request| {
        // Two different thoughts would hide that change.
        let prompt = model.before_answer(model.conversation(vec![Message::new("user", question(request))]), 0).await?;
        model.score(prompt, lines.clone()).await
    };
    let (asked, unasked) = futures::future::try_join(score(request), score("(none yet)")).await?;
    let worth = |at: usize| (at, (asked[at].logprob - unasked[at].logprob - RANK_WEIGHT * (at as f64).ln_1p()) as f32);
    Ok(distinct[best((0..distinct.len()).map(worth), 1)[0].0])
}

/// No decoder enforces all of a schema, and a server may ignore its constraint.
fn unconstrained(reply: &str) -> ModelError {
    ModelError::Request(format!("the model did not keep to the documentation, and wrote: {reply}"))
}

fn as_python(value: &Value) -> String {
    let join = |items: Vec<String>| items.join(", ");
    match value {
        Value::Null => "None".into(),
        Value::Bool(flag) => if *flag { "True" } else { "False" }.into(),
        Value::Array(items) => format!("[{}]", join(items.iter().map(as_python).collect())),
        Value::Object(fields) => {
            let field = |(name, value): (&String, _)| format!("{}: {}", Value::from(name.as_str()), as_python(value));
            format!("{{{}}}", join(fields.iter().map(field).collect()))
        }
        other => other.to_string(),
    }
}
