//! Asking the model for its next call.

use branchwise_lm::{Constraint, Message, Origin, Prompt, Sampling};
use branchwise_search::{self as search, Action};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Episode, program};
use crate::context::Context;
use crate::tools::Untried;
use crate::{Result, State};

/// What the model is asked for next.
struct Wanted {
    /// What its reply is held to, unless it writes in its own format.
    schema: Option<Value>,
    question: &'static str,
}

impl Episode<'_> {
    pub(super) fn is_native(&self) -> bool {
        !self.context.tools.is_empty()
    }

    /// The memories and the reflections.
    async fn notes(&self) -> Result<Vec<String>> {
        let reflect = |question: String, mut sampling: Sampling| async move {
            sampling.thinking_tokens = Some(self.harness.settings.thinking_tokens);
            let turn = format!("reflection-{}", self.harness.log.lock().reflections.len() + 1);
            let prompt = self.model.conversation(vec![Message::new("user", question)]);
            let text = Origin::aside("reflection", self.asker.answer(&self.model, &turn, prompt, &sampling)).await?;
            self.harness.log.lock().reflections.push(text.trim().into());
            Ok::<_, crate::Error>(text)
        };
        Ok([self.harness.memories.clone(), self.harness.reflections.current(reflect).await?].concat())
    }

    /// The prompt in a state, with a question at its end unless that is empty.
    pub(super) async fn prompt(&self, state: &State, question: &str) -> Result<Prompt> {
        if self.scores_calls() {
            return self.transcript(state);
        }
        let tools = if self.is_native() { self.role.known(state).definitions() } else { Vec::new() };
        let context = Context { tools, question, ..self.context.clone() };
        context.prompt(&self.model, &state.turns().collect::<Vec<_>>(), &self.notes().await?)
    }

    /// `None` if nothing is left to ask for at this node.
    fn wanted(&self, state: &State, node: search::NodeId) -> Result<Option<Wanted>> {
        if self.writes_programs() {
            return Ok(self.program_schema(state)?.map(|(schema, question)| Wanted { schema: Some(schema), question }));
        }
        let menu = self.role.next(self.harness, state);
        let environment = &*self.harness.environment;
        // A model would write its favourite again and again, so the listed calls that the node has had are ruled out.
        let earlier = self.offered.as_ref().and_then(|offered| Some(offered.lock().get(&node)?.calls.clone()));
        if let Some(earlier) = earlier {
            match menu.untried(environment, &state.place, self.context.shows_thoughts, &earlier)? {
                Some(Untried { schema: None, .. }) => return Ok(None),
                Some(Untried { schema, is_all_listed, .. }) if is_all_listed || !self.is_native() => {
                    return Ok(Some(Wanted { schema, question: "" }));
                }
                _ => {}
            }
        }
        let schema = menu.schema(Some((environment, &state.place)), self.context.shows_thoughts)?;
        Ok(Some(Wanted { schema: (!self.is_native()).then_some(schema), question: "" }))
    }

    pub(super) async fn propose(&self, state: &State, context: search::Context) -> Result<Vec<Action<String>>> {
        if self.scores_calls() {
            return self.offer_listed(state).await;
        }
        if self.writes_programs() && !state.pending.is_empty() {
            return Ok(vec![Action::new(program::GO_ON.into(), 0.0)]);
        }
        let Some(wanted) = self.wanted(state, context.node)? else { return Ok(Vec::new()) };
        let mut sampling = Sampling::default();
        sampling.n = context.samples;
        sampling.temperature = context.temperature;
        sampling.seed = Some(context.seed);
        sampling.max_tokens = self.harness.settings.reply_tokens;
        sampling.thinking_tokens = Some(self.harness.settings.thinking_tokens);
        sampling.keep_malformed = true;
        sampling.constraint = wanted.schema.map(Constraint::JsonSchema);
        let turn = self.harness.reply_id(format_args!("{} {} {}", context.seed, state.digest(), self.context.goal));
        let prompt = self.prompt(state, wanted.question).await?;
        let replies = self.asker.ask(&self.model, &turn, prompt, &sampling, |reply| self.as_action(reply)).await?;

        let only_these = Mutex::default();
        let mut offered = self.offered.as_ref().unwrap_or(&only_these).lock();
        let is_asked_again = offered.contains_key(&context.node);
        let seen = offered.entry(context.node).or_default();
        let mut offers = Vec::new();
        for (reply, logprob) in replies {
            if seen.insert(&self.read(&reply).unwrap_or_default()) {
                offers.push(Action::new(reply, 0.1 * logprob.exp()));
            }
        }
        // A server may ignore the schema that rules the earlier calls out.
        let least = if self.fills_up { context.samples } else { usize::from(is_asked_again) };
        if offers.len() < least && !self.writes_programs() {
            let menu = self.role.next(self.harness, state);
            let untried = menu.untried(&*self.harness.environment, &state.place, false, &seen.calls)?;
            for call in untried.into_iter().flat_map(|untried| untried.listed).take(least - offers.len()) {
                offers.push(Action::new(json!(call).to_string(), 0.0));
                seen.insert(&[call]);
            }
        }
        Ok(offers)
    }
}
