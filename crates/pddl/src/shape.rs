//! What a problem is, apart from its objects' names.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use crate::Problem;
use crate::model::{Condition, Term};
use crate::signature::ObjectId;

/// Something that the problem says of some objects, such as an initial fact or a part of the goal.
struct Statement {
    kind: u64,
    objects: Vec<ObjectId>,
}

impl Problem {
    /// A number that it shares with every problem that differs only in its objects' names and in order.
    ///
    /// Objects are coloured by what is said of them, again and again (Weisfeiler and Leman's refinement). Two problems
    /// with highly regular structures, such as one ring of six against two rings of three, can share it too.
    pub fn shape(&self) -> u64 {
        let statements = self.statements();
        let type_names = |types: &Vec<usize>| unordered(types.iter().map(|&kind| hash(&self.domain.types[kind].0)));
        let mut colours: Vec<u64> = self.objects.types.iter().map(type_names).collect();
        for (colour, name) in colours.iter_mut().zip(&self.domain.constants.names) {
            *colour = hash(name);
        }
        let mut distinct = 0;
        loop {
            let mut said = vec![0u64; colours.len()];
            let mut all = Vec::new();
            for Statement { kind, objects } in &statements {
                let whole = hash((kind, Vec::from_iter(objects.iter().map(|&object| colours[object as usize]))));
                for (place, &object) in objects.iter().enumerate() {
                    said[object as usize] = said[object as usize].wrapping_add(hash((whole, place)));
                }
                all.push(whole);
            }
            colours = colours.into_iter().zip(said).map(hash).collect();
            let now = colours.iter().collect::<rustc_hash::FxHashSet<_>>().len();
            if std::mem::replace(&mut distinct, now) == now {
                return unordered(all.into_iter().chain(colours));
            }
        }
    }

    fn statements(&self) -> Vec<Statement> {
        let initial = self.statics.facts().iter().chain(self.initial.facts()).map(|&fact| {
            let (predicate, objects) = self.codec.decode(fact);
            Statement { kind: hash(("init", &self.domain.predicates[predicate].name)), objects: objects.to_vec() }
        });
        let values = self.function_values.iter().map(|((function, objects), value)| Statement {
            kind: hash((&self.domain.functions[*function].name, value.to_bits())),
            objects: objects.clone(),
        });
        let goals = self.goal.conjuncts().into_iter().map(|part| {
            let mut objects = Vec::new();
            Statement { kind: self.form(part, &mut objects), objects }
        });
        initial.chain(values).chain(goals).collect()
    }

    /// A formula without its objects, which are added to the list.
    fn form(&self, condition: &Condition, objects: &mut Vec<ObjectId>) -> u64 {
        let mut terms = |terms: &[Term]| {
            let variable = |term: &Term| match *term {
                Term::Variable(index) => Some(index),
                Term::Object(object) => {
                    objects.push(object);
                    None
                }
            };
            hash(Vec::from_iter(terms.iter().map(variable)))
        };
        let inner = match condition {
            Condition::Literal(atom, value) => {
                hash((&self.domain.predicates[atom.symbol].name, value, terms(&atom.terms)))
            }
            Condition::Equal(pair, value) => hash((value, terms(pair))),
            Condition::And(parts) | Condition::Or(parts) => {
                unordered(parts.iter().map(|part| self.form(part, objects)))
            }
            Condition::Forall(types, body) | Condition::Exists(types, body) => hash((types, self.form(body, objects))),
        };
        hash((std::mem::discriminant(condition), inner))
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

fn unordered(hashes: impl Iterator<Item = u64>) -> u64 {
    hashes.fold(0, |sum, one| sum.wrapping_add(hash(one)))
}
