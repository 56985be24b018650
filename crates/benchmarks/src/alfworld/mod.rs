//! ALFWorld's text games (Shridhar et al. 2021): household tasks in a room that must be explored.

mod game;
mod grammar;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use branchwise_agent::{self as agent, Branching, Contract, Effect, Environment, Goals, Observation, Place, Reference};
use branchwise_agent::{State, ToolCall, Verdict, object, text};
use branchwise_input::{digest, find_files};
use branchwise_task::{Error, Graded, Result, Table, Task, locate, read_text, task_keys};
use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use self::game::{Game, Position};

const ACT: &str = "act";

/// The keys of `[task]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    /// A game's file, a glob, or a folder with games at any depth.
    problems: String,
    /// Whether a command is decoded as a choice among the admissible ones. By default it is.
    admissible: Option<bool>,
}

/// A game is parsed when it is played.
struct Stored {
    name: String,
    file: String,
    text: String,
    goal: String,
}

struct Games {
    all: Vec<Stored>,
    admissible: bool,
}

pub(crate) fn load(options: &Table, base: &Path) -> Result<Task> {
    let Options { problems, admissible } = task_keys(options)?;
    let files = match locate(base, &problems) {
        folder if folder.is_dir() => find_files(&folder, "**/*.tw-pddl", "tw-pddl")?,
        _ => find_files(base, &problems, "tw-pddl")?,
    };
    let mut all = Vec::new();
    for path in files {
        let file = path.display().to_string();
        let text = read_text(&path)?;
        let game = Game::parse(&file, &text)?;
        let goal = game.tell("task", &game.start())?.trim_start_matches("Your task is to: ").to_owned();
        // Every published game is `TASK/TRIAL/game.tw-pddl`.
        let parts: Vec<_> =
            path.with_extension("").iter().rev().take(3).map(|part| part.to_string_lossy().into_owned()).collect();
        let name = match &parts[..] {
            [stem, trial, task] if stem == "game" => format!("{task}/{trial}"),
            _ => parts[0].clone(),
        };
        all.push(Stored { name, file, text, goal });
    }
    Ok(agent::task(Arc::new(Games { all, admissible: admissible.unwrap_or(true) })))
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
    fn game(&self, index: usize) -> Result<Game> {
        Game::parse(&self.all[index].file, &self.all[index].text)
    }
}

#[async_trait]
impl Goals for Games {
    fn names(&self) -> Vec<String> {
        self.all.iter().map(|stored| stored.name.clone()).collect()
    }

    fn goal(&self, index: usize) -> String {
        self.all[index].goal.clone()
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

    /// A classical planner's plan, which knows where everything is.
    async fn reference(&self, index: usize) -> agent::Result<Reference> {
        let game = self.game(index)?;
        let mut calls = Vec::new();
        let unsolved = || Error::Input(format!("{}: the planner found no plan", self.all[index].file));
        let mut position = game.start();
        for action in crate::pddl::classical_plan(&game.problem).await?.ok_or_else(unsolved)? {
            let command = game.command(&action, &position)?;
            position = game.step(&position, &command)?.1.unwrap_or(position);
            calls.push(ToolCall::new(ACT, json!({"command": command})));
        }
        Ok(Reference { calls, answer: None })
    }
}
