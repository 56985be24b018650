//! An agent's searches as trees for a run folder or a report.

use branchwise_search::{Backup, Outcome};
use branchwise_task::{Graded, Grades, NodeRecord};
use serde_json::json;

use crate::{Environment, State, ToolCall, shorten};

const SHOWN_DIFF_BYTES: usize = 100_000;
/// The note with a node's last call, and that with all its calls if it made several.
const LAST_CALL: &str = "tool_call";
const ALL_CALLS: &str = "calls";

/// Each node has its last call, that call's result and any diff as notes. `agent_in` finds the agent in a node's state.
pub fn record<S>(
    outcome: &Outcome<S, String>,
    backup: Backup,
    grades: &Grades,
    environment: &dyn Environment,
    agent_in: impl Fn(&S) -> Option<&State>,
) -> Graded {
    let in_words = |state: &S| agent_in(state).map(State::to_string).unwrap_or_default();
    let mut graded = Graded::new(outcome, backup, grades, in_words, String::clone);
    let state_at = |id| outcome.tree.state(id).and_then(&agent_in);
    for (id, node) in graded.tree.nodes.iter_mut().enumerate() {
        let (Some(before), Some(state)) = (node.parent.and_then(state_at), state_at(id)) else { continue };
        let steps = &state.history[before.history.len()..];
        let Some(last) = steps.last() else { continue };
        let diff = environment.difference(&last.place, &state.place).diff;
        let mut notes = vec![
            (LAST_CALL, format!("{:#}", json!(last.turn.call))),
            ("result", last.turn.result.clone()),
            ("diff", shorten(&diff, SHOWN_DIFF_BYTES)),
        ];
        if steps.len() > 1 {
            notes.push((ALL_CALLS, steps.iter().map(|step| format!("{}\n", step.turn.call)).collect()));
        }
        node.notes
            .extend(notes.into_iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| (name.into(), text)));
    }
    graded.answer = agent_in(outcome.state()).and_then(|state| state.answer_in(environment));
    graded
}

/// The calls that a recorded node stands for.
pub fn calls_at(node: &NodeRecord) -> Vec<String> {
    if let Some(all) = node.notes.get(ALL_CALLS) {
        return all.lines().map(str::to_owned).collect();
    }
    let last = node.notes.get(LAST_CALL).and_then(|call| serde_json::from_str::<ToolCall>(call).ok());
    Vec::from_iter(last.map(|call| call.to_string()))
}
