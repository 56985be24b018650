//! Domains and problems, with every name resolved to an index.

use crate::signature::{ObjectId, Signature, Types};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::facts::{Codec, Fact, State};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Term {
    /// An index into the bindings: an action's parameters, then the enclosing quantifiers' variables.
    Variable(usize),
    Object(ObjectId),
}

/// A predicate or a function, applied to terms.
#[derive(Debug, Clone)]
pub(crate) struct Atom {
    pub(crate) symbol: usize,
    pub(crate) terms: Vec<Term>,
}

/// A formula in negation normal form. The `bool` of a literal is the value that it asks for.
#[derive(Debug, Clone)]
pub(crate) enum Condition {
    Literal(Atom, bool),
    Equal([Term; 2], bool),
    And(Vec<Condition>),
    Or(Vec<Condition>),
    Forall(Vec<Types>, Box<Condition>),
    Exists(Vec<Types>, Box<Condition>),
}

impl Condition {
    /// The parts of a conjunction, however it is nested.
    pub(crate) fn conjuncts(&self) -> Vec<&Condition> {
        match self {
            Self::And(parts) => parts.iter().flat_map(Self::conjuncts).collect(),
            other => vec![other],
        }
    }

    /// Atoms that must be true for this to hold.
    pub(crate) fn required_atoms(&self) -> Vec<&Atom> {
        self.conjuncts()
            .into_iter()
            .filter_map(|part| if let Self::Literal(atom, true) = part { Some(atom) } else { None })
            .collect()
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Effect {
    Set(Atom, bool),
    Cost(f64),
    CostOf(Atom),
    When(Condition, Vec<Effect>),
    Forall(Vec<Types>, Vec<Effect>),
}

#[derive(Debug, Clone)]
pub(crate) struct Schema {
    pub(crate) signature: Signature,
    /// Its parameters, each with its `?`.
    pub(crate) variables: Vec<String>,
    pub(crate) precondition: Condition,
    pub(crate) effects: Vec<Effect>,
}

/// Objects in the order of their declaration, constants first.
#[derive(Debug, Clone, Default)]
pub(crate) struct Objects {
    pub(crate) names: Vec<String>,
    pub(crate) ids: FxHashMap<String, ObjectId>,
    /// Each one's types, supertypes included.
    pub(crate) types: Vec<Types>,
}

/// A parsed domain file.
#[derive(Debug, Clone, Default)]
pub struct Domain {
    pub(crate) name: String,
    /// Each type's name and direct supertypes.
    pub(crate) types: Vec<(String, Types)>,
    pub(crate) constants: Objects,
    pub(crate) predicates: Vec<Signature>,
    /// For each predicate, whether some effect changes it, or rules derive it.
    pub(crate) fluent: Vec<bool>,
    pub(crate) functions: Vec<Signature>,
    pub(crate) schemas: Vec<Schema>,
    /// The rules of derived predicates, in strata. Each is like an action that adds its one fact.
    pub(crate) rules: Vec<Vec<Schema>>,
    /// For each predicate, whether rules derive it.
    pub(crate) derived: Vec<bool>,
    pub(crate) has_costs: bool,
}

impl Domain {
    /// The predicates, in the order of the file.
    pub fn predicates(&self) -> &[Signature] {
        &self.predicates
    }

    /// Whether some action changes this predicate.
    pub fn is_fluent(&self, predicate: usize) -> bool {
        self.fluent[predicate]
    }

    /// The actions, in the order of the file.
    pub fn actions(&self) -> impl ExactSizeIterator<Item = &Signature> {
        self.schemas.iter().map(|schema| &schema.signature)
    }

    /// The names of an action's parameters, each with its `?`.
    pub fn parameter_names(&self, action: usize) -> &[String] {
        &self.schemas[action].variables
    }

    /// The name of a parameter's type, or of the first in an `either`.
    pub fn parameter_type(&self, signature: &Signature, parameter: usize) -> Option<&str> {
        Some(&self.types[*signature.parameters.get(parameter)?.first()?].0)
    }

    /// Whether this action's effects depend on more than its arguments.
    pub fn is_conditional(&self, action: usize) -> bool {
        self.schemas[action].effects.iter().any(|effect| matches!(effect, Effect::When(..) | Effect::Forall(..)))
    }
}

/// A parsed problem file, with its domain.
#[derive(Debug, Clone)]
pub struct Problem {
    pub(crate) domain: Arc<Domain>,
    pub(crate) objects: Objects,
    pub(crate) codec: Codec,
    /// The facts that no action changes. They are no part of any state.
    pub(crate) statics: State,
    pub(crate) initial: State,
    pub(crate) function_values: FxHashMap<(usize, Vec<ObjectId>), f64>,
    pub(crate) goal: Condition,
}

/// An action with its arguments.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GroundAction {
    pub(crate) schema: usize,
    pub(crate) arguments: Box<[ObjectId]>,
}

impl GroundAction {
    /// Its index in [`Domain::actions`].
    pub fn schema(&self) -> usize {
        self.schema
    }
}

impl Problem {
    /// The domain that it was parsed with.
    pub fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }

