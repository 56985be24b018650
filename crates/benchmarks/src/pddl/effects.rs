//! The world model's reply: ` now A, B; no longer C, D.`

use branchwise_lm::Constraint;
use branchwise_pddl::{Fact, GroundAction, Problem, State};

use super::phrasing::{FactReader, NOTHING, Phrasing};

/// The right reply for an action. Facts come in the order of the action's arguments, and those that
/// name more of them first, which small models copy far more reliably than any order of predicates.
pub(super) fn write(phrasing: &Phrasing, problem: &Problem, before: &State, action: &GroundAction) -> String {
    let after = problem.apply(before, action);
    let arguments = problem.arguments(action);
    let only_in = |a: &State, b: &State| {
        let mut facts: Vec<_> = a.facts().iter().filter(|&&fact| !b.contains(fact)).collect();
        facts.sort_by_cached_key(|&&fact| {
            let named = problem.fact_parts(fact).1;
            let subject = arguments.iter().position(|argument| Some(argument) == named.first());
            (subject.unwrap_or(usize::MAX), std::cmp::Reverse(named.len()))
        });
        phrasing.facts(problem, facts)
    };
    format!(" now {}; no longer {}.", only_in(&after, before), only_in(before, &after))
}

/// Allows exactly the replies that [`apply`] can read.
pub(super) fn constraint(reader: &FactReader) -> Constraint {
    let fact = format!("({})", reader.patterns.join("|"));
    let list = format!("({NOTHING}|{fact}(, {fact})*)");
    Constraint::Regex(format!(r" now {list}; no longer {list}\."))
}

/// The state that a reply predicts, or `None` if any part of it cannot be read.
pub(super) fn apply(reader: &FactReader, problem: &Problem, state: &State, reply: &str) -> Option<State> {
    let reply = reply.trim();
    let (added, deleted) = reply.strip_suffix('.').unwrap_or(reply).strip_prefix("now ")?.split_once("; no longer ")?;
    let read = |list: &str| -> Option<Vec<Fact>> {
        list.split(',')
            .map(str::trim)
            .filter(|phrase| *phrase != NOTHING)
            .map(|phrase| reader.read(problem, phrase))
            .collect()
    };
    Some(problem.with_derived(state.changed(&read(added)?, &read(deleted)?)))
}
