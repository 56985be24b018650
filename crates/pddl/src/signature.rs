//! Predicates and the objects that they are about.

pub(crate) type ObjectId = u32;

/// The types that a variable may have; more than one comes from `either`. Type 0 is `object`.
pub(crate) type Types = Vec<usize>;

/// The name and parameters of a predicate or an action.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Signature {
    /// In lower case.
    pub name: String,
    pub(crate) parameters: Vec<Types>,
}

impl Signature {
    /// The number of parameters.
    pub fn arity(&self) -> usize {
        self.parameters.len()
    }
}
