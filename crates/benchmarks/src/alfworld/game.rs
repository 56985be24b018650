//! One of ALFWorld's games, on our PDDL simulator. A state is a value, so snapshots are free.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use branchwise_pddl::{Domain, Fact, GroundAction, Problem, State};
use branchwise_task::{Error, Result};
use regex::Regex;
use serde::Deserialize;

use super::grammar::{Bindings, Grammar, World};

/// The domain names kinds of things, such as `KnifeType`, that only its problems declare.
static KIND: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\s([A-Z]\w*Type)\b").expect("it is valid"));

#[derive(Clone, Deserialize)]
pub(super) struct File {
    pub(super) pddl_domain: String,
    pub(super) pddl_problem: String,
    pub(super) grammar: String,
}

impl File {
    /// The problem's text from its goal on.
    pub(super) fn goal(&self) -> &str {
        &self.pddl_problem[self.pddl_problem.rfind("(:goal").unwrap_or(self.pddl_problem.len())..]
    }
}

type Facts = HashMap<String, Vec<Vec<String>>>;

pub(super) struct Game {
    file: String,
    pub(super) problem: Problem,
    grammar: Grammar,
    statics: Facts,
    names: HashMap<String, String>,
}

#[derive(Clone)]
pub(super) struct Position {
    pub(super) state: State,
    /// The facts that actions have deleted, of which the grammar can speak.
    deleted: BTreeSet<Fact>,
}

/// A game in one position, as the grammar sees it.
pub(super) struct View<'a> {
    game: &'a Game,
    facts: Facts,
}

impl World for View<'_> {
    fn facts(&self, predicate: &str) -> &[Vec<String>] {
        self.facts.get(predicate).or(self.game.statics.get(predicate)).map_or(&[], Vec::as_slice)
    }

    fn name(&self, object: &str) -> &str {
        self.game.names.get(object).map_or("", String::as_str)
    }
}

fn by_predicate<'a>(problem: &Problem, prefix: &str, facts: impl IntoIterator<Item = &'a Fact>) -> Facts {
    let mut all = Facts::new();
    for (predicate, objects) in facts.into_iter().map(|&fact| problem.fact_parts(fact)) {
        let name = format!("{prefix}{}", problem.domain().predicates()[predicate].name);
        all.entry(name).or_default().push(objects.into_iter().map(str::to_owned).collect());
    }
    all.values_mut().for_each(|facts| facts.sort());
    all
}

/// An object such as `mug_bar__plus_01_dot_21…` becomes `mug 2`. Those of one kind are numbered downwards.
fn names(objects: BTreeSet<&String>) -> HashMap<String, String> {
    let mut counts = HashMap::new();
    let name = |object: &String| {
        let Some((kind, _)) = object.split_once("_bar_") else { return (object.clone(), format!("{object} ")) };
        let kind = if object.contains("basin") { format!("{kind}basin") } else { kind.to_owned() };
        let number: &mut usize = counts.entry(kind.clone()).or_default();
        *number += 1;
        (object.clone(), format!("{kind} {number}"))
    };
    objects.into_iter().rev().map(name).collect()
}

impl Game {
    pub(super) fn parse(file: &str, contents: &File) -> Result<Self> {
        let fault = |cause: String| Error::Input(format!("{file}: {cause}"));
        let File { pddl_domain, pddl_problem, grammar } = contents;
        let kinds: BTreeSet<_> = KIND.captures_iter(pddl_domain).map(|found| found[1].to_owned()).collect();
        let constants = format!("(:constants {}) (:predicates", Vec::from_iter(kinds).join(" "));
        // The `alfworld` package takes a stray comma for part of a type's name, so no object has that type. That is why
        // only a thing in the hand can be examined.
        let mended = pddl_domain.replacen("(:predicates", &constants, 1).replace("- location,", "- nowhere");
        let mended = mended.replacen("(:types", "(:types nowhere - location", 1);
        let domain = Domain::parse(&format!("{file}: pddl_domain"), &mended).map_err(Error::input)?;
        let problem = Problem::parse(&domain, &format!("{file}: pddl_problem"), pddl_problem).map_err(Error::input)?;
        let grammar = Grammar::parse(grammar).map_err(|cause| fault(format!("grammar: {cause}")))?;
        let statics = by_predicate(&problem, "", problem.statics().facts());
        let initial = by_predicate(&problem, "", problem.initial().facts());
        let names = names(statics.values().chain(initial.values()).flatten().flatten().collect());
        Ok(Self { file: file.into(), problem, grammar, statics, names })
    }

