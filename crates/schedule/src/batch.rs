//! One forward pass as a flat list of tokens, and what each may attend to.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::radix::{NodeId, ROOT, RadixTree};
use crate::{Slot, Slots, Token};

/// The tokens of one forward pass, one a row. Rows are in depth-first order of the radix tree, so
/// the rows that see any given key are consecutive.
#[derive(Debug, Default, Clone)]
pub struct Batch {
    /// Each row's token.
    pub tokens: Vec<Token>,
    /// Each row's position in its sequence.
    pub positions: Vec<u32>,
    /// Where each row's keys and values go.
    pub slots: Vec<Slot>,
    /// Every key of the pass, once, ancestors first.
    pub segments: Vec<Segment>,
}

/// A stretch of keys and the rows that see it.
#[derive(Debug, Clone, PartialEq)]
pub struct Segment {
    /// The keys, in sequence order.
    pub slots: Slots,
    /// The position of the first key in its sequences.
    pub position: u32,
    /// The rows below these keys in the tree.
    pub rows: Range<usize>,
    /// Whether these keys are themselves the first of `rows`. Key `i` is then hidden from the first `i` rows.
    pub new: bool,
}

impl Segment {
    /// How many of the keys exist once the rows before `row`, which is within `rows` or their end, have run.
    pub(crate) fn keys_before(&self, row: usize) -> usize {
        if self.new { self.slots.len().min(row - self.rows.start) } else { self.slots.len() }
    }
}

impl Batch {
    /// Lays out the next `count` uncomputed tokens of each listed node. A node's uncomputed ancestors
    /// must be listed in full.
    pub(crate) fn new(tree: &RadixTree, work: &[(NodeId, usize)]) -> Self {
        let mut involved: FxHashMap<NodeId, Involved> = FxHashMap::from_iter([(ROOT, Involved::default())]);
        for &(id, count) in work {
            let unseen: Vec<_> = tree.ancestry(id).take_while(|id| !involved.contains_key(id)).collect();
            for &id in unseen.iter().rev() {
                involved.insert(id, Involved::default());
                involved.entry(tree.node(id).parent).or_default().children.push(id);
            }
            involved.entry(id).or_default().new_tokens = count;
            for id in tree.ancestry(id) {
                involved.entry(id).or_default().rows_below += count;
            }
        }

        let mut batch = Self::default();
        let mut stack = vec![ROOT];
        while let Some(id) = stack.pop() {
            let (node, Involved { children, new_tokens, rows_below }) = (tree.node(id), &involved[&id]);
            let rows = batch.tokens.len()..batch.tokens.len() + rows_below;
            let new = node.computed..node.computed + new_tokens;
            let new_slots = node.slots.slice(new.clone());
            batch.slots.extend(new_slots.iter());
            batch.push_segment(node.slots.slice(0..new.start), node.start, rows.clone(), false);
            batch.push_segment(new_slots, node.start + new.start, rows, true);
            batch.tokens.extend(&node.tokens[new.clone()]);
            batch.positions.extend(new.map(|offset| (node.start + offset) as u32));
            stack.extend(children.iter().rev());
        }
        batch
    }

    /// These rows as a batch of their own, to be run after the rows before them.
    pub fn part(&self, rows: Range<usize>) -> Self {
        let mut part = Self {
            tokens: self.tokens[rows.clone()].to_vec(),
            positions: self.positions[rows.clone()].to_vec(),
            slots: self.slots[rows.clone()].to_vec(),
            segments: Vec::new(),
        };
        for segment in &self.segments {
            let (first, end) = (segment.rows.start.max(rows.start), segment.rows.end.min(rows.end));
            if first < end {
                let (old_keys, keys) = (segment.keys_before(first), segment.keys_before(end));
                let (position, seeing) = (segment.position as usize, first - rows.start..end - rows.start);
                part.push_segment(segment.slots.slice(0..old_keys), position, seeing.clone(), false);
                part.push_segment(segment.slots.slice(old_keys..keys), position + old_keys, seeing, true);
            }
        }
        part
    }

    /// The cached tokens at these positions of the first row's sequence, as a batch that computes them again.
    pub(crate) fn before_first_row(&self, positions: Range<usize>, tokens_by_slot: &[Token]) -> Self {
        let mut earlier = Self::default();
        for segment in self.segments.iter().take_while(|segment| !segment.new) {
            let start = segment.position as usize;
            let offset = |position: usize| position.saturating_sub(start).min(segment.slots.len());
            let again = offset(positions.start)..offset(positions.end);
            let slots = segment.slots.slice(again.clone());
            let rows = earlier.slots.len()..positions.len();
            earlier.slots.extend(slots.iter());
            earlier.push_segment(segment.slots.slice(0..again.start), start, rows.clone(), false);
            earlier.push_segment(slots, start + again.start, rows, true);
        }
        earlier.tokens = earlier.slots.iter().map(|&slot| tokens_by_slot[slot as usize]).collect();
        earlier.positions = positions.map(|position| position as u32).collect();
        earlier
    }

    /// The number of keys, each counted once.
    pub fn key_count(&self) -> usize {
        self.segments.iter().map(|segment| segment.slots.len()).sum()
    }

    fn push_segment(&mut self, slots: Slots, position: usize, rows: Range<usize>, new: bool) {
        match self.segments.last_mut() {
            _ if slots.is_empty() => {}
            Some(last) if !new && !last.new && last.rows == rows => last.slots.append(&slots),
            _ => self.segments.push(Segment { slots, position: position as u32, rows, new }),
        }
    }
}

#[derive(Default)]
struct Involved {
    children: Vec<NodeId>,
    new_tokens: usize,
    rows_below: usize,
}
