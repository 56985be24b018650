//! ALFWorld's text games (Shridhar et al. 2021): household tasks in a room that must be explored.

mod chore;
mod explorer;
mod game;
mod grammar;
mod room;
mod source;
mod variation;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use branchwise_agent::{self as agent, Branching, Contract, Effect, Environment, Goals, Observation, Place, Reference};
use branchwise_agent::{State, ToolCall, Verdict, object, text};
use branchwise_input::digest;
use branchwise_task::{Error, Graded, Result, Table, Task, task_keys};
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use self::chore::Chore;
use self::explorer::explore;
use self::game::{File, Game, Position};
use self::room::Habits;
use self::source::Source;
use self::variation::Variation;

const ACT: &str = "act";
const MOST_GENERATED: usize = 1_000_000;

/// The keys of `[task]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    /// A game's file, a glob, or a folder with games at any depth.
    problems: Option<String>,
    generate: Option<Generate>,
    /// Whether a command is decoded as a choice among the admissible ones. By default it is.
    admissible: Option<bool>,
    #[serde(default)]
    reference: Solver,
}

/// The keys of `[task.generate]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Generate {
    /// The games whose rooms and forms of goals are used, named as `problems` are.
    from: String,
    count: usize,
    #[serde(default)]
    seed: u64,
}

/// Who makes the reference solutions.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Solver {
    /// A classical planner, which knows where everything is.
    #[default]
    Planner,
    Explorer,
}

struct Games {
    sources: Vec<Source>,
    /// If there are any, they are played in place of the sources.
    variations: Option<Vec<Variation>>,
    habits: Habits,
    admissible: bool,
    solver: Solver,
}

pub(crate) fn load(options: &Table, base: &Path) -> Result<Task> {
    let Options { problems, generate, admissible, reference } = task_keys(options)?;
    let sources = match (&problems, &generate) {
        (Some(pattern), None) | (None, Some(Generate { from: pattern, .. })) => source::read_all(base, pattern)?,
        _ => return Err(Error::Input("give either `problems` (a folder, a glob or a file) or `generate`".into())),
    };
    let variations = match generate {
        Some(Generate { count, .. }) if count > MOST_GENERATED => {
            return Err(Error::of_key("generate", format!("count must be at most {MOST_GENERATED}")));
        }
        Some(Generate { count, seed, .. }) => Some(variation::draw(&sources, count, seed)?),
        None => None,
    };
    let habits = Habits::of(sources.iter().map(|source| &source.room));
    let admissible = admissible.unwrap_or(true);
    Ok(agent::task(Arc::new(Games { sources, variations, habits, admissible, solver: reference })))
}

struct Household {
    game: Game,
    admissible: bool,
}

fn place(position: Position) -> Place {
    Place::new(digest(format!("{:?}", position.state)), position)
}

#[async_trait]
impl Environment for Household {
    fn branching(&self) -> Branching {
        Branching::Snapshot
    }

    fn tools(&self) -> Vec<Contract> {
        static HOLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[.*\]|\{\w+\}").expect("it is valid"));
        let forms: BTreeSet<_> = self.game.templates().map(|template| HOLE.replace_all(template, "X")).collect();
        let description = format!("Give one command: {}.", Vec::from_iter(forms).join(", "));
        vec![Contract::new(
            ACT,
            description,
            object(json!({"command": {"type": "string", "maxLength": 100}}), 1),
            Effect::Reversible,
        )]
    }

    async fn reset(&self) -> agent::Result<Place> {
        Ok(place(self.game.start()))
    }

    fn describe(&self, place: &Place, _: &Verdict) -> agent::Result<String> {
        Ok(self.game.tell("intro", place.get()?)?)
    }

    async fn call(&self, before: &Place, _: &str, arguments: &Table) -> agent::Result<Observation> {
        Ok(match self.game.step(before.get()?, text(arguments, "command"))? {
            (said, Some(next)) => Observation::new(said).at(place(next)),
            (said, None) => Observation::new(said),
        })
    }

