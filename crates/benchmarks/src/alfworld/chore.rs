//! What a game asks for, as its PDDL goal says.

use std::sync::LazyLock;

use regex::Regex;

static KIND: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"type (\?\w+) (\w+type)\)").expect("it is valid"));

/// What is done to a thing before it is put away.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Treatment {
    /// The predicate of the things that can have it.
    pub(super) property: &'static str,
    pub(super) action: &'static str,
    /// The kind of receptacle that gives it.
    pub(super) appliance: &'static str,
}

const TREATMENTS: [Treatment; 3] = [
    Treatment { property: "cleanable", action: "cleanobject", appliance: "sinkbasintype" },
    Treatment { property: "heatable", action: "heatobject", appliance: "microwavetype" },
    Treatment { property: "coolable", action: "coolobject", appliance: "fridgetype" },
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// Put so many things in one receptacle.
    Put(usize),
    Treat(Treatment),
    /// Hold a thing beside a lamp that has been switched.
    Light,
}

/// Kinds are named as in PDDL, in lower case: `appletype`.
#[derive(Clone)]
pub(super) struct Chore {
    pub(super) form: Form,
    pub(super) thing: String,
    /// The kind of receptacle, or of lamp.
    pub(super) place: String,
}

impl Chore {
    /// `None` for a goal that has none of the published forms.
    pub(super) fn read(goal: &str) -> Option<Self> {
        let goal = goal.to_lowercase();
        let kind_of = |variables: &[&str]| {
            KIND.captures_iter(&goal).find(|found| variables.contains(&&found[1])).map(|found| found[2].to_owned())
        };
        let form = match TREATMENTS.into_iter().find(|treatment| goal.contains(treatment.property)) {
            Some(treatment) => Form::Treat(treatment),
            None if goal.contains("istoggled") => Form::Light,
            None if goal.contains("?o2") => Form::Put(2),
            None => Form::Put(1),
        };
        Some(Self { form, thing: kind_of(&["?o", "?o1"])?, place: kind_of(&["?r", "?ot"])? })
    }

    /// A goal or a sentence of this chore, as one of another of the same form.
    pub(super) fn reworded(&self, text: &str, other: &Self) -> String {
        static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\b(\w+?)(type)?\b").expect("it is valid"));
        let replace = |found: &regex::Captures<'_>| {
            let kind = format!("{}type", &found[1]);
            let new = match kind {
                _ if kind == self.thing => &other.thing,
                _ if kind == self.place => &other.place,
                _ => &kind,
            };
            if found.get(2).is_some() { new.clone() } else { new[..new.len() - "type".len()].to_owned() }
        };
        WORD.replace_all(&text.to_lowercase(), replace).into_owned()
    }
}
