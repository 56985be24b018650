//! The recurrent states against a model in which a state is the whole text so far, so that any wrong start shows.

use std::collections::BTreeMap;

use branchwise_schedule::{Batch, Limits, Pass, Scheduler, Start, StateRoom, States, Stretch, Token};
use proptest::collection::vec;
use proptest::prelude::*;

const HISTORY: usize = 2;
const GARBAGE: Token = 99;

struct Model {
    states: States,
    room: StateRoom,
    kept: Vec<Vec<Token>>,
    inputs: Vec<Token>,
    /// By slot, the text that its row was computed from.
    texts: BTreeMap<u32, Vec<Token>>,
    /// For each of the passes to come, whether it fails after it has written garbage.
    failures: Vec<bool>,
    most_tokens: usize,
    passes: usize,
    replayed: usize,
    recomputed: usize,
    in_place: usize,
}

impl Model {
    fn new(states: usize, batch_tokens: usize, pass_tokens: usize) -> Self {
        let room =
            StateRoom { states, inputs: pass_tokens + states * HISTORY, history: HISTORY, batch_tokens, pass_tokens };
        Self {
            states: States::new(room),
            room,
            kept: vec![Vec::new(); states],
            inputs: vec![GARBAGE; room.inputs],
            texts: BTreeMap::new(),
            failures: Vec::new(),
            most_tokens: usize::MAX,
            passes: 0,
            replayed: 0,
            recomputed: 0,
            in_place: 0,
        }
    }

    fn forward(&mut self, batch: &Batch) {
        assert!(batch.tokens.len() <= self.room.batch_tokens);
        let mut rest = batch.clone();
        while !rest.tokens.is_empty() {
            self.passes += 1;
            assert!(self.passes < 100_000, "no progress");
            match self.states.plan(&rest, self.most_tokens) {
                Pass::Recompute(earlier) => {
                    assert!(earlier.tokens.len() <= self.most_tokens);
                    self.recomputed += earlier.tokens.len();
                    let before: Vec<_> = earlier.slots.iter().map(|slot| self.texts[slot].clone()).collect();
                    self.forward(&earlier);
                    assert!(earlier.slots.iter().map(|slot| &self.texts[slot]).eq(&before));
                }
                Pass::Rows { stretches, .. } if self.failures.pop() == Some(true) => {
                    for place in stretches.iter().filter_map(|stretch| stretch.keep_at) {
                        self.kept[place] = vec![GARBAGE];
                    }
                }
                Pass::Rows { rows, stretches } => {
                    let tokens: usize = stretches.iter().map(|stretch| stretch.inputs.len()).sum();
                    assert!(tokens <= self.room.pass_tokens.min(self.most_tokens.max(rest.tokens.len())));
                    self.run(&rest.part(0..rows), &stretches);
                    self.states.commit();
                    rest = rest.part(rows..rest.tokens.len());
                }
            }
        }
    }

    fn run(&mut self, batch: &Batch, stretches: &[Stretch]) {
        let mut rows = 0;
        for stretch in stretches {
            let Some(first_row) = stretch.first_row else { continue };
            assert_eq!(first_row, rows);
            for &place in &stretch.inputs {
                self.inputs[place] = batch.tokens[rows];
                rows += 1;
            }
        }
        assert_eq!(rows, batch.tokens.len());

        let mut text = Vec::new();
        for (index, stretch) in stretches.iter().enumerate() {
            match stretch.start {
                Start::Empty => text.clear(),
                Start::Kept(place) => text.clone_from(&self.kept[place]),
                Start::After(before) if before + 1 == index => {}
                Start::After(before) => text.clone_from(&self.kept[stretches[before].keep_at.unwrap()]),
            }
            let history: Vec<_> = stretch.history.iter().map(|&place| self.inputs[place]).collect();
            assert_eq!(history, text[text.len().saturating_sub(HISTORY)..]);
            for (offset, &place) in stretch.inputs.iter().enumerate() {
                text.push(self.inputs[place]);
                match stretch.first_row {
                    Some(first_row) => {
                        assert_eq!(batch.positions[first_row + offset] as usize + 1, text.len());
                        self.texts.insert(batch.slots[first_row + offset], text.clone());
                    }
                    None => self.replayed += 1,
                }
            }
            if let Some(place) = stretch.keep_at {
                // Stretches that do not follow each other run in any order.
                let readers = stretches.iter().filter(|other| other.start == Start::Kept(place)).count();
                assert_eq!(readers, usize::from(stretch.start == Start::Kept(place)));
                self.in_place += readers;
                self.kept[place].clone_from(&text);
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(0), cases: 1000, ..Default::default() })]

