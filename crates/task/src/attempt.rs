//! What one search works with.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use branchwise_lm::{Allowance, Cost, Measure, Meter, Model, ModelUsage, Origin, Steering};
use branchwise_search::{Action, Context, Foreseen, HookError, Outcome, Problem, Settings, Standing, Step, Stop};
use parking_lot::Mutex;

use crate::{Error, Result, RewardFunction};

/// What one search works with.
#[derive(Clone)]
#[non_exhaustive]
pub struct Attempt {
    /// The algorithm and its budgets.
    pub settings: Settings,
    /// The seed of this search.
    pub seed: u64,
    /// The models by name. Their requests count on `meter`.
    pub models: BTreeMap<String, Model>,
    /// The cost of this search.
    pub meter: Meter,
    /// What that may come to. The models are held to it.
    pub allowance: Allowance,
    /// The reward that the arm's `function` key names.
    pub function: Option<Arc<dyn RewardFunction>>,
    /// Whether to keep what the search would have handed in sooner.
    pub keeps_interim_answers: bool,
    /// Is added to the nodes under which requests are filed, so that several searches can share a transcript.
    pub first_node: usize,
}

impl Attempt {
    /// An attempt whose requests to these models count on `meter`, and are held to the settings' budgets.
    pub fn new(settings: Settings, seed: u64, models: &BTreeMap<String, Model>, meter: Meter) -> Self {
        let allowance = Allowance::new(Cost {
            tokens: settings.tokens.unwrap_or(u64::MAX),
            generated_tokens: settings.generated_tokens.unwrap_or(u64::MAX),
            flops: settings.flops.unwrap_or(f64::INFINITY),
        });
        let held = |(name, model): (&String, &Model)| (name.clone(), model.metered(&meter).within(&allowance));
        let models = models.iter().map(held).collect();
        Self { settings, seed, models, meter, allowance, function: None, keeps_interim_answers: false, first_node: 0 }
    }

    /// The same, held to another allowance.
    #[must_use]
    pub fn within(&self, allowance: &Allowance) -> Self {
        let models = self.models.iter().map(|(name, model)| (name.clone(), model.within(allowance))).collect();
        Self { models, allowance: allowance.clone(), ..self.clone() }
    }

    /// The model of this name.
    pub fn model(&self, name: &str) -> Result<Model> {
        self.models.get(name).cloned().ok_or_else(|| Error::Input(format!("no model is named `{name}`")))
    }

    /// The model that `value` names, if its head is a verifier.
    pub fn verifier(&self) -> Option<Model> {
        verifier_among(&self.models, &self.settings)
    }

    /// What each model that was asked has cost so far.
    pub fn usage_by_model(&self) -> BTreeMap<String, ModelUsage> {
        self.models.iter().filter_map(|(name, model)| Some((name.clone(), model.usage()?))).collect()
    }

    /// Searches a problem. Its hooks' requests are filed under their nodes.
    pub async fn search<P: Problem>(&self, problem: &P) -> Result<Outcome<P::State, P::Action>> {
        let writers = self.settings.search()?.models().iter().map(|name| self.model(name)).collect::<Result<_>>()?;
        check_value(&self.models, &self.settings)?;
        let valuer = self.settings.value.as_ref().map(|name| self.model(name)).transpose()?;
        let metered = Metered { problem, attempt: self, writers, valuer, called_off: Mutex::default() };
        Ok(branchwise_search::search(&metered, &self.settings, self.seed).await?)
    }
}

/// The model that the settings' `value` names, if its head is a verifier.
pub fn verifier_among(models: &BTreeMap<String, Model>, settings: &Settings) -> Option<Model> {
    models.get(settings.value.as_ref()?).filter(|model| model.info().verifier).cloned()
}

/// Fails if the settings' `value` names a model that has no head to give one.
pub fn check_value(models: &BTreeMap<String, Model>, settings: &Settings) -> Result<()> {
    match settings.value.as_ref().and_then(|name| models.get(name)).map(Model::info) {
        Some(info) if !info.value_head => {
            let advice = "give it the `adapter` that `branchwise learn` leaves";
            Err(Error::of_key("value", format!("{} has no value head: {advice}", info.name)))
        }
        _ => Ok(()),
    }
}

/// Why a search ends that has run out of this.
pub fn stop_for(measure: Measure) -> Stop {
    match measure {
        Measure::Tokens => Stop::Tokens,
        Measure::GeneratedTokens => Stop::GeneratedTokens,
        Measure::Flops => Stop::Flops,
    }
}

/// A problem whose requests are filed, counted, and steered as the algorithm asks.
struct Metered<'a, P> {
    problem: &'a P,
    attempt: &'a Attempt,
    writers: Vec<Model>,
    /// The model whose value head rates the states.
    valuer: Option<Model>,
    /// Ends the replies of the spare calls in flight.
    called_off: Mutex<Arc<AtomicBool>>,
}

type Hooked<T> = Result<T, HookError>;

impl<P> Metered<'_, P> {
    fn origin(&self, context: Context, hook: &'static str) -> Origin {
        Origin::new(self.attempt.first_node + context.node, hook).on_path(context.path)
    }
}

