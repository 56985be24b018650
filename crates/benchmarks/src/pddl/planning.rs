//! A PDDL problem as a search problem.

use std::sync::OnceLock;

use branchwise_lm::{Continuation, Model, Prompt, Sampling};
use branchwise_pddl::{GroundAction, LocalFacts, Problem, State};
use branchwise_search::{self as search, Action, Context, HookError, Step};
use serde::Deserialize;

use super::effects;
use super::phrasing::{FactReader, Phrasing};
use super::prompts::{Prompts, Words};
use branchwise_task::rewards::{Offer, PolicyPrompts, Scorer};

/// What the policy is shown when it judges an action.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum View {
    /// The whole state and the goal.
    State,
    /// Only the action's [local facts](LocalFacts).
    Local,
}

pub(super) struct WorldModel {
    pub(super) model: Model,
    pub(super) reader: FactReader,
    pub(super) sampling: Sampling,
}

pub(crate) struct Planning<'a> {
    pub(super) problem: &'a Problem,
    pub(super) phrasing: &'a Phrasing,
    pub(super) view: View,
    pub(super) scorer: Scorer<'a>,
    /// Present if the policy or the world model is a model.
    pub(super) prompts: Option<&'a Prompts>,
    pub(super) world_model: Option<WorldModel>,
}

/// A state as the policy is told of it.
struct Situation<'a> {
    planning: &'a Planning<'a>,
    state: &'a State,
    local_facts: OnceLock<LocalFacts<'a>>,
}

impl Planning<'_> {
    fn prompts(&self) -> &Prompts {
        self.prompts.expect("an arm with a model has prompts")
    }

    fn words(&self, state: &State, action: Option<&GroundAction>) -> Words {
        Words::new(self.phrasing, self.problem, state, action)
    }

    /// The step to a state, or to nowhere, with all its rewards. `confidence` is a world model's.
    async fn arrive(
        &self,
        before: &State,
        offer: &Offer<GroundAction>,
        next: Option<State>,
        confidence: f64,
    ) -> Result<Step<State>, HookError> {
        let step = match next {
            None => self.scorer.add(Step::dead_end(), "dead_end", 1.0),
            Some(next) => match self.problem.goal_share(&next) {
                1.0 => self.scorer.add(Step::new(next).goal(true), "goal", 1.0),
                share => self.scorer.add(Step::new(next), "progress", share),
            },
        };
        let words = |_: &State| {
            if self.view == View::Local {
                return (String::new(), vec![LocalFacts::new(self.problem, before).describe(&offer.action)]);
            }
            let Words { goal, state, action, .. } = self.words(before, Some(&offer.action));
            (format!("Goal: {goal}\nState: {state}"), vec![action])
        };
        self.scorer.complete(self.scorer.add(step, "confidence", confidence), &offer.opinion, words).await
    }
}

impl PolicyPrompts<GroundAction> for Situation<'_> {
    fn before_action(&self, with_goal: bool) -> Prompt {
        let words = self.planning.words(self.state, None);
        self.planning.prompts().policy.fill(&if with_goal { words } else { words.without_goal() }).into()
    }

    fn continuation(&self, action: &GroundAction) -> Continuation {
        Continuation::Text(self.planning.phrasing.action(self.planning.problem, action) + "\n")
    }

    fn before_verdict(&self, action: &GroundAction) -> String {
        let Self { planning, state, local_facts } = self;
        match planning.view {
            View::State => planning.prompts().self_evaluation.fill(&planning.words(state, Some(action))),
            View::Local => {
                local_facts.get_or_init(|| LocalFacts::new(planning.problem, state)).describe(action) + "\nVerdict:"
            }
        }
    }
}

impl search::Problem for Planning<'_> {
    type State = State;
    type Action = Offer<GroundAction>;
    type Key = State;

    async fn initial(&self) -> Result<State, HookError> {
        Ok(self.problem.initial().clone())
    }

    async fn actions(&self, state: &State, _: Context) -> Result<Vec<Action<Self::Action>>, HookError> {
        let situation = Situation { planning: self, state, local_facts: OnceLock::new() };
        Ok(self.scorer.offers(self.problem.applicable(state), &situation).await?)
    }

    async fn step(&self, state: &State, offer: &Self::Action, context: Context) -> Result<Step<State>, HookError> {
        let Some(world) = &self.world_model else { return self.act(state, offer, context).await };
        let prompt = self.prompts().world_model[offer.action.schema()].fill(&self.words(state, Some(&offer.action)));
        let read = |reply: &str| effects::apply(&world.reader, self.problem, state, reply);
        let prediction = self.scorer.predict(&world.model, prompt, world.sampling.clone(), context, read).await?;
        let confidence = prediction.as_ref().map_or(0.0, |predicted| predicted.confidence);
        self.arrive(state, offer, prediction.map(|predicted| predicted.value), confidence).await
    }

    /// The simulator is the real environment.
    async fn act(&self, state: &State, offer: &Self::Action, _: Context) -> Result<Step<State>, HookError> {
        self.arrive(state, offer, Some(self.problem.apply(state, &offer.action)), 1.0).await
    }

    fn key(&self, state: &State) -> Option<State> {
        Some(state.clone())
    }

    /// `progress` is paid at every step, so a detour would have the higher return.
    fn prefers_short_ways(&self) -> bool {
        !self.scorer.has_own_rewards()
    }

    fn starts_at_goal(&self, initial: &State) -> bool {
        self.problem.is_goal(initial)
    }

    fn priors_break_ties(&self) -> bool {
        self.scorer.has_own_rewards()
    }

    fn show_state(&self, state: &State) -> String {
        self.phrasing.facts(self.problem, state.facts())
    }

    fn show_action(&self, offer: &Self::Action) -> String {
        self.problem.action_text(&offer.action)
    }
}
