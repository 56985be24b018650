//! The distinct tokens among sequences.

use rustc_hash::FxHashMap;

use crate::Token;

/// A grow-only prefix tree. Each insertion stores its new tokens as one run, linked from the place
/// where it left an older run, so nothing is ever split.
#[derive(Debug, Default)]
pub(crate) struct PrefixTree {
    runs: Vec<Run>,
    /// From a place and the next token to the run that starts with that token.
    branches: FxHashMap<(Option<Spot>, Token), usize>,
}

#[derive(Debug)]
struct Run {
    tokens: Box<[Token]>,
    after: Option<Spot>,
}

/// A place in the tree: after so many tokens of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Spot {
    run: usize,
    matched: usize,
}

impl PrefixTree {
    /// Where a sequence leaves the tree, and its tokens from there on.
    pub(crate) fn find<'a>(&self, mut tokens: &'a [Token]) -> (Option<Spot>, &'a [Token]) {
        let mut place = None;
        while let Some(&run) = tokens.first().and_then(|&first| self.branches.get(&(place, first))) {
            let matched = self.runs[run].tokens.iter().zip(tokens).take_while(|(a, b)| a == b).count();
            place = Some(Spot { run, matched });
            tokens = &tokens[matched..];
        }
        (place, tokens)
    }

    /// Gives where the sequence ends, and the number of tokens added.
    pub(crate) fn insert(&mut self, tokens: &[Token]) -> (Option<Spot>, usize) {
        let (place, rest) = self.find(tokens);
        let Some(&first) = rest.first() else { return (place, 0) };
        let run = self.runs.len();
        self.branches.insert((place, first), run);
        self.runs.push(Run { tokens: rest.into(), after: place });
        (Some(Spot { run, matched: rest.len() }), rest.len())
    }

    /// Marks the tokens up to a place in `marked`, which has a count for each run. Gives how many had no mark.
    pub(crate) fn mark(&self, mut place: Option<Spot>, marked: &mut FxHashMap<usize, usize>) -> usize {
        let mut new = 0;
        while let Some(Spot { run, matched }) = place {
            let before = marked.entry(run).or_default();
            new += matched.saturating_sub(*before);
            place = if *before == 0 { self.runs[run].after } else { None };
            *before = matched.max(*before);
        }
        new
    }
}