    pub(super) fn start(&self) -> Position {
        Position { state: self.problem.initial().clone(), deleted: BTreeSet::new() }
    }

    pub(super) fn view(&self, position: &Position) -> View<'_> {
        let mut facts = by_predicate(&self.problem, "", position.state.facts());
        facts.extend(by_predicate(&self.problem, "not_", &position.deleted));
        View { game: self, facts }
    }

    fn say<'a>(&'a self, text: &str, view: &'a View<'_>, action: Option<&GroundAction>) -> Result<String> {
        let bind = |action: &GroundAction| {
            let variables = self
                .problem
                .domain()
                .parameter_names(action.schema())
                .iter()
                .map(|name| name.trim_start_matches('?').to_owned());
            variables.zip(self.problem.arguments(action)).collect::<Bindings<'a>>()
        };
        let said = self.grammar.say(text, view, &action.map(bind).unwrap_or_default());
        said.map_err(|cause| Error::Input(format!("{}: grammar: {cause}", self.file)))
    }

    pub(super) fn name_of(&self, action: &GroundAction) -> &str {
        self.problem.domain().actions().nth(action.schema()).map_or("", |signature| &signature.name)
    }

    /// An action's command and its feedback.
    fn texts(&self, action: &GroundAction) -> Result<&(String, String)> {
        let name = self.name_of(action);
        self.grammar
            .actions
            .get(name)
            .ok_or_else(|| Error::Input(format!("{}: the grammar lacks the action `{name}`", self.file)))
    }

    /// The forms of the domain's commands.
    pub(super) fn templates(&self) -> impl Iterator<Item = &str> {
        self.problem.domain().actions().filter_map(|action| Some(self.grammar.actions.get(&action.name)?.0.as_str()))
    }

    /// A rule of the grammar, such as `intro`, in a position.
    pub(super) fn tell(&self, rule: &str, position: &Position) -> Result<String> {
        self.say(&format!("#{rule}#"), &self.view(position), None)
    }

    pub(super) fn command(&self, action: &GroundAction, position: &Position) -> Result<String> {
        self.say(&self.texts(action)?.0, &self.view(position), Some(action))
    }

    /// The actions that may be commanded. Going to where one is already is none.
    pub(super) fn admissible(&self, position: &Position) -> Vec<GroundAction> {
        let mut actions = self.problem.applicable(&position.state);
        actions.retain(|action| !self.problem.undoes_itself(&position.state, action));
        actions
    }

    /// The admissible commands.
    pub(super) fn commands(&self, position: &Position) -> Result<BTreeMap<String, GroundAction>> {
        let view = self.view(position);
        let mut commands = BTreeMap::new();
        for action in self.admissible(position) {
            commands.entry(self.say(&self.texts(&action)?.0, &view, Some(&action))?).or_insert(action);
        }
        Ok(commands)
    }

    /// The observation after a command, and the new position if it is admissible.
    pub(super) fn step(&self, position: &Position, command: &str) -> Result<(String, Option<Position>)> {
        let Some(action) = self.commands(position)?.remove(command.trim()) else {
            return Ok(("Nothing happens.".into(), None));
        };
        let next = self.after(position, &action);
        Ok((self.say(&self.texts(&action)?.1, &self.view(&next), Some(&action))?, Some(next)))
    }

    pub(super) fn after(&self, position: &Position, action: &GroundAction) -> Position {
        let state = self.problem.apply(&position.state, action);
        let deleted = position
            .deleted
            .iter()
            .chain(position.state.facts())
            .copied()
            .filter(|&fact| !state.contains(fact))
            .collect();
        Position { state, deleted }
    }
}
