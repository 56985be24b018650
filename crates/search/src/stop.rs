//! Why a search ended.

use serde::{Deserialize, Serialize};

/// Why a search ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// The problem's own state met the goal. If that state is a prediction, the plan may still be wrong.
    Goal,
    /// Nothing was left to try within the depth limit.
    Exhausted,
    /// Nothing was left to try among the states that the algorithm kept, but it left some out.
    Pruned,
    /// The budget of iterations was spent.
    Iterations,
    /// The budget of tokens was spent.
    Tokens,
    /// The budget of generated tokens was spent.
    GeneratedTokens,
    /// The budget of floating-point operations was spent.
    Flops,
    /// The budget of time was spent.
    Seconds,
    /// The budget of expansions was spent.
    Expansions,
    /// An agent's budget of tool calls was spent.
    Steps,
    /// The algorithm came to its own end.
    Finished,
    /// Enough of the paths agreed on an answer.
    Agreed,
    /// The only path was ended by the problem.
    Terminal,
    /// The only path reached the depth limit.
    Depth,
    /// The only path led nowhere.
    DeadEnd,
}