#[deny(clippy::missing_trait_methods, reason = "a default would hide the problem's own")]
impl<P: Problem> Problem for Metered<'_, P> {
    type State = P::State;
    type Action = P::Action;
    type Key = P::Key;

    async fn initial(&self) -> Hooked<P::State> {
        self.problem.initial().await
    }

    async fn actions(&self, state: &P::State, context: Context) -> Hooked<Vec<Action<P::Action>>> {
        let origin = self.origin(context, "actions");
        if context.writer.is_none()
            && context.confidence.is_none()
            && context.shared_seed.is_none()
            && !context.is_spare
        {
            return origin.of(self.problem.actions(state, context)).await;
        }
        let ending = context.confidence.filter(|confidence| confidence.floor.is_finite());
        let steering = Arc::new(Steering {
            writer: context.writer.and_then(|writer| self.writers.get(writer)).cloned(),
            top_tokens: context.confidence.map_or(0, |confidence| confidence.top_tokens),
            window_and_floor: ending.map(|confidence| (confidence.window, confidence.floor)),
            seed_and_place: context.shared_seed.map(|seed| (seed, context.path)),
            called_off: context.is_spare.then(|| self.called_off.lock().clone()),
            ..Steering::default()
        });
        let mut offers = origin.steered(steering.clone()).of(self.problem.actions(state, context)).await?;
        let measured = std::mem::take(&mut *steering.measured.lock());
        if measured.len() == offers.len() {
            offers.iter_mut().zip(measured).for_each(|(offer, confidences)| offer.confidences = confidences);
        }
        Ok(offers)
    }

    async fn step(&self, state: &P::State, action: &P::Action, context: Context) -> Hooked<Step<P::State>> {
        self.origin(context, "step").of(self.problem.step(state, action, context)).await
    }

    async fn act(&self, state: &P::State, action: &P::Action, context: Context) -> Hooked<Step<P::State>> {
        self.origin(context, "step").of(self.problem.act(state, action, context)).await
    }

    async fn value(&self, state: &P::State, context: Context) -> Hooked<Option<f64>> {
        let origin = || self.origin(context, "value");
        let Some(model) = &self.valuer else { return origin().of(self.problem.value(state, context)).await };
        match origin().first_prompt(self.problem.actions(state, context)).await {
            Ok(prompt) => Ok(Some(origin().of(model.value(prompt)).await?)),
            Err(Ok(actions)) if actions.is_empty() => Ok(None),
            Err(Ok(_)) => Err("`value` reads the policy's prompt, but no model is asked about the actions".into()),
            Err(Err(error)) => Err(error),
        }
    }

    fn key(&self, state: &P::State) -> Option<P::Key> {
        self.problem.key(state)
    }

    fn answer(&self, state: &P::State) -> Option<String> {
        self.problem.answer(state)
    }

    async fn same_answer(&self, first: &str, second: &str) -> Hooked<bool> {
        self.problem.same_answer(first, second).await
    }

    fn rates_states(&self) -> bool {
        self.problem.rates_states()
    }

    fn standing(&self, state: &P::State) -> Option<Standing> {
        self.problem.standing(state)
    }

    fn priors_break_ties(&self) -> bool {
        self.problem.priors_break_ties()
    }

    fn prefers_short_ways(&self) -> bool {
        self.problem.prefers_short_ways()
    }

    fn sampled_actions(&self) -> bool {
        self.problem.sampled_actions()
    }

    fn random_steps(&self) -> bool {
        self.problem.random_steps()
    }

    fn learns_from_paths(&self) -> bool {
        self.problem.learns_from_paths()
    }

    fn has_goals(&self) -> bool {
        self.problem.has_goals()
    }

    fn rewards_are_chances(&self) -> bool {
        self.problem.rewards_are_chances()
    }

    fn foresee(&self, initial: &P::State, action: &P::Action) -> Option<Foreseen> {
        self.problem.foresee(initial, action)
    }

    fn call_off(&self) {
        std::mem::take(&mut *self.called_off.lock()).store(true, Ordering::Relaxed);
        self.problem.call_off();
    }

    fn starts_at_goal(&self, initial: &P::State) -> bool {
        self.problem.starts_at_goal(initial)
    }

    fn tokens_spent(&self) -> u64 {
        self.attempt.meter.usage().tokens_distinct
    }

    fn generated_tokens_spent(&self) -> u64 {
        self.attempt.meter.usage().tokens_generated
    }

    fn ran_out_of(&self) -> Option<Stop> {
        self.attempt.allowance.ran_out_of().map(stop_for)
    }

    fn flops_spent(&self) -> Option<f64> {
        self.attempt.usage_by_model().values().map(|usage| usage.flops).sum::<Option<f64>>().filter(|&sum| sum > 0.0)
    }

    fn should_stop(&self) -> bool {
        self.problem.should_stop()
    }

    fn keeps_interim_answers(&self) -> bool {
        self.attempt.keeps_interim_answers
    }

    fn needs_whole_paths(&self) -> bool {
        self.problem.needs_whole_paths()
    }

    fn show_state(&self, state: &P::State) -> String {
        self.problem.show_state(state)
    }

    fn show_action(&self, action: &P::Action) -> String {
        self.problem.show_action(action)
    }

    fn export_state(&self, state: &P::State) -> Box<dyn Any + Send> {
        self.problem.export_state(state)
    }

    fn export_action(&self, action: &P::Action) -> Box<dyn Any + Send> {
        self.problem.export_action(action)
    }
}
