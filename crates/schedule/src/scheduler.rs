//! Decides which sequences are in the cache and which tokens the next step computes.
//!
//! Sequences are served oldest first. When one cannot grow, the youngest gives up its place, so the
//! oldest always finds room and nothing deadlocks.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

use crate::radix::{NodeId, ROOT, RadixTree};
use crate::{Batch, Slot, Token};

/// Names a sequence. Older sequences have smaller ids.
pub type SequenceId = u64;

/// Tokens from this one up are in no vocabulary. They stand for tokens that are yet to be chosen.
const FIRST_BLANK: Token = 1 << 31;

/// The sizes that a scheduler works within.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The slots in the pool.
    pub cache_tokens: usize,
    /// The most tokens in one batch.
    pub batch_tokens: usize,
    /// The most sequences in the cache at once.
    pub sequences: usize,
}

/// The work of one step.
#[derive(Debug)]
pub struct Step {
    /// The tokens to compute.
    pub batch: Batch,
    /// The sequences whose every token is computed once the batch has run. Each is listed once, and
    /// then rests until it is rewritten or removed.
    pub ready: Vec<SequenceId>,
}

/// The scheduler's state in numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Counters {
    /// The sequences that are running or waiting.
    pub sequences: usize,
    /// The slots that running sequences hold.
    pub pinned_tokens: usize,
    /// The slots that hold nothing.
    pub free_tokens: usize,
    /// The tokens of running sequences that no step has taken yet.
    pub uncomputed_tokens: usize,
    /// The computed tokens evicted to make room, ever.
    pub evicted_tokens: u64,
    /// How often a running sequence had to yield, ever.
    pub preemptions: u64,
}

struct Sequence {
    tokens: Vec<Token>,
    /// Where the part of `tokens` that is in the tree ends.
    held: NodeId,
    resting: bool,
    computed_for: usize,
    first_computed: Option<usize>,
}

/// The prefix cache and the sequences that use it.
pub struct Scheduler {
    limits: Limits,
    tree: RadixTree,
    sequences: FxHashMap<SequenceId, Sequence>,
    /// Every running sequence is older than every waiting one.
    running: BTreeSet<SequenceId>,
    waiting: VecDeque<SequenceId>,
    next_id: SequenceId,
    preemptions: u64,
    /// The sequences that end in a blank, by that blank.
    blanks: FxHashMap<Token, SequenceId>,
    blanks_made: u32,
}

