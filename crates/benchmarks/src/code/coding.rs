//! Writing a function as a search problem. An action is a whole body: a first draft at the root, and else a revision.

use branchwise_agent::Reflections;
use branchwise_lm::{Message, Model, Sampling};
use branchwise_search::{Action, Context, Ending, HookError, Problem, Standing, Step};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::exercise::{Draft, Exercise};
use crate::python::Python;
use branchwise_task::rewards::one_line;
use branchwise_task::{MAIN_MODEL, Result};

pub(crate) struct Coding<'a> {
    pub(super) exercise: &'a Exercise,
    /// A model, or else a fixed body.
    pub(super) writer: Writer<'a>,
    pub(super) keys: &'a ArmKeys,
    pub(super) python: &'a Python,
    pub(super) reflections: Reflections,
    /// Conditions, one a line.
    pub(super) own_tests: OnceCell<String>,
}

/// A body ends at the first line that is not indented.
fn body(completion: &str) -> String {
    let lines = completion.lines().take_while(|line| line.trim().is_empty() || line.starts_with([' ', '\t']));
    lines.collect::<Vec<_>>().join("\n").trim_end().to_owned() + "\n"
}

impl Coding<'_> {
    fn request(&self) -> Message {
        Message::new(
            "user",
            format!("Complete this Python function.\n\n```python\n{}\n```", self.exercise.prompt.trim()),
        )
    }

    async fn write_tests(&self, model: &Model, seed: u64) -> Result<String> {
        let mut sampling = one_line(64);
        sampling.n = self.keys.own_tests;
        sampling.temperature = 0.8;
        sampling.seed = Some(seed);
        let question = format!("Write a test for this function.\n\n```python\n{}\n```", self.exercise.prompt.trim());
        let begun = format!("```python\nassert {}(", self.exercise.function);
        let prompt = model.begin_answer(vec![Message::new("user", question)], &begun).await?;
        let tests = model.generate(prompt, &sampling).await?;
        Ok(tests.iter().map(|test| format!("{}({}\n", self.exercise.function, test.text)).collect())
    }

    async fn write_bodies(&self, model: &Model, draft: &Draft, context: Context) -> Result<Vec<Action<String>>> {
        if self.keys.own_tests > 0 {
            self.own_tests.get_or_try_init(|| self.write_tests(model, context.seed)).await?;
        }
        let reflect = |question: String, sampling: Sampling| async move {
            let prompt = model.conversation(vec![Message::new("user", question)]);
            model.generate(prompt, &sampling).await.map(|mut replies| replies.remove(0).read(None).content)
        };
        let mut messages = vec![self.request()];
        if !draft.code.is_empty() {
            let lessons = self.reflections.current(reflect).await?.join("\n");
            messages.push(Message::new("assistant", format!("```python\n{}\n```", draft.code.trim())));
            messages.push(Message::new(
                "user",
                format!("That is wrong: {}\n{lessons}\nWrite a corrected function.", draft.feedback),
            ));
        }
        // The prompt stops before its last line break, since tokenizers join that to the indentation after it.
        let prompt = model.begin_answer(messages, &format!("```python\n{}", self.exercise.prompt.trim())).await?;
        let mut sampling = Sampling::default();
        sampling.n = context.samples;
        sampling.temperature = context.temperature;
        sampling.seed = Some(context.seed);
        sampling.max_tokens = self.keys.reply_tokens;
        sampling.stop =
            ["\n```", "\ndef ", "\nclass ", "\n#", "\nprint", "\nif ", "\nassert"].map(str::to_owned).into();
        let mut offers: Vec<Action<String>> = Vec::new();
        for reply in model.generate(prompt, &sampling).await? {
            let offer = Action::new(body(&reply.text), 0.1 * reply.mean_logprob().exp());
            if offers.iter().all(|other| other.action != offer.action) {
                offers.push(offer);
            }
        }
        Ok(offers)
    }
}

impl Problem for Coding<'_> {
    type State = Draft;
    type Action = String;
    type Key = ();

    async fn initial(&self) -> Result<Draft, HookError> {
        Ok(Draft { feedback: self.exercise.prompt.clone(), ..Draft::default() })
    }

    async fn actions(&self, draft: &Draft, context: Context) -> Result<Vec<Action<String>>, HookError> {
        Ok(match &self.writer {
            Writer::Model(model) => self.write_bodies(model, draft, context).await?,
            Writer::Fixed(body) => Vec::from_iter(draft.code.is_empty().then(|| Action::new(format!("\n{body}"), 0.0))),
        })
    }

    async fn step(&self, draft: &Draft, body: &String, context: Context) -> Result<Step<Draft>, HookError> {
        let code = format!("{}{body}", self.exercise.prompt.trim_end());
        let own_tests = self.own_tests.get().map_or("", String::as_str);
        let next = self.exercise.try_out(self.python, code, own_tests).await?;
        let progress = next.score - draft.score;
        let passes = next.passes();
        if !passes {
            self.reflections.note_failure(
                context.node,
                format!("```python\n{}\n```\nThis is wrong: {}", next.code.trim(), next.feedback),
            );
        }
        Ok(Step::new(next).reward("progress", progress).goal(passes))
    }

    async fn value(&self, _: &Draft, _: Context) -> Result<Option<f64>, HookError> {
        Ok(Some(0.0))
    }

    fn answer(&self, draft: &Draft) -> Option<String> {
        Some(draft.code.clone())
    }

    fn rates_states(&self) -> bool {
        true
    }

    /// A revision may be worse than what it revises, so any draft may be handed in.
    fn standing(&self, draft: &Draft) -> Option<Standing> {
        let ending = if draft.passes() { Ending::Goal } else { Ending::Finished };
        (!draft.code.is_empty()).then(|| Standing::on_merit(ending, draft.score, 0.0))
    }

    fn learns_from_paths(&self) -> bool {
        self.keys.reflections > 0
    }

    fn sampled_actions(&self) -> bool {
        true
    }

    fn show_state(&self, draft: &Draft) -> String {
        draft.feedback.clone()
    }

    fn show_action(&self, body: &String) -> String {
        body.clone()
    }
}

/// Who writes the function's body.
pub(super) enum Writer<'a> {
    Model(Model),
    Fixed(&'a str),
}

/// Who writes the function. The last two check the checker.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Author {
    Model,
    Reference,
    Empty,
}

/// An arm's own keys.
#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ArmKeys {
    pub(super) policy: String,
    pub(super) solution: Author,
    pub(super) reflections: usize,
    own_tests: usize,
    reply_tokens: usize,
}

impl Default for ArmKeys {
    fn default() -> Self {
        Self { policy: MAIN_MODEL.into(), solution: Author::Model, reflections: 0, own_tests: 0, reply_tokens: 256 }
    }
}
