//! What a state is worth, where no verifier tells: by a value head, a judge, or the agent's own model.

use branchwise_task::rewards::Verdict;

use super::Episode;
use crate::context::compact;
use crate::role::Kind;
use crate::{Judging, Result, State, Strategy};

const ON_TRACK: &str = "Before you go on: do these steps lead towards the goal? Reply Yes or No.";
const IS_RIGHT: &str = "Is that answer right, and borne out by the steps? Reply Yes or No.";

impl Episode<'_> {
    /// The reward that is still to come.
    pub(super) async fn rate(&self, state: &State) -> Result<f64> {
        let Some(name) = &self.valuer else {
            let is_wanted = !state.verdict.measures_progress() && !state.history.is_empty();
            let chance = if is_wanted && self.harness.settings.strategy != Strategy::Reflexion {
                self.judge(state).await?
            } else {
                None
            };
            return Ok(chance.unwrap_or(0.0));
        };
        let model = self.asker.model(name)?;
        let prompt = self.prompt(state, "").await?;
        self.asker.rate(&self.id("value", state), async { Ok(model.value(prompt).await?) }).await
    }

    /// The judge's verdict on a state, if there is a judge.
    pub(super) async fn judge(&self, state: &State) -> Result<Option<f64>> {
        let settings = &self.harness.settings;
        let is_wanted = match &settings.judge {
            Some(judging) => *judging != Judging::Nobody,
            None if self.scores_calls() => false,
            None => {
                matches!(settings.strategy, Strategy::Tree | Strategy::Reflexion) && self.model.check_scoring().is_ok()
            }
        };
        if !is_wanted || self.role.kind != Kind::Lead {
            return Ok(None);
        }
        let rating = async {
            if let Some(Judging::By(judge)) = &settings.judge {
                let steps: Vec<_> = state.turns().map(compact).collect();
                return Ok(judge
                    .rate(&self.asker.model(&judge.model)?, judge.prompt(self.context.goal, &steps))
                    .await?);
            }
            let prompt = self.prompt(state, if state.answer.is_some() { IS_RIGHT } else { ON_TRACK }).await?;
            Ok(Verdict::Probability.of(&self.model, prompt, ["Yes", "No"]).await?)
        };
        self.asker.rate(&self.id("judge", state), rating).await.map(Some)
    }

    fn id(&self, kind: &str, state: &State) -> String {
        self.harness.reply_id(format_args!("{kind} {} {}", state.digest(), self.context.goal))
    }
}
