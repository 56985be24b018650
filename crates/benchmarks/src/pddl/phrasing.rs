//! How facts and actions are put into words, and how a fact is read back.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use branchwise_pddl::{Domain, Fact, GroundAction, Problem, Signature, State};
use regex::Regex;
use serde::Deserialize;

use super::blocksworld::is_blocksworld;
use branchwise_task::{Error, Result, read_text};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    predicates: BTreeMap<String, String>,
    actions: BTreeMap<String, String>,
    objects: BTreeMap<String, String>,
}

/// Text, alternating with the indices of arguments.
struct Phrase {
    texts: Vec<String>,
    arguments: Vec<usize>,
}

impl Phrase {
    fn new(template: &str, arity: usize) -> Result<Self, String> {
        let hole = Regex::new(r"\{(\d{1,4})\}").expect("a valid pattern");
        let arguments: Vec<usize> = hole.captures_iter(template).filter_map(|found| found[1].parse().ok()).collect();
        if arguments.len() != arity || (0..arity).any(|index| !arguments.contains(&index)) {
            return Err(format!("it must have each of its {arity} arguments once, as {{0}}, {{1}} and so on"));
        }
        Ok(Self { texts: hole.split(template).map(str::to_owned).collect(), arguments })
    }

    fn fill(&self, text: impl Fn(&str) -> String, argument: impl Fn(usize) -> String) -> String {
        let holes = self.arguments.iter().map(|&index| argument(index)).chain([String::new()]);
        self.texts.iter().zip(holes).map(|(before, hole)| text(before) + &hole).collect()
    }
}

pub(super) struct Phrasing {
    predicates: Vec<Phrase>,
    actions: Vec<Phrase>,
    objects: BTreeMap<String, String>,
}

impl Phrasing {
    /// Our own words for Blocksworld, and PDDL's notation for any other domain.
    pub(super) fn standard(domain: &Domain) -> Result<Self> {
        let text = if is_blocksworld(domain) { include_str!("../../assets/pddl/blocksworld.toml") } else { "" };
        Self::parse(text, domain).map_err(Error::Input)
    }

    pub(super) fn read(path: &Path, domain: &Domain) -> Result<Self> {
        Self::parse(&read_text(path)?, domain).map_err(|cause| Error::Input(format!("{}: {cause}", path.display())))
    }

    fn parse(text: &str, domain: &Domain) -> Result<Self, String> {
        let file: File = toml::from_str(text).map_err(|error| error.to_string())?;
        for table in [&file.predicates, &file.actions, &file.objects] {
            if let Some((name, _)) =
                table.iter().find(|(_, words)| words.trim().is_empty() || words.contains([',', ';', '\n']))
            {
                return Err(format!(
                    "the words for `{name}` must not be empty or have a comma, a semicolon or a line break"
                ));
            }
            let mut seen = BTreeSet::new();
            if let Some(words) = table.values().find(|words| !seen.insert(words.to_lowercase())) {
                return Err(format!("\"{words}\" stands for two things"));
            }
        }
        Ok(Self {
            predicates: phrases(file.predicates, domain.predicates().iter(), "predicate")?,
            actions: phrases(file.actions, domain.actions(), "action")?,
            objects: lower_keys(file.objects),
        })
    }

    fn object<'a>(&'a self, name: &'a str) -> &'a str {
        self.objects.get(name).map_or(name, String::as_str)
    }

    pub(super) fn fact(&self, problem: &Problem, fact: Fact) -> String {
        let (predicate, objects) = problem.fact_parts(fact);
        self.predicates[predicate].fill(str::to_owned, |index| self.object(objects[index]).to_owned())
    }

    pub(super) fn action(&self, problem: &Problem, action: &GroundAction) -> String {
        let objects = problem.arguments(action);
        self.actions[action.schema()].fill(str::to_owned, |index| self.object(objects[index]).to_owned())
    }

