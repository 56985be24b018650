//! What stays the same throughout a run.

use std::sync::Arc;

use branchwise_lm::{Encoders, Model};
use branchwise_task::check_without_answers;

use crate::tools::{Tool, Toolbox};
use crate::{AgentSettings, Environment, Manner, Place, Result, Strategy, bad_input};

pub(crate) struct Stage {
    pub(crate) settings: AgentSettings,
    pub(crate) environment: Arc<dyn Environment>,
    pub(crate) manner: Manner,
    /// The environment's first place.
    pub(crate) start: Place,
    pub(crate) toolbox: Toolbox,
}

impl Stage {
    /// Resets the environment, once the tools are known to be good.
    pub(crate) async fn new(
        settings: AgentSettings,
        environment: Arc<dyn Environment>,
        added: &[Arc<dyn Tool>],
        encoders: Option<&dyn Encoders>,
    ) -> Result<Self> {
        let toolbox = Toolbox::new(&settings, &*environment, added, encoders).await?;
        let start = environment.reset().await?;
        if let Some(search) = &settings.search {
            let branches = !search.algorithm.traits().is_greedy;
            if settings.strategy == Strategy::Supervisor && branches && toolbox.has_irreversible() {
                return Err(bad_input(
                    "a worker's irreversible call would be made within the search, so that must be greedy",
                ));
            }
            if environment.has_verifier() && environment.answer(&start).is_none() {
                check_without_answers(search)?;
            }
        }
        Ok(Self { manner: environment.manner(), settings, environment, start, toolbox })
    }

    /// The room for a prompt, beside a reply.
    pub(crate) fn prompt_tokens(&self, model: &Model) -> usize {
        let context = Some(model.info().context_tokens).filter(|&tokens| tokens > 0).unwrap_or(usize::MAX);
        self.settings.prompt_tokens.min(context - self.settings.reply_tokens.min(context / 2))
    }
}
