//! A model that rates a step: a reward model, a process reward model, or a language model asked for one of two labels.

use branchwise_lm::{Message, Model, Prompt, RewardOptions};
use serde::{Deserialize, Serialize};

use crate::{Error, MAIN_MODEL, Result, template};

/// The keys of an arm's `judge`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Judge {
    /// The model's name.
    pub model: String,
    /// With `chat`, this is the user's turn, and the steps are the assistant's.
    template: Option<String>,
    chat: bool,
    /// Follows each step. The verdict is read at the last one.
    marker: Option<String>,
    /// Stands between steps.
    separator: String,
    labels: Option<[String; 2]>,
    /// How long it may think before the labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    thinking_tokens: Option<usize>,
}

impl Default for Judge {
    fn default() -> Self {
        Self {
            model: MAIN_MODEL.into(),
            template: None,
            chat: false,
            marker: None,
            separator: "\n".into(),
            labels: None,
            thinking_tokens: None,
        }
    }
}

impl Judge {
    fn template(&self) -> &str {
        self.template.as_deref().unwrap_or(if self.chat { "{problem}" } else { "{problem}\n{steps}" })
    }

    pub(super) fn scores_labels(&self) -> bool {
        self.labels.is_some() && self.marker.is_none()
    }

    pub(super) fn has_marker(&self) -> bool {
        self.marker.is_some()
    }

    /// Fails if its template lacks a hole, or has an unknown one.
    pub fn check(&self) -> Result<()> {
        let required: &[&str] = if self.chat { &[] } else { &["steps"] };
        template::check(self.template(), required, &["problem"]).map_err(|cause| Error::of_key("judge.template", cause))
    }

    /// What it reads to rate the last of these steps.
    pub fn prompt(&self, problem: &str, steps: &[String]) -> Prompt {
        let marked: Vec<_> =
            steps.iter().map(|step| [step.trim(), self.marker.as_deref().unwrap_or("")].concat()).collect();
        let steps = marked.join(&self.separator);
        let text = template::fill(self.template(), &[("problem", problem), ("steps", &steps)]);
        if self.chat {
            Prompt::Chat(vec![Message::new("user", text), Message::new("assistant", steps)])
        } else {
            Prompt::Text(text)
        }
    }

    /// Its verdict on such a prompt.
    pub async fn rate(&self, model: &Model, prompt: Prompt) -> Result<f64> {
        let mut options = RewardOptions::default();
        options.marker = self.marker.clone();
        options.labels = self.labels.clone();
        options.thinking_tokens = self.thinking_tokens;
        let verdict = model.reward(prompt, &options).await?.pop();
        verdict
            .map(|verdict| verdict.value)
            .ok_or_else(|| Error::Input(format!("the judge `{}` gave no verdict", self.model)))
    }
}
