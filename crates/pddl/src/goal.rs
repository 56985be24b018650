//! The goal as single facts, each of which a state meets or not.

use crate::model::{Atom, Condition, Term};
use crate::simulate::{Bindings, Reading};
use crate::{Fact, Problem, State};

/// A fact that the goal speaks of.
pub(crate) struct Wish {
    pub(crate) fact: Fact,
    /// Whether the fact is to hold, or not to.
    pub(crate) wanted: bool,
    pub(crate) is_met: bool,
}

impl Problem {
    /// Of a part with alternatives, such as an `or`, all count while it is unmet, and then only those that hold.
    pub(crate) fn wishes(&self, state: &State) -> Vec<Wish> {
        let mut wishes = Vec::new();
        self.each_conjunct(&self.goal, &mut Vec::new(), &mut |part, bindings| {
            let mut own = Vec::new();
            self.add_wishes(part, state, bindings, &mut own);
            if self.holds(part, state, bindings, Reading::Exact) {
                own.retain(|wish| wish.is_met);
            }
            wishes.append(&mut own);
        });
        wishes
    }

    fn add_wishes(&self, condition: &Condition, state: &State, bindings: &mut Bindings, wishes: &mut Vec<Wish>) {
        match condition {
            Condition::Literal(atom, wanted) if self.domain.fluent[atom.symbol] => {
                let fact = self.ground(atom, bindings);
                wishes.push(Wish { fact, wanted: *wanted, is_met: state.contains(fact) == *wanted });
            }
            Condition::Literal(..) | Condition::Equal(..) => {}
            Condition::And(parts) | Condition::Or(parts) => {
                parts.iter().for_each(|part| self.add_wishes(part, state, bindings, wishes));
            }
            Condition::Forall(types, body) | Condition::Exists(types, body) => {
                self.each_binding(types, bindings, &mut |bound| self.add_wishes(body, state, bound, wishes));
            }
        }
    }

    /// The same problem, with only the facts of the goal that a state meets.
    #[must_use]
    pub fn with_goal_met_in(&self, state: &State) -> Self {
        let literal = |wish: Wish| {
            let (symbol, objects) = self.codec.decode(wish.fact);
            Condition::Literal(Atom { symbol, terms: objects.into_iter().map(Term::Object).collect() }, wish.wanted)
        };
        let met = self.wishes(state).into_iter().filter(|wish| wish.is_met);
        Self { goal: Condition::And(met.map(literal).collect()), ..self.clone() }
    }
}
