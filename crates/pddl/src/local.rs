//! Each action's local, goal-relative facts, as a text that names no object and does not grow with the problem.
//!
//! An object is *unfinished* if it is in an unmet fact of the goal. Its *roles* are the places that it has in facts:
//! `clear`, or `on1` for the first place of `on`. A role of two places is marked with `!` if following such facts from
//! the object, any number of times, leads to an unfinished one. docs/pddl.md has an example.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use rustc_hash::FxHashSet;

use crate::signature::ObjectId;
use crate::{Fact, GroundAction, Problem, State};

const ARGUMENT_NAMES: [&str; 6] = ["x", "y", "z", "u", "v", "w"];
/// The most lines on one argument's neighbours.
const MOST_LINKS: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// The goal asks for it, and it is unmet.
    Todo,
    /// The goal asks for it, and it is met.
    Done,
    /// It holds, and the goal does not speak of it.
    Holds,
}

struct Statement {
    fact: Fact,
    predicate: usize,
    objects: Vec<ObjectId>,
    is_negated: bool,
    standing: Standing,
}

impl Statement {
    fn holds(&self) -> bool {
        self.standing != Standing::Todo && !self.is_negated
    }
}

/// One state, ready to describe its actions.
pub struct LocalFacts<'a> {
    problem: &'a Problem,
    statements: Vec<Statement>,
    /// For each object, the statements that it is in. Last come those that have no object.
    mentions: Vec<Vec<usize>>,
    is_unfinished: Vec<bool>,
    /// The object, predicate and place of each marked role.
    marked: FxHashSet<(ObjectId, usize, usize)>,
    summaries: Vec<OnceLock<String>>,
}

impl<'a> LocalFacts<'a> {
    /// It takes time in proportion to the state's facts, the unchanging ones and the goal's.
    pub fn new(problem: &'a Problem, state: &State) -> Self {
        let statements = statements(problem, state);
        let objects = problem.objects.names.len();
        let mut mentions = vec![Vec::new(); objects + 1];
        let mut is_unfinished = vec![false; objects];
        for (index, statement) in statements.iter().enumerate() {
            for &object in &statement.objects {
                mentions[object as usize].push(index);
                is_unfinished[object as usize] |= statement.standing == Standing::Todo;
            }
            if statement.objects.is_empty() {
                mentions[objects].push(index);
            }
        }
        let summaries = vec![OnceLock::new(); objects];
        let mut facts = Self { problem, statements, mentions, is_unfinished, marked: FxHashSet::default(), summaries };
        facts.marked = facts.marked_roles();
        facts
    }

    /// The action, the facts among its arguments, and then each argument with its unfinished neighbours.
    pub fn describe(&self, action: &GroundAction) -> String {
        let schema = &self.problem.domain.schemas[action.schema];
        let arguments = &action.arguments[..];
        let name = |object: ObjectId| match arguments.iter().position(|&argument| argument == object) {
            Some(place) => ARGUMENT_NAMES.get(place).map_or_else(|| format!("x{place}"), |&name| name.to_owned()),
            None => self.summary(object).to_owned(),
        };
        let is_among_arguments = |statement: &Statement| statement.objects.iter().all(|own| arguments.contains(own));
        let required = schema.precondition.required_atoms();
        let is_required = |fact: Fact| required.iter().any(|atom| self.problem.ground(atom, arguments) == fact);

        let mut lines = vec![sentence(&schema.signature.name, arguments.iter().map(|&object| name(object)))];
        let without_objects = self.mentions.last().into_iter().flatten().map(|&index| &self.statements[index]);
        let near = without_objects.chain(arguments.iter().flat_map(|&object| self.about(object)));
        // A summary has the facts of one place, and the precondition holds wherever the action is listed.
        let among = near.filter(|statement| statement.objects.len() != 1 && is_among_arguments(statement));
        let news = among.filter(|statement| statement.standing != Standing::Holds || !is_required(statement.fact));
        lines.extend(self.lines(news, &name));
        for &object in arguments {
            lines.push(format!("{} {}", name(object), self.summary(object)));
            let is_news = |other: &ObjectId| !arguments.contains(other) && self.is_unfinished[*other as usize];
            let links = self.about(object).filter(|statement| statement.objects.iter().any(is_news));
            lines.extend(self.lines(links, &name).take(MOST_LINKS));
        }
        lines.join("\n")
    }

