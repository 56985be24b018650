//! What `bench` measures. Synthetic prompts are token ids, so their sizes hold for any tokenizer.

use super::work::{PROMPT_TOKENS, Scale, Text, Work, timed};
use std::collections::BTreeMap;
use std::path::Path;

use branchwise_input::Table;
use branchwise_lm::{Meter, Model, Sampling, Token};
use branchwise_search::Settings;
use branchwise_task::{Attempt, MAIN_MODEL, Result};
use clap::ValueEnum;
use futures::FutureExt;
use futures::future::try_join_all;
use serde_json::{Value, json};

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
    /// 32 more tokens for 64 traces that have 3,000 of their own
    #[value(name = "traces-3000")]
    Traces3000,
    /// The same with 4,200
    #[value(name = "traces-4200")]
    Traces4200,
    /// 100 trees with cached prompts of their own each score 5 actions of 8 tokens
    Forest,
    /// Step-wise beam searches, in which a second model judges each step
    Beam,
    /// The host's time for a step of 256 decoding rows at 4,000 tokens, with a launcher that does nothing
    Host,
}

/// Sequences that share nothing, and the tokens that each has in the cache.
#[derive(Clone, Copy)]
struct Contexts {
    count: usize,
    tokens: usize,
}

impl Contexts {
    /// As near to these as the model's context and its cache allow, with room for `spare` more tokens in each.
    fn fitted(model: &Model, scale: Scale, count: usize, tokens: usize, spare: usize) -> Self {
        let (count, tokens) = if scale == Scale::Full { (count, tokens) } else { (count / 16, tokens / 8) };
        let info = model.info();
        let tokens = tokens.min(info.context_tokens.min(info.cache_tokens).saturating_sub(spare)).max(1);
        Self { count: count.min(info.cache_tokens / (tokens + spare)).max(1), tokens }
    }

    async fn cache(self, model: &Model, text: Text) -> Result<Vec<Vec<Token>>> {
        let contexts: Vec<_> = (0..self.count).map(|variant| text.of(variant, self.tokens)).collect();
        try_join_all(contexts.iter().map(|context| model.score(context.clone(), [text.of(0, 1)]))).await?;
        Ok(contexts)
    }
}

impl Workload {
    pub(super) fn name(self) -> String {
        self.to_possible_value().map_or_else(String::new, |value| value.get_name().to_owned())
    }

    pub(super) fn drafts(self) -> bool {
        matches!(self, Self::WorldModel | Self::Rap)
    }

    pub(super) fn decodes(self) -> bool {
        !matches!(self, Self::Prefill | Self::Siblings | Self::DeepTree | Self::Rap | Self::Forest)
    }

    /// Does what is not to be timed, and tells the size of a workload that may shrink. `models` has a second one
    /// for `Beam`.
    pub(super) async fn prepare(self, models: &[Model], scale: Scale) -> Result<(Work<'_>, Option<String>)> {
        let model = &models[0];
        let text = Text { vocab_size: model.info().vocab_size };
        let work = match self {
            Self::Prefill => timed([async move { model.score(text.prompt(), [text.of(0, 1)]).await }]),
            Self::Decode1 => decode(model, text, 1).await?,
            Self::Decode8 => decode(model, text, 8).await?,
            Self::Decode32 => decode(model, text, 32).await?,
            Self::Decode128 => decode(model, text, 128).await?,
            Self::Siblings => {
                let prompt = cached_prompt(model, text).await?;
                score_actions(model, text, (0..32).map(|tree| [&prompt[..], &text.of(tree, 48)].concat()).collect())
            }
            Self::DeepTree => deep_tree(model, text, cached_prompt(model, text).await?).boxed_local(),
            Self::WorldModel => {
                // The first search brings the few-shot prompts into the cache, as in any longer run.
                let arm = json!({"policy": "uniform", "world_model": MAIN_MODEL});
                searches(model, json!({"count": 1, "steps": 4, "blocks": 2}), &arm, "mcts")?.await?;
                searches(model, json!({"count": 1, "steps": 8, "blocks": 6}), &arm, "mcts")?
            }
            Self::Rap => {
                let arm = json!({"world_model": MAIN_MODEL});
                searches(model, json!({"count": 4, "steps": 4}), &arm, "rap")?
            }
            Self::Traces3000 => return traces(model, text, scale, 64, 3000, DECODED_TOKENS).await,
            Self::Traces4200 => return traces(model, text, scale, 64, 4200, DECODED_TOKENS).await,
            Self::Host => return traces(model, text, scale, 256, 4000, 256).await,
            Self::Forest => {
                let contexts = Contexts::fitted(model, scale, 100, PROMPT_TOKENS, 5 * 8);
                let size = format!("{} trees with prompts of {} tokens", contexts.count, contexts.tokens);
                return Ok((score_actions(model, text, contexts.cache(model, text).await?), Some(size)));
            }
            Self::Beam => return Ok(super::beam::searches(model, &models[1], text, scale)),
        };
        Ok((work, None))
    }
}

