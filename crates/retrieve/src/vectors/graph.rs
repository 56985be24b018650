//! A hierarchical navigable small world (Malkov and Yashunin 2018), in flat arrays that are stored as they are searched.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use rayon::prelude::*;

use super::matrix::{Matrix, best};
use super::similarity::prefetch;

/// The candidates that a search keeps, unless the caller says otherwise.
pub(crate) const DEFAULT_EFFORT: usize = 64;
/// A new link can turn another search aside, so the check for lost vectors is repeated.
const REPAIRS: usize = 8;

/// For each row, those to which it is linked.
pub(super) type Links = Vec<Vec<u32>>;

#[derive(Clone)]
pub(crate) struct Graph {
    entry: u32,
    /// From the lowest upwards.
    layers: Vec<Layer>,
    /// The rows without links, which came after it was built. Every search looks at each of them.
    loose: Vec<u32>,
}

/// Row `i` is linked to `targets[starts[i]..starts[i + 1]]`.
#[derive(Clone)]
struct Layer {
    starts: Vec<u32>,
    targets: Vec<u32>,
}

impl Layer {
    fn new(links: &Links) -> Self {
        let mut layer = Self { starts: vec![0], targets: Vec::new() };
        for own in links {
            layer.targets.extend(own);
            layer.starts.push(layer.targets.len() as u32);
        }
        layer
    }

    fn rows(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    fn links(&self, row: u32) -> &[u32] {
        &self.targets[self.starts[row as usize] as usize..self.starts[row as usize + 1] as usize]
    }
}

/// A row with a key that orders as its similarity does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Scored {
    key: u32,
    row: u32,
}

impl Scored {
    /// The bits of positive floats order as the floats do.
    fn new(similarity: f32, row: u32) -> Self {
        Self { key: (similarity + 2.0).to_bits(), row }
    }

    fn with_similarity(self) -> (usize, f32) {
        (self.row as usize, f32::from_bits(self.key) - 2.0)
    }
}

/// The rows that a search has met, with a bit for each.
struct Met(Vec<u64>);

impl Met {
    /// Whether it is new.
    #[inline]
    fn insert(&mut self, row: u32) -> bool {
        let word = &mut self.0[row as usize / 64];
        let bit = 1 << (row % 64);
        let is_new = *word & bit == 0;
        *word |= bit;
        is_new
    }
}

impl Graph {
    fn new(entry: u32, layers: Vec<Layer>) -> Self {
        let loose = (0..layers[0].rows()).filter(|&row| layers[0].links(row).is_empty()).collect();
        Self { entry, layers, loose }
    }

    /// The graph with these layers, and with further links where a search for one of `rows` would miss it.
    pub(super) fn checked(entry: u32, mut links: Vec<Links>, matrix: &Matrix, rows: &[usize]) -> Self {
        let mut graph = Self::new(entry, links.iter().map(Layer::new).collect());
        for _ in 0..REPAIRS {
            let lost: Vec<_> = rows.par_iter().filter_map(|&row| Some((graph.lost_at(matrix, row)?, row))).collect();
            if lost.is_empty() {
                break;
            }
            for (from, row) in lost {
                links[0][from].push(row as u32);
            }
            graph.layers[0] = Layer::new(&links[0]);
        }
        Self::new(entry, graph.layers)
    }

    /// If a search for a linked row's own vector misses it, the nearest row that it does reach.
    fn lost_at(&self, matrix: &Matrix, row: usize) -> Option<usize> {
        if self.layers[0].links(row as u32).is_empty() {
            return None;
        }
        let own = matrix.row(row);
        let found = self.walk(matrix, own, DEFAULT_EFFORT, Some(row as u32));
        let rows = || found.iter().map(|&(other, _)| other);
        // Among more copies of a vector than a search keeps, no link would help.
        let has_only_copies = found.len() == DEFAULT_EFFORT && rows().all(|other| matrix.row(other) == own);
        if has_only_copies || rows().any(|other| other == row) {
            return None;
        }
        best(found, 1).pop().map(|(nearest, _)| nearest)
    }

