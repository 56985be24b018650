//! `branchwise docs`.

use std::path::{Path, PathBuf};

use branchwise_infer::LocalEncoders;
use branchwise_input::{Table, parse_table, read_records, read_text};
use branchwise_lm::Encoders;
use branchwise_retrieve::{CallOptions, DocIndex, Fields, Lesson, Query, Ranking, read_documents};
use branchwise_task::{Error, Result};
use serde_json::{Value, json};

use crate::models::{INSTRUCT_MODEL, ModelFlags};
use crate::{Verdict, output};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Index documentation, or bring an index up to date
    Index(IndexArguments),
    /// Improve an index's ranking from example questions
    Learn {
        /// A file from `docs index`. It keeps what it learns when it is indexed again
        index: PathBuf,
        /// Rows with a `question`, and a `name`, an `api_call` or a `group`
        examples: PathBuf,
        /// Where the index's embedder is now, if it has moved
        #[arg(long, value_name = "NAME")]
        embedder: Option<String>,
        /// auto, cpu or cuda:N
        #[arg(long, default_value = "auto")]
        device: String,
    },
    /// Find the documents for a query
    Search {
        #[command(flatten)]
        lookup: Lookup,
        /// auto, cpu or cuda:N
        #[arg(long, default_value = "auto")]
        device: String,
    },
    /// Write a call of a documented API for a request
    Call {
        #[command(flatten)]
        lookup: Lookup,
        /// A Hub id, a folder, a preset or a server's URL
        #[arg(long, value_name = "NAME", default_value = INSTRUCT_MODEL)]
        model: String,
        /// Nothing fits if no candidate's cosine reaches this
        #[arg(long, value_name = "X", default_value_t = CallOptions::default().min_similarity, allow_negative_numbers = true)]
        min_similarity: f32,
        #[command(flatten)]
        flags: Box<ModelFlags>,
    },
}

#[derive(clap::Args)]
pub(crate) struct IndexArguments {
    /// Files and folders: JSON Lines, CSV, OpenAPI 3, tool schemas, Markdown or text
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The index. If it exists, only what has changed is embedded, and what is gone is dropped
    #[arg(long, value_name = "INDEX")]
    out: PathBuf,
    /// A sentence-transformers checkpoint [default: the index's own, or else all-MiniLM-L6-v2]
    #[arg(long, value_name = "NAME")]
    embedder: Option<String>,
    /// The fields of a row that are searched
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',')]
    text: Vec<String>,
    /// The field that names a row
    #[arg(long, value_name = "FIELD")]
    name: Option<String>,
    /// The field that says what a row belongs to
    #[arg(long, value_name = "FIELD")]
    group: Option<String>,
    /// auto, cpu or cuda:N
    #[arg(long, default_value = "auto")]
    device: String,
}