    fn about(&self, object: ObjectId) -> impl Iterator<Item = &Statement> {
        self.mentions[object as usize].iter().map(|&index| &self.statements[index])
    }

    /// Each distinct one once, in an order that owes nothing to the files, with the unmet ones first.
    fn lines<'s>(
        &self,
        statements: impl Iterator<Item = &'s Statement>,
        name: &impl Fn(ObjectId) -> String,
    ) -> impl Iterator<Item = String> {
        let line = |statement: &Statement| {
            let standing = match statement.standing {
                Standing::Todo => "todo ",
                Standing::Done => "done ",
                Standing::Holds => "",
            };
            let fact = sentence(self.predicate_name(statement), statement.objects.iter().map(|&object| name(object)));
            (statement.standing, format!("{standing}{}{fact}", if statement.is_negated { "not " } else { "" }))
        };
        statements.map(line).collect::<BTreeSet<_>>().into_iter().map(|(_, text)| text)
    }

    /// An object's roles in what holds, and then those in what is still to do.
    fn summary(&self, object: ObjectId) -> &str {
        self.summaries[object as usize].get_or_init(|| {
            let mut now = BTreeSet::new();
            let mut todo = BTreeSet::new();
            for statement in self.about(object) {
                for place in (0..statement.objects.len()).filter(|&place| statement.objects[place] == object) {
                    let mut role = word(self.predicate_name(statement));
                    if statement.objects.len() > 1 {
                        role += &(place + 1).to_string();
                    }
                    if statement.standing == Standing::Todo {
                        todo.insert(if statement.is_negated { format!("not {role}") } else { role });
                    } else if statement.holds() {
                        let is_marked = self.marked.contains(&(object, statement.predicate, place));
                        now.insert(if is_marked { role + "!" } else { role });
                    }
                }
            }
            let between = if todo.is_empty() { None } else { Some("todo".to_owned()) };
            format!("({})", Vec::from_iter(now.into_iter().chain(between).chain(todo)).join(" "))
        })
    }

    /// Walks back from the unfinished objects. Unchanging facts are left out, since a map would mark every place.
    fn marked_roles(&self) -> FxHashSet<(ObjectId, usize, usize)> {
        let domain = &self.problem.domain;
        let mut marked = FxHashSet::default();
        for predicate in 0..domain.predicates.len() {
            if !domain.fluent[predicate] || domain.predicates[predicate].arity() != 2 {
                continue;
            }
            for (place, other_place) in [(0, 1), (1, 0)] {
                let objects = 0..self.is_unfinished.len() as ObjectId;
                let mut waiting: Vec<_> = objects.filter(|&object| self.is_unfinished[object as usize]).collect();
                while let Some(reached) = waiting.pop() {
                    for statement in self.about(reached) {
                        if statement.predicate == predicate
                            && statement.holds()
                            && statement.objects[other_place] == reached
                            && marked.insert((statement.objects[place], predicate, place))
                        {
                            waiting.push(statement.objects[place]);
                        }
                    }
                }
            }
        }
        marked
    }

    fn predicate_name(&self, statement: &Statement) -> &str {
        &self.problem.domain.predicates[statement.predicate].name
    }
}

fn statements(problem: &Problem, state: &State) -> Vec<Statement> {
    let statement = |fact: Fact, is_negated: bool, standing: Standing| {
        let (predicate, objects) = problem.codec.decode(fact);
        Statement { fact, predicate, objects, is_negated, standing }
    };
    let wishes = problem.wishes(state);
    let wanted: FxHashSet<_> = wishes.iter().filter(|wish| wish.wanted).map(|wish| wish.fact).collect();
    let others = problem.statics.facts().iter().chain(state.facts()).filter(|fact| !wanted.contains(fact));
    let mut statements: Vec<_> = others.map(|&fact| statement(fact, false, Standing::Holds)).collect();
    for wish in wishes {
        statements.push(statement(wish.fact, !wish.wanted, if wish.is_met { Standing::Done } else { Standing::Todo }));
    }
    statements
}

/// A name as one word, which saves tokens, and reads alike in files that spell `on-table` and `ontable`.
fn word(name: &str) -> String {
    name.replace(['-', '_'], "")
}

fn sentence(head: &str, arguments: impl Iterator<Item = String>) -> String {
    arguments.fold(word(head), |text, argument| text + " " + &argument)
}
