//! What an agent is to do, and within which bounds.

use std::collections::BTreeMap;
use std::path::PathBuf;

use branchwise_search::{Algorithm, Settings};
use branchwise_task::rewards::Judge;
use branchwise_task::{MAIN_MODEL, Preset, UNIFORM};
use serde::{Deserialize, Serialize};

use crate::{Result, Strategy, bad_input};

/// How the model writes its calls.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallFormat {
    /// In its own format if its chat template has one and the environment lists no choices, and else as `Json`.
    #[default]
    Auto,
    /// As JSON, decoded under the tools' schemas.
    Json,
    /// In its own format.
    Native,
    /// It writes none, and scores each that the environment lists.
    Listed,
}

/// Who rates states and answers, where no verifier measures progress.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "WrittenJudging", into = "WrittenJudging")]
pub enum Judging {
    /// States are not rated.
    Nobody,
    /// The agent's own model is asked.
    OwnModel,
    /// A reward model, or a model with labels.
    By(Judge),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected true, false, or a table with a judge's keys")]
enum WrittenJudging {
    Switch(bool),
    By(Judge),
}

impl From<WrittenJudging> for Judging {
    fn from(written: WrittenJudging) -> Self {
        match written {
            WrittenJudging::Switch(false) => Self::Nobody,
            WrittenJudging::Switch(true) => Self::OwnModel,
            WrittenJudging::By(judge) => Self::By(judge),
        }
    }
}

impl From<Judging> for WrittenJudging {
    fn from(judging: Judging) -> Self {
        match judging {
            Judging::Nobody => Self::Switch(false),
            Judging::OwnModel => Self::Switch(true),
            Judging::By(judge) => Self::By(judge),
        }
    }
}

fn judging_flag(text: &str) -> Result<Judging, std::str::ParseBoolError> {
    Ok(WrittenJudging::Switch(text.parse()?).into())
}

/// One to whom a supervisor can give tasks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Worker {
    /// What the supervisor is told of it.
    pub description: String,
    /// The names of its tools. Unset, it has all.
    pub tools: Option<Vec<String>>,
    /// The name of its model. Unset, it has the supervisor's.
    pub model: Option<String>,
    /// The most tool calls for one task.
    pub max_steps: usize,
    /// The most distinct tokens for one task.
    pub tokens: Option<u64>,
}

impl Default for Worker {
    fn default() -> Self {
        Self { description: String::new(), tools: None, model: None, max_steps: 8, tokens: None }
    }
}

/// What an agent is to do, and within which bounds. The command's flags, an arm's keys and Python's keywords are these.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct AgentSettings {
    /// The task, in words
    pub goal: String,
    /// How to spend the steps
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub strategy: Strategy,
    /// Another search than the strategy's own, for `Tree`, `Rewoo` and `Supervisor`
    #[serde(skip_deserializing)]
    #[arg(skip)]
    pub search: Option<Settings>,
    /// The most tool calls, over all branches
    #[arg(long, value_name = "N", default_value_t = Self::default().max_steps)]
    pub max_steps: usize,
    /// The most distinct tokens
    #[arg(long, value_name = "N")]
    pub tokens: Option<u64>,
    /// The most time
    #[arg(long, value_name = "S")]
    pub seconds: Option<f64>,
    /// The most reflections
    #[arg(long, value_name = "N", default_value_t = Self::default().reflections)]
    pub reflections: usize,
    /// How often a plan may be made again
    #[arg(long, value_name = "N", default_value_t = Self::default().replans)]
    pub replans: usize,
    /// The most tokens in a prompt. Old steps are compacted to fit
    #[arg(long, value_name = "N", default_value_t = Self::default().prompt_tokens)]
    pub prompt_tokens: usize,
    /// The most tokens in a proposal
    #[arg(long, value_name = "N", default_value_t = Self::default().reply_tokens)]
    pub reply_tokens: usize,
    /// The most tokens that a model may think before a reply. Its thought is then closed for it
    #[arg(long, value_name = "N", default_value_t = Self::default().thinking_tokens)]
    pub thinking_tokens: usize,
    /// The tools on offer. A_and_B fuses two [default: the environment's own, and all that are added]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub tools: Option<Vec<String>>,
    /// For a tool, or for `start`, the tools that may come next. Any may follow one that has no entry
    #[arg(skip)]
    pub follows: BTreeMap<String, Vec<String>>,
    /// For `Supervisor`, its workers by name. If there are none, it has one with every tool
    #[arg(skip)]
    pub workers: BTreeMap<String, Worker>,
    /// The name of the agent's model, or `uniform`, which draws among the listed calls
    #[arg(skip = MAIN_MODEL)]
    pub policy: String,
    /// Whether the model rates states that no verifier measures [default: true for tree and reflexion, if it can score]
    #[arg(long, value_name = "BOOL", value_parser = judging_flag)]
    pub judge: Option<Judging>,
    /// How the model writes its calls
    #[arg(long, value_name = "FORMAT", value_enum, ignore_case = true, default_value_t)]
    pub calls: CallFormat,
    /// Add the tools of an MCP server, which a command starts or an address names
    #[arg(long, value_name = "COMMAND_OR_URL")]
    pub mcp: Vec<String>,
    /// Those of the servers' tools that change nothing, or * for all. The others need approval
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub read_only: Vec<String>,
    /// An index for the docs tool
    #[arg(long, value_name = "INDEX")]
    pub docs: Option<PathBuf>,
    /// An index in which runs leave what they learnt, and from which later ones recall it
    #[arg(long, value_name = "INDEX")]
    pub memory: Option<PathBuf>,
    /// The folder of the journal, which is resumed if it has one [default: with a workspace, one in ~/.local/state]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Fixes the sampling
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

