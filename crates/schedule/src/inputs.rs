//! Where the recurrent layers' inputs of recent tokens are.

use rustc_hash::FxHashMap;

use crate::Slot;

struct Place {
    owner: Option<Slot>,
    needed_at: u64,
}

/// Places are reused in turn, but never in a pass that needs them.
pub(crate) struct Inputs {
    capacity: usize,
    places: Vec<Place>,
    place_of: FxHashMap<Slot, usize>,
    next: usize,
}

impl Inputs {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, places: Vec::new(), place_of: FxHashMap::default(), next: 0 }
    }

    pub(crate) fn place_of(&self, slot: Slot) -> Option<usize> {
        self.place_of.get(&slot).copied()
    }

    /// Keeps a token's inputs, if they are there, through this pass.
    pub(crate) fn need(&mut self, slot: Slot, pass: u64) {
        if let Some(place) = self.place_of(slot) {
            self.places[place].needed_at = pass;
        }
    }

    /// Gives a place to a token that has none. The pass must need fewer places than there are.
    pub(crate) fn add(&mut self, slot: Slot, pass: u64) {
        let place = Place { owner: Some(slot), needed_at: pass };
        if self.places.len() < self.capacity {
            self.place_of.insert(slot, self.places.len());
            self.places.push(place);
            return;
        }
        let mut in_turn = (self.next..self.capacity).chain(0..self.next);
        let index = in_turn.find(|&index| self.places[index].needed_at < pass).expect("the pass fits");
        if let Some(owner) = std::mem::replace(&mut self.places[index], place).owner {
            self.place_of.remove(&owner);
        }
        self.place_of.insert(slot, index);
        self.next = index + 1;
    }

    pub(crate) fn remove(&mut self, slot: Slot) {
        if let Some(place) = self.place_of.remove(&slot) {
            self.places[place].owner = None;
        }
    }
}
