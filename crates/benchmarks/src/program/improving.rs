//! The search for a better program.

use std::sync::Arc;

use branchwise_lm::{Completion, Constraint, Message, Model, Sampling};
use branchwise_search::{Action, Context, Ending, HookError, Problem, Standing, Step};
use branchwise_task::template::Templates;
use branchwise_task::{Error, Result, SCORE};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::evaluator::{Evaluation, Evaluator};
use super::text::Program;

/// The reward of a program that fails. The seed's is a half, and each other lies between 0 and 1.
const FAILED: f64 = 0.0;
/// A gain of this share of the seed's score is rewarded with three quarters.
const LARGE_GAIN: f64 = 0.1;

const EXAMPLE: &str = include_str!("../../assets/program/example.py");
const EXAMPLE_EDIT: &str = include_str!("../../assets/program/example_edit.txt");

/// What is to be improved.
pub(super) struct Brief {
    pub(super) seed: Program,
    /// What the program is for, in the user's words.
    pub(super) goal: String,
    /// Names its language in a prompt.
    pub(super) extension: String,
    /// The score that ends a search.
    pub(super) target: Option<f64>,
    pub(super) templates: Templates,
    pub(super) evaluator: Arc<Evaluator>,
}

/// A program that has been evaluated.
pub(crate) struct Version {
    pub(super) program: Program,
    pub(super) evaluation: Arc<Evaluation>,
}

/// A model's reply, and what it makes of its program.
pub(crate) struct Edit {
    text: String,
    pub(super) result: Result<Program, Fault>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fault {
    CutOff,
    DoesNotApply(&'static str),
}

pub(super) struct Improving<'a> {
    pub(super) brief: &'a Brief,
    pub(super) seed_score: f64,
    pub(super) model: Model,
    pub(super) sampling: &'a Sampling,
    /// Evaluations that have begun while other edits are still being written. They end with the search.
    pub(super) ahead: Mutex<JoinSet<()>>,
}

impl Brief {
    /// A seed that fails shows that the evaluator cannot run, which is an error and never a zero.
    pub(super) async fn seed_score(&self) -> Result<f64> {
        let evaluation = self.evaluator.evaluate(&self.seed.text()).await?;
        let advice = "The evaluator runs in a sandbox: name its data in `files`, and other folders in `read`";
        evaluation
            .score()
            .ok_or_else(|| Error::Input(format!("the seed gets no score: {}\n{advice}", evaluation.feedback)))
    }

    /// Models copy whatever stands for a line in a description of the form, so they are shown a real edit instead.
    fn conversation(&self, version: &Version) -> Vec<Message> {
        let request = |goal: &str, limits: &str, language: &str, program: &str, result: &str| {
            let words =
                [("goal", goal), ("limits", limits), ("language", language), ("program", program), ("result", result)];
            Message::new("user", self.templates.fill("edit", &words))
        };
        let limits =
            if version.program.has_fixed_lines() { self.templates.fill("markers", &[]) + "\n" } else { String::new() };
        vec![
            Message::new("system", self.templates.fill("system", &[])),
            request("Make its guesses closer.", "", "py", EXAMPLE, "Its score is 0.310000."),
            Message::new("assistant", EXAMPLE_EDIT.trim_end()),
            request(&self.goal, &limits, &self.extension, &version.program.text(), &version.evaluation.to_string()),
        ]
    }

    fn meets_target(&self, evaluation: &Evaluation) -> bool {
        evaluation.score().zip(self.target).is_some_and(|(score, target)| score >= target)
    }
}

impl Improving<'_> {
    /// Scores come on any scale, and the algorithms weigh exploration against rewards from 0 to 1.
    fn reward(&self, evaluation: &Evaluation) -> f64 {
        let Some(score) = evaluation.score() else { return FAILED };
        let scale = if self.seed_score == 0.0 { 1.0 } else { LARGE_GAIN * self.seed_score.abs() };
        0.5 + ((score - self.seed_score) / scale).atan() / std::f64::consts::PI
    }

