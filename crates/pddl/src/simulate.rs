//! What holds in a state, and what an action does to it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::model::{Atom, Condition, Effect, Term};
use crate::signature::{ObjectId, Types};
use crate::{Fact, GroundAction, Problem, State};

/// The objects that a formula's variables stand for.
pub(crate) type Bindings = Vec<ObjectId>;

/// How a formula is read against a state.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reading {
    Exact,
    /// As if facts could also be false whenever that helps.
    Relaxed,
}

#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) added: Vec<Fact>,
    pub(crate) deleted: Vec<Fact>,
    /// NaN if it needs a function value that the problem does not give.
    pub(crate) cost: f64,
}

impl Term {
    pub(crate) fn object(self, bindings: &[ObjectId]) -> ObjectId {
        match self {
            Self::Variable(index) => bindings[index],
            Self::Object(object) => object,
        }
    }
}

impl Problem {
    /// The state after an action. Its precondition is not checked.
    pub fn apply(&self, state: &State, action: &GroundAction) -> State {
        let changes = self.changes(state, action, Reading::Exact);
        self.with_derived(state.changed(&changes.added, &changes.deleted))
    }

    /// Whether an action adds exactly what it deletes, as a move to the same place does.
    pub fn undoes_itself(&self, state: &State, action: &GroundAction) -> bool {
        let Changes { added, deleted, .. } = self.changes(state, action, Reading::Exact);
        !added.is_empty() && State::from_iter(added) == State::from_iter(deleted)
    }

    /// Whether a state meets the goal.
    pub fn is_goal(&self, state: &State) -> bool {
        self.holds(&self.goal, state, &mut Vec::new(), Reading::Exact)
    }

    /// The share of the goal's conjuncts that a state meets. A `forall` counts once for each object.
    pub fn goal_share(&self, state: &State) -> f64 {
        let mut met = 0;
        let mut all = 0;
        self.each_conjunct(&self.goal, &mut Vec::new(), &mut |part, bindings| {
            met += usize::from(self.holds(part, state, bindings, Reading::Exact));
            all += 1;
        });
        if all == 0 { 1.0 } else { met as f64 / all as f64 }
    }

    /// A plan of the fewest actions, by breadth-first search over at most `max_states` states.
    pub fn shortest_plan(&self, max_states: usize) -> Option<Vec<GroundAction>> {
        self.breadth_first(max_states, usize::MAX)
    }

    /// Whether a shortest plan has exactly this many actions.
    pub fn takes(&self, steps: usize) -> bool {
        self.breadth_first(usize::MAX, steps).is_some_and(|plan| plan.len() == steps)
    }

    fn breadth_first(&self, max_states: usize, max_steps: usize) -> Option<Vec<GroundAction>> {
        let mut came_from: FxHashMap<State, Option<(State, GroundAction)>> =
            FxHashMap::from_iter([(self.initial.clone(), None)]);
        let mut queue = VecDeque::from([(self.initial.clone(), 0)]);
        while let Some((state, depth)) = queue.pop_front()
            && came_from.len() <= max_states
        {
            if self.is_goal(&state) {
                let steps = std::iter::successors(came_from[&state].as_ref(), |step| came_from[&step.0].as_ref());
                let mut plan: Vec<_> = steps.map(|step| step.1.clone()).collect();
                plan.reverse();
                return Some(plan);
            }
            for action in if depth < max_steps { self.applicable(&state) } else { Vec::new() } {
                came_from.entry(self.apply(&state, &action)).or_insert_with_key(|next| {
                    queue.push_back((next.clone(), depth + 1));
                    Some((state.clone(), action))
                });
            }
        }
        None
    }

    pub(crate) fn ground(&self, atom: &Atom, bindings: &[ObjectId]) -> Fact {
        self.codec.encode(atom.symbol, atom.terms.iter().map(|term| term.object(bindings)))
    }

    /// The set in which this predicate's facts are kept.
    pub(crate) fn facts_of<'a>(&'a self, predicate: usize, state: &'a State) -> &'a State {
        if self.domain.fluent[predicate] { state } else { &self.statics }
    }

