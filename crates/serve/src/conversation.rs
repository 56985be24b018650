//! Answering a conversation, for chat completions and for responses alike.

use crate::queue::Ticket;
use crate::size::OBJECT_LOGPROB_BYTES;
use std::sync::Arc;

use branchwise_input::Table;
use branchwise_lm::{Addition, Message, Model, Token, Unfolding};
use futures::StreamExt;
use futures::stream::BoxStream;
use serde::Deserialize;

use crate::request::Wishes;
use crate::searching::replies_to;
use crate::tools::Tools;
use crate::writing::{Part, Writing};
use crate::{Fault, Result, Service};

/// A message's text.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a text, or a list of text parts")]
pub(crate) enum Content {
    Text(String),
    Parts(Vec<TextPart>),
}

#[derive(Deserialize)]
pub(crate) struct TextPart {
    #[serde(alias = "refusal")]
    text: String,
}

impl Content {
    pub(crate) fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Parts(parts) => Vec::from_iter(parts.into_iter().map(|part| part.text)).join("\n"),
        }
    }
}

pub(crate) fn message(role: &str, content: Option<Content>) -> Message {
    let role = if role == "developer" { "system" } else { role };
    Message::new(role, content.map(Content::into_text).unwrap_or_default())
}

/// An id for a call. The same call may be made twice in a conversation.
pub(crate) fn new_call_id() -> String {
    branchwise_lm::call_id(&rand::random::<u64>().to_string())
}

pub(crate) struct Conversation {
    /// The request's name for the messages.
    pub(crate) field: &'static str,
    pub(crate) messages: Vec<Message>,
    pub(crate) tools: Tools,
    pub(crate) reasoning_effort: Option<String>,
    pub(crate) template_variables: Table,
}

/// The next piece of a reply, and what that adds to the assistant's message.
pub(crate) struct Growth {
    pub(crate) part: Part,
    pub(crate) added: Addition,
}

impl Conversation {
    pub(crate) async fn answer(
        mut self,
        service: &Arc<Service>,
        wishes: &mut Wishes,
        ticket: &mut Ticket,
    ) -> Result<BoxStream<'static, Result<Growth>>> {
        let model = &service.offer.model;
        wishes.sampling.constraint =
            self.tools.constrain(wishes.sampling.constraint.take(), &*model.format().await?)?;
        let first =
            self.messages.first_mut().ok_or_else(|| Fault::of(self.field, "there must be at least one message"))?;
        first.tools.clone_from(&self.tools.offered);
        if let Some(effort) = self.reasoning_effort {
            if effort == "none" {
                first.template_variables.insert("enable_thinking".into(), false.into());
            }
            first.template_variables.insert("reasoning_effort".into(), effort.into());
        }
        first.template_variables.extend(self.template_variables);

        let mut writing = Writing::new(service, model.conversation(self.messages), self.field, wishes)?;
        wishes.fit(service, ticket, &[writing.tokens.len()], false, OBJECT_LOGPROB_BYTES)?;
        writing.opening = model.opening(&writing.prompt).await?;
        let unfolding = Unfolding::new(writing.opening, &self.tools.offered);
        writing.tools = self.tools.offered;
        let mut replies = vec![(unfolding, Vec::new()); wishes.sampling.n];
        let is_parallel = self.tools.is_parallel;
        let model = model.clone();
        let grow = move |part: Result<Part>| {
            let mut part = part?;
            let (reply, tokens) = &mut replies[part.sample];
            let mut added = reply.push(&part.text, &part.spelt_marks, part.finish.is_some());
            added.calls.retain(|call| is_parallel || call.index == 0);
            tokens.extend(part.tokens.iter().map(|rated| rated.token));
            if part.finish.is_some() {
                part.usage.reasoning = tokens_within(&model, tokens, reply.thinking_bytes())?;
            }
            Ok(Growth { part, added })
        };
        Ok(replies_to(writing, service.clone(), wishes)?.map(grow).boxed())
    }
}

/// How many of the first tokens spell so many bytes.
fn tokens_within(model: &Model, tokens: &[Token], bytes: usize) -> Result<u64> {
    let mut spelt = 0;
    let mut count = 0;
    while spelt < bytes && count < tokens.len() {
        spelt += model.spell(&tokens[count..=count])?.len();
        count += 1;
    }
    Ok(count as u64)
}
