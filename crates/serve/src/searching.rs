//! A search for the reply to any prompt, within the operator's limits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use branchwise_input::to_table;
use branchwise_lm::{Completion, Message, Model, Prompt, Sampling};
use branchwise_search::HookError;
use branchwise_task::answers::{Grader, Reader, Reply, last_box};
use branchwise_task::reply::{self, Draft, Replying, Request};
use branchwise_task::rewards::{Rewards, Words};
use branchwise_task::{Attempt, MAIN_MODEL};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::Semaphore;

use crate::plan::Plan;
use crate::request::Wishes;
use crate::writing::{Part, Writing, finish_reason};
use crate::{Result, Service};

const JUDGE: &str = "judge";

/// The replies to a prompt: those that the model writes, or the one that a search finds if that is wished for.
pub(crate) fn replies_to(
    writing: Writing,
    service: Arc<Service>,
    wishes: &Wishes,
) -> Result<BoxStream<'static, Result<Part>>> {
    let sampling = writing.fitted(&wishes.sampling);
    match wishes.search.clone() {
        Some(plan) => Ok(async move { search(&plan, &service, &writing, sampling).await }.into_stream().boxed()),
        None => writing.parts(sampling, wishes.streams),
    }
}

async fn search(plan: &Plan, service: &Service, writing: &Writing, mut sampling: Sampling) -> Result<Part> {
    let judge = service.offer.judge.as_ref();
    let mut models = BTreeMap::from([(MAIN_MODEL.into(), service.offer.model.clone())]);
    models.extend(judge.map(|judge| (JUDGE.into(), judge.clone())));
    let seed = sampling.seed.unwrap_or_else(rand::random);
    let attempt = Attempt::new(plan.settings.clone(), seed, &models, writing.meter.clone());
    let (rewards, IgnoredAny) = Rewards::read(&to_table(json!({"judge": judge.map(|_| json!({"model": JUDGE}))})))?;
    let rewards = reply::rewards(rewards)?;
    if sampling.constraint.is_none() {
        sampling.step = plan.delimiter.map(Into::into);
    }
    let problem = Replying {
        request: Served {
            writing,
            plan,
            judge,
            prompt_text: if judge.is_some() { writing.model.decode(&writing.tokens)? } else { String::new() },
            room: Semaphore::new(plan.width),
            deadline: Instant::now() + Duration::from_secs_f64(plan.settings.seconds.unwrap_or_default()),
        },
        sampling,
        limits_whole_reply: true,
        starts_thinking: writing.starts_thinking,
        scorer: rewards.scorer(&attempt)?,
    };
    let outcome = attempt.search(&problem).await?;
    let reply = finished(&problem, outcome.state()).await?;
    let mut votes = BTreeMap::<&str, u32>::new();
    for candidate in &outcome.candidates {
        if let Some(answer) = &candidate.answer {
            *votes.entry(answer).or_default() += candidate.votes;
        }
    }
    let search = json!({"algorithm": plan.settings.algorithm.name(), "answer": reply.answer, "votes": votes,
        "stop": outcome.stop, "iterations": outcome.iterations, "tokens_distinct": writing.meter.usage().tokens_distinct});
    let finish = reply.finish.map(finish_reason);
    Ok(Part { text: reply.text, finish, search: Some(search), usage: writing.usage(), ..Part::default() })
}

/// The draft, written greedily to its end if a budget ended the search first.
async fn finished(problem: &Replying<'_, Served<'_>>, draft: &Draft) -> Result<Draft> {
    if draft.is_over {
        return Ok(draft.clone());
    }
    let (prompt, mut greedy) = problem.next_request(draft);
    greedy.temperature = 0.0;
    greedy.step = None;
    let rest = problem.request.writing.model.generate(prompt, &greedy).await?.remove(0);
    Ok(problem.extended(draft, &rest.into(), true))
}

struct Served<'a> {
    writing: &'a Writing,
    plan: &'a Plan,
    judge: Option<&'a Model>,
    /// As a judge reads it, unless it is a chat.
    prompt_text: String,
    /// Has the plan's `width` places, whatever the algorithm asks for.
    room: Semaphore,
    deadline: Instant,
}

#[async_trait]
impl Request for Served<'_> {
    fn prompt(&self, _: bool) -> Prompt {
        self.writing.prompt.clone()
    }

    async fn write(&self, prompt: Prompt, mut sampling: Sampling) -> Result<Vec<Completion>, HookError> {
        sampling.n = sampling.n.min(self.plan.width);
        let _places = self.room.acquire_many(sampling.n as u32).await?;
        // The search looks at its budgets only between its waves, which may be large.
        let spent = self.writing.meter.usage().tokens_distinct;
        if self.plan.settings.tokens.is_some_and(|budget| spent >= budget) || Instant::now() >= self.deadline {
            return Ok(Vec::new());
        }
        Ok(self.writing.model.generate(prompt, &sampling).await?)
    }

    /// The judge reads the whole conversation, with the reply so far as its last turn.
    fn words(&self, draft: &Draft) -> Words {
        let whole = self.judge.map(|judge| match &self.writing.prompt {
            Prompt::Chat(messages) => {
                let (earlier, begun) = Message::split_open_turn(messages);
                let turns = earlier.iter().map(|turn| Message::new(&turn.role, &turn.content));
                judge.conversation(turns.chain([Message::new("assistant", format!("{begun}{}", draft.text))]).collect())
            }
            _ => format!("{}{}", self.prompt_text, draft.text).into(),
        });
        Words { problem: String::new(), steps: Vec::new(), whole }
    }

    fn answer(&self, reply: Reply<'_>) -> Option<String> {
        answer_in(reply, self.plan.grader, !matches!(self.writing.prompt, Prompt::Chat(_)))
    }
}

/// Without a grader, the kind of answer is the first that the reply states, or else its last number, or its words.
fn answer_in(reply: Reply<'_>, grader: Option<Grader>, runs_on: bool) -> Option<String> {
    let reader = |grader| Reader { grader, extract: None, runs_on };
    if let Some(grader) = grader.or(last_box(reply.said()).map(|_| Grader::Math)) {
        return reader(grader).answer(reply);
    }
    let kinds = [Grader::Choice, Grader::Number, Grader::Exact].map(reader);
    let stated = kinds.into_iter().filter(|reader| reader.has_stated(reply));
    stated.chain([Grader::Number, Grader::Exact].map(reader)).find_map(|reader| reader.answer(reply))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kind_of_answer_is_the_one_that_the_reply_states() {
        let cases = [
            ("Of 4 options, the answer is (B).", "B"),
            ("The answer is 1,200 in 3 days.", "1200"),
            (r"So $\boxed{x + 1}$.", "x + 1"),
            ("3 + 4 = 7", "7"),
            ("Paris.", "paris"),
        ];
        for (text, wanted) in cases {
            assert_eq!(answer_in(Reply::whole(text), None, false).as_deref(), Some(wanted), "{text}");
        }
        assert_eq!(answer_in(Reply::whole("Paris."), Some(Grader::Number), false), None);
    }
}