    /// Whether a program solves the problem: it meets the target or, where there is none, beats the seed.
    pub(super) fn is_right(&self, program: &Program, evaluation: &Evaluation) -> bool {
        match self.brief.target {
            Some(_) => self.brief.meets_target(evaluation),
            None => *program != self.brief.seed && evaluation.score().is_some_and(|score| score > self.seed_score),
        }
    }

    fn evaluate_ahead(&self, program: &Program) {
        let evaluator = self.brief.evaluator.clone();
        let text = program.text();
        // The step asks again, and then learns of any error.
        self.ahead.lock().spawn(async move { drop(evaluator.evaluate(&text).await) });
    }
}

fn offer(program: &Program, reply: &Completion) -> Action<Edit> {
    let text = reply.read(None).content;
    let fault = |cause| if reply.has_ended_by_itself() { Fault::DoesNotApply(cause) } else { Fault::CutOff };
    Action::new(Edit { result: program.edited(&text).map_err(fault), text }, 0.0)
}

impl Problem for Improving<'_> {
    type State = Version;
    type Action = Edit;
    type Key = String;

    async fn initial(&self) -> Result<Version, HookError> {
        let program = self.brief.seed.clone();
        Ok(Version { evaluation: self.brief.evaluator.evaluate(&program.text()).await?, program })
    }

    async fn actions(&self, version: &Version, context: Context) -> Result<Vec<Action<Edit>>, HookError> {
        let Some(pattern) = version.program.edit_pattern() else { return Ok(Vec::new()) };
        let mut sampling = self.sampling.clone();
        sampling.n = context.samples;
        sampling.temperature = context.temperature;
        sampling.seed = Some(context.seed);
        sampling.constraint = self.model.takes_patterns().then_some(Constraint::Regex(pattern));
        let prompt = self.model.conversation(self.brief.conversation(version));
        let replies = self.model.generate(prompt, &sampling).await?;
        let offers: Vec<_> = replies.iter().map(|reply| offer(&version.program, reply)).collect();
        // Of several edits, an algorithm may never try some.
        if let [Action { action: Edit { result: Ok(program), .. }, .. }] = &offers[..] {
            self.evaluate_ahead(program);
        }
        Ok(offers)
    }

    async fn step(&self, _: &Version, edit: &Edit, _: Context) -> Result<Step<Version>, HookError> {
        let Ok(program) = edit.result.clone() else { return Ok(Step::dead_end().reward(SCORE, FAILED)) };
        let evaluation = self.brief.evaluator.evaluate(&program.text()).await?;
        let reward = self.reward(&evaluation);
        let is_goal = self.brief.meets_target(&evaluation);
        Ok(Step::new(Version { program, evaluation }).reward(SCORE, reward).candidate(true).goal(is_goal))
    }

    async fn value(&self, version: &Version, _: Context) -> Result<Option<f64>, HookError> {
        Ok(Some(self.reward(&version.evaluation)))
    }

    fn key(&self, version: &Version) -> Option<String> {
        Some(version.program.text())
    }

    fn answer(&self, version: &Version) -> Option<String> {
        Some(version.program.text())
    }

    fn rates_states(&self) -> bool {
        true
    }

    /// The seed is handed in if nothing beats it.
    fn standing(&self, version: &Version) -> Option<Standing> {
        let ending = if self.brief.meets_target(&version.evaluation) { Ending::Goal } else { Ending::Finished };
        Some(Standing::on_merit(ending, version.evaluation.score().unwrap_or(f64::MIN), 0.0))
    }

    fn starts_at_goal(&self, seed: &Version) -> bool {
        self.brief.meets_target(&seed.evaluation)
    }

    fn sampled_actions(&self) -> bool {
        true
    }

    fn show_state(&self, version: &Version) -> String {
        version.evaluation.to_string()
    }

    fn show_action(&self, edit: &Edit) -> String {
        edit.text.clone()
    }
}