    #[test]
    fn each_row_continues_its_own_sequence(
        waves in vec(vec((vec(0..2u32, 1..14), vec((0..3usize, vec(0..2u32, 1..3)), 0..6)), 1..6), 1..10),
        states in 2..9usize, batch_tokens in 1..20usize, spare_tokens in 0..12usize, failures in vec(any::<bool>(), 0..40),
        most_tokens in 1..60usize,
    ) {
        let mut scheduler = Scheduler::new(Limits { cache_tokens: 60, batch_tokens, sequences: 8 });
        let mut model = Model::new(states, batch_tokens, batch_tokens + spare_tokens);
        model.failures = failures;
        model.most_tokens = most_tokens;
        for wave in waves {
            let mut live = BTreeMap::new();
            for (tokens, rewrites) in wave {
                live.insert(scheduler.submit(tokens.clone()), (tokens, rewrites));
            }
            while !live.is_empty() {
                let step = scheduler.plan();
                model.forward(&step.batch);
                for id in step.ready {
                    let (mut tokens, mut rewrites) = live.remove(&id).unwrap();
                    prop_assert_eq!(&model.texts[&scheduler.slots(id, tokens.len() - 1).unwrap()[0]], &tokens);
                    let Some((dropped, added)) = rewrites.pop() else {
                        scheduler.remove(id);
                        continue;
                    };
                    tokens.truncate(tokens.len().saturating_sub(dropped));
                    scheduler.rewrite(id, tokens.len(), &added);
                    tokens.extend(added);
                    live.insert(id, (tokens, rewrites));
                }
            }
        }
    }
}

fn scheduler() -> Scheduler {
    Scheduler::new(Limits { cache_tokens: 1000, batch_tokens: 64, sequences: 8 })
}

#[test]
fn decoding_moves_its_state_along_and_leaves_the_branch_point() {
    let mut scheduler = scheduler();
    let mut model = Model::new(5, 64, 64);
    let ids = [1, 2, 3].map(|last| scheduler.submit([vec![0; 20], vec![last]].concat()));
    for length in 21..121 {
        model.forward(&scheduler.plan().batch);
        ids.iter().for_each(|&id| scheduler.rewrite(id, length, &[5]));
    }
    scheduler.submit([vec![0; 20], vec![4]].concat());
    model.forward(&scheduler.plan().batch);
    assert_eq!((model.passes, model.in_place), (101, 300));
    assert_eq!((model.replayed, model.recomputed), (0, 0));
}

#[test]
fn a_rejected_draft_replays_only_what_was_accepted() {
    let mut scheduler = scheduler();
    let mut model = Model::new(3, 64, 64);
    let id = scheduler.submit(vec![0; 20]);
    model.forward(&scheduler.plan().batch);
    for round in 0..50 {
        scheduler.rewrite(id, 20 + 2 * round, &[1, 2, 3, 4]);
        model.forward(&scheduler.plan().batch);
    }
    assert_eq!((model.replayed, model.recomputed), (2 * 49, 0));
}

#[test]
fn a_branch_from_old_text_is_recomputed_once() {
    let mut scheduler = scheduler();
    let mut model = Model::new(8, 64, 64);
    for text in
        [vec![0; 60], vec![1; 60], vec![2; 60], [vec![0; 40], vec![3]].concat(), [vec![0; 40], vec![4]].concat()]
    {
        scheduler.submit(text);
        model.forward(&scheduler.plan().batch);
    }
    assert_eq!((model.replayed, model.recomputed), (0, 40));
}