    /// The same links after some rows have come, gone or moved. `was_at` gives each row's old position.
    /// `None` if its entry is gone.
    pub(super) fn renumbered(&self, matrix: &Matrix, was_at: &[Option<usize>]) -> Option<Self> {
        let mut now_at = vec![None; self.layers[0].rows() as usize];
        for (row, was) in was_at.iter().enumerate() {
            if let Some(was) = *was {
                now_at[was] = Some(row as u32);
            }
        }
        let kept_links = |layer: &Layer, was: usize| -> Vec<u32> {
            layer.links(was as u32).iter().filter_map(|&target| now_at[target as usize]).collect()
        };
        let carry_over =
            |layer| was_at.iter().map(|was| was.map_or_else(Vec::new, |was| kept_links(layer, was))).collect();
        let removed = (0..now_at.len()).filter(|&was| now_at[was].is_none());
        let bereft: BTreeSet<_> = removed.flat_map(|was| kept_links(&self.layers[0], was)).collect();
        let bereft: Vec<_> = bereft.into_iter().map(|row| row as usize).collect();
        let entry = now_at[self.entry as usize]?;
        Some(Self::checked(entry, self.layers.iter().map(carry_over).collect(), matrix, &bereft))
    }

    /// Rows near the query, with their cosines, in no order: up to `effort` linked ones, and the loose ones.
    pub(super) fn search(&self, matrix: &Matrix, query: &[f32], effort: usize) -> Vec<(usize, f32)> {
        let mut found = self.walk(matrix, query, effort, None);
        if !self.loose.is_empty() {
            // A row that has lost all its own links may still be reached by another's.
            found.retain(|&(row, _)| !self.layers[0].links(row as u32).is_empty());
            found.extend(self.loose.iter().map(|&row| (row as usize, matrix.similarity(row as usize, query))));
        }
        found
    }

    /// Follows the links towards the query. It ends early once it has reached the row `until`.
    fn walk(&self, matrix: &Matrix, query: &[f32], effort: usize, until: Option<u32>) -> Vec<(usize, f32)> {
        let score = |row: u32| Scored::new(matrix.similarity(row as usize, query), row);
        let mut nearest = score(self.entry);
        for layer in self.layers[1..].iter().rev() {
            while let Some(next) = layer.links(nearest.row).iter().map(|&row| score(row)).max()
                && next.key > nearest.key
            {
                nearest = next;
            }
        }

        let mut met = Met(vec![0; matrix.rows().div_ceil(64)]);
        met.insert(nearest.row);
        let mut open = BinaryHeap::from([nearest]);
        let mut kept = BinaryHeap::from([Reverse(nearest)]);
        let floor = |kept: &BinaryHeap<Reverse<Scored>>| match kept.peek() {
            Some(Reverse(worst)) if kept.len() >= effort => worst.key,
            _ => 0,
        };
        let mut new = Vec::new();
        while let Some(next) = open.pop()
            && next.key >= floor(&kept)
            && Some(next.row) != until
        {
            new.clear();
            new.extend(self.layers[0].links(next.row).iter().copied().filter(|&row| met.insert(row)));
            // Asking for each one's start at once lets the waits for their pages overlap.
            for &row in &new {
                prefetch(&matrix.row(row as usize)[..1]);
            }
            for (index, &row) in new.iter().enumerate() {
                if let Some(&following) = new.get(index + 1) {
                    prefetch(matrix.row(following as usize));
                }
                let scored = score(row);
                if scored.key > floor(&kept) {
                    open.push(scored);
                    kept.push(Reverse(scored));
                    if kept.len() > effort {
                        kept.pop();
                    }
                }
            }
        }
        kept.into_iter().map(|Reverse(scored)| scored.with_similarity()).collect()
    }

    /// The entry, and then each layer's starts and targets.
    pub(crate) fn words(&self) -> impl Iterator<Item = u32> {
        let layers = self.layers.iter().flat_map(|layer| layer.starts.iter().chain(&layer.targets));
        std::iter::once(self.entry).chain(layers.copied())
    }

    /// Reads what [`words`](Self::words) gave. `None` if that is no graph of `count` rows.
    pub(crate) fn from_words(words: &[u32], count: usize) -> Option<Self> {
        let (&entry, mut rest) = words.split_first()?;
        let mut layers = Vec::new();
        while !rest.is_empty() {
            let starts = rest.split_off(..=count).filter(|starts| starts.is_sorted())?;
            let targets = rest.split_off(..starts[count] as usize)?;
            layers.push(Layer { starts: starts.into(), targets: targets.into() });
        }
        let is_sound =
            layers.iter().flat_map(|layer| &layer.targets).chain([&entry]).all(|&row| (row as usize) < count);
        (is_sound && !layers.is_empty()).then(|| Self::new(entry, layers))
    }
}
