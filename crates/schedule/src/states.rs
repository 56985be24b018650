//! Which recurrent states a pass starts from, and which it keeps.
//!
//! The state after any cached token can be had in one of three ways, from the cheapest on:
//!
//! 1. It is kept. States are kept where the tree branches and where sequences end. That of a sequence which goes on
//!    token by token moves along with it, in place.
//! 2. The tokens since the nearest kept state above are *replayed*: only the recurrence runs over them. That needs
//!    their inputs to the recurrent layers, which are kept for recent tokens.
//! 3. Those tokens are *recomputed* by the whole network.
//!
//! So all of this is only a cache, and splitting, evicting and rolling drafts back need know nothing of it.

use rustc_hash::FxHashMap;

use crate::inputs::Inputs;
use crate::{Batch, Slot, Token};

/// What the recurrent layers have room for.
#[derive(Debug, Clone, Copy)]
pub struct StateRoom {
    /// The kept states. There must be at least two.
    pub states: usize,
    /// The tokens whose inputs are kept: all of the cache's, or at least `pass_tokens + states × history`.
    pub inputs: usize,
    /// The tokens before its own whose inputs a token needs.
    pub history: usize,
    /// The most rows in a batch.
    pub batch_tokens: usize,
    /// The most tokens in the stretches of one pass, which must be at least that.
    pub pass_tokens: usize,
}

/// What to run next for a batch.
#[derive(Debug)]
pub enum Pass {
    /// Its first rows, which are usually all. [`States::commit`] follows if they have run.
    Rows {
        /// How many.
        rows: usize,
        /// Their stretches, each after any that it starts from.
        stretches: Vec<Stretch>,
    },
    /// Cached tokens before its first row. The batch is planned again after them.
    Recompute(Batch),
}

/// Consecutive tokens to run the recurrence over.
#[derive(Debug, Clone)]
pub struct Stretch {
    /// The state before the first.
    pub start: Start,
    /// Where the tokens' inputs are. Those of new tokens are to be put there.
    pub inputs: Vec<usize>,
    /// The same for the tokens just before them, as far as there are any.
    pub history: Vec<usize>,
    /// The row of the first, unless they are only replayed.
    pub first_row: Option<usize>,
    /// The place at which the state after the last is to be kept. If that is its start, nothing else starts there.
    pub keep_at: Option<usize>,
}

/// Where a state comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Start {
    /// The start of a sequence.
    Empty,
    /// A place among the kept states.
    Kept(usize),
    /// The end of an earlier stretch of the same pass, which is either kept or the stretch just before.
    After(usize),
}

/// A stretch by its slots, before anything has a place.
struct Piece {
    start: Start,
    slots: Vec<Slot>,
    history: Vec<Slot>,
    first_row: Option<usize>,
}

impl Piece {
    fn is_one_new_token(&self) -> bool {
        self.first_row.is_some() && self.slots.len() == 1
    }
}

/// The pieces of a pass, and the room that they take.
#[derive(Default)]
struct Pieces {
    all: Vec<Piece>,
    /// How many start from each state.
    followers: FxHashMap<Start, usize>,
    tokens: usize,
    /// The kept states that are started from, and the ends that must be kept since several start from them.
    states: usize,
}

impl Pieces {
    fn followers(&self, start: Start) -> usize {
        self.followers.get(&start).copied().unwrap_or(0)
    }

    /// Adds pieces of which each follows the one before, if there is room for them.
    fn add(&mut self, pieces: Vec<Piece>, room: StateRoom) -> bool {
        let takes_a_state = match pieces[0].start {
            Start::Empty => false,
            start @ Start::Kept(_) => self.followers(start) == 0,
            start @ Start::After(_) => self.followers(start) == 1,
        };
        let states = self.states + usize::from(takes_a_state);
        let tokens = self.tokens + pieces.iter().map(|piece| piece.slots.len()).sum::<usize>();
        if states > room.states || tokens > room.pass_tokens {
            return false;
        }
        self.states = states;
        self.tokens = tokens;
        for piece in pieces {
            *self.followers.entry(piece.start).or_default() += 1;
            self.all.push(piece);
        }
        true
    }
}

/// A segment above the row that is being planned.
struct Ancestor {
    segment: usize,
    /// The state at its end, once that is known.
    end: Option<Start>,
}

struct Kept {
    /// That of the token which it follows.
    slot: Slot,
    /// The last tokens up to there, whose inputs stay for as long as it does.
    history: Vec<Slot>,
    used_at: u64,
    /// How many stretches have started from it. After exactly one, its sequence has moved on.
    uses: usize,
    /// Whether it was reached by one new token, as in decoding.
    is_in_passing: bool,
}