async fn cached_prompt(model: &Model, text: Text) -> Result<Vec<Token>> {
    model.score(text.prompt(), [text.of(0, 1)]).await?;
    Ok(text.prompt())
}

async fn decode(model: &Model, text: Text, sequences: usize) -> Result<Work<'_>> {
    Ok(continue_each(model, text, vec![cached_prompt(model, text).await?; sequences], DECODED_TOKENS))
}

async fn traces(
    model: &Model,
    text: Text,
    scale: Scale,
    count: usize,
    tokens: usize,
    decoded: usize,
) -> Result<(Work<'_>, Option<String>)> {
    let contexts = Contexts::fitted(model, scale, count, tokens, decoded + 1);
    let size = format!("{} traces of {} tokens", contexts.count, contexts.tokens);
    Ok((continue_each(model, text, contexts.cache(model, text).await?, decoded), Some(size)))
}

/// Each sequence has a first token of its own, so every generated token costs one row of a forward pass.
fn continue_each(model: &Model, text: Text, contexts: Vec<Vec<Token>>, tokens: usize) -> Work<'_> {
    timed(contexts.into_iter().enumerate().map(move |(sequence, context)| async move {
        let mut sampling = Sampling::default();
        sampling.max_tokens = tokens;
        sampling.ignore_eos = true;
        model.generate([context, text.of(sequence, 1)].concat(), &sampling).await
    }))
}

fn score_actions(model: &Model, text: Text, states: Vec<Vec<Token>>) -> Work<'_> {
    timed(states.into_iter().map(move |state| model.score(state, (0..5).map(move |action| text.of(100 + action, 8)))))
}

async fn deep_tree(model: &Model, text: Text, prompt: Vec<Token>) -> Result<Vec<f64>> {
    let mut level = vec![prompt];
    let mut latencies = Vec::new();
    for depth in 0..5 {
        let edges = [0, 1].map(|side| text.of(2 * depth + side, 48));
        level = level.iter().flat_map(|path| edges.iter().map(move |edge| [&path[..], edge].concat())).collect();
        latencies.extend(timed(level.iter().map(|path| model.score(path.clone(), [text.of(50, 1)]))).await?);
    }
    Ok(latencies)
}

fn searches<'a>(model: &Model, generate: Value, arm: &Value, algorithm: &str) -> Result<Work<'a>> {
    let mut settings = Settings::named(algorithm)?;
    settings.iterations = 10;
    settings.depth = generate["steps"].as_u64().map(|steps| steps as usize);
    let task =
        branchwise_tasks::registry().load("pddl", &Table::from_iter([("generate".into(), generate)]), Path::new(""))?;
    let solver = task.arm(&arm.as_object().cloned().unwrap_or_default(), &settings)?;
    let models = BTreeMap::from([(MAIN_MODEL.to_owned(), model.clone())]);
    Ok(timed((0..task.names().len()).map(|problem| {
        let solver = solver.clone();
        let attempt = Attempt::new(settings.clone(), 0, &models, Meter::default());
        async move { solver.solve(problem, &attempt).await }
    })))
}