    /// How many objects it has, the domain's constants included.
    pub fn object_count(&self) -> usize {
        self.objects.names.len()
    }

    /// The changeable facts that hold at the start.
    pub fn initial(&self) -> &State {
        &self.initial
    }

    /// The same problem from another state.
    #[must_use]
    pub fn starting_at(&self, initial: State) -> Self {
        Self { initial, ..self.clone() }
    }

    /// The facts that hold in every state.
    pub fn statics(&self) -> &State {
        &self.statics
    }

    /// A fact's index in [`Domain::predicates`], and its objects' names.
    pub fn fact_parts(&self, fact: Fact) -> (usize, Vec<&str>) {
        let (predicate, objects) = self.codec.decode(fact);
        (predicate, self.names(&objects))
    }

    /// The fact that these objects make, if they exist and are as many as the predicate takes.
    pub fn fact(&self, predicate: usize, objects: &[&str]) -> Option<Fact> {
        let objects: Vec<_> = objects.iter().map(|name| self.objects.ids.get(*name).copied()).collect::<Option<_>>()?;
        (objects.len() == self.domain.predicates.get(predicate)?.arity()).then(|| self.codec.encode(predicate, objects))
    }

    /// The names of the objects whose type fits a parameter.
    pub fn candidates(&self, signature: &Signature, parameter: usize) -> Vec<&str> {
        self.names(&self.objects_of(&signature.parameters[parameter]).collect::<Vec<_>>())
    }

    /// The names of an action's arguments.
    pub fn arguments(&self, action: &GroundAction) -> Vec<&str> {
        self.names(&action.arguments)
    }

    /// Such as `(stack a b)`.
    pub fn action_text(&self, action: &GroundAction) -> String {
        list(&self.domain.schemas[action.schema].signature.name, &self.arguments(action))
    }

    /// Such as `(on a b)`.
    pub fn fact_text(&self, fact: Fact) -> String {
        let (predicate, objects) = self.fact_parts(fact);
        list(&self.domain.predicates[predicate].name, &objects)
    }

    fn names(&self, objects: &[ObjectId]) -> Vec<&str> {
        objects.iter().map(|&object| self.objects.names[object as usize].as_str()).collect()
    }

    pub(crate) fn fits(&self, object: ObjectId, types: &Types) -> bool {
        types.iter().any(|wanted| self.objects.types[object as usize].contains(wanted))
    }

    pub(crate) fn objects_of(&self, types: &Types) -> impl Iterator<Item = ObjectId> {
        (0..self.objects.names.len() as ObjectId).filter(move |&object| self.fits(object, types))
    }
}

pub(crate) fn list(head: &str, items: &[impl AsRef<str>]) -> String {
    items.iter().fold(format!("({head}"), |text, item| text + " " + item.as_ref()) + ")"
}