impl Scheduler {
    /// An empty scheduler.
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            tree: RadixTree::new(limits.cache_tokens),
            sequences: FxHashMap::default(),
            running: BTreeSet::new(),
            waiting: VecDeque::new(),
            next_id: 0,
            preemptions: 0,
            blanks: FxHashMap::default(),
            blanks_made: 0,
        }
    }

    /// Queues a sequence.
    ///
    /// # Panics
    /// If it is longer than the pool, since it would wait for ever.
    pub fn submit(&mut self, tokens: Vec<Token>) -> SequenceId {
        assert!(tokens.len() <= self.limits.cache_tokens, "a sequence must fit in the pool");
        let id = self.next_id;
        self.next_id += 1;
        self.sequences
            .insert(id, Sequence { tokens, held: ROOT, resting: false, computed_for: 0, first_computed: None });
        self.waiting.push_back(id);
        id
    }

    /// Keeps the first `keep` tokens of a sequence and appends `tokens`.
    ///
    /// # Panics
    /// If the sequence is unknown or outgrows the pool.
    pub fn rewrite(&mut self, id: SequenceId, keep: usize, tokens: &[Token]) {
        assert!(keep + tokens.len() <= self.limits.cache_tokens, "a sequence must fit in the pool");
        let sequence = self.sequences.get_mut(&id).expect("a known sequence");
        if keep < self.tree.node(sequence.held).end() {
            sequence.held = self.tree.retreat(sequence.held, keep);
        }
        sequence.tokens.truncate(keep);
        sequence.tokens.extend(tokens);
        sequence.resting = false;
    }

    /// Whether a sequence that was listed as ready still is: it has been neither rewritten nor removed since.
    pub fn is_resting(&self, id: SequenceId) -> bool {
        self.sequences.get(&id).is_some_and(|sequence| sequence.resting)
    }

    /// Whether a resting sequence can take a blank. One whose end is shared cannot, since it may go on alike.
    pub fn takes_blank(&self, id: SequenceId) -> bool {
        let sequence = &self.sequences[&id];
        sequence.resting && sequence.tokens.len() < self.limits.cache_tokens && self.tree.is_private_leaf(sequence.held)
    }

    /// Appends a token that the running step has yet to choose, so that the next step can be planned
    /// meanwhile. After that one [`plan`](Self::plan), [`fill_blanks`](Self::fill_blanks) must come next.
    pub fn add_blank(&mut self, id: SequenceId) {
        let blank = FIRST_BLANK | self.blanks_made;
        self.blanks_made = self.blanks_made.wrapping_add(1);
        self.blanks.insert(blank, id);
        self.rewrite(id, self.sequences[&id].tokens.len(), &[blank]);
    }

    /// Puts the chosen tokens in place of the blanks, here and in the batch that was planned with them.
    pub fn fill_blanks(&mut self, batch: &mut Batch, chosen: impl Fn(SequenceId) -> Token) {
        for token in batch.tokens.iter_mut().filter(|token| **token >= FIRST_BLANK) {
            *token = chosen(self.blanks[token]);
        }
        for (_, id) in self.blanks.drain() {
            let Some(sequence) = self.sequences.get_mut(&id) else { continue };
            *sequence.tokens.last_mut().expect("it ends in its blank") = chosen(id);
            if self.tree.node(sequence.held).end() == sequence.tokens.len() {
                self.tree.rename_last(sequence.held, chosen(id));
            }
        }
    }

    /// Changes the most tokens in one batch.
    pub fn set_batch_tokens(&mut self, batch_tokens: usize) {
        self.limits.batch_tokens = batch_tokens;
    }

    /// Goes on with an empty cache within other limits, so every sequence waits to be computed again. None may be
    /// resting. Those that no longer fit are removed, and returned with their lengths.
    pub fn restart(&mut self, limits: Limits) -> Vec<(SequenceId, usize)> {
        while !self.running.is_empty() {
            self.preempt_youngest();
        }
        let evicted_tokens = self.tree.evicted_tokens;
        self.tree = RadixTree::new(limits.cache_tokens);
        self.tree.evicted_tokens = evicted_tokens;
        self.limits = limits;
        let too_long = self.sequences.extract_if(|_, sequence| sequence.tokens.len() > limits.cache_tokens);
        let removed = too_long.map(|(id, sequence)| (id, sequence.tokens.len())).collect();
        self.waiting.retain(|id| self.sequences.contains_key(id));
        removed
    }

    /// Whether enough tokens are waiting to fill the next batch.
    pub fn next_batch_is_full(&mut self) -> bool {
        self.admit();
        self.tree.uncomputed_tokens >= self.limits.batch_tokens
    }

    /// The position of the first token that was computed because this sequence was the first to need it.
    pub fn first_computed(&self, id: SequenceId) -> Option<usize> {
        self.sequences.get(&id)?.first_computed
    }

    /// Ends a sequence, whose computed tokens stay cached. Returns how many tokens were computed
    /// because it was the first to need them.
    pub fn remove(&mut self, id: SequenceId) -> usize {
        let Some(sequence) = self.sequences.remove(&id) else { return 0 };
        self.tree.retreat(sequence.held, 0);
        if !self.running.remove(&id)
            && let Ok(index) = self.waiting.binary_search(&id)
        {
            self.waiting.remove(index);
        }
        sequence.computed_for
    }

    /// The slots of a sequence from position `from` on, or `None` if it is not wholly in the cache.
    pub fn slots(&self, id: SequenceId, from: usize) -> Option<Vec<Slot>> {
        let sequence = self.sequences.get(&id).filter(|it| self.tree.node(it.held).end() == it.tokens.len())?;
        let nodes = self.tree.ancestry(sequence.held).map(|id| self.tree.node(id));
        let backwards = nodes.flat_map(|node| node.slots.iter().rev());
        let mut slots: Vec<_> = backwards.take(sequence.tokens.len() - from).collect();
        slots.reverse();
        Some(slots)
    }

    /// Brings sequences into the cache, until the next batch is full or there is no room.
    pub fn admit(&mut self) {
        let running: Vec<_> = self.running.iter().copied().collect();
        for id in running {
            while self.running.contains(&id) && !self.hold(id) {
                self.preempt_youngest();
            }
        }
        while let Some(&id) = self.waiting.front()
            && self.tree.uncomputed_tokens < self.limits.batch_tokens
            && self.running.len() < self.limits.sequences
            && self.hold(id)
        {
            self.waiting.pop_front();
            self.running.insert(id);
        }
    }

    /// Chooses the next step, whose tokens count as computed from now on. Steps must run in order.
    pub fn plan(&mut self) -> Step {
        self.admit();
        let mut room = self.limits.batch_tokens;
        let mut work = Vec::new();
        let mut taken: FxHashMap<NodeId, usize> = FxHashMap::default();
        let mut ready = Vec::new();
        for id in self.running.iter() {
            let sequence = self.sequences.get_mut(id).expect("a running sequence is known");
            let missing = |id: NodeId, taken: &FxHashMap<NodeId, usize>| {
                let node = self.tree.node(id);
                node.tokens.len() - node.computed - taken.get(&id).unwrap_or(&0)
            };
            let lacking: Vec<_> = self.tree.ancestry(sequence.held).take_while(|&id| missing(id, &taken) > 0).collect();
            for &node in lacking.iter().rev() {
                let count = missing(node, &taken).min(room);
                if count > 0 {
                    room -= count;
                    sequence.computed_for += count;
                    sequence.first_computed.get_or_insert(self.tree.node(node).end() - missing(node, &taken));
                    taken.insert(node, count);
                    work.push((node, count));
                }
            }
            if !sequence.resting && missing(sequence.held, &taken) == 0 {
                sequence.resting = true;
                ready.push(*id);
            }
        }
        let batch = Batch::new(&self.tree, &work);
        for (node, count) in work {
            self.tree.mark_computed(node, count);
        }
        Step { batch, ready }
    }

    /// Forgets every cached token that no sequence holds.
    pub fn clear_cache(&mut self) {
        self.tree.evict_all();
    }

    /// The length of the longest sequence, running or waiting.
    pub fn longest(&self) -> usize {
        self.sequences.values().map(|sequence| sequence.tokens.len()).max().unwrap_or(0)
    }

    /// The state in numbers.
    pub fn counters(&self) -> Counters {
        Counters {
            sequences: self.sequences.len(),
            pinned_tokens: self.tree.pinned_tokens,
            free_tokens: self.tree.free_tokens(),
            uncomputed_tokens: self.tree.uncomputed_tokens,
            evicted_tokens: self.tree.evicted_tokens,
            preemptions: self.preemptions,
        }
    }

    /// Puts all of a sequence in the tree, if there is room.
    fn hold(&mut self, id: SequenceId) -> bool {
        let sequence = self.sequences.get_mut(&id).expect("a queued sequence is known");
        let rest = &sequence.tokens[self.tree.node(sequence.held).end()..];
        self.tree.advance(sequence.held, rest).map(|node| sequence.held = node).is_some()
    }

    fn preempt_youngest(&mut self) {
        let id = self.running.pop_last().expect("the sequence that lacks room is running");
        let sequence = self.sequences.get_mut(&id).expect("a running sequence is known");
        sequence.held = self.tree.retreat(sequence.held, 0);
        self.waiting.push_front(id);
        self.preemptions += 1;
    }
}
