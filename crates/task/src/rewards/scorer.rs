//! An arm's rewards at work in one search.

use std::sync::Arc;

use branchwise_lm::{Model, Prompt, Sampling};
use branchwise_search::{Action, Context, HookError, Step};
use futures::future::{try_join, try_join_all};

use super::judge::Judge;
use super::policy::{Likelihood, Offer, Opinion, PolicyPrompts, VERDICTS};
use super::weights::Rewards;
use crate::{Attempt, Result, RewardFunction};

/// What a judge or a function rates.
pub struct Words {
    /// The problem.
    pub problem: String,
    /// The steps so far, of which the last is rated.
    pub steps: Vec<String>,
    /// What the judge reads in place of its template, if anything.
    pub whole: Option<Prompt>,
}

impl From<(String, Vec<String>)> for Words {
    fn from((problem, steps): (String, Vec<String>)) -> Self {
        Self { problem, steps, whole: None }
    }
}

impl Rewards {
    /// These rewards with the models of one search.
    pub fn scorer(&self, attempt: &Attempt) -> Result<Scorer<'_>> {
        Ok(Scorer {
            rewards: self,
            policy: self.policy().map(|name| attempt.model(name)).transpose()?,
            judge: self.judge().map(|judge| attempt.model(&judge.model).map(|model| (judge, model))).transpose()?,
            function: if self.weight("function") == 0.0 { None } else { attempt.function.clone() },
        })
    }
}

/// An arm's rewards, with the models of one search. A reward whose weight is zero is never asked for.
pub struct Scorer<'a> {
    /// The arm's rewards.
    pub rewards: &'a Rewards,
    policy: Option<Model>,
    judge: Option<(&'a Judge, Model)>,
    function: Option<Arc<dyn RewardFunction>>,
}

