//! PDDL problems as a benchmark: an arm's keys, and the grading.

use std::sync::Arc;

use async_trait::async_trait;
use branchwise_pddl::{GroundAction, LocalFacts, State};
use branchwise_search::{Outcome, Problem, Settings, Status};
use serde::{Deserialize, Serialize};

use super::planning::{Planning, View, WorldModel};
use super::prompts::{Prompts, Words};
use super::task::{PddlTask, shortest_length};
use super::{effects, hindsight};
use branchwise_task::rewards::{Offer, Rewards, Verdict, one_line};
use branchwise_task::{Attempt, Benchmark, Error, Fix, Graded, Hindsight, Needs, Result};
use branchwise_task::{SIMULATOR, Searched, Table, Way};

/// RAP's Blocksworld reward, in which the model and the goal count half each and the goal is worth 100.
/// `progress` is the share of the goal that is met, and `goal` replaces it once all is.
const WEIGHTS: &[(&str, f64)] = &[
    ("likelihood", 0.5),
    ("self_evaluation", 0.5),
    ("confidence", 0.0),
    ("progress", 0.5),
    ("goal", 50.0),
    ("dead_end", -50.0),
];

/// An arm's own keys.
#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    world_model: String,
    /// Let the world model write only well-formed effects.
    constrain: bool,
    /// The most tokens in the world model's reply.
    reply_tokens: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { world_model: SIMULATOR.into(), constrain: true, reply_tokens: 128 }
    }
}

impl Options {
    fn world_model(&self) -> Option<&str> {
        Some(self.world_model.as_str()).filter(|name| *name != SIMULATOR)
    }
}

pub(crate) struct Planner {
    options: Options,
    rewards: Rewards,
    prompts: Option<Arc<Prompts>>,
}

#[async_trait]
impl Benchmark for PddlTask {
    type Arm = Planner;
    type Problem<'a> = Planning<'a>;

    fn names(&self) -> Vec<String> {
        self.problems.iter().map(|problem| problem.0.clone()).collect()
    }

    fn identity(&self, index: usize) -> Option<String> {
        Some(format!("{:016x}", self.problems[index].1.shape()))
    }

    fn size(&self, index: usize) -> Option<usize> {
        Some(self.problems[index].1.object_count())
    }

    fn hindsight(&self, index: usize, plan: &[String]) -> Result<Option<Hindsight<Self>>> {
        let (name, problem) = &self.problems[index];
        let Some(solved) = hindsight::solved_by(problem, plan)? else { return Ok(None) };
        Ok(Some(Hindsight {
            task: self.with_only(name.clone(), solved.problem)?,
            is_relabelled: solved.is_relabelled,
            route: solved.plan.into_iter().map(|decision| decision.are_good).collect(),
        }))
    }

    fn arm(&self, keys: &Table, settings: &Settings) -> Result<(Planner, Needs)> {
        let (rewards, options): (_, Options) = Rewards::read(keys)?;
        if options.reply_tokens == 0 {
            return Err(Error::about("reply_tokens", "reply_tokens must be at least 1"));
        }
        let mut weights = WEIGHTS.to_vec();
        if self.view == View::Local {
            if settings.value.is_some() {
                return Err(Error::about(
                    "value",
                    "a value head rates a whole state, which the local view never shows",
                ));
            }
            weights.push(("likelihood", 0.0));
        }
        let rewards = rewards.with_defaults(&weights, Verdict::Logprob)?;
        let world_model = options.world_model();
        let prompts = rewards.policy().or(world_model).map(|_| self.shared_prompts()).transpose()?;
        let mut needs = rewards.needs(serde_json::json!(options), world_model);
        needs.lacks_answers = true;
        needs.given = vec!["listed legal actions".into(), "a goal test".into()];
        if self.view == View::Local && rewards.policy().is_some() {
            needs.given.push("each action's local facts".into());
        }
        needs.given.extend(world_model.is_none().then(|| "an exact simulator".into()));
        let is_optimal = settings.depth.is_some() && settings.depth == self.optimal_length();
        needs.given.extend(is_optimal.then(|| "a depth set to the optimal length".into()));
        needs.fixes.extend(Fix::of_search(settings, true, false));
        if world_model.is_some() && options.constrain {
            needs.fixes.push(Fix::Borders);
        }
        Ok((Planner { options, rewards, prompts }, needs))
    }

