//! Particle filtering over steps (sequential Monte Carlo; for language models, Puri et al. 2025).
//!
//! The particles are drawn towards the policy's distribution over paths times a potential of each path's return. A step
//! multiplies a particle's weight by the ratio of its new potential to its old one, so what the score said of the first
//! steps only steers, and the whole path's score alone sets the target. Puri et al. instead resample by the whole
//! potential at every step, which counts early scores again and again.

use rand::Rng;
use serde::{Deserialize, Serialize};

use super::paths::{self, Walker};
use crate::{Error, NodeId, Paths, Search, SearchTree, Select, Status, Stop, Traits, async_trait};

const MAX_PARTICLES: usize = 1_000_000;
/// A probability is kept this far from 0 and 1, so that its odds are finite.
const MARGIN: f64 = 1e-7;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Smc {
    particles: usize,
    /// Resample when the effective sample size falls below this share of the particles.
    resample_below: f64,
    potential: Potential,
    /// The power to which the potential is raised.
    sharpness: f64,
}

/// How a path's return makes its potential.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Potential {
    /// The return is its logarithm.
    Exp,
    /// The return is a probability, and the potential is its odds, as in Puri et al.
    Odds,
}

impl Default for Smc {
    fn default() -> Self {
        Self { particles: 8, resample_below: 0.5, potential: Potential::Exp, sharpness: 1.0 }
    }
}

#[derive(Clone, Copy)]
struct Particle {
    node: NodeId,
    log_weight: f64,
}

#[async_trait]
impl Search for Smc {
    fn traits(&self) -> Traits {
        Traits {
            keys: &["select", "temperature", "stop_at_goal"],
            select: Select::WeightedVote,
            paths: Paths::Weighted,
            watches_budgets: true,
            ..Traits::PLAIN
        }
    }

    fn check(&self) -> Result<(), String> {
        if !(1..=MAX_PARTICLES).contains(&self.particles) {
            Err(format!("particles must be from 1 to {MAX_PARTICLES}"))
        } else if !(0.0..=1.0).contains(&self.resample_below) {
            Err("resample_below must be from 0 to 1".into())
        } else if self.sharpness < 0.0 {
            Err("sharpness must be zero or more".into())
        } else {
            Ok(())
        }
    }

    async fn run(&self, tree: &mut SearchTree<'_>) -> Result<Stop, Error> {
        let mut rng = tree.rng();
        let mut particles = vec![Particle { node: tree.root(), log_weight: 0.0 }; self.particles];
        let stop = loop {
            if !particles.iter().any(|particle| tree[particle.node].goes_on()) {
                break Stop::Finished;
            } else if let Some(stop) = tree.reason_to_stop().await? {
                break stop;
            }
            if let Some(weights) = weights(&particles)
                && 1.0 / weights.iter().map(|weight| weight * weight).sum::<f64>()
                    < self.resample_below * self.particles as f64
            {
                let copy = |index: usize| Particle { node: particles[index].node, log_weight: 0.0 };
                particles = systematic(&weights, rng.random()).map(copy).collect();
            }
            self.advance(tree, &mut particles).await?;
        };
        // One last resampling turns the weights into votes, which are then samples of the target.
        let weights = weights(&particles).unwrap_or_default();
        particles.iter().zip(&weights).for_each(|(particle, &weight)| tree.add_ballot(particle.node, 0, weight));
        for index in systematic(&weights, rng.random()) {
            tree.add_ballot(particles[index].node, 1, 0.0);
            tree.back_up(particles[index].node);
        }
        Ok(stop)
    }
}

impl Smc {
    /// One more step for each particle that has not ended.
    async fn advance(&self, tree: &mut SearchTree<'_>, particles: &mut [Particle]) -> Result<(), Error> {
        tree.add_iterations(1);
        let walkers: Vec<_> =
            particles.iter().enumerate().map(|(number, particle)| Walker { number, node: particle.node }).collect();
        let before: Vec<_> = walkers.iter().map(|walker| self.log_potential(tree, walker.node)).collect();
        let actions = paths::draw_actions(tree, &walkers, None).await?;
        let mut moved: Vec<_> =
            walkers.iter().zip(actions).filter_map(|(walker, node)| Some(Walker { node: node?, ..*walker })).collect();
        paths::take_actions(tree, &mut moved).await?;
        tree.evaluate(&Vec::from_iter(moved.iter().map(|walker| walker.node))).await?;
        for Walker { number, node } in moved {
            particles[number].node = node;
            particles[number].log_weight += self.log_potential(tree, node) - before[number];
        }
        for particle in particles.iter_mut().filter(|particle| tree[particle.node].status == Status::DeadEnd) {
            particle.log_weight = f64::NEG_INFINITY;
        }
        Ok(())
    }

    fn log_potential(&self, tree: &SearchTree<'_>, id: NodeId) -> f64 {
        let score = tree.promise(id);
        match self.potential {
            _ if id == tree.root() || !score.is_finite() => 0.0,
            Potential::Exp => self.sharpness * score,
            Potential::Odds => {
                let chance = score.clamp(MARGIN, 1.0 - MARGIN);
                self.sharpness * (chance / (1.0 - chance)).ln()
            }
        }
    }
}

/// The particles' weights, which sum to 1. `None` if all are at dead ends.
fn weights(particles: &[Particle]) -> Option<Vec<f64>> {
    let top = particles.iter().map(|particle| particle.log_weight).reduce(f64::max).filter(|top| top.is_finite())?;
    let total: f64 = particles.iter().map(|particle| (particle.log_weight - top).exp()).sum();
    Some(particles.iter().map(|particle| (particle.log_weight - top).exp() / total).collect())
}

/// As many indices as there are weights, at even steps along their running sum, from an offset in [0, 1).
fn systematic(weights: &[f64], offset: f64) -> impl Iterator<Item = usize> {
    let last = weights.iter().rposition(|&weight| weight > 0.0).unwrap_or(0);
    let mut index = 0;
    let mut passed = 0.0;
    (0..weights.len()).map(move |draw| {
        while index < last && passed + weights[index] <= (draw as f64 + offset) / weights.len() as f64 {
            passed += weights[index];
            index += 1;
        }
        index
    })
}