    /// The game says when it is won, and nothing before that.
    fn has_verifier(&self) -> bool {
        true
    }

    async fn verdict(&self, place: &Place, _: Option<&Verdict>) -> agent::Result<Verdict> {
        Ok(Verdict::new(f64::from(self.game.problem.is_goal(&place.get::<Position>()?.state)), ""))
    }

    fn narrow(&self, place: &Place, contract: &Contract, schema: &mut Value) -> agent::Result<()> {
        if self.admissible && contract.name == ACT {
            schema["properties"]["command"] =
                json!({"enum": Vec::from_iter(self.game.commands(place.get()?)?.into_keys())});
        }
        Ok(())
    }
}

impl Games {
    /// A game's contents, and the path of the file that they come from.
    fn file(&self, index: usize) -> (&str, File) {
        let Some(variations) = &self.variations else {
            return (&self.sources[index].path, self.sources[index].file.clone());
        };
        let source = &self.sources[variations[index].room];
        (&source.path, variations[index].file(source, &self.habits))
    }

    fn game(&self, index: usize) -> Result<Game> {
        let (path, file) = self.file(index);
        Game::parse(path, &file)
    }
}

#[async_trait]
impl Goals for Games {
    fn names(&self) -> Vec<String> {
        match &self.variations {
            Some(variations) => (1..=variations.len()).map(|number| format!("game-{number}")).collect(),
            None => self.sources.iter().map(|source| source.name.clone()).collect(),
        }
    }

    fn goal(&self, index: usize) -> String {
        match &self.variations {
            Some(variations) => variations[index].sentence.clone(),
            None => self.sources[index].sentence.clone(),
        }
    }

    fn given(&self) -> Vec<String> {
        ["a goal test".into()].into_iter().chain(self.admissible.then(|| "the admissible commands".into())).collect()
    }

    fn has_answers(&self) -> bool {
        false
    }

    async fn environment(&self, index: usize) -> agent::Result<Arc<dyn Environment>> {
        Ok(Arc::new(Household { game: self.game(index)?, admissible: self.admissible }))
    }

    async fn grade(&self, _: usize, environment: &dyn Environment, state: &State) -> agent::Result<bool> {
        Ok(environment.verdict(state.place(), None).await?.passed)
    }

    /// The tree shows what could have been done at each step of the path that is handed in.
    fn conclude(&self, index: usize, _: &dyn Environment, state: &State, graded: &mut Graded) -> agent::Result<()> {
        let game = self.game(index)?;
        let nodes = Vec::from_iter([0].into_iter().chain(graded.tree.path.clone()));
        let places: Vec<_> = state.places().collect();
        graded.tree.nodes[0].state = Some(game.tell("intro", &game.start())?);
        if nodes.len() == places.len() {
            for (&node, place) in nodes.iter().zip(&places) {
                let commands = Vec::from_iter(game.commands(place.get()?)?.into_keys());
                graded.tree.nodes[node].notes.insert("admissible".into(), commands.join("\n"));
            }
        }
        Ok(())
    }

    async fn reference(&self, index: usize) -> agent::Result<Reference> {
        let (path, file) = self.file(index);
        let game = Game::parse(path, &file)?;
        let commands = match self.solver {
            Solver::Planner => planned(&game).await?,
            Solver::Explorer => Chore::read(file.goal()).and_then(|chore| explore(&game, &chore, &self.habits)),
        };
        let commands = commands.ok_or_else(|| Error::Input(format!("{path}: no solution was found")))?;
        let calls = commands.into_iter().map(|command| ToolCall::new(ACT, json!({"command": command}))).collect();
        Ok(Reference { calls, answer: None })
    }
}

async fn planned(game: &Game) -> Result<Option<Vec<String>>> {
    let Some(plan) = crate::pddl::classical_plan(&game.problem).await? else { return Ok(None) };
    let mut commands = Vec::new();
    let mut position = game.start();
    for action in plan {
        commands.push(game.command(&action, &position)?);
        position = game.after(&position, &action);
    }
    Ok(Some(commands))
}
