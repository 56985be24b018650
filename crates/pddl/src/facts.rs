//! Facts as numbers, and states as sorted sets of them.

use std::sync::Arc;

use crate::signature::{ObjectId, Signature};

/// A ground atom of one problem. Facts sort by predicate and then by objects, both in file order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Fact(u128);

/// Packs a predicate and its objects into a fact, most significant first, so that the facts that agree
/// on their first objects are neighbours in a state.
#[derive(Debug, Clone)]
pub(crate) struct Codec {
    object_bits: u32,
    /// The bits below the predicate.
    predicate_shift: u32,
    arities: Vec<usize>,
}

impl Codec {
    /// `None` if the widest predicate over this many objects does not fit.
    pub(crate) fn new(predicates: &[Signature], objects: usize) -> Option<Self> {
        let bits = |count: usize| usize::BITS - count.leading_zeros();
        let arities: Vec<_> = predicates.iter().map(Signature::arity).collect();
        let predicate_shift = bits(objects).checked_mul(arities.iter().copied().max().unwrap_or(0).try_into().ok()?)?;
        (predicate_shift < u128::BITS - bits(predicates.len())).then_some(Self {
            object_bits: bits(objects),
            predicate_shift,
            arities,
        })
    }

    pub(crate) fn encode(&self, predicate: usize, objects: impl IntoIterator<Item = ObjectId>) -> Fact {
        self.span(predicate, objects).0
    }

    /// The first fact that starts with these objects, and the first after those that do.
    pub(crate) fn span(&self, predicate: usize, objects: impl IntoIterator<Item = ObjectId>) -> (Fact, Fact) {
        let mut code = (predicate as u128) << self.predicate_shift;
        let mut shift = self.predicate_shift;
        for object in objects {
            shift -= self.object_bits;
            code |= u128::from(object) << shift;
        }
        (Fact(code), Fact(code + (1 << shift)))
    }

    pub(crate) fn predicate(&self, fact: Fact) -> usize {
        (fact.0 >> self.predicate_shift) as usize
    }

    pub(crate) fn object(&self, fact: Fact, place: usize) -> ObjectId {
        (fact.0 >> (self.predicate_shift - (place as u32 + 1) * self.object_bits) & ((1 << self.object_bits) - 1))
            as ObjectId
    }

    pub(crate) fn decode(&self, fact: Fact) -> (usize, Vec<ObjectId>) {
        let predicate = self.predicate(fact);
        (predicate, (0..self.arities[predicate]).map(|place| self.object(fact, place)).collect())
    }
}

/// A set of facts. Cloning is cheap.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct State(Arc<[Fact]>);

impl State {
    /// The facts, sorted.
    pub fn facts(&self) -> &[Fact] {
        &self.0
    }

    /// Whether the fact is in the set.
    pub fn contains(&self, fact: Fact) -> bool {
        self.0.binary_search(&fact).is_ok()
    }

    /// This set without `deleted` and then with `added`, so that adding wins, as in PDDL.
    #[must_use]
    pub fn changed(&self, added: &[Fact], deleted: &[Fact]) -> Self {
        self.0.iter().filter(|fact| !deleted.contains(fact)).chain(added).copied().collect()
    }

    pub(crate) fn within(&self, (first, end): (Fact, Fact)) -> &[Fact] {
        let rest = &self.0[self.0.partition_point(|&fact| fact < first)..];
        &rest[..rest.partition_point(|&fact| fact < end)]
    }
}

impl FromIterator<Fact> for State {
    fn from_iter<I: IntoIterator<Item = Fact>>(facts: I) -> Self {
        let mut facts: Vec<_> = facts.into_iter().collect();
        facts.sort();
        facts.dedup();
        Self(facts.into())
    }
}
