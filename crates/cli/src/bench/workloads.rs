//! What `bench` measures. Synthetic prompts are token ids, so their sizes hold for any tokenizer.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use branchwise_input::Table;
use branchwise_lm::{Meter, Model, Sampling, Token};
use branchwise_search::{Algorithm, Settings};
use branchwise_tasks::{Attempt, MAIN_MODEL, Registry, Result};
use clap::ValueEnum;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, try_join_all};
use serde_json::{Value, json};

const PROMPT_TOKENS: usize = 1024;
const DECODED_TOKENS: usize = 32;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Workload {
    /// One cold prompt of 1,024 tokens
    Prefill,
    /// 32 tokens for one sequence behind a cached prompt of 1,024
    #[value(name = "decode-1")]
    Decode1,
    /// The same for 8 sequences
    #[value(name = "decode-8")]
    Decode8,
    /// The same for 32 sequences
    #[value(name = "decode-32")]
    Decode32,
    /// The same for 128 sequences
    #[value(name = "decode-128")]
    Decode128,
    /// 32 trees behind that prompt each score 5 actions of 8 tokens after a state of 48
    Siblings,
    /// A binary tree of 5 levels behind that prompt, with 48 tokens on each edge, scored level by level
    DeepTree,
    /// One Blocksworld tree in which the model only predicts effects
    WorldModel,
    /// Four whole RAP searches on 4-step Blocksworld problems
    Rap,
}

/// The timed part of a workload. It gives the latency of each of its calls or searches.
type Work<'a> = LocalBoxFuture<'a, Result<Vec<f64>>>;

impl Workload {
    pub(super) fn name(self) -> String {
        self.to_possible_value().map_or_else(String::new, |value| value.get_name().to_owned())
    }

    pub(super) fn drafts(self) -> bool {
        matches!(self, Self::WorldModel | Self::Rap)
    }

    pub(super) fn decodes(self) -> bool {
        matches!(self, Self::Decode1 | Self::Decode8 | Self::Decode32 | Self::Decode128 | Self::WorldModel)
    }

    /// Does what is not to be timed.
    pub(super) async fn prepare(self, model: &Model) -> Result<Work<'_>> {
        let text = Text { vocab_size: model.info().vocab_size };
        if !matches!(self, Self::Prefill | Self::WorldModel | Self::Rap) {
            model.score(text.prompt(), [text.of(0, 1)]).await?;
        }
        Ok(match self {
            Self::Prefill => timed([async move { model.score(text.prompt(), [text.of(0, 1)]).await }]),
            Self::Decode1 => decode(model, text, 1),
            Self::Decode8 => decode(model, text, 8),
            Self::Decode32 => decode(model, text, 32),
            Self::Decode128 => decode(model, text, 128),
            Self::Siblings => timed((0..32).map(move |tree| {
                model.score(
                    [text.prompt(), text.of(tree, 48)].concat(),
                    (0..5).map(move |action| text.of(100 + action, 8)),
                )
            })),
            Self::DeepTree => deep_tree(model, text).boxed_local(),
            Self::WorldModel => {
                // The first search brings the few-shot prompts into the cache, as in any longer run.
                let arm = json!({"policy": "uniform", "world_model": MAIN_MODEL});
                searches(model, json!({"count": 1, "steps": 4, "blocks": 2}), &arm, Algorithm::Mcts)?.await?;
                searches(model, json!({"count": 1, "steps": 8, "blocks": 6}), &arm, Algorithm::Mcts)?
            }
            Self::Rap => {
                searches(model, json!({"count": 4, "steps": 4}), &json!({"world_model": MAIN_MODEL}), Algorithm::Rap)?
            }
        })
    }
}

/// Makes token sequences that differ from their first token on.
#[derive(Clone, Copy)]
struct Text {
    vocab_size: usize,
}

impl Text {
    fn of(self, variant: usize, length: usize) -> Vec<Token> {
        (0..length)
            .map(|at| ((variant + at * (7919 + 2 * variant) + at * at * 31) % self.vocab_size) as Token)
            .collect()
    }

    fn prompt(self) -> Vec<Token> {
        self.of(200, PROMPT_TOKENS)
    }
}

/// Runs the calls together.
fn timed<'a, T: 'a, E: Into<branchwise_tasks::Error> + 'a>(
    calls: impl IntoIterator<Item = impl Future<Output = Result<T, E>> + 'a>,
) -> Work<'a> {
    let time = |call| async {
        let started = Instant::now();
        FutureExt::map(call, |result: Result<T, E>| result.map_err(Into::into)).await?;
        Ok(started.elapsed().as_secs_f64())
    };
    try_join_all(calls.into_iter().map(time)).boxed_local()
}

/// Each sequence has a first token of its own, so every generated token costs one row of a forward pass.
fn decode(model: &Model, text: Text, sequences: usize) -> Work<'_> {
    timed((0..sequences).map(move |sequence| async move {
        let mut sampling = Sampling::default();
        (sampling.max_tokens, sampling.ignore_eos) = (DECODED_TOKENS, true);
        model.generate([text.prompt(), text.of(sequence, 1)].concat(), &sampling).await
    }))
}

async fn deep_tree(model: &Model, text: Text) -> Result<Vec<f64>> {
    let (mut level, mut latencies) = (vec![text.prompt()], Vec::new());
    for depth in 0..5 {
        let edges = [0, 1].map(|side| text.of(2 * depth + side, 48));
        level = level.iter().flat_map(|path| edges.iter().map(move |edge| [&path[..], edge].concat())).collect();
        latencies.extend(timed(level.iter().map(|path| model.score(path.clone(), [text.of(50, 1)]))).await?);
    }
    Ok(latencies)
}

fn searches<'a>(model: &Model, generate: Value, arm: &Value, algorithm: Algorithm) -> Result<Work<'a>> {
    let mut settings = Settings::new(algorithm);
    (settings.iterations, settings.depth) = (10, generate["steps"].as_u64().map(|steps| steps as usize));
    let task = Registry::default().load("pddl", &Table::from_iter([("generate".into(), generate)]), Path::new(""))?;
    let solver = task.solver(&arm.as_object().cloned().unwrap_or_default())?;
    let models = BTreeMap::from([(MAIN_MODEL.to_owned(), model.clone())]);
    Ok(timed((0..task.problems().len()).map(|problem| {
        let (solver, attempt) = (solver.clone(), Attempt::new(settings.clone(), 0, &models, Meter::default()));
        async move { solver.solve(problem, attempt).await }
    })))
}
