//! Where a server's template leaves the model, found out once for each kind of conversation.

use std::collections::HashMap;

use branchwise_lm::{Message, Place, Result};
use parking_lot::Mutex;
use serde_json::json;

const KEPT: usize = 256;

#[derive(Default)]
pub(crate) struct Openings(Mutex<HashMap<String, Place>>);

impl Openings {
    /// `ask` is given a short conversation that has all by which templates decide whether to open a thought: the
    /// system message, the tools and the variables.
    pub(crate) async fn of(
        &self,
        turns: &[Message],
        ask: impl AsyncFnOnce(Vec<Message>) -> Result<Place>,
    ) -> Result<Place> {
        let Some(first) = turns.first() else { return Ok(Place::Start) };
        let mut short = vec![first.clone()];
        if first.role == "system" {
            short.push(Message::new("user", "?"));
        } else {
            short[0].role = "user".into();
            short[0].content = "?".into();
            short[0].fields.clear();
        }
        let key = json!([short, first.tools, first.template_variables]).to_string();
        if let Some(&known) = self.0.lock().get(&key) {
            return Ok(known);
        }
        let place = ask(short).await?;
        let mut known = self.0.lock();
        if known.len() >= KEPT {
            known.clear();
        }
        known.insert(key, place);
        Ok(place)
    }
}
