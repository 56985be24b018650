//! All the tools of a run.

use std::sync::Arc;

use branchwise_input::unknown_key;
use branchwise_lm::Encoders;

use super::catalogue::Catalogue;
use super::fused::{self, AND};
use super::{Later, Offered, Runner, Tool, ToolChanges};
use crate::{AgentSettings, Branching, Contract, Effect, Environment, Result, ToolCall, bad_input};

pub(crate) const FINISH: &str = "finish";
pub(crate) const ASK: &str = "ask";
const FIND_TOOLS: &str = "find_tools";
/// Put behind one of those names if another tool has it.
const GIVING_WAY: &str = "_run";

/// In the rules of order, this stands for the time before any tool.
pub(crate) const START: &str = "start";

/// A tool that the settings may offer.
struct Known {
    runner: Runner,
    contract: Contract,
}

/// The environment's tools and the added ones, and the names of the fused ones that are offered unasked.
fn known_tools(environment: &dyn Environment, added: &[Arc<dyn Tool>]) -> (Vec<Known>, Vec<String>) {
    let manner = environment.manner();
    let mut known = Vec::new();
    for mut contract in environment.tools() {
        if environment.branching() == Branching::Never && contract.effect != Effect::ReadOnly {
            contract.effect = Effect::Irreversible;
        }
        known.push(Known { runner: Runner::Environment, contract });
    }
    known.extend(manner.verdict_tool.map(|contract| Known { runner: Runner::Test, contract }));
    let added: Vec<_> =
        added.iter().map(|tool| Known { runner: Runner::Added(tool.clone()), contract: tool.contract() }).collect();
    let is_added = |name: &str| added.iter().any(|tool| tool.contract.name == name);
    if manner.tools_give_way {
        known.retain(|own| !is_added(&own.contract.name));
    }
    let pairs = manner.fused.iter().filter(|pair| !pair.iter().any(|name| is_added(name)));
    let fused = pairs.map(|pair| pair.join(AND)).collect();
    known.extend(added);
    (known, fused)
}

pub(crate) struct Toolbox {
    /// Those that the settings offer.
    pub(crate) offered: Vec<Arc<Offered>>,
    /// Holds the added ones among them, if they are too many to show.
    pub(crate) catalogue: Option<Catalogue>,
    pub(crate) later: Later,
    /// The settings list no tools, so any that comes later is offered too.
    takes_new: bool,
}

impl Toolbox {
    pub(crate) async fn new(
        settings: &AgentSettings,
        environment: &dyn Environment,
        added: &[Arc<dyn Tool>],
        encoders: Option<&dyn Encoders>,
    ) -> Result<Self> {
        let (known, defaults) = known_tools(environment, added);
        let names: Vec<_> = known.iter().map(|tool| tool.contract.name.clone()).collect();
        if let Some((_, twice)) = names.iter().enumerate().find(|(at, name)| names[..*at].contains(name)) {
            return Err(bad_input(format!("the tool name `{twice}` is taken")));
        }

        let find = |name: &str| {
            let found = known.iter().find(|tool| tool.contract.name == name);
            found.map(|tool| Offered::new(tool.runner.clone(), tool.contract.clone())).transpose()
        };
        let mut offered = Vec::new();
        for name in settings.tools.clone().unwrap_or_else(|| [names.clone(), defaults].concat()) {
            let (first, second) = name.split_once(AND).unwrap_or_default();
            offered.push(match (find(&name)?, find(first)?.zip(find(second)?)) {
                (Some(tool), _) => tool,
                (None, Some((first, second))) => {
                    let contract = fused::contract(&first.contract, &second.contract)?;
                    Offered::new(Runner::Fused(first, second), contract)?
                }
                (None, None) => {
                    let names: Vec<_> = names.iter().map(String::as_str).collect();
                    return Err(unknown_key(&format!("tools.{name}"), &names).into());
                }
            });
        }
        if offered.is_empty() {
            return Err(bad_input("tools: the agent needs at least one"));
        }
        let mut toolbox =
            Self { offered, catalogue: None, later: Later::default(), takes_new: settings.tools.is_none() };
        toolbox.catalogue = Catalogue::new(&toolbox.offered, toolbox.free_name(FIND_TOOLS), encoders).await?;
        toolbox.check_names(settings).map(|()| toolbox)
    }

    /// Fails if the workers or the rules of order name a tool that there is not.
    fn check_names(&self, settings: &AgentSettings) -> Result<()> {
        let tools = self.names();
        let finish = self.free_name(FINISH);
        for (worker, own) in &settings.workers {
            if let Some(name) = own.tools.iter().flatten().find(|name| self.get(name).is_none()) {
                return Err(unknown_key(&format!("workers.{worker}.tools.{name}"), &tools).into());
            }
        }
        let workers = settings.workers.keys().map(String::as_str);
        let known: Vec<_> = tools.into_iter().chain(workers).chain([finish.as_str(), START]).collect();
        let mut named = settings.follows.iter().flat_map(|(first, next)| next.iter().chain([first]));
        match named.find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(unknown_key(&format!("follows.{name}"), &known).into()),
            None => Ok(()),
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Offered>> {
        self.later.get(name).or_else(|| self.offered.iter().find(|offered| offered.name() == name).cloned())
    }

    /// Takes in changes to the added tools, and gives what the model is told of them.
    pub(crate) fn change(&self, changes: ToolChanges) -> String {
        let is_ours = |name: &str| [FINISH, FIND_TOOLS, ASK].contains(&name.trim_end_matches(GIVING_WAY));
        let is_free =
            |name: &str| self.takes_new && !is_ours(name) && self.offered.iter().all(|tool| tool.name() != name);
        self.later.note(changes, &self.offered, is_free)
    }

    /// The name for a tool of the harness's own, which gives way to any other of that name.
    pub(crate) fn free_name(&self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while self.get(&name).is_some() {
            name += GIVING_WAY;
        }
        name
    }

    pub(crate) fn is_irreversible(&self, call: &ToolCall) -> bool {
        self.get(&call.tool).is_some_and(|offered| offered.contract.effect == Effect::Irreversible)
    }

    pub(crate) fn has_irreversible(&self) -> bool {
        self.offered.iter().any(|offered| offered.contract.effect == Effect::Irreversible)
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        self.offered.iter().map(|offered| offered.name()).collect()
    }

    /// The name of the tool that does both, if there can be one and it is not on offer yet.
    pub(crate) fn suggest(&self, first: &str, second: &str) -> Option<String> {
        let name = fused::contract(&self.get(first)?.contract, &self.get(second)?.contract).ok()?.name;
        (name.matches(AND).count() == 1 && self.get(&name).is_none()).then_some(name)
    }
}
