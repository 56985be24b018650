//! Best-first search with deferred evaluation: an action is ranked by its parent's value, and a state
//! is evaluated only when it is reached.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use crate::{Error, NodeId, Search, SearchTree, Status, Stop, Traits, async_trait};

/// Among equal scores the oldest goes first, which crosses a plateau breadth-first.
#[derive(PartialEq)]
struct Ranked(f64, Reverse<NodeId>);

impl Eq for Ranked {}

impl Ord for Ranked {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0).then(self.1.cmp(&other.1))
    }
}

impl PartialOrd for Ranked {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The untried actions. Under `variety` their scores only fall, so an entry is renewed when it comes to the top.
#[derive(Default)]
struct Frontier {
    heap: BinaryHeap<Ranked>,
    /// How often each action has been taken, by its text.
    taken: FxHashMap<String, u32>,
    /// The count that an entry's score allows for, if that is not zero.
    counted: FxHashMap<NodeId, u32>,
}

impl Frontier {
    fn pop(&mut self, tree: &SearchTree<'_>) -> Option<NodeId> {
        loop {
            let Ranked(score, Reverse(id)) = self.heap.pop()?;
            let Some(variety) = tree.settings.variety else { return Some(id) };
            let Some(text) = tree.action_text(id) else { return Some(id) };
            let taken = self.taken.entry(text).or_default();
            let counted = self.counted.remove(&id).unwrap_or(0);
            if counted == *taken {
                *taken += 1;
                return Some(id);
            }
            self.counted.insert(id, *taken);
            let loss = variety * (f64::from(*taken).ln_1p() - f64::from(counted).ln_1p());
            self.heap.push(Ranked(score - loss, Reverse(id)));
        }
    }
}

pub(super) struct BestFirst;

#[async_trait]
impl Search for BestFirst {
    fn traits(&self) -> Traits {
        Traits {
            keys: &[
                "iterations",
                "select",
                "temperature",
                "stop_at_goal",
                "samples",
                "merge",
                "drop_cycles",
                "parallel_leaves",
                "variety",
            ],
            ..Traits::PRUNING
        }
    }

    async fn run(&self, tree: &mut SearchTree<'_>) -> Result<Stop, Error> {
        let mut frontier = Frontier::default();
        let mut wave = vec![tree.root()];
        loop {
            if !tree.must_halt() {
                tree.evaluate(&wave).await?;
                tree.expand(&wave).await?;
            }
            tree.back_up_ends(&wave);
            for id in tree.with_status(&wave, Status::Expanded) {
                let promise = tree.promise(id);
                frontier
                    .heap
                    .extend(tree.children(id).map(|child| Ranked(promise + tree[child].prior, Reverse(child))));
            }
            if let Some(stop) = tree.reason_to_stop().await?.or(frontier.heap.is_empty().then_some(Stop::Exhausted)) {
                return Ok(stop);
            }
            wave = std::iter::from_fn(|| frontier.pop(tree)).take(tree.wave_width()).collect();
            tree.add_iterations(tree.with_status(&wave, Status::Untried).len() as isize);
            tree.take(&wave).await?;
        }
    }
}
