//! Deep Think with Confidence (Fu et al. 2025), in its online form.
//!
//! A path's confidence is the lowest mean of its tokens' confidences over any window. The first paths run to their
//! ends and set a floor. Later ones are ended as soon as they fall below it. The paths above it vote with their
//! confidence as their weight, and no more are drawn once they agree.

use serde::{Deserialize, Serialize};

use super::paths::{self, Walker};
use crate::{Confidence, Error, NodeId, Paths, Search, SearchTree, Select, Stop, Traits, async_trait};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DeepConf {
    /// The paths that set the floor.
    warmup: usize,
    /// The share of them that is above it. The paper's DeepConf-high has 0.9, and DeepConf-low 0.1.
    keep: f64,
    window: usize,
    top_tokens: usize,
    /// The share of the weight at which an answer is agreed on.
    consensus: f64,
}

impl Default for DeepConf {
    fn default() -> Self {
        Self { warmup: 16, keep: 0.9, window: 2048, top_tokens: 20, consensus: 0.95 }
    }
}

/// The confidences along one path.
#[derive(Default, Clone)]
struct Trace {
    /// The sum of the confidences up to each token.
    sums: Vec<f64>,
    lowest_window: Option<f64>,
}

impl Trace {
    fn extend(&mut self, confidences: &[f32], window: usize) {
        for &confidence in confidences {
            let sum = self.sums.last().unwrap_or(&0.0) + f64::from(confidence);
            self.sums.push(sum);
            if let Some(start) = self.sums.len().checked_sub(window) {
                let mean = (sum - start.checked_sub(1).map_or(0.0, |before| self.sums[before])) / window as f64;
                self.lowest_window = Some(self.lowest_window.map_or(mean, |lowest| lowest.min(mean)));
            }
        }
    }

    /// A path that is shorter than the window has the mean of all its tokens.
    fn confidence(&self) -> Option<f64> {
        self.lowest_window.or(self.sums.last().map(|sum| sum / self.sums.len() as f64))
    }
}

#[async_trait]
impl Search for DeepConf {
    fn traits(&self) -> Traits {
        Traits {
            keys: &["iterations", "select", "temperature", "parallel_leaves"],
            iterations: 64,
            parallel_leaves: 16,
            select: Select::WeightedVote,
            paths: Paths::Weighted,
            watches_budgets: true,
            ..Traits::PLAIN
        }
    }

    fn check(&self) -> Result<(), String> {
        if [self.warmup, self.window, self.top_tokens].contains(&0) {
            Err("warmup, window and top_tokens must be at least 1".into())
        } else if [self.keep, self.consensus].iter().any(|&share| share <= 0.0 || share > 1.0) {
            Err("keep and consensus must be above 0 and at most 1".into())
        } else {
            Ok(())
        }
    }

    async fn run(&self, tree: &mut SearchTree<'_>) -> Result<Stop, Error> {
        let mut first_paths = Vec::new();
        let start = tree.iterations();
        while tree.iterations() - start < self.warmup && tree.reason_to_stop().await?.is_none() {
            let count = paths::wave_width(tree).min(self.warmup - (tree.iterations() - start));
            first_paths.extend(self.draw(tree, count, f64::NEG_INFINITY).await?);
        }
        let floor = percentile(first_paths.iter().map(|path| path.1).collect(), 1.0 - self.keep);
        let mut drawn = first_paths;
        loop {
            for (end, confidence) in drawn.into_iter().filter(|path| path.1 >= floor) {
                tree.add_ballot(end, 1, confidence);
            }
            // The paper stops above the threshold, so a consensus of 1 never does.
            if tree.leading_share().await? > self.consensus {
                return Ok(Stop::Agreed);
            } else if let Some(stop) = tree.reason_to_stop().await? {
                return Ok(stop);
            }
            drawn = self.draw(tree, paths::wave_width(tree), floor).await?;
        }
    }
}

impl DeepConf {
    /// Draws paths together. It gives the ends and the confidences of those that no window took below the floor.
    async fn draw(&self, tree: &mut SearchTree<'_>, count: usize, floor: f64) -> Result<Vec<(NodeId, f64)>, Error> {
        let first = tree.iterations();
        let confidence = Confidence { top_tokens: self.top_tokens, window: self.window, floor };
        let mut walkers = paths::start(tree, count);
        let mut traces = vec![Trace::default(); count];
        let mut ended = Vec::new();
        while !walkers.is_empty() && !tree.cuts_path().await {
            let actions = paths::draw_actions(tree, &walkers, Some(confidence)).await?;
            for (walker, action) in std::mem::take(&mut walkers).into_iter().zip(actions) {
                let trace = &mut traces[walker.number - first];
                let Some(node) = action else {
                    if walker.node != tree.root() {
                        ended.push((walker.node, trace.confidence().ok_or_else(no_confidences)?));
                    }
                    tree.back_up(walker.node);
                    continue;
                };
                trace.extend(tree.confidences(node), self.window);
                if trace.lowest_window.is_none_or(|lowest| lowest >= floor) {
                    walkers.push(Walker { node, ..walker });
                }
            }
            paths::take_actions(tree, &mut walkers).await?;
        }
        Ok(ended)
    }
}

fn no_confidences() -> Error {
    Error::Settings(
        "deepconf needs actions that a model writes, and the log-probabilities of its likeliest tokens".into(),
    )
}

/// The value below which this share lies, between neighbours by linear interpolation.
fn percentile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let Some(last) = values.len().checked_sub(1) else { return f64::NEG_INFINITY };
    let place = share * last as f64;
    let below = values[place.floor() as usize];
    let above = values[place.ceil() as usize];
    below + (above - below) * place.fract()
}