    pub(super) fn facts<'a>(&self, problem: &Problem, facts: impl IntoIterator<Item = &'a Fact>) -> String {
        let phrases: Vec<_> = facts.into_iter().map(|&fact| self.fact(problem, fact)).collect();
        if phrases.is_empty() { NOTHING.into() } else { phrases.join(", ") }
    }

    /// The unchanging facts come first, where all of a problem's states share them in the cache.
    pub(super) fn state(&self, problem: &Problem, state: &State) -> String {
        self.facts(problem, problem.statics().facts().iter().chain(state.facts()))
    }

    pub(super) fn goal(&self, problem: &Problem, unmet_in: Option<&State>) -> String {
        problem.goal_texts(unmet_in, &|fact| self.fact(problem, fact)).join(", ")
    }

    /// A reader for the facts that actions can change in this problem.
    pub(super) fn reader(&self, problem: &Problem) -> Result<FactReader> {
        let mut reader = FactReader::default();
        let domain = problem.domain();
        for (index, signature) in domain.predicates().iter().enumerate().filter(|(index, _)| domain.is_fluent(*index)) {
            let candidates: Vec<_> =
                (0..signature.arity()).map(|parameter| problem.candidates(signature, parameter)).collect();
            if candidates.iter().any(Vec::is_empty) {
                continue;
            }
            reader
                .names
                .extend(candidates.iter().flatten().map(|name| (self.object(name).to_lowercase(), (*name).to_owned())));
            let choices = |parameter: usize| {
                let words: Vec<_> = candidates[parameter].iter().map(|name| regex::escape(self.object(name))).collect();
                format!("({})", words.join("|"))
            };
            let pattern = self.predicates[index].fill(regex::escape, choices);
            let regex = Regex::new(&format!("(?i)^{pattern}$")).map_err(|error| Error::Input(error.to_string()))?;
            reader.forms.push((index, regex, self.predicates[index].arguments.clone()));
            reader.patterns.push(pattern);
        }
        Ok(reader)
    }
}

/// Stands for an empty list of facts.
pub(super) const NOTHING: &str = "nothing";

#[derive(Default)]
pub(super) struct FactReader {
    /// A predicate, its phrase, and the argument that each group of the phrase captures.
    forms: Vec<(usize, Regex, Vec<usize>)>,
    /// From an object's words to its name.
    names: BTreeMap<String, String>,
    /// Regular expressions that together match every well-typed fact.
    pub(super) patterns: Vec<String>,
}

impl FactReader {
    pub(super) fn read(&self, problem: &Problem, phrase: &str) -> Option<Fact> {
        self.forms.iter().find_map(|(predicate, regex, arguments)| {
            let found = regex.captures(phrase)?;
            let mut objects = vec![""; arguments.len()];
            for (group, &argument) in arguments.iter().enumerate() {
                objects[argument] = self.names.get(&found[group + 1].to_lowercase())?;
            }
            problem.fact(*predicate, &objects)
        })
    }
}

fn lower_keys(table: BTreeMap<String, String>) -> BTreeMap<String, String> {
    table.into_iter().map(|(name, words)| (name.to_lowercase(), words.trim().to_owned())).collect()
}

fn phrases<'a>(
    table: BTreeMap<String, String>,
    signatures: impl Iterator<Item = &'a Signature>,
    what: &str,
) -> Result<Vec<Phrase>, String> {
    let mut table = lower_keys(table);
    let phrase = |signature: &Signature| {
        let name = &signature.name;
        let arity = signature.arity();
        let plain = || format!("({name}{})", (0..arity).map(|index| format!(" {{{index}}}")).collect::<String>());
        Phrase::new(&table.remove(name).unwrap_or_else(plain), arity)
            .map_err(|cause| format!("the {what} `{name}`: {cause}"))
    };
    let phrases = signatures.map(phrase).collect::<Result<_, _>>()?;
    table.keys().next().map_or(Ok(phrases), |name| Err(format!("the domain has no {what} `{name}`")))
}
