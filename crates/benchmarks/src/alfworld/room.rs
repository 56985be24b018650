//! A game's furniture and things, and where people usually keep each kind of thing.

use std::collections::{BTreeMap, BTreeSet};

use super::game::Game;
use super::grammar::World;

/// A receptacle that could hold a kind of thing counts as if it had been seen to so often.
const UNSEEN: f64 = 0.3;

pub(super) struct Receptacle {
    pub(super) id: String,
    pub(super) kind: String,
    pub(super) location: String,
    pub(super) is_openable: bool,
}

pub(super) struct Thing {
    pub(super) id: String,
    pub(super) kind: String,
    /// The kind of receptacle in which it starts.
    pub(super) home: String,
    /// Such as `pickupable` and `heatable`.
    pub(super) properties: Vec<&'static str>,
}

impl Thing {
    pub(super) fn is(&self, property: &str) -> bool {
        self.properties.contains(&property)
    }
}

pub(super) struct Room {
    /// Those of one kind are in the order of the numbers in their names.
    pub(super) receptacles: Vec<Receptacle>,
    /// Those that start in a receptacle.
    pub(super) things: Vec<Thing>,
    /// Pairs of a kind of receptacle and a kind of thing.
    can_contain: BTreeSet<(String, String)>,
}

impl Room {
    pub(super) fn of(game: &Game) -> Self {
        let view = game.view(&game.start());
        let pairs = |predicate: &str| view.facts(predicate).iter().filter_map(|fact| fact.first().zip(fact.get(1)));
        let second = |predicate: &str, first: &str| Some(pairs(predicate).find(|(own, _)| *own == first)?.1.to_owned());
        let is = |predicate: &str, id: &String| view.facts(predicate).iter().any(|fact| fact.contains(id));
        let receptacle = |(id, location): (&String, &String)| {
            let kind = second("receptacletype", id)?;
            Some(Receptacle { id: id.clone(), kind, location: location.clone(), is_openable: is("openable", id) })
        };
        let thing = |(id, kind): (&String, &String)| {
            let home = second("receptacletype", &second("inreceptacle", id)?)?;
            let mut properties = vec!["pickupable", "cleanable", "heatable", "coolable"];
            properties.retain(|property| is(property, id));
            Some(Thing { id: id.clone(), kind: kind.clone(), home, properties })
        };
        Self {
            receptacles: pairs("receptacleatlocation").rev().filter_map(receptacle).collect(),
            things: pairs("objecttype").filter_map(thing).collect(),
            can_contain: pairs("cancontain").map(|(receptacle, thing)| (receptacle.clone(), thing.clone())).collect(),
        }
    }

    pub(super) fn can_contain(&self, receptacle: &Receptacle, thing: &str) -> bool {
        self.can_contain.contains(&(receptacle.kind.clone(), thing.to_owned()))
    }

    /// The first receptacle of a kind.
    pub(super) fn first(&self, kind: &str) -> Option<&Receptacle> {
        self.receptacles.iter().find(|receptacle| receptacle.kind == kind)
    }
}

/// How often each kind of thing starts in each kind of receptacle.
#[derive(Default)]
pub(super) struct Habits(BTreeMap<(String, String), f64>);

impl Habits {
    pub(super) fn of<'a>(rooms: impl Iterator<Item = &'a Room>) -> Self {
        let mut habits = Self::default();
        for thing in rooms.flat_map(|room| &room.things) {
            *habits.0.entry((thing.kind.clone(), thing.home.clone())).or_default() += 1.0;
        }
        habits
    }

    /// In proportion to the chance that a thing of this kind is in this receptacle.
    pub(super) fn weight(&self, room: &Room, thing: &str, receptacle: &Receptacle) -> f64 {
        let seen = self.0.get(&(thing.to_owned(), receptacle.kind.clone())).copied().unwrap_or(0.0);
        let alike = room.receptacles.iter().filter(|other| other.kind == receptacle.kind).count();
        (seen + if room.can_contain(receptacle, thing) { UNSEEN } else { 0.0 }) / alike as f64
    }
}
