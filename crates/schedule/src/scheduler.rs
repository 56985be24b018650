//! Decides which sequences are in the cache and which tokens the next step computes.
//!
//! Sequences are served in the order of their ids. When one finds no room, the last gives up its place, so the
//! first always finds room and nothing deadlocks.
//!
//! That is the order of age, unless there are clients. Every client's first sequence then comes before any client's
//! second, and half of each batch is shared equally among them. So none waits for another's large request.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::radix::{NodeId, ROOT, RadixTree};
use crate::{Batch, Slot, Token};

/// Names a sequence: in its high bits, how many others its client had, and in the rest its age.
pub type SequenceId = u64;

const AGE_BITS: u32 = 48;
const MOST_SIBLINGS: usize = u16::MAX as usize;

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
    client: Option<u64>,
    tokens: Vec<Token>,
    /// Where the part of `tokens` that is in the tree ends.
    held: NodeId,
    resting: bool,
    computed_for: usize,
    first_computed: Option<usize>,
}

/// The tokens that a step has taken so far.
#[derive(Default)]
struct Work {
    nodes: Vec<NodeId>,
    counts: FxHashMap<NodeId, usize>,
}

impl Work {
    fn missing(&self, tree: &RadixTree, id: NodeId) -> usize {
        let node = tree.node(id);
        node.tokens.len() - node.computed - self.counts.get(&id).unwrap_or(&0)
    }

    fn add(&mut self, node: NodeId, count: usize) {
        if !self.counts.contains_key(&node) {
            self.nodes.push(node);
        }
        *self.counts.entry(node).or_default() += count;
    }
}

/// The prefix cache and the sequences that use it.
pub struct Scheduler {
    limits: Limits,
    tree: RadixTree,
    sequences: FxHashMap<SequenceId, Sequence>,
    running: BTreeSet<SequenceId>,
    waiting: BTreeSet<SequenceId>,
    /// How many sequences each client has.
    clients: FxHashMap<u64, usize>,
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
            waiting: BTreeSet::new(),
            clients: FxHashMap::default(),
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
        self.submit_for(None, tokens)
    }

    /// Like [`submit`](Self::submit), for a client.
    pub fn submit_for(&mut self, client: Option<u64>, tokens: Vec<Token>) -> SequenceId {
        assert!(tokens.len() <= self.limits.cache_tokens, "a sequence must fit in the pool");
        let mut id = self.next_id;
        self.next_id += 1;
        if let Some(client) = client {
            let siblings = self.clients.entry(client).or_default();
            id |= ((*siblings).min(MOST_SIBLINGS) as SequenceId) << AGE_BITS;
            *siblings += 1;
        }
        let sequence = Sequence { client, tokens, held: ROOT, resting: false, computed_for: 0, first_computed: None };
        self.sequences.insert(id, sequence);
        self.waiting.insert(id);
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
            self.preempt_last();
        }
        let evicted_tokens = self.tree.evicted_tokens;
        self.tree = RadixTree::new(limits.cache_tokens);
        self.tree.evicted_tokens = evicted_tokens;
        self.limits = limits;
        let lengths = self.sequences.iter().map(|(&id, sequence)| (id, sequence.tokens.len()));
        let too_long: Vec<_> = lengths.filter(|&(_, length)| length > limits.cache_tokens).collect();
        for &(id, _) in &too_long {
            self.remove(id);
        }
        too_long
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
        self.running.remove(&id);
        self.waiting.remove(&id);
        if let Some(client) = sequence.client {
            let left = self.clients.entry(client).and_modify(|count| *count -= 1).or_default();
            if *left == 0 {
                self.clients.remove(&client);
            }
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
                self.preempt_last();
            }
        }
        while let Some(&id) = self.waiting.first() {
            let opens_request = self.sequences[&id].client.is_some() && id >> AGE_BITS == 0;
            if self.tree.uncomputed_tokens >= self.limits.batch_tokens && !opens_request {
                break;
            } else if self.running.len() < self.limits.sequences && self.hold(id) {
                self.waiting.remove(&id);
                self.running.insert(id);
            } else if self.running.last().is_some_and(|&last| last > id && self.may_yield(last)) {
                self.preempt_last();
            } else {
                break;
            }
        }
    }

    /// One that rests is about to be read.
    fn may_yield(&self, id: SequenceId) -> bool {
        !self.sequences[&id].resting
    }

    /// Chooses the next step, whose tokens count as computed from now on. Steps must run in order.
    pub fn plan(&mut self) -> Step {
        self.admit();
        let running = Vec::from_iter(self.running.iter().copied());
        let mut room = self.limits.batch_tokens;
        let mut work = Work::default();
        if self.clients.len() > 1 && self.tree.uncomputed_tokens > room {
            let mut used: FxHashMap<_, _> = running.iter().map(|id| (self.sequences[id].client, 0)).collect();
            let share = (room / 2 / used.len()).max(1);
            for &id in &running {
                let used = used.entry(self.sequences[&id].client).or_default();
                let count = self.take(id, room.min(share - *used), &mut work);
                *used += count;
                room -= count;
            }
        }
        let mut ready = Vec::new();
        for id in running {
            room -= self.take(id, room, &mut work);
            let sequence = self.sequences.get_mut(&id).expect("a running sequence is known");
            if !sequence.resting && work.missing(&self.tree, sequence.held) == 0 {
                sequence.resting = true;
                ready.push(id);
            }
        }
        let work: Vec<_> = work.nodes.iter().map(|node| (*node, work.counts[node])).collect();
        let batch = Batch::new(&self.tree, &work);
        for (node, count) in work {
            self.tree.mark_computed(node, count);
        }
        Step { batch, ready }
    }

    /// Adds up to `most` of the tokens that a sequence lacks, and gives their number.
    fn take(&mut self, id: SequenceId, most: usize, work: &mut Work) -> usize {
        let sequence = self.sequences.get_mut(&id).expect("a running sequence is known");
        let ancestry = self.tree.ancestry(sequence.held);
        let lacking: Vec<_> = ancestry.take_while(|&node| work.missing(&self.tree, node) > 0).collect();
        let mut taken = 0;
        for &node in lacking.iter().rev() {
            let missing = work.missing(&self.tree, node);
            let count = missing.min(most - taken);
            if count > 0 {
                taken += count;
                sequence.first_computed.get_or_insert(self.tree.node(node).end() - missing);
                work.add(node, count);
            }
        }
        sequence.computed_for += taken;
        taken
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

    fn preempt_last(&mut self) {
        let id = self.running.pop_last().expect("the sequence that lacks room is running");
        let sequence = self.sequences.get_mut(&id).expect("a running sequence is known");
        sequence.held = self.tree.retreat(sequence.held, 0);
        self.waiting.insert(id);
        self.preemptions += 1;
    }
}