    async fn problem<'a>(&'a self, index: usize, arm: &'a Planner, attempt: &'a Attempt) -> Result<Self::Problem<'a>> {
        let problem = &self.problems[index].1;
        let phrasing = &self.phrasing;
        let world_model = arm.options.world_model().map(|name| {
            let reader = phrasing.reader(problem)?;
            let mut sampling = one_line(arm.options.reply_tokens);
            sampling.constraint = arm.options.constrain.then(|| effects::constraint(&reader));
            Ok::<_, Error>(WorldModel { model: attempt.model(name)?, reader, sampling })
        });
        let scorer = arm.rewards.scorer(attempt)?;
        let prompts = arm.prompts.as_deref();
        Ok(Planning { problem, phrasing, view: self.view, scorer, prompts, world_model: world_model.transpose()? })
    }

    async fn grade<'a>(
        &self,
        _: usize,
        planning: &Self::Problem<'a>,
        path: Way<'_, Self::Problem<'a>>,
    ) -> Result<bool> {
        let plan: Vec<_> = path.plan().iter().map(|offer| planning.problem.plan_step(&offer.action)).collect();
        Ok(planning.problem.validate(&plan).is_ok())
    }

    fn conclude<'a>(
        &self,
        _: usize,
        planning: &Self::Problem<'a>,
        outcome: &Searched<Self::Problem<'a>>,
        record: impl FnOnce() -> Graded,
    ) -> Result<Graded> {
        let mut graded = record();
        let problem = planning.problem;
        for (id, node) in graded.tree.nodes.iter_mut().enumerate() {
            node.label =
                outcome.tree.action(id).map(|offer| self.phrasing.action(problem, &offer.action).trim().into());
        }
        graded.tree.statement =
            Some(format!("Goal: {}", Words::new(&self.phrasing, problem, problem.initial(), None).goal));
        if self.view == View::Local && planning.scorer.rewards.policy().is_some() {
            note_local_facts(planning, outcome, &mut graded);
        }
        if planning.world_model.is_some() {
            check_predictions(planning, outcome, &mut graded);
        }
        Ok(graded)
    }

    fn difficulty(&self, count: usize) -> Option<(&'static str, Vec<f64>)> {
        let lengths = self.problems.iter().take(count).map(|(_, problem)| Some(shortest_length(problem, 2000)? as f64));
        Some(("actions in a shortest plan", lengths.collect::<Option<_>>()?))
    }

    fn prompts(&self) -> Vec<(String, String)> {
        self.prompts.get().into_iter().flatten().flat_map(|prompts| prompts.files(&self.domain)).collect()
    }
}

/// Keeps with each action what the policy was shown of it.
fn note_local_facts(planning: &Planning<'_>, outcome: &Outcome<State, Offer<GroundAction>>, graded: &mut Graded) {
    let tree = &outcome.tree;
    let ids: Vec<_> = (0..tree.nodes().len()).collect();
    let parent = |id: usize| tree.nodes()[id].parent;
    for siblings in ids.chunk_by(|&one, &next| parent(one) == parent(next)) {
        let Some(state) = parent(siblings[0]).and_then(|parent| tree.state(parent)) else { continue };
        let facts = LocalFacts::new(planning.problem, state);
        for &id in siblings {
            let note = tree.action(id).map(|offer| ("local_facts".to_owned(), facts.describe(&offer.action)));
            graded.tree.nodes[id].notes.extend(note);
        }
    }
}

/// After the search, compares each prediction with what the simulator does from the same state.
fn check_predictions(planning: &Planning<'_>, outcome: &Outcome<State, Offer<GroundAction>>, graded: &mut Graded) {
    let tree = &outcome.tree;
    let mut all = 0;
    let mut right = 0;
    let mut unusable = 0;
    for (id, node) in tree.nodes().iter().enumerate() {
        if let Some((before, offer)) = node.parent.and_then(|parent| tree.state(parent)).zip(tree.action(id))
            && node.status != Status::Untried
            && node.outcome_of.is_none()
        {
            all += 1;
            let real = planning.problem.apply(before, &offer.action);
            if tree.state(id) == Some(&real) {
                right += 1;
            } else {
                let note = format!("The simulator gives: {}", planning.show_state(&real));
                graded.tree.nodes[id].notes.insert("wrong_prediction".into(), note);
            }
            unusable += u64::from(!node.has_state());
        }
    }
    let counts = [("predictions", all), ("predictions_right", right), ("predictions_unusable", unusable)];
    graded.counts.extend(counts.map(|(name, count)| (name.to_owned(), count)));
}
