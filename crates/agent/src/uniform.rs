//! The control in which no model acts: each call is drawn evenly from those that are listed.

use std::sync::Arc;

use async_trait::async_trait;
use branchwise_lm::{Completion, Constraint, Continuation, Error, FinishReason, LanguageModel, Model, ModelInfo};
use branchwise_lm::{Prompt, Result, Sampling, Score, Tally};
use branchwise_schema::listed_values;
use branchwise_search::seed_for;
use branchwise_task::UNIFORM;

/// It stands in for a model, so that the rest of an agent stays as it is.
pub(crate) fn model() -> Model {
    Model::new(Arc::new(Uniform))
}

struct Uniform;

fn has_no_opinion() -> Error {
    Error::Request("a uniform policy has no opinion".into())
}

#[async_trait]
impl LanguageModel for Uniform {
    fn info(&self) -> ModelInfo {
        let mut info = ModelInfo::default();
        info.name = UNIFORM.into();
        info
    }

    fn check_scoring(&self) -> Result<()> {
        Err(has_no_opinion())
    }

    async fn score(&self, _: Prompt, _: Vec<Continuation>, _: &Tally) -> Result<Vec<Score>> {
        Err(has_no_opinion())
    }

    async fn generate(&self, _: Prompt, sampling: &Sampling, _: &Tally) -> Result<Vec<Completion>> {
        let Some(Constraint::JsonSchema(schema)) = &sampling.constraint else { return Err(has_no_opinion()) };
        let tools = schema["anyOf"].as_array().into_iter().flatten();
        let calls = tools.map(listed_values).collect::<Option<Vec<_>>>().unwrap_or_default().concat();
        if calls.is_empty() {
            let cause =
                "a uniform policy draws among listed calls, but a tool here takes arguments that are not listed";
            return Err(Error::Request(cause.into()));
        }
        let draw = |sample: usize| {
            let position = seed_for(sampling.seed.unwrap_or(0), &sample.to_string()) % calls.len() as u64;
            Completion::new(calls[position as usize].to_string(), FinishReason::Stop, Vec::new(), Vec::new())
        };
        Ok((0..sampling.n).map(draw).collect())
    }
}
