//! Prompt templates, and their few-shot examples.
//!
//! What follows `{examples}` in a template is the question. Each example is that same question, filled
//! in and answered, so a template needs to be written only once.

use std::path::Path;

use branchwise_pddl::{Domain, GroundAction, Problem, State};
use serde::Deserialize;

use super::effects;
use super::examples::{self, Example, Material, Transition};
use super::phrasing::Phrasing;
use branchwise_task::rewards::VERDICTS;
use branchwise_task::{Error, Result, locate, template};

const EXAMPLES: &str = "{examples}";
const GOOD: &str = VERDICTS[0];
const BAD: &str = VERDICTS[1];

/// The keys of `[task.prompts]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PromptFiles {
    policy: Option<String>,
    self_evaluation: Option<String>,
    world_model: Option<String>,
}

#[derive(Clone)]
pub(super) struct Templates {
    policy: String,
    self_evaluation: String,
    world_model: Option<String>,
}

impl PromptFiles {
    pub(super) fn read(&self, base: &Path) -> Result<Templates> {
        let read = |path: &Option<String>, required: &[&str], optional: &[&str]| -> Result<Option<String>> {
            let Some(path) = path.as_ref().map(|path| locate(base, path)) else { return Ok(None) };
            let text = template::read(&path, required, &[optional, &["examples"]].concat())?;
            let question = text.split_once(EXAMPLES).map_or(&*text, |parts| parts.1);
            template::check(question, required, optional)
                .map_err(|cause| Error::Input(format!("{}: {cause}, after {EXAMPLES}", path.display())))?;
            Ok(Some(text))
        };
        let policy = read(&self.policy, &["state"], &["goal", "unmet"])?;
        let self_evaluation = read(&self.self_evaluation, &["state", "action"], &["goal", "unmet"])?;
        Ok(Templates {
            // Editors add and drop final line breaks freely. A plan starts on a new line; other answers do not.
            policy: format!(
                "{}\n",
                policy.as_deref().unwrap_or(include_str!("../../assets/pddl/policy.txt")).trim_end()
            ),
            self_evaluation: self_evaluation
                .unwrap_or_else(|| include_str!("../../assets/pddl/self_evaluation.txt").trim_end().into()),
            world_model: read(&self.world_model, &["action"], &["state", "goal", "unmet"])?,
        })
    }
}

/// The words that a template is filled with.
pub(super) struct Words {
    pub(super) goal: String,
    /// The parts of the goal that the state does not meet.
    unmet: String,
    pub(super) state: String,
    pub(super) action: String,
}

impl Words {
    pub(super) fn new(phrasing: &Phrasing, problem: &Problem, state: &State, action: Option<&GroundAction>) -> Self {
        Self {
            goal: phrasing.goal(problem, None),
            unmet: phrasing.goal(problem, Some(state)),
            state: phrasing.state(problem, state),
            action: action.map(|action| phrasing.action(problem, action)).unwrap_or_default(),
        }
    }

    pub(super) fn without_goal(self) -> Self {
        Self { goal: "unknown".into(), unmet: "unknown".into(), ..self }
    }
}

/// A template with its examples in place.
pub(super) struct FewShot {
    preamble: String,
    question: String,
}

impl FewShot {
    /// `examples` gets the bare question, and gives each example with its answer.
    fn new(template: &str, examples: impl FnOnce(&Self) -> Vec<String>) -> Self {
        let Some((preamble, question)) = template.split_once(EXAMPLES) else {
            return Self { preamble: String::new(), question: template.into() };
        };
        let bare = Self { preamble: String::new(), question: question.trim_start_matches('\n').into() };
        Self {
            preamble: examples(&bare).iter().fold(preamble.to_owned(), |text, example| text + example + "\n\n"),
            ..bare
        }
    }

    pub(super) fn fill(&self, Words { goal, unmet, state, action }: &Words) -> String {
        let values = [("goal", &**goal), ("unmet", unmet), ("state", state), ("action", action)];
        self.preamble.clone() + &template::fill(&self.question, &values)
    }
}

pub(super) struct Prompts {
    pub(super) policy: FewShot,
    pub(super) self_evaluation: FewShot,
    /// One for each action, with examples of that action alone.
    pub(super) world_model: Vec<FewShot>,
}

impl Prompts {
    pub(super) fn new(task: &Material<'_>, templates: &Templates) -> Result<Self> {
        let solved = examples::solved(task)?;
        let world_model = (0..task.domain.actions().len()).map(|schema| {
            // An unconditional action's effects follow from its arguments, so its prompt leaves the state out.
            let ours = if task.domain.is_conditional(schema) {
                include_str!("../../assets/pddl/world_model_conditional.txt")
            } else {
                include_str!("../../assets/pddl/world_model.txt")
            };
            FewShot::new(templates.world_model.as_deref().unwrap_or(ours.trim_end()), |question| {
                let transitions = examples::transitions(task, &solved, schema, task.shots);
                transitions.iter().map(|transition| effect_example(task, question, transition)).collect()
            })
        });
        Ok(Self {
            world_model: world_model.collect(),
            policy: FewShot::new(&templates.policy, |question| {
                solved.iter().map(|example| plan_example(task, question, example)).collect()
            }),
            self_evaluation: FewShot::new(&templates.self_evaluation, |question| {
                solved
                    .iter()
                    .enumerate()
                    .map(|(index, example)| verdict_example(task, question, example, index))
                    .collect()
            }),
        })
    }

    pub(super) fn files(&self, domain: &Domain) -> Vec<(String, String)> {
        let safe = |name: &str| name.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "_");
        let effects = domain
            .actions()
            .zip(&self.world_model)
            .map(|(action, prompt)| (format!("world_model.{}", safe(&action.name)), prompt));
        let all = [("policy".into(), &self.policy), ("self_evaluation".into(), &self.self_evaluation)]
            .into_iter()
            .chain(effects);
        all.map(|(name, prompt)| (name + ".txt", prompt.preamble.clone() + &prompt.question)).collect()
    }
}

fn plan_example(task: &Material<'_>, question: &FewShot, Example { problem, steps }: &Example) -> String {
    let plan: Vec<_> = steps.iter().map(|step| task.phrasing.action(problem, &step.1)).collect();
    question.fill(&Words::new(task.phrasing, problem, problem.initial(), None)) + &plan.join("\n")
}

/// Verdicts go good, bad, bad, good, so that their order teaches nothing.
fn verdict_example(task: &Material<'_>, question: &FewShot, example: &Example, index: usize) -> String {
    let Example { problem, steps } = example;
    let first = (index / 2) % steps.len();
    let bad = || (first..steps.len()).chain(0..first).find_map(|step| Some((step, example.bad_action(step)?, BAD)));
    let (step, action, verdict) =
        matches!(index % 4, 1 | 2).then(bad).flatten().unwrap_or((first, steps[first].1.clone(), GOOD));
    question.fill(&Words::new(task.phrasing, problem, &steps[step].0, Some(&action))) + verdict
}

fn effect_example(
    task: &Material<'_>,
    question: &FewShot,
    Transition { problem, state, action }: &Transition,
) -> String {
    let phrasing = &task.phrasing;
    question.fill(&Words::new(phrasing, problem, state, Some(action)))
        + &effects::write(phrasing, problem, state, action)
}
