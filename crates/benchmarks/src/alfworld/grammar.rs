//! TextWorld's grammar, which turns a game's facts into its commands and its observations.
//!
//! A text may have `#RULE#`, which is the first of that rule's alternatives whose condition holds, `{EXPRESSION}`, and
//! `[{EXPRESSION | CONDITION}]`, which lists the expression for each way to meet the condition.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

/// A rule may name itself.
const MAX_DEPTH: usize = 32;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is valid")
}

static RULES: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?s)grammar\s*::\s*"""(.*?)""""#));
static ACTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"action\s+(\w+)\s*\{\s*template\s*::\s*"([^"]*)"\s*;\s*feedback\s*::\s*"([^"]*)""#));
static SYMBOL: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[\{([^|{}]*)\|([^{}]*)\}\]|#([^#\n]+)#|\{([^{}]*)\}"));
static ATOM: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\w+)\s*\(([^)]*)\)"));

/// The object that each variable stands for.
pub(super) type Bindings<'a> = BTreeMap<String, &'a str>;

/// What the grammar can ask of a game.
pub(super) trait World {
    /// A predicate's arguments wherever it holds, in order. `not_` before it asks for those that have been deleted.
    fn facts(&self, predicate: &str) -> &[Vec<String>];
    /// What an object is called.
    fn name(&self, object: &str) -> &str;
}

#[derive(Deserialize)]
struct Alternative {
    #[serde(default)]
    condition: String,
    rhs: String,
}

pub(super) struct Grammar {
    rules: HashMap<String, Vec<Alternative>>,
    /// By the action's name in lower case: its command, and its feedback.
    pub(super) actions: HashMap<String, (String, String)>,
}

impl Grammar {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut rules = HashMap::new();
        for block in RULES.captures_iter(text) {
            let json: Vec<_> = block[1].lines().filter(|line| !line.trim_start().starts_with('#')).collect();
            rules.extend(serde_json::from_str::<HashMap<_, _>>(&json.join("\n")).map_err(|error| error.to_string())?);
        }
        let action = |found: regex::Captures<'_>| (found[1].to_lowercase(), (found[2].to_owned(), found[3].to_owned()));
        Ok(Self { rules, actions: ACTION.captures_iter(text).map(action).collect() })
    }

    pub(super) fn say<'a>(&self, text: &str, world: &'a dyn World, bindings: &Bindings<'a>) -> Result<String, String> {
        self.expand(text, world, bindings, 0)
    }

    fn expand<'a>(
        &self,
        text: &str,
        world: &'a dyn World,
        bindings: &Bindings<'a>,
        depth: usize,
    ) -> Result<String, String> {
        if depth > MAX_DEPTH {
            return Err(format!("`{text}` expands without end"));
        }
        let again = |text: &str, bindings: &Bindings<'a>| self.expand(text, world, bindings, depth + 1);
        let mut said = String::new();
        let mut done = 0;
        for symbol in SYMBOL.captures_iter(text) {
            let whole = symbol.get_match();
            said += &text[std::mem::replace(&mut done, whole.end())..whole.start()];
            if let Some(rule) = symbol.get(3).map(|name| name.as_str()) {
                let mut alternatives = self.rules.get(rule).into_iter().flatten();
                let fitting = alternatives.find(|rule| !ways(&rule.condition, world, bindings).is_empty());
                said += &again(&fitting.ok_or_else(|| format!("no rule `{rule}` applies"))?.rhs, bindings)?;
            } else if let Some(expression) = symbol.get(4) {
                said += &evaluate(expression.as_str(), world, bindings)?;
            } else {
                let item = symbol[1].trim();
                let ways = ways(&symbol[2], world, bindings);
                for (index, way) in ways.iter().enumerate() {
                    if index > 0 {
                        said += &again(
                            if index + 1 == ways.len() { "#list_last_separator#" } else { "#list_separator#" },
                            bindings,
                        )?;
                    }
                    said += &if item.starts_with('#') { again(item, way)? } else { evaluate(item, world, way)? };
                }
                if ways.is_empty() {
                    said += &again("#list_empty#", bindings)?;
                }
            }
        }
        Ok(said + &text[done..])
    }
}

/// Each way to extend the bindings so that a conjunction holds. Two variables never stand for one object.
fn ways<'a>(condition: &str, world: &'a dyn World, bindings: &Bindings<'a>) -> Vec<Bindings<'a>> {
    let mut ways = vec![bindings.clone()];
    for atom in ATOM.captures_iter(condition) {
        let variables: Vec<_> = atom[2].split(',').filter_map(|typed| typed.split(':').next()).map(str::trim).collect();
        let extended = |way: &Bindings<'a>, objects: &'a [String]| {
            let pairs = || variables.iter().zip(objects);
            let fits = |(variable, object): (&&str, &String)| match way.get(*variable) {
                Some(bound) => bound == object,
                None => way.values().all(|other| other != object),
            };
            let new = pairs().map(|(variable, object)| ((*variable).to_owned(), object.as_str()));
            pairs().all(fits).then(|| way.clone().into_iter().chain(new).collect())
        };
        let facts = world.facts(&atom[1]);
        ways = ways.iter().flat_map(|way| facts.iter().filter_map(|objects| extended(way, objects))).collect();
    }
    ways
}

/// Texts in quotes and objects' attributes, joined by `+`. Of alternatives joined by `or`, the first is never empty.
fn evaluate(expression: &str, world: &dyn World, bindings: &Bindings<'_>) -> Result<String, String> {
    let term = |term: &str| {
        let term = term.trim();
        if term.starts_with(['\'', '"']) {
            return Ok(term.trim_matches(['\'', '"']).to_owned());
        }
        let (variable, attribute) = term.split_once('.').unwrap_or((term, "name"));
        let object =
            bindings.get(&variable.to_lowercase()).ok_or_else(|| format!("`{variable}` stands for nothing"))?;
        match attribute {
            "name" => Ok(world.name(object).to_owned()),
            "id" => Ok((*object).to_owned()),
            "definite" => Ok("the".into()),
            "indefinite" => Ok("a".into()),
            other => Err(format!("an object has no `{other}`")),
        }
    };
    expression.split(" or ").next().unwrap_or_default().split('+').map(term).collect()
}
