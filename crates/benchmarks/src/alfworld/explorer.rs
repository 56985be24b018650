//! A player that knows the chore and people's habits, but not where anything is until it has looked there.

use super::chore::{Chore, Form};
use super::game::{Game, Position};
use super::grammar::World;
use super::room::{Habits, Receptacle, Room};

struct Explorer<'a> {
    game: &'a Game,
    room: &'a Room,
    habits: &'a Habits,
    position: Position,
    /// The receptacles whose contents it has been shown.
    seen: Vec<&'a Receptacle>,
    commands: Vec<String>,
}

/// The commands with which it wins, if it does.
pub(super) fn explore(game: &Game, chore: &Chore, habits: &Habits) -> Option<Vec<String>> {
    let room = Room::of(game);
    let mut explorer =
        Explorer { game, room: &room, habits, position: game.start(), seen: Vec::new(), commands: Vec::new() };
    explorer.carry_out(chore)?;
    game.problem.is_goal(&explorer.position.state).then_some(explorer.commands)
}

impl<'a> Explorer<'a> {
    fn carry_out(&mut self, chore: &Chore) -> Option<()> {
        let mut placed = Vec::new();
        let count = if let Form::Put(count) = chore.form { count } else { 1 };
        while placed.len() < count && !self.game.problem.is_goal(&self.position.state) {
            let (thing, source) = self.find(&chore.thing, &placed)?;
            self.play("pickupobject", &[thing, &source.id])?;
            match chore.form {
                Form::Light => {
                    let (lamp, _) = self.find(&chore.place, &[])?;
                    return self.play("toggleobject", &[lamp]);
                }
                Form::Treat(treatment) => {
                    let appliance = self.room.first(treatment.appliance)?;
                    self.go_to(appliance);
                    self.play(treatment.action, &[thing, &appliance.id])?;
                }
                Form::Put(_) => {}
            }
            let target = self.room.first(&chore.place)?;
            self.go_to(target);
            self.open(target);
            self.play("putobject", &[thing, &target.id])?;
            placed.push(thing);
        }
        Some(())
    }

    /// Goes to a thing of this kind. Until it has seen one, it looks where that is likeliest for the steps it takes.
    fn find(&mut self, kind: &str, except: &[&str]) -> Option<(&'a str, &'a Receptacle)> {
        loop {
            if let Some((thing, receptacle)) = self.remember(kind, except) {
                self.go_to(receptacle);
                return Some((thing, receptacle));
            }
            let promise = |receptacle: &Receptacle| {
                self.habits.weight(self.room, kind, receptacle) / if receptacle.is_openable { 2.0 } else { 1.0 }
            };
            let unseen = self.room.receptacles.iter().filter(|receptacle| !self.has_seen(receptacle));
            let next = unseen.min_by(|one, other| promise(other).total_cmp(&promise(one)))?;
            self.go_to(next);
            self.open(next);
            if !self.has_seen(next) {
                // It stands beside the one before, so there was no going there.
                self.play("examinereceptacle", &[&next.id])?;
                self.seen.push(next);
            }
        }
    }

    /// The latest thing of this kind that it was shown, and where.
    fn remember(&self, kind: &str, except: &[&str]) -> Option<(&'a str, &'a Receptacle)> {
        let view = self.game.view(&self.position);
        let things = || self.room.things.iter().filter(|thing| thing.kind == kind && !except.contains(&&*thing.id));
        self.seen.iter().rev().find_map(|&receptacle| {
            let is_in = |id: &str| view.facts("inreceptacle").iter().any(|fact| fact == &[id, &receptacle.id]);
            Some((things().find(|thing| is_in(&thing.id))?.id.as_str(), receptacle))
        })
    }

    fn has_seen(&self, receptacle: &Receptacle) -> bool {
        self.seen.iter().any(|seen| seen.id == receptacle.id)
    }

    /// Unless it is there.
    fn go_to(&mut self, receptacle: &'a Receptacle) {
        if self.play("gotolocation", &[&receptacle.id]).is_some() && !receptacle.is_openable {
            self.seen.push(receptacle);
        }
    }

    /// If it is closed.
    fn open(&mut self, receptacle: &'a Receptacle) {
        if self.play("openobject", &[&receptacle.id]).is_some() {
            self.seen.push(receptacle);
        }
    }

    /// Gives the admissible command for this action on these objects, if there is one.
    fn play(&mut self, name: &str, objects: &[&str]) -> Option<()> {
        let problem = &self.game.problem;
        let action = self.game.admissible(&self.position).into_iter().find(|action| {
            let arguments = problem.arguments(action);
            self.game.name_of(action) == name && objects.iter().all(|object| arguments.contains(object))
        })?;
        self.commands.push(self.game.command(&action, &self.position).ok()?);
        self.position = self.game.after(&self.position, &action);
        Some(())
    }
}
