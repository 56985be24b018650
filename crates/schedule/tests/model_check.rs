//! Random traffic against a pool in which each slot simply stores the text it was computed from.

use std::collections::{BTreeMap, HashSet};

use branchwise_schedule::{Batch, Layout, Limits, Scheduler, SequenceId, Step, Token};
use proptest::collection::vec;
use proptest::prelude::*;

struct Harness {
    scheduler: Scheduler,
    limits: Limits,
    call_cost_keys: usize,
    pool: Vec<Vec<Token>>,
    /// Each sequence's tokens, and the (tokens dropped, tokens added) of its coming rewrites.
    live: BTreeMap<SequenceId, (Vec<Token>, Vec<Rewrite>)>,
    computed: Vec<Vec<Token>>,
    /// Whether a step is planned, with blanks, before the one before it is answered.
    plans_ahead: bool,
    ahead: Option<Step>,
    /// A batch runs in parts of this many rows.
    part_rows: usize,
}

type Rewrite = (usize, Vec<Token>);

impl Harness {
    fn new(limits: Limits, call_cost_keys: usize) -> Self {
        let (scheduler, pool) = (Scheduler::new(limits), vec![Vec::new(); limits.cache_tokens]);
        let (live, computed) = Default::default();
        Self {
            scheduler,
            limits,
            call_cost_keys,
            pool,
            live,
            computed,
            plans_ahead: false,
            ahead: None,
            part_rows: 1000,
        }
    }

    fn submit(&mut self, mut tokens: Vec<Token>, rewrites: Vec<Rewrite>) {
        tokens.truncate(self.limits.cache_tokens);
        // Some sequences have no client, and the others one of two.
        let client = (tokens.len() as u64 % 3).checked_sub(1);
        self.live.insert(self.scheduler.submit_for(client, tokens.clone()), (tokens, rewrites));
    }

    /// Checks that each row sees exactly one key for each prefix of its text.
    fn forward(&mut self, batch: &Batch) {
        assert!(batch.tokens.len() <= self.limits.batch_tokens);
        for segment in &batch.segments {
            let last_key = self.pool[segment.slots.iter().last().unwrap() as usize].len();
            assert!(segment.new || last_key == segment.position as usize + segment.slots.len());
            assert!(!segment.new || segment.position == batch.positions[segment.rows.start]);
        }
        let layout = Layout::new(batch, self.call_cost_keys, None);
        let groups: Vec<_> = layout.buckets.iter().flat_map(|bucket| &bucket.groups).collect();
        for (row, &own) in batch.slots.iter().enumerate() {
            let mine: Vec<_> = groups.iter().filter(|group| group.rows.contains(&row)).collect();
            assert_eq!(mine.len(), 1);
            let mut seen: Vec<_> = mine[0].keys.iter().filter(|k| k.rows.contains(&row)).map(|k| k.slot).collect();
            assert_eq!(seen.pop(), Some(own));
            seen.extend(layout.shared.iter().filter(|s| s.rows.contains(&row)).flat_map(|s| s.slots.iter()));
            let mut texts: Vec<_> = seen.iter().map(|&slot| self.pool[slot as usize].clone()).collect();
            texts.sort();
            let mut text = texts.last().cloned().unwrap_or_default();
            assert_eq!(texts, (1..=text.len()).map(|end| text[..end].to_vec()).collect::<Vec<_>>());
            assert_eq!(batch.positions[row] as usize, text.len());
            text.push(batch.tokens[row]);
            self.computed.push(text.clone());
            self.pool[own as usize] = text;
        }
    }

    fn step(&mut self) {
        let was_ahead = self.ahead.is_some();
        let Step { batch, mut ready } = self.ahead.take().unwrap_or_else(|| self.scheduler.plan());
        assert!(was_ahead || self.live.is_empty() || !batch.tokens.is_empty() || !ready.is_empty(), "stalled");
        for first in (0..batch.tokens.len()).step_by(self.part_rows) {
            self.forward(&batch.part(first..batch.tokens.len().min(first + self.part_rows)));
        }
        ready.retain(|&id| self.scheduler.is_resting(id));
        for &id in &ready {
            let (tokens, slots) = (&self.live[&id].0, self.scheduler.slots(id, 0).unwrap());
            assert_eq!(slots.len(), tokens.len());
            for (position, slot) in slots.into_iter().enumerate() {
                assert_eq!(self.pool[slot as usize], tokens[..=position]);
            }
        }
        let blank = self.plan_ahead(&ready);
        for id in ready {
            let (tokens, rewrites) = self.live.get_mut(&id).unwrap();
            if let Some((dropped, mut added)) = rewrites.pop() {
                tokens.truncate(tokens.len().saturating_sub(dropped));
                added.truncate(self.limits.cache_tokens - tokens.len());
                let filled = usize::from(blank.contains(&id));
                if filled == 0 || added.len() > 1 {
                    self.scheduler.rewrite(id, tokens.len() + filled, &added[filled..]);
                }
                tokens.extend(added);
            } else {
                self.scheduler.remove(id);
                self.live.remove(&id);
            }
        }
    }

    /// Gives a blank to the sequences that drop no token next, and returns them.
    fn plan_ahead(&mut self, ready: &[SequenceId]) -> Vec<SequenceId> {
        let next = |id: SequenceId| self.live[&id].1.last().cloned().unwrap_or((0, vec![0]));
        let takes_one = |&id: &SequenceId| self.plans_ahead && next(id).0 == 0 && self.scheduler.takes_blank(id);
        let blank: Vec<_> = ready.iter().copied().filter(takes_one).collect();
        if !blank.is_empty() {
            blank.iter().for_each(|&id| self.scheduler.add_blank(id));
            let mut step = self.scheduler.plan();
            self.scheduler.fill_blanks(&mut step.batch, |id| next(id).1[0]);
            self.ahead = Some(step);
        }
        blank
    }