impl Scorer<'_> {
    /// Whether the arm has a judge or a function of the user's. The policy's opinion then breaks their ties.
    pub fn has_own_rewards(&self) -> bool {
        self.judge.is_some() || self.function.is_some()
    }

    /// Adds a weighted part to a step's reward.
    pub fn add<S>(&self, step: Step<S>, name: &'static str, value: f64) -> Step<S> {
        match self.rewards.weight(name) {
            0.0 => step,
            weight => step.reward(name, weight * value),
        }
    }

    /// The actions with the policy's opinions, whose sum is their prior.
    pub async fn offers<A: Sync>(
        &self,
        actions: Vec<A>,
        prompts: &impl PolicyPrompts<A>,
    ) -> Result<Vec<Action<Offer<A>>>> {
        let (likelihoods, verdicts) =
            try_join(self.likelihoods(&actions, prompts), self.verdicts(&actions, prompts)).await?;
        let offer = |(index, action)| {
            let mut opinion = Opinion::default();
            let mut prior = 0.0;
            for (name, values) in [("likelihood", &likelihoods), ("self_evaluation", &verdicts)] {
                let Some(value) = values.get(index) else { continue };
                prior += self.rewards.prior_weight(name) * value;
                if self.rewards.weight(name) != 0.0 {
                    opinion.parts.push((name, self.rewards.weight(name) * value));
                }
            }
            Action::new(Offer { action, opinion }, prior)
        };
        Ok(actions.into_iter().enumerate().map(offer).collect())
    }

    /// The policy, if this opinion of its is wanted.
    fn asked_for(&self, opinion: &str) -> Option<&Model> {
        if self.rewards.prior_weight(opinion) == 0.0 { None } else { self.policy.as_ref() }
    }

    async fn likelihoods<A: Sync>(&self, actions: &[A], prompts: &impl PolicyPrompts<A>) -> Result<Vec<f64>> {
        let Some(model) = self.asked_for("likelihood") else { return Ok(Vec::new()) };
        let kind = self.rewards.likelihood;
        let known: Option<Vec<_>> = actions.iter().map(|action| prompts.mean_logprob(action)).collect();
        match known {
            Some(known) if kind == Likelihood::PerToken || known.is_empty() => Ok(known),
            _ => {
                let lines: Vec<_> = actions.iter().map(|action| prompts.continuation(action)).collect();
                let without_goal = (kind == Likelihood::Contrast).then(|| prompts.before_action(false));
                kind.of(model, prompts.before_action(true), without_goal, lines).await
            }
        }
    }

    async fn verdicts<A: Sync>(&self, actions: &[A], prompts: &impl PolicyPrompts<A>) -> Result<Vec<f64>> {
        let Some(model) = self.asked_for("self_evaluation") else { return Ok(Vec::new()) };
        let questions: Vec<_> = actions.iter().map(|action| prompts.before_verdict(action)).collect();
        try_join_all(questions.into_iter().map(|question| self.rewards.verdict.of(model, question.into(), VERDICTS)))
            .await
    }

    /// Adds the policy's opinion, the judge's and the function's. `words` gives the problem and the steps to rate.
    pub async fn complete<S, W: Into<Words>>(
        &self,
        mut step: Step<S>,
        opinion: &Opinion,
        words: impl FnOnce(&S) -> W,
    ) -> Result<Step<S>, HookError> {
        step.rewards.extend(opinion.parts.iter().map(|&(name, value)| (name.into(), value)));
        let Words { problem, steps, whole } = match &step.state {
            Some(state) if self.has_own_rewards() => words(state).into(),
            _ => return Ok(step),
        };
        if let Some((judge, model)) = &self.judge {
            let prompt = whole.unwrap_or_else(|| judge.prompt(&problem, &steps));
            step = self.add(step, "judge", judge.rate(model, prompt).await?);
        }
        if let Some(function) = &self.function {
            step = self.add(step, "function", function.reward(&problem, &steps).await?);
        }
        Ok(step)
    }

    /// Asks a world model, and gives its most frequent readable reply with the share of the replies that agree.
    /// Only if confidence has a weight is it sampled; else one greedy reply is taken.
    pub async fn predict<T: PartialEq>(
        &self,
        model: &Model,
        prompt: String,
        mut sampling: Sampling,
        context: Context,
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<Prediction<T>>> {
        if self.rewards.weight("confidence") != 0.0 && context.temperature > 0.0 {
            sampling.n = self.rewards.confidence_samples();
            sampling.temperature = context.temperature;
            sampling.seed = Some(context.seed);
        }
        let whole = model.generate(prompt, &sampling).await?.into_iter();
        let whole = whole.filter(|reply| reply.finish_reason == branchwise_lm::FinishReason::Stop);
        let mut replies: Vec<_> = whole.filter_map(|reply| Some((read(&reply.text)?, reply.text))).collect();
        let values: Vec<_> = replies.iter().map(|(value, _)| value).collect();
        let Some((best, confidence)) = most_frequent(&values, sampling.n) else { return Ok(None) };
        let (value, text) = replies.swap_remove(best);
        Ok(Some(Prediction { value, text, confidence }))
    }
}

/// The position of the first of the most frequent values, and their share of `samples`, which counts unreadable ones too.
pub fn most_frequent<T: PartialEq>(values: &[T], samples: usize) -> Option<(usize, f64)> {
    let agreeing = |index: usize| values.iter().filter(|other| **other == values[index]).count();
    let best = (0..values.len()).rev().max_by_key(|&index| agreeing(index))?;
    Some((best, agreeing(best) as f64 / samples as f64))
}

/// What a world model foresees.
pub struct Prediction<T> {
    /// What was read from its reply.
    pub value: T,
    /// That reply.
    pub text: String,
    /// The share of its replies that agree.
    pub confidence: f64,
}

/// Greedy sampling of one line.
pub fn one_line(max_tokens: usize) -> Sampling {
    let mut sampling = Sampling::default();
    sampling.max_tokens = max_tokens;
    sampling.stop = vec!["\n".into()];
    sampling
}
