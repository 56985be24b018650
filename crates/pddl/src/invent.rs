//! Makes up small problems from a domain alone, so that few-shot examples owe nothing to the problems
//! under evaluation.
//!
//! Actions are chained at random. Each reuses facts that hold where it can; what else it requires is
//! declared to have held from the start, about new objects.

use std::sync::Arc;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::model::{Atom, Condition, Effect, Objects, Schema, Term, list};
use crate::signature::ObjectId;
use crate::{Domain, Problem};

type Ground = (usize, Vec<ObjectId>);

#[derive(Clone)]
struct Story {
    objects: Objects,
    initial: Vec<Ground>,
    now: Vec<Ground>,
    /// What the last action made true.
    fresh: Vec<Ground>,
}

impl Problem {
    /// A made-up problem in which the given action can be taken first and up to `steps` actions reach
    /// the goal. `None` if this seed leads nowhere, as it can under ADL conditions.
    pub fn invent(domain: &Arc<Domain>, first_action: usize, steps: usize, seed: u64) -> Option<Self> {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let start =
            Story { objects: domain.constants.clone(), initial: Vec::new(), now: Vec::new(), fresh: Vec::new() };
        let mut story = start.after(domain, domain.schemas.get(first_action)?, &mut rng)?;
        for _ in 1..steps {
            let next = (0..20).find_map(|_| story.clone().after(domain, domain.schemas.choose(&mut rng)?, &mut rng));
            story = next.unwrap_or(story);
        }

        let names =
            |objects: &[ObjectId]| -> Vec<_> { objects.iter().map(|&id| &story.objects.names[id as usize]).collect() };
        let text = |(predicate, objects): &Ground| list(&domain.predicates[*predicate].name, &names(objects));
        let mut initial: Vec<_> = story.initial.iter().map(text).collect();
        let goal: Vec<_> =
            story.now.iter().rev().filter(|fact| !story.initial.contains(fact)).take(2).map(text).collect();
        let declared = story.objects.names.iter().zip(&story.objects.types).skip(domain.constants.names.len());
        let objects: Vec<_> = declared.map(|(name, types)| format!("{name} - {}", domain.types[types[0]].0)).collect();
        initial.sort();
        let sections = [list(":objects", &objects), list(":init", &initial), list(":goal", &[list("and", &goal)])];
        let mut problem =
            Self::parse(domain, "an invented problem", &list("define (problem invented)", &sections)).ok()?;
        // Costs play no part in examples, and none are given.
        Arc::make_mut(&mut problem.domain).has_costs = false;
        problem.applicable(&problem.initial).iter().any(|action| action.schema == first_action).then_some(problem)
    }
}

impl Story {
    fn after(mut self, domain: &Domain, schema: &Schema, rng: &mut ChaCha8Rng) -> Option<Self> {
        let mut required = schema.precondition.required_atoms();
        required.shuffle(rng);
        let mut chosen = vec![None; schema.signature.arity()];
        let linked = required.iter().any(|atom| self.bind(schema, atom, &self.fresh, &mut chosen));
        if !linked && !self.fresh.is_empty() {
            return None;
        }
        for atom in &required {
            self.bind(schema, atom, &self.now, &mut chosen);
        }
        let first_new = self.objects.names.len() as ObjectId;
        let parameters = chosen.into_iter().zip(&schema.signature.parameters);
        let mut bindings: Vec<_> =
            parameters.map(|(old, types)| old.unwrap_or_else(|| self.add_object(domain, types[0], rng))).collect();

        let is_first = self.initial.is_empty();
        for atom in required {
            let fact = ground(atom, &bindings);
            if !self.now.contains(&fact) {
                // An old object takes on no new role, and a deleted fact cannot be assumed again.
                if self.initial.contains(&fact) || !is_first && fact.1.iter().all(|&object| object < first_new) {
                    return None;
                }
                self.assume(fact);
            }
        }
        self.fresh.clear();
        self.undergo(domain, &schema.effects, &mut bindings, rng);
        self.now.retain(|fact| !self.fresh.contains(fact));
        self.now.extend(self.fresh.clone());
        Some(self)
    }

    /// Binds the atom's parameters to those of the first fact that fits. No two get the same object.
    fn bind(&self, schema: &Schema, atom: &Atom, facts: &[Ground], chosen: &mut Vec<Option<ObjectId>>) -> bool {
        let attempt = |(predicate, objects): &Ground| {
            let mut trial = chosen.clone();
            let agrees = |(term, &object): (&Term, &ObjectId)| match *term {
                Term::Object(constant) => constant == object,
                Term::Variable(index) if trial[index].is_some() || trial.contains(&Some(object)) => {
                    trial[index] == Some(object)
                }
                Term::Variable(index) => {
                    trial[index] = Some(object);
                    schema.signature.parameters[index].iter().any(|id| self.objects.types[object as usize].contains(id))
                }
            };
            (*predicate == atom.symbol && atom.terms.iter().zip(objects).all(agrees)).then_some(trial)
        };
        facts.iter().find_map(attempt).map(|trial| *chosen = trial).is_some()
    }

    /// Applies effects, and arranges for about half of the conditional ones to fire.
    fn undergo(&mut self, domain: &Domain, effects: &[Effect], bindings: &mut Vec<ObjectId>, rng: &mut ChaCha8Rng) {
        for effect in effects {
            match effect {
                Effect::Set(atom, true) => self.fresh.push(ground(atom, bindings)),
                Effect::Set(atom, false) => self.now.retain(|fact| *fact != ground(atom, bindings)),
                Effect::When(condition, effects) if !matches!(condition, Condition::Or(_)) && rng.random() => {
                    condition.required_atoms().into_iter().for_each(|atom| self.assume(ground(atom, bindings)));
                    self.undergo(domain, effects, bindings, rng);
                }
                Effect::Forall(variables, effects) => {
                    let outer = bindings.len();
                    bindings.extend(variables.iter().map(|types| self.add_object(domain, types[0], rng)));
                    self.undergo(domain, effects, bindings, rng);
                    bindings.truncate(outer);
                }
                _ => {}
            }
        }
    }

    fn assume(&mut self, fact: Ground) {
        self.initial.push(fact.clone());
        self.now.push(fact);
    }

    /// Names vary from story to story, so that a model learns to copy them.
    fn add_object(&mut self, domain: &Domain, type_id: usize, rng: &mut ChaCha8Rng) -> ObjectId {
        let mut names = (0..).map(|attempt| match (type_id, char::from(rng.random_range(b'a'..=b'z'))) {
            (0, letter) if attempt < 4 => letter.to_string(),
            (0, letter) => format!("{letter}{attempt}"),
            _ => format!("{}{}", domain.types[type_id].0, attempt + rng.random_range(0..6)),
        });
        let name = names.find(|name| !self.objects.ids.contains_key(name)).unwrap_or_default();
        self.objects.declare(domain, &name, &[type_id])
    }
}

fn ground(atom: &Atom, bindings: &[ObjectId]) -> Ground {
    (atom.symbol, atom.terms.iter().map(|term| term.object(bindings)).collect())
}