    pub(crate) fn holds(
        &self,
        condition: &Condition,
        state: &State,
        bindings: &mut Bindings,
        reading: Reading,
    ) -> bool {
        match condition {
            Condition::Literal(atom, false) if reading == Reading::Relaxed && self.domain.fluent[atom.symbol] => true,
            Condition::Literal(atom, wanted) => {
                self.facts_of(atom.symbol, state).contains(self.ground(atom, bindings)) == *wanted
            }
            Condition::Equal([a, b], wanted) => (a.object(bindings) == b.object(bindings)) == *wanted,
            Condition::And(parts) => parts.iter().all(|part| self.holds(part, state, bindings, reading)),
            Condition::Or(parts) => parts.iter().any(|part| self.holds(part, state, bindings, reading)),
            Condition::Forall(types, body) => {
                !self.any_binding(types, bindings, &mut |bound| !self.holds(body, state, bound, reading))
            }
            Condition::Exists(types, body) => {
                self.any_binding(types, bindings, &mut |bound| self.holds(body, state, bound, reading))
            }
        }
    }

    /// Extends the bindings by each choice of objects of these types, until `test` accepts one.
    pub(crate) fn any_binding(
        &self,
        types: &[Types],
        bindings: &mut Bindings,
        test: &mut dyn FnMut(&mut Bindings) -> bool,
    ) -> bool {
        let Some((first, rest)) = types.split_first() else { return test(bindings) };
        self.objects_of(first).any(|object| {
            bindings.push(object);
            let accepted = self.any_binding(rest, bindings, test);
            bindings.pop();
            accepted
        })
    }

    pub(crate) fn each_binding(&self, types: &[Types], bindings: &mut Bindings, visit: &mut dyn FnMut(&mut Bindings)) {
        self.any_binding(types, bindings, &mut |bindings| {
            visit(bindings);
            false
        });
    }

    /// Visits the parts of a condition that must all hold, through `and` and `forall`.
    pub(crate) fn each_conjunct(
        &self,
        condition: &Condition,
        bindings: &mut Bindings,
        visit: &mut dyn FnMut(&Condition, &mut Bindings),
    ) {
        match condition {
            Condition::And(parts) => parts.iter().for_each(|part| self.each_conjunct(part, bindings, visit)),
            Condition::Forall(types, body) => {
                self.each_binding(types, bindings, &mut |bound| self.each_conjunct(body, bound, visit))
            }
            part => visit(part, bindings),
        }
    }

    pub(crate) fn changes(&self, state: &State, action: &GroundAction, reading: Reading) -> Changes {
        let mut changes = Changes { cost: if self.domain.has_costs { 0.0 } else { 1.0 }, ..Changes::default() };
        self.collect(
            &self.domain.schemas[action.schema].effects,
            state,
            &mut action.arguments.to_vec(),
            reading,
            &mut changes,
        );
        changes
    }

    fn collect(
        &self,
        effects: &[Effect],
        state: &State,
        bindings: &mut Bindings,
        reading: Reading,
        changes: &mut Changes,
    ) {
        for effect in effects {
            match effect {
                Effect::Set(atom, true) => changes.added.push(self.ground(atom, bindings)),
                Effect::Set(atom, false) => changes.deleted.push(self.ground(atom, bindings)),
                Effect::Cost(cost) => changes.cost += cost,
                Effect::CostOf(Atom { symbol, terms }) => {
                    let key = (*symbol, terms.iter().map(|term| term.object(bindings)).collect());
                    changes.cost += self.function_values.get(&key).unwrap_or(&f64::NAN);
                }
                Effect::When(condition, effects) => {
                    if self.holds(condition, state, bindings, reading) {
                        self.collect(effects, state, bindings, reading, changes);
                    }
                }
                Effect::Forall(types, effects) => {
                    self.each_binding(types, bindings, &mut |bound| {
                        self.collect(effects, state, bound, reading, changes)
                    });
                }
            }
        }
    }
}
