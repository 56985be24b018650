//! A question as a search problem, in which the model writes the actions.

use branchwise_lm::{Completion, FinishReason, Message, Model, Prompt, Sampling};
use branchwise_search::{self as search, Action, Context, HookError, Step};
use serde::{Deserialize, Serialize};

use super::Question;
use super::grade::Reader;
use crate::Result;
use crate::rewards::{Offer, PolicyPrompts, Scorer};
use crate::template::{self, Templates};

/// How the last sub-question starts.
const FINALLY: &str = "Finally";
/// RAP's guess at the confidence of an answer that has not been sampled yet.
const EXPECTED_CONFIDENCE: f64 = 0.8;

/// What one action is.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Method {
    /// A whole reply: chain of thought.
    #[default]
    Whole,
    /// A line of the reply.
    Lines,
    /// A sub-question, which the world model answers (Hao et al. 2023).
    Subquestions,
}

#[derive(Clone, Default)]
pub(super) struct Work {
    pub(super) steps: Vec<String>,
    /// The steps as they continue the prompt.
    transcript: String,
    /// Set once the work is finished, if it gave one.
    pub(super) answer: Option<String>,
}

#[derive(PartialEq)]
pub(super) struct Written {
    pub(super) text: String,
    is_last: bool,
    /// It was cut off, so the last number in it is no result.
    is_cut: bool,
}

pub(super) struct Reasoning<'a> {
    pub(super) question: &'a Question,
    pub(super) template: &'a str,
    pub(super) templates: &'a Templates,
    pub(super) reader: &'a Reader,
    pub(super) chat: bool,
    pub(super) method: Method,
    pub(super) sampling: &'a Sampling,
    pub(super) sampler: Model,
    pub(super) world_model: Option<Model>,
    pub(super) scorer: Scorer<'a>,
}

impl Reasoning<'_> {
    fn before_subquestion(&self, question: &str, work: &Work) -> String {
        self.templates.fill("subquestions", &[("question", question), ("steps", &work.transcript)])
    }

    /// The problem's own question, which is its last sentence.
    fn last_subquestion(&self) -> Written {
        let text = self.question.text.trim();
        let is_title = |at: usize| ["Mr", "Mrs", "Ms", "Dr", "St"].iter().any(|title| text[..at].ends_with(title));
        let ends = [". ", "? ", "! ", "\n"].into_iter().flat_map(|end| text.match_indices(end));
        let start = ends.filter(|end| !is_title(end.0)).map(|(at, end)| at + end.len()).max();
        Written { text: format!(" {FINALLY}: {}", text[start.unwrap_or(0)..].trim()), is_last: true, is_cut: false }
    }

    fn read(&self, reply: Completion) -> Written {
        let is_cut = reply.finish_reason == FinishReason::Length;
        let is_last = match self.method {
            Method::Subquestions if reply.text.trim_start().starts_with(FINALLY) => return self.last_subquestion(),
            Method::Subquestions => false,
            Method::Whole => true,
            // An instruction-tuned model leaves blank lines between its steps, and ends its turn when it is done.
            Method::Lines => {
                let broke_line = self.sampler.decode(&reply.token_ids).map_or(true, |text| text.contains('\n'));
                let is_blank = !self.chat && reply.text.trim().is_empty();
                is_blank || !(broke_line || is_cut) || self.reader.announced(&reply.text).is_some()
            }
        };
        Written { text: reply.text, is_last, is_cut }
    }

    fn continued(&self, work: &Work, written: &Written) -> Step<Work> {
        let mut next = work.clone();
        next.steps.push(written.text.clone());
        next.transcript += &(self, work).continuation(written);
        let has_result = written.is_last && (!written.is_cut || self.reader.announced(&written.text).is_some());
        next.answer = self.reader.answer(&next.transcript).filter(|_| has_result);
        Step::new(next).terminal(written.is_last)
    }

    async fn answered(&self, model: &Model, work: &Work, asked: &Written, context: Context) -> Result<Step<Work>> {
        let prompt = format!("{}{}\nA:", self.before_subquestion(&self.question.text, work), asked.text);
        let read = |reply: &str| self.reader.answer(reply);
        let Some(reply) = self.scorer.predict(model, prompt, self.sampling.clone(), context, read).await? else {
            return Ok(self.scorer.add(Step::dead_end(), "dead_end", 1.0));
        };
        let mut next = work.clone();
        next.steps.push(format!("{} {}", asked.text.trim(), reply.text.trim()));
        next.transcript += &format!("Q:{}\nA:{}\n", asked.text, reply.text);
        next.answer = asked.is_last.then_some(reply.value);
        Ok(self.scorer.add(Step::new(next).terminal(asked.is_last), "confidence", reply.confidence))
    }
}

