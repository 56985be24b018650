//! A question as what a reply is searched for.

use async_trait::async_trait;
use branchwise_lm::{Completion, FinishReason, Message, Model, Prompt, Sampling};
use branchwise_search::HookError;
use branchwise_task::answers::Reply;
use branchwise_task::reply::{Draft, Request};
use branchwise_task::rewards::Words;
use branchwise_task::{Result, template};

use super::set::{Question, Questions};

pub(crate) struct Asking<'a> {
    pub(super) task: &'a Questions,
    pub(super) question: Question,
    pub(super) system: Option<&'a str>,
    pub(super) sampler: Model,
}

impl Questions {
    /// Whether two answers vote together. A comparison that takes too long keeps them apart.
    pub(super) async fn are_equal(&self, first: &str, second: &str) -> Result<bool> {
        let Some(checker) = &self.checker else { return Ok(false) };
        Ok(checker.equal(first, second).await? == Some(true) || checker.equal(second, first).await? == Some(true))
    }
}

#[async_trait]
impl Request for Asking<'_> {
    fn prompt(&self, with_question: bool) -> Prompt {
        let template = &self.task.template;
        let blank = |name: &str| template::holes(template).any(|hole| hole == name).then_some("unknown");
        let text = if with_question { self.question.prompt.clone() } else { template::fill_with(template, blank) };
        if !self.task.chat {
            return Prompt::Text(text);
        }
        let system = self.system.map(|system| Message::new("system", system));
        Prompt::Chat(system.into_iter().chain([Message::new("user", text)]).collect())
    }

    async fn write(&self, prompt: Prompt, sampling: Sampling) -> Result<Vec<Completion>, HookError> {
        Ok(self.sampler.generate(prompt, &sampling).await?)
    }

    fn words(&self, draft: &Draft) -> Words {
        (self.question.text.clone(), draft.steps.clone()).into()
    }

    fn before_verdict(&self, steps: &[String], step: &str) -> String {
        let steps: String = steps.iter().flat_map(|step| [step.trim(), "\n"]).collect();
        let words = [("question", &*self.question.text), ("steps", &steps), ("step", step.trim())];
        self.task.templates.fill("self_evaluation", &words)
    }

    /// A chat model may correct itself, and ends its turn when it is done. A base model never would.
    fn is_answered(&self, reply: Reply<'_>, finish: FinishReason, is_last_step: bool) -> bool {
        let ends_at_answer = is_last_step || !self.task.chat && finish == FinishReason::Step;
        ends_at_answer && self.task.reader.has_stated(reply)
    }

    fn answer(&self, reply: Reply<'_>) -> Option<String> {
        self.task.reader.answer(reply)
    }

    async fn same_answer(&self, first: &str, second: &str) -> Result<bool> {
        self.task.are_equal(first, second).await
    }
}
