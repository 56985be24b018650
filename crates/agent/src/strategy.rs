//! The strategies, and the search that carries each out.

use branchwise_task::Preset;
use serde::{Deserialize, Serialize};

/// How an agent spends its steps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Strategy {
    /// One path of actions, without thoughts.
    Act,
    /// One path of thoughts and actions (Yao et al. 2023).
    React,
    /// Fresh attempts, each with reflections on those before it (Shinn et al. 2023).
    Reflexion,
    /// Tree search, with reflections shared between branches (LATS; Zhou et al. 2024).
    #[default]
    Tree,
    /// A plan whose independent steps run side by side, and which is made again if it fails.
    Plan,
    /// One program of calls with variables, and then one reply that answers (Xu et al. 2023).
    Rewoo,
    /// A supervisor that gives tasks to named workers.
    Supervisor,
}

impl Strategy {
    /// Whether the user may choose its search.
    pub(crate) fn takes_any_search(self) -> bool {
        matches!(self, Self::Tree | Self::Rewoo | Self::Supervisor)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Act => "act",
            Self::React => "react",
            Self::Reflexion => "reflexion",
            Self::Tree => "tree",
            Self::Plan => "plan",
            Self::Rewoo => "rewoo",
            Self::Supervisor => "supervisor",
        }
    }

    /// Its search, when `steps` of `max_steps` are left.
    pub(crate) fn preset(self, steps: usize, max_steps: usize, reflections: usize) -> Preset {
        let one_path =
            Preset { name: self.name(), algorithm: "greedy", depth: Some(steps.max(1)), ..Preset::default() };
        match self {
            Self::Reflexion => {
                let attempts = reflections.saturating_add(1);
                let depth = Some(max_steps.div_ceil(attempts).max(1));
                Preset { algorithm: "best_of_n", iterations: Some(attempts), depth, ..one_path }
            }
            Self::Tree => Preset {
                algorithm: "mcts",
                iterations: Some(steps.saturating_mul(4).max(1)),
                samples: Some(3),
                widening: Some(0.5),
                parallel_leaves: Some(2),
                ..one_path
            },
            Self::Act | Self::React | Self::Plan | Self::Rewoo | Self::Supervisor => one_path,
        }
    }
}
