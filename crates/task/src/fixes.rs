//! Fixes that changed what an arm computes. A run records those that its arms have, so that rows from before and
//! after one are never mixed.

use branchwise_search::Settings;
use serde::Serialize;

/// A fix that changes an arm's results.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "`cause` says what each is")]
pub enum Fix {
    Answers,
    Borders,
    Budgets,
    Chance,
    Choosing,
    Conversations,
    Letters,
    Merging,
    Ranking,
    Sampling,
    Tests,
}

impl Fix {
    /// What has changed, in words for the user.
    pub fn cause(self) -> &'static str {
        match self {
            Self::Answers => "replies are continued from their own tokens, and answers are read in another way",
            Self::Borders => "chat turns, constraints and labels are tokenised as the model would write them",
            Self::Budgets => "a budget of tokens is never exceeded",
            Self::Chance => "a search no longer sees a random environment's future",
            Self::Choosing => "`select` chooses among drafts and an agent's states, and listed calls are all tried",
            Self::Conversations => "an agent sees all its earlier calls, and a judge's marker is tokenised alone",
            Self::Ranking => "a judge alone decides between paths, and without one a reply's mean log-probability",
            Self::Letters => "a list of options is shown with their letters",
            Self::Tests => "SWE-bench's own package reads the tests' logs",
            Self::Merging => "merging keeps the better way to a state",
            Self::Sampling => "the search keeps sampling until its budget is spent",
        }
    }

    /// Those of the search itself, for a problem that may have keys and may sample its actions.
    pub fn of_search(settings: &Settings, has_keys: bool, samples: bool) -> Vec<Self> {
        let mut fixes = Vec::new();
        if has_keys && settings.merges() {
            fixes.push(Self::Merging);
        }
        if samples && settings.keeps_sampling() {
            fixes.push(Self::Sampling);
        }
        fixes
    }
}