    /// As in the engine, this happens only between steps.
    fn restart(&mut self, cache_tokens: usize) {
        if self.ahead.is_some() {
            return;
        }
        self.limits.cache_tokens = cache_tokens;
        self.pool = vec![Vec::new(); cache_tokens];
        for (id, length) in self.scheduler.restart(self.limits) {
            assert_eq!(self.live.remove(&id).unwrap().0.len(), length);
            assert!(length > cache_tokens);
        }
    }

    fn drain(&mut self) {
        for _ in 0..100_000 {
            if self.live.is_empty() && self.ahead.is_none() {
                return;
            }
            self.step();
        }
        panic!("the sequences never ended");
    }
}

#[derive(Debug, Clone)]
enum Event {
    Submit(Vec<Token>, Vec<Rewrite>),
    Cancel(usize),
    Restart(usize),
    Step,
}

fn event() -> impl Strategy<Value = Event> {
    let submit = (vec(0..2u32, 1..24), vec((0..3usize, vec(0..3u32, 1..5)), 0..6));
    prop_oneof![
        9 => submit.prop_map(|(tokens, rewrites)| Event::Submit(tokens, rewrites)),
        3 => any::<usize>().prop_map(Event::Cancel),
        9 => Just(Event::Step),
        1 => (4..80usize).prop_map(Event::Restart),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(0), cases: 1000, ..Default::default() })]

    #[test]
    fn every_sequence_ends_right_and_the_pool_is_whole(
        cache_tokens in 4..80usize, batch_tokens in 1..60usize, sequences in 1..12usize,
        call_cost_keys in 1..30usize, events in vec(event(), 0..80), plans_ahead: bool, part_rows in 1..60usize,
    ) {
        let mut harness = Harness::new(Limits { cache_tokens, batch_tokens, sequences }, call_cost_keys);
        (harness.plans_ahead, harness.part_rows) = (plans_ahead, part_rows);
        for event in events {
            match event {
                Event::Submit(tokens, rewrites) => harness.submit(tokens, rewrites),
                Event::Step => harness.step(),
                Event::Restart(cache_tokens) => harness.restart(cache_tokens),
                Event::Cancel(index) => {
                    if let Some(&id) = harness.live.keys().nth(index % harness.live.len().max(1)) {
                        harness.scheduler.remove(id);
                        harness.live.remove(&id);
                    }
                }
            }
        }
        harness.drain();
        harness.scheduler.clear_cache();
        let counters = harness.scheduler.counters();
        prop_assert_eq!((counters.pinned_tokens, counters.uncomputed_tokens, counters.free_tokens), (0, 0, harness.limits.cache_tokens));
    }

    #[test]
    fn with_room_each_distinct_token_is_computed_once(prompts in vec(vec(0..2u32, 1..20), 1..30), batch_tokens in 1..200usize) {
        let mut harness = Harness::new(Limits { cache_tokens: 1000, batch_tokens, sequences: 8 }, 8);
        for prompt in &prompts {
            harness.submit(prompt.clone(), Vec::new());
        }
        harness.drain();
        let prefixes: HashSet<_> = prompts.iter().flat_map(|p| (1..=p.len()).map(|end| &p[..end])).collect();
        prop_assert_eq!(harness.computed.len(), prefixes.len());
    }
}

#[test]
fn a_prompt_longer_than_a_group_attends_causally() {
    let mut harness = Harness::new(Limits { cache_tokens: 400, batch_tokens: 400, sequences: 4 }, 64);
    harness.submit((0..300).collect(), Vec::new());
    harness.submit((0..200).chain(500..520).collect(), Vec::new());
    harness.drain();
    assert_eq!(harness.computed.len(), 320);
}

#[test]
fn a_cancelled_sequence_costs_no_more_work_and_strands_no_other() {
    let mut harness = Harness::new(Limits { cache_tokens: 100, batch_tokens: 4, sequences: 4 }, 8);
    harness.submit((0..50).collect(), Vec::new());
    harness.submit((0..10).collect(), Vec::new());
    harness.step();
    harness.scheduler.remove(0);
    harness.live.remove(&0);
    harness.drain();
    assert_eq!(harness.computed.len(), 10);
}

#[test]
fn the_least_recently_used_text_is_evicted() {
    let mut harness = Harness::new(Limits { cache_tokens: 8, batch_tokens: 8, sequences: 4 }, 8);
    for token in [1, 2, 1, 3, 1] {
        harness.submit(vec![token; 4], Vec::new());
        harness.drain();
    }
    assert_eq!(harness.computed.len(), 12);
}

#[test]
fn sequences_that_grow_side_by_side_keep_long_runs_even_in_a_full_pool() {
    let mut scheduler = Scheduler::new(Limits { cache_tokens: 100_000, batch_tokens: 4096, sequences: 64 });
    for text in 100..1200 {
        let id = scheduler.submit(vec![text; 100]);
        scheduler.plan();
        scheduler.remove(id);
    }
    let ids: Vec<_> = (0..32).map(|text| scheduler.submit(vec![text])).collect();
    for length in 1..1000 {
        scheduler.plan();
        ids.iter().for_each(|&id| scheduler.rewrite(id, length, &[7]));
    }
    let batch = scheduler.plan().batch;
    let runs: usize = batch.segments.iter().map(|segment| segment.slots.runs().len()).sum();
    assert_eq!(batch.key_count(), 32_000);
    assert!(runs < 32_000 / 20, "{runs} runs");
}
