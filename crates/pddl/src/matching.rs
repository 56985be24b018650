//! Finds the actions that apply in a state by joining their preconditions with its facts.

use crate::model::{Atom, Schema, Term};
use crate::signature::ObjectId;
use crate::simulate::Reading;
use crate::{Fact, GroundAction, Problem, State};

const UNBOUND: ObjectId = ObjectId::MAX;

impl Problem {
    /// The actions that apply in a state, in the order of the files.
    pub fn applicable(&self, state: &State) -> Vec<GroundAction> {
        self.matching(state, Reading::Exact, usize::MAX)
    }

    /// Gives up, with an incomplete list, once it has more than `limit` actions.
    pub(crate) fn matching(&self, state: &State, reading: Reading, limit: usize) -> Vec<GroundAction> {
        let mut found = self.matching_among(&self.domain.schemas, state, reading, limit);
        // An action whose cost is undefined does not apply.
        let may_lack_cost = self.domain.has_costs && reading == Reading::Exact;
        found.retain(|action| !may_lack_cost || !self.changes(state, action, reading).cost.is_nan());
        found
    }

    /// The same for any schemas, by their positions among those.
    pub(crate) fn matching_among(
        &self,
        schemas: &[Schema],
        state: &State,
        reading: Reading,
        limit: usize,
    ) -> Vec<GroundAction> {
        let mut found = Vec::new();
        for (index, schema) in schemas.iter().enumerate() {
            let bindings = vec![UNBOUND; schema.signature.arity()];
            let mut join = Join { problem: self, state, reading, index, schema, bindings, found: &mut found, limit };
            join.match_atoms(&mut schema.precondition.required_atoms());
        }
        found.sort();
        found
    }
}

struct Join<'a> {
    problem: &'a Problem,
    state: &'a State,
    reading: Reading,
    index: usize,
    schema: &'a Schema,
    bindings: Vec<ObjectId>,
    found: &'a mut Vec<GroundAction>,
    limit: usize,
}

impl<'a> Join<'a> {
    /// Takes next the atom that promises the fewest matches.
    fn match_atoms(&mut self, atoms: &mut [&Atom]) {
        let promise = |atom: &Atom| {
            let bound = atom.terms.iter().filter(|term| term.object(&self.bindings) != UNBOUND).count();
            self.candidates(atom).len().div_ceil(1 + 4 * bound)
        };
        let Some(next) = (0..atoms.len()).min_by_key(|&index| promise(atoms[index])) else { return self.bind_rest() };
        atoms.swap(0, next);
        let atom = atoms[0];
        let before = self.bindings.clone();
        for &fact in self.candidates(atom) {
            if self.found.len() <= self.limit && self.unify(atom, fact) {
                self.match_atoms(&mut atoms[1..]);
            }
            self.bindings.copy_from_slice(&before);
        }
    }

    /// The facts that agree with the atom's leading bound terms.
    fn candidates(&self, atom: &Atom) -> &'a [Fact] {
        let leading = atom.terms.iter().map(|term| term.object(&self.bindings)).take_while(|&object| object != UNBOUND);
        self.problem.facts_of(atom.symbol, self.state).within(self.problem.codec.span(atom.symbol, leading))
    }

    fn unify(&mut self, atom: &Atom, fact: Fact) -> bool {
        atom.terms.iter().enumerate().all(|(place, &term)| {
            let object = self.problem.codec.object(fact, place);
            match term {
                Term::Variable(index) if self.bindings[index] == UNBOUND => {
                    self.bindings[index] = object;
                    self.problem.fits(object, &self.schema.signature.parameters[index])
                }
                _ => term.object(&self.bindings) == object,
            }
        })
    }

    /// Tries every object for the parameters that no required atom mentions, and then the whole precondition.
    fn bind_rest(&mut self) {
        let Self { problem, state, schema, reading, .. } = *self;
        if let Some(index) = self.bindings.iter().position(|&object| object == UNBOUND) {
            for object in problem.objects_of(&schema.signature.parameters[index]) {
                if self.found.len() <= self.limit {
                    self.bindings[index] = object;
                    self.bind_rest();
                }
            }
            self.bindings[index] = UNBOUND;
        } else if problem.holds(&schema.precondition, state, &mut self.bindings, reading) {
            self.found.push(GroundAction { schema: self.index, arguments: self.bindings.as_slice().into() });
        }
    }
}