#[derive(clap::Args)]
pub(crate) struct Lookup {
    /// A file from `docs index`
    index: PathBuf,
    /// What is wanted, in words
    query: String,
    /// How many documents to retrieve
    #[arg(short, value_name = "N", default_value_t = 5)]
    k: usize,
    /// blend, dense, bm25 or fusion
    #[arg(long, default_value = "blend")]
    ranking: String,
    /// Only documents with this value. Values for the same field are alternatives
    #[arg(long, value_name = "FIELD=VALUE")]
    filter: Vec<String>,
    /// A cross-encoder that ranks the best documents again
    #[arg(long, value_name = "NAME")]
    reranker: Option<String>,
    /// Where the index's embedder is now, if it has moved
    #[arg(long, value_name = "NAME")]
    embedder: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Lookup {
    fn open(&self, device: &str) -> Result<(DocIndex, Query)> {
        #[derive(serde::Deserialize)]
        struct Choice {
            ranking: Ranking,
        }
        let mut query = Query::new(&self.query, self.k);
        let encoders = LocalEncoders::new(device);
        query.ranking =
            parse_table::<Choice>(&Table::from_iter([("ranking".into(), json!(self.ranking))]), &[])?.ranking;
        for filter in &self.filter {
            let (field, value) = filter
                .split_once('=')
                .ok_or_else(|| Error::Input(format!("--filter {filter}: expected FIELD=VALUE")))?;
            if let Value::Array(values) = query.filter.entry(field.trim()).or_insert(json!([])) {
                values.push(value.into());
            }
        }
        let index = DocIndex::open(&self.index).map_err(Error::input)?;
        query.reranker = self.reranker.as_ref().map(|name| encoders.reranker(name, None)).transpose()?;
        Ok((
            if query.ranking == Ranking::Bm25 {
                index
            } else {
                index.with_embedder(&encoders, self.embedder.as_deref()).map_err(Error::input)?
            },
            query,
        ))
    }
}

pub(crate) async fn docs(command: Command) -> Result<Verdict> {
    match command {
        Command::Index(arguments) => index(arguments).await,
        Command::Learn { index, examples, embedder, device } => {
            learn(&index, &examples, embedder.as_deref(), &device).await
        }
        Command::Search { lookup, device } => search(&lookup, &device).await,
        Command::Call { lookup, model, flags, min_similarity } => call(&lookup, &model, &flags, min_similarity).await,
    }
}

async fn index(IndexArguments { paths, out, embedder, text, name, group, device }: IndexArguments) -> Result<Verdict> {
    let mut fields = Fields::default();
    fields.text = text;
    fields.name = name;
    fields.group = group;
    let documents = read_documents(&paths, &fields).map_err(Error::input)?;
    let (index, changes) = DocIndex::update(&out, documents, &LocalEncoders::new(device), embedder.as_deref())
        .await
        .map_err(Error::input)?;
    let count = index.documents().len();
    let out = out.display();
    output::print(format!(
        "{out} has {count} documents: {} embedded, {} kept, {} dropped",
        changes.embedded, changes.kept, changes.dropped
    ))?;
    Ok(Verdict::Yes)
}

async fn learn(path: &Path, examples: &Path, embedder: Option<&str>, device: &str) -> Result<Verdict> {
    let rows = read_records(&examples.display().to_string(), &read_text(examples)?, &[])?;
    let _turn = DocIndex::turn_to_change(path).await.map_err(Error::input)?;
    let mut index = DocIndex::open(path)
        .map_err(Error::input)?
        .with_embedder(&LocalEncoders::new(device), embedder)
        .map_err(Error::input)?;
    let Lesson { examples, unknown, held_out, right_before, right_after, .. } =
        index.learn(&rows).await.map_err(Error::input)?;
    index.save(path).map_err(Error::input)?;
    if let Some(first) = unknown.first() {
        output::note(format!(
            "{} rows name nothing in the index and were left out, the first at {first}",
            unknown.len()
        ));
    }
    output::print(format!("{} has learnt from {examples} examples", path.display()))?;
    if held_out > 0 {
        let [before, after] = [right_before, right_after].map(|right| output::percent(right as f64 / held_out as f64));
        output::print(format!(
            "On {held_out} that were first held out, the first document was right for {before} before and {after} after"
        ))?;
    }
    Ok(Verdict::Yes)
}

async fn search(lookup: &Lookup, device: &str) -> Result<Verdict> {
    let (index, query) = lookup.open(device)?;
    let hits = index.search(&query).await.map_err(Error::input)?;
    if lookup.json {
        output::print(format!("{:#}", json!(hits)))?;
    } else {
        for hit in &hits {
            let heading = format!("{:.3}  {}  ({})", hit.score, hit.document.label(), hit.document.source);
            output::print(format!(
                "{}\n       {}",
                output::plain(&heading),
                output::plain(&hit.document.summary(110))
            ))?;
        }
    }
    if hits.is_empty() {
        output::note("no document matches");
    }
    Ok(if hits.is_empty() { Verdict::No } else { Verdict::Yes })
}

async fn call(lookup: &Lookup, model: &str, flags: &ModelFlags, min_similarity: f32) -> Result<Verdict> {
    let (index, query) = lookup.open(&flags.engine.device)?;
    let mut options = CallOptions::default();
    options.min_similarity = min_similarity;
    let call = index.call(&query, &flags.open(model)?, options).await.map_err(Error::input)?;
    match &call {
        _ if lookup.json => output::print(format!("{:#}", json!(call)))?,
        Some(call) => {
            output::print(format!("{}\n# from {}", output::plain(&call.text), output::plain(&call.document.source)))?
        }
        None => {
            output::note("nothing in the documentation fits this request; --min-similarity sets how close it must be")
        }
    }
    Ok(if call.is_some() { Verdict::Yes } else { Verdict::No })
}