/// The kept states and inputs.
pub struct States {
    room: StateRoom,
    places: Vec<Option<Kept>>,
    place_of: FxHashMap<Slot, usize>,
    inputs: Inputs,
    /// By slot.
    tokens: Vec<Token>,
    clock: u64,
    /// What the planned pass will have kept, once it has run.
    promised_states: Vec<(usize, Kept)>,
    promised_inputs: Vec<Slot>,
}

impl States {
    /// With nothing kept.
    pub fn new(room: StateRoom) -> Self {
        Self {
            room,
            places: std::iter::repeat_with(|| None).take(room.states).collect(),
            place_of: FxHashMap::default(),
            inputs: Inputs::new(room.inputs),
            tokens: Vec::new(),
            clock: 0,
            promised_states: Vec::new(),
            promised_inputs: Vec::new(),
        }
    }

    /// Plans as much of a batch as one pass can take. What a pass would overwrite counts as lost from now on, so it
    /// does no harm if the pass fails halfway.
    ///
    /// When memory is short, `most_tokens` bounds the pass's tokens, unless the batch alone has more.
    pub fn plan(&mut self, batch: &Batch, most_tokens: usize) -> Pass {
        self.begin(batch);
        let room = StateRoom {
            batch_tokens: self.room.batch_tokens.min(most_tokens),
            pass_tokens: self.room.pass_tokens.min(most_tokens.max(batch.tokens.len())),
            ..self.room
        };
        let mut pieces = Pieces::default();
        let mut rows = batch.tokens.len();
        let mut path: Vec<Ancestor> = Vec::new();
        for (index, segment) in batch.segments.iter().enumerate() {
            path.truncate(path.partition_point(|above| batch.segments[above.segment].rows.end > segment.rows.start));
            path.push(Ancestor { segment: index, end: None });
            if !segment.new {
                continue;
            }
            let more = self.pieces_along(batch, &mut path, pieces.all.len());
            let replayed = more.iter().filter(|piece| piece.first_row.is_none()).flat_map(|piece| &piece.slots);
            let replayed_count = replayed.clone().count();
            let can_replay = replayed.clone().all(|&slot| self.inputs.place_of(slot).is_some());
            if can_replay && pieces.add(more, room) {
                continue;
            }
            if pieces.all.is_empty() {
                let first = segment.position as usize - replayed_count;
                let positions = first..first + replayed_count.min(room.batch_tokens);
                return Pass::Recompute(batch.before_first_row(positions, &self.tokens));
            }
            rows = segment.rows.start;
            break;
        }
        self.place_inputs(&pieces.all);
        let places = self.place_states(&pieces);
        let stretches = pieces.all.into_iter().zip(places).map(|(piece, place)| self.stretch(piece, place)).collect();
        Pass::Rows { rows, stretches }
    }

    /// Takes note that the planned pass has run.
    pub fn commit(&mut self) {
        self.promised_inputs.clear();
        for (place, kept) in self.promised_states.drain(..) {
            self.place_of.insert(kept.slot, place);
            self.places[place] = Some(kept);
        }
    }

    /// Forgets what a failed pass promised, and what the batch's slots held before.
    fn begin(&mut self, batch: &Batch) {
        self.clock += 1;
        self.promised_states.clear();
        for slot in self.promised_inputs.drain(..) {
            self.inputs.remove(slot);
        }
        for (&slot, &token) in batch.slots.iter().zip(&batch.tokens) {
            if let Some(place) = self.place_of.remove(&slot) {
                self.places[place] = None;
            }
            if self.tokens.len() <= slot as usize {
                self.tokens.resize(slot as usize + 1, 0);
            }
            self.tokens[slot as usize] = token;
        }
    }

    /// The pieces from the lowest known state on the path down to its end. The first will have the number `next`.
    fn pieces_along(&self, batch: &Batch, path: &mut [Ancestor], next: usize) -> Vec<Piece> {
        let (first_depth, mut passed, mut start) = self.lowest_known_state(batch, path);
        let mut pieces = Vec::new();
        for depth in first_depth..path.len() {
            let segment = &batch.segments[path[depth].segment];
            if passed < segment.slots.len() {
                let own_history = segment.slots.slice(passed.saturating_sub(self.room.history)..passed);
                let above =
                    path[..depth].iter().rev().flat_map(|above| batch.segments[above.segment].slots.iter().rev());
                let mut history: Vec<_> = own_history.iter().rev().chain(above).take(self.room.history).collect();
                history.reverse();
                let slots = segment.slots.slice(passed..segment.slots.len()).iter().collect();
                pieces.push(Piece { start, slots, history, first_row: segment.new.then_some(segment.rows.start) });
                start = Start::After(next + pieces.len() - 1);
            }
            path[depth].end = Some(start);
            passed = 0;
        }
        pieces
    }

