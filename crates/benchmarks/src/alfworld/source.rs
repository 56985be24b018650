//! The games that a task reads from files.

use std::path::Path;

use branchwise_input::find_files;
use branchwise_task::{Error, Result, locate, read_text};

use super::game::{File, Game};
use super::room::Room;

/// A game is parsed again when it is played.
pub(super) struct Source {
    pub(super) name: String,
    pub(super) path: String,
    pub(super) file: File,
    /// The goal as the player is told it.
    pub(super) sentence: String,
    pub(super) room: Room,
}

/// Those of a file, a glob, or a folder with games at any depth.
pub(super) fn read_all(base: &Path, pattern: &str) -> Result<Vec<Source>> {
    let paths = match locate(base, pattern) {
        folder if folder.is_dir() => find_files(&folder, "**/*.tw-pddl", "tw-pddl")?,
        _ => find_files(base, pattern, "tw-pddl")?,
    };
    paths.iter().map(|path| read(path)).collect()
}

fn read(path: &Path) -> Result<Source> {
    // Every published game is `TASK/TRIAL/game.tw-pddl`.
    let parts: Vec<_> =
        path.with_extension("").iter().rev().take(3).map(|part| part.to_string_lossy().into_owned()).collect();
    let name = match &parts[..] {
        [stem, trial, task] if stem == "game" => format!("{task}/{trial}"),
        _ => parts[0].clone(),
    };
    let text = read_text(path)?;
    let path = path.display().to_string();
    let file =
        serde_json::from_str(&text).map_err(|error| Error::Input(format!("{path}: this is no game: {error}")))?;
    let game = Game::parse(&path, &file)?;
    let sentence = game.tell("task", &game.start())?.trim_start_matches("Your task is to: ").to_owned();
    Ok(Source { name, path, file, sentence, room: Room::of(&game) })
}