impl Default for AgentSettings {
    fn default() -> Self {
        Self {
            goal: String::new(),
            strategy: Strategy::default(),
            search: None,
            max_steps: 30,
            tokens: None,
            seconds: None,
            reflections: 3,
            replans: 2,
            prompt_tokens: 4096,
            reply_tokens: 768,
            thinking_tokens: 4096,
            tools: None,
            follows: BTreeMap::new(),
            workers: BTreeMap::new(),
            policy: MAIN_MODEL.into(),
            judge: None,
            calls: CallFormat::Auto,
            mcp: Vec::new(),
            read_only: Vec::new(),
            docs: None,
            memory: None,
            out: None,
            seed: 0,
        }
    }
}

impl AgentSettings {
    /// The default settings for a goal.
    pub fn new(goal: impl Into<String>) -> Self {
        Self { goal: goal.into(), ..Self::default() }
    }

    /// Fails if they contradict each other, and fills in what follows from the others.
    pub(crate) fn checked(mut self) -> Result<Self> {
        if self.strategy == Strategy::Supervisor && self.workers.is_empty() {
            self.workers.insert("worker".into(), Worker::default());
        }
        self.check()?;
        if self.is_uniform() || self.calls == CallFormat::Listed {
            self.reflections = 0;
        }
        Ok(self)
    }

    fn check(&self) -> Result<()> {
        if let Some(Judging::By(judge)) = &self.judge {
            judge.check()?;
        }
        self.search.iter().try_for_each(Settings::check)?;
        let has_zero = [self.max_steps, self.prompt_tokens, self.reply_tokens].contains(&0)
            || self.workers.values().any(|worker| worker.max_steps == 0 || worker.tokens == Some(0))
            || self.tokens == Some(0)
            || self.seconds.is_some_and(|seconds| !(f64::MIN_POSITIVE..1e9).contains(&seconds));
        let needs_words = matches!(self.strategy, Strategy::Plan | Strategy::Rewoo | Strategy::Supervisor)
            || self.judge == Some(Judging::OwnModel);
        let fault = if self.goal.trim().is_empty() {
            "the goal cannot be empty"
        } else if self.strategy != Strategy::Supervisor && !self.workers.is_empty() {
            "workers are for the strategy supervisor"
        } else if has_zero {
            "every budget and limit must be above zero"
        } else if self.search.as_ref().is_some_and(|search| search.lookahead.is_some()) {
            "an agent's search cannot have a lookahead: its calls are real steps, and not predictions of them"
        } else if self.is_uniform() && needs_words {
            "a uniform policy only draws among listed calls, so it cannot plan, give tasks or judge"
        } else if self.calls == CallFormat::Listed && needs_words {
            "with listed calls the model only scores them, so it cannot plan, give tasks or judge"
        } else {
            return Ok(());
        };
        Err(bad_input(fault))
    }

    pub(crate) fn is_uniform(&self) -> bool {
        self.policy == UNIFORM
    }

    /// The names of all the models that a run asks.
    pub(crate) fn models(&self) -> Result<Vec<String>> {
        let mut names = if self.is_uniform() { Vec::new() } else { vec![self.policy.clone()] };
        names.extend(self.workers.values().filter_map(|worker| worker.model.clone()));
        if let Some(Judging::By(judge)) = &self.judge {
            names.push(judge.model.clone());
        }
        names.extend(self.search.as_ref().map(Settings::models).transpose()?.unwrap_or_default());
        Ok(names)
    }

    pub(crate) fn preset(&self, strategy: Strategy, steps: usize) -> Preset {
        let preset = strategy.preset(steps, self.max_steps, self.reflections);
        if strategy == Strategy::Tree && self.calls == CallFormat::Listed {
            // All of a state's calls are known at once, with their priors. A policy tends to go round in circles.
            let Preset { name, iterations, depth, .. } = preset;
            return Preset {
                name,
                algorithm: "best_first",
                iterations,
                depth,
                variety: Some(3.0),
                ..Preset::default()
            };
        }
        preset
    }

    /// A strategy's own search, when this many steps are left.
    pub(crate) fn search_of(&self, strategy: Strategy, steps: usize) -> Result<Settings> {
        let preset = self.preset(strategy, steps);
        Ok(Settings::read(Algorithm::named(preset.algorithm)?, &preset.keys())?)
    }
}