    /// The depth of a segment, how many of its tokens are behind the state, and the state.
    fn lowest_known_state(&self, batch: &Batch, path: &[Ancestor]) -> (usize, usize, Start) {
        for (depth, ancestor) in path.iter().enumerate().rev() {
            if let Some(end) = ancestor.end {
                return (depth + 1, 0, end);
            }
            let slots = &batch.segments[ancestor.segment].slots;
            for (from_end, slot) in slots.iter().rev().enumerate() {
                if let Some(&place) = self.place_of.get(&slot) {
                    return (depth, slots.len() - from_end, Start::Kept(place));
                }
            }
        }
        (0, 0, Start::Empty)
    }

    fn place_inputs(&mut self, pieces: &[Piece]) {
        let of_pass = || pieces.iter().flat_map(|piece| &piece.slots);
        let of_states = self.places.iter().flatten().flat_map(|kept| &kept.history);
        for &slot in of_pass().chain(of_states) {
            self.inputs.need(slot, self.clock);
        }
        for &slot in of_pass() {
            if self.inputs.place_of(slot).is_none() {
                self.inputs.add(slot, self.clock);
                self.promised_inputs.push(slot);
            }
        }
    }

    /// Where each piece's end is to be kept. If places are short, branch points come first, and then the leaves.
    fn place_states(&mut self, pieces: &Pieces) -> Vec<Option<usize>> {
        for (&start, &followers) in &pieces.followers {
            if let Start::Kept(place) = start {
                let kept = self.places[place].as_mut().expect("a piece starts from it");
                kept.uses += followers;
                kept.used_at = self.clock;
            }
        }
        let own_start = |piece: &Piece| match piece.start {
            Start::Kept(place) if pieces.followers(piece.start) == 1 => Some(place),
            _ => None,
        };
        let is_passed_through =
            |place: &usize| self.places[*place].as_ref().is_some_and(|kept| kept.is_in_passing && kept.uses == 1);
        let mut places = vec![None; pieces.all.len()];
        let mut unplaced = Vec::new();
        for (index, piece) in pieces.all.iter().enumerate() {
            match own_start(piece).filter(is_passed_through) {
                Some(place) if piece.is_one_new_token() => places[index] = Some(place),
                _ => unplaced.push(index),
            }
        }

        unplaced.sort_by_key(|&index| match pieces.followers(Start::After(index)) {
            2.. => 0,
            0 => 1,
            1 => 2,
        });
        let mut idle = self.idle_places(unplaced.len()).into_iter();
        for index in unplaced {
            let piece = &pieces.all[index];
            places[index] = idle.next();
            // Several new tokens may be a draft, whose rejection needs the state before it.
            if places[index].is_none() && (piece.first_row.is_none() || piece.is_one_new_token()) {
                places[index] = own_start(piece);
            }
        }

        for (index, piece) in pieces.all.iter().enumerate() {
            if let Some(place) = places[index] {
                self.promise(place, piece, pieces.followers(Start::After(index)));
            }
        }
        places
    }

    /// Up to `count` places that this pass does not start from: the free ones, those whose sequence has moved on, and
    /// then those that were used longest ago.
    fn idle_places(&self, count: usize) -> Vec<usize> {
        let mut idle: Vec<_> =
            (0..self.places.len()).filter(|&place| self.places[place].is_none()).take(count).collect();
        if idle.len() < count {
            let mut taken = Vec::new();
            for (place, kept) in self.places.iter().enumerate() {
                if let Some(kept) = kept.as_ref().filter(|kept| kept.used_at < self.clock) {
                    taken.push((kept.uses != 1, kept.used_at, place));
                }
            }
            taken.sort_unstable();
            idle.extend(taken.into_iter().map(|(.., place)| place).take(count - idle.len()));
        }
        idle
    }

    fn promise(&mut self, place: usize, piece: &Piece, uses: usize) {
        if let Some(overwritten) = self.places[place].take() {
            self.place_of.remove(&overwritten.slot);
        }
        let history = piece.history.iter().chain(&piece.slots).rev().take(self.room.history).copied().collect();
        let slot = *piece.slots.last().expect("no piece is empty");
        let is_in_passing = piece.is_one_new_token();
        self.promised_states.push((place, Kept { slot, history, used_at: self.clock, uses, is_in_passing }));
    }

    fn stretch(&self, piece: Piece, keep_at: Option<usize>) -> Stretch {
        let places = |slots: &[Slot]| -> Vec<usize> {
            slots.iter().map(|&slot| self.inputs.place_of(slot).expect("the pass keeps its inputs")).collect()
        };
        Stretch {
            start: piece.start,
            inputs: places(&piece.slots),
            history: places(&piece.history),
            first_row: piece.first_row,
            keep_at,
        }
    }
}