impl PolicyPrompts<Written> for (&Reasoning<'_>, &Work) {
    fn before_action(&self, with_goal: bool) -> Prompt {
        let (Reasoning { question, template, method, chat, .. }, work) = *self;
        if *method == Method::Subquestions {
            return self.0.before_subquestion(if with_goal { &question.text } else { "unknown" }, work).into();
        }
        let blank = |name: &str| template::holes(template).any(|hole| hole == name).then_some("unknown");
        let prompt = if with_goal { question.prompt.clone() } else { template::fill_with(template, blank) };
        if !chat {
            return (prompt + &work.transcript).into();
        }
        let so_far = (!work.transcript.is_empty()).then(|| Message::new("assistant", &work.transcript));
        Prompt::Chat([Message::new("user", prompt)].into_iter().chain(so_far).collect())
    }

    fn continuation(&self, written: &Written) -> String {
        let is_unbroken = written.is_cut || self.0.method == Method::Whole && !written.text.is_empty();
        format!("{}{}", written.text, if is_unbroken { "" } else { "\n" })
    }

    fn before_verdict(&self, written: &Written) -> String {
        let steps: String = self.1.steps.iter().flat_map(|step| [step.trim(), "\n"]).collect();
        let words = [("question", &*self.0.question.text), ("steps", &steps), ("step", written.text.trim())];
        self.0.templates.fill("self_evaluation", &words)
    }
}

impl search::Problem for Reasoning<'_> {
    type State = Work;
    type Action = Offer<Written>;
    type Key = String;

    async fn initial(&self) -> Result<Work, HookError> {
        Ok(Work::default())
    }

    async fn actions(&self, work: &Work, context: Context) -> Result<Vec<Action<Self::Action>>, HookError> {
        let mut distinct = Vec::new();
        if self.method == Method::Subquestions && context.steps_left == Some(1) {
            distinct.push(self.last_subquestion());
        } else {
            let mut sampling = self.sampling.clone();
            (sampling.n, sampling.temperature, sampling.seed) =
                (context.samples, context.temperature, Some(context.seed));
            for reply in self.sampler.generate((self, work).before_action(true), &sampling).await? {
                distinct.extend(Some(self.read(reply)).filter(|written| !distinct.contains(written)));
            }
        }
        let mut offers = self.scorer.offers(distinct, &(self, work)).await?;
        offers
            .iter_mut()
            .for_each(|offer| offer.prior += EXPECTED_CONFIDENCE * self.scorer.rewards.weight("confidence"));
        Ok(offers)
    }

    async fn step(&self, work: &Work, offer: &Self::Action, context: Context) -> Result<Step<Work>, HookError> {
        let step = match &self.world_model {
            Some(model) => self.answered(model, work, &offer.action, context).await?,
            None => self.continued(work, &offer.action),
        };
        self.scorer.complete(step, &offer.opinion, |next| (self.question.text.clone(), next.steps.clone())).await
    }

    /// Only the very same text is the same state, which drops a step that was sampled twice.
    fn key(&self, work: &Work) -> Option<String> {
        Some(work.transcript.clone())
    }

    fn answer(&self, work: &Work) -> Option<String> {
        work.answer.clone()
    }

    fn sampled_actions(&self) -> bool {
        true
    }
}
