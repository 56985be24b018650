//! New games in the rooms of given ones: the things are moved, and a goal is drawn.

use std::sync::LazyLock;

use branchwise_task::{Error, Result};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use regex::Regex;

use super::chore::{Chore, Form};
use super::game::File;
use super::room::{Habits, Receptacle, Room, Thing};
use super::source::Source;

/// The initial facts that depend on where a thing is kept.
static WHEREABOUTS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\((?:inreceptacle|objectatlocation|iscool|ishot|isclean)\s+([^\s)]+)[^)]*\)").expect("it is valid")
});
/// The draws in a row that may give no chore that a room allows.
const PATIENCE: usize = 10_000;

/// A game, whose text is made when it is played.
pub(super) struct Variation {
    /// The position of the source with its room.
    pub(super) room: usize,
    /// The goal as the player is told it.
    pub(super) sentence: String,
    goal: String,
    chore: Chore,
    seed: u64,
}

/// Each takes the form and the wording of its goal from one source, and its room from any.
pub(super) fn draw(sources: &[Source], count: usize, seed: u64) -> Result<Vec<Variation>> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut draw_one = || {
        let model = sources.choose(&mut rng)?;
        let known = Chore::read(model.file.goal())?;
        (0..PATIENCE).find_map(|_| {
            let room = rng.random_range(0..sources.len());
            let chore = draw_chore(&known, &sources[room].room, &mut rng)?;
            let sentence = known.reworded(&model.sentence, &chore);
            Some(Variation {
                room,
                sentence,
                goal: known.reworded(model.file.goal(), &chore),
                chore,
                seed: rng.random(),
            })
        })
    };
    let fault = || Error::of_key("generate", "a game's goal has none of ALFWorld's six forms, or fits no room");
    (0..count).map(|_| draw_one().ok_or_else(fault)).collect()
}

/// One of the same form. `None` if this draw cannot be done in the room.
fn draw_chore(known: &Chore, room: &Room, rng: &mut ChaCha8Rng) -> Option<Chore> {
    let thing = room.things.choose(rng).filter(|thing| thing.is("pickupable"))?;
    let mut places: Vec<_> = holders(room, thing).map(|receptacle| &receptacle.kind).collect();
    places.sort();
    places.dedup();
    let is_possible = match known.form {
        Form::Light => room.things.iter().any(|lamp| lamp.kind == known.place),
        Form::Treat(treatment) => thing.is(treatment.property) && room.first(treatment.appliance).is_some(),
        Form::Put(count) => room.things.iter().filter(|other| other.kind == thing.kind).count() >= count,
    };
    let place = if known.form == Form::Light { &known.place } else { *places.choose(rng)? };
    // It needs somewhere else to start.
    (is_possible && places.len() > 1).then(|| Chore {
        form: known.form,
        thing: thing.kind.clone(),
        place: place.clone(),
    })
}

fn holders<'a>(room: &'a Room, thing: &Thing) -> impl Iterator<Item = &'a Receptacle> {
    room.receptacles.iter().filter(|receptacle| room.can_contain(receptacle, &thing.kind))
}

impl Variation {
    /// Each thing that can be carried goes where such things are usually kept. Half of the games are untidy, so that
    /// some need a long search: there it goes anywhere that can hold it.
    pub(super) fn file(&self, source: &Source, habits: &Habits) -> File {
        let Source { room, file, .. } = source;
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        let is_tidy = rng.random_bool(0.5);
        let mut moved = Vec::new();
        let mut facts = String::from("(:init");
        for thing in room.things.iter().filter(|thing| thing.is("pickupable")) {
            let would_be_done = |receptacle: &Receptacle| {
                matches!(self.chore.form, Form::Put(_))
                    && thing.kind == self.chore.thing
                    && receptacle.kind == self.chore.place
            };
            let allowed: Vec<_> = holders(room, thing).filter(|receptacle| !would_be_done(receptacle)).collect();
            let weight =
                |receptacle: &&Receptacle| if is_tidy { habits.weight(room, &thing.kind, receptacle) } else { 1.0 };
            if let Ok(Receptacle { id, location, .. }) = allowed.choose_weighted(&mut rng, weight) {
                facts += &format!(" (inreceptacle {0} {id}) (objectatlocation {0} {location})", thing.id);
                moved.push(thing.id.as_str());
            }
        }
        let before_goal = file.pddl_problem[..file.pddl_problem.len() - file.goal().len()].to_lowercase();
        let unless_moved =
            |found: &regex::Captures<'_>| if moved.contains(&&found[1]) { String::new() } else { found[0].to_owned() };
        File {
            pddl_domain: file.pddl_domain.clone(),
            pddl_problem: WHEREABOUTS.replace_all(&before_goal, unless_moved).replacen("(:init", &facts, 1)
                + &self.goal,
            grammar: file.grammar.replace(&source.sentence, &self.sentence),
        }
    }
}
