//! Softmax regression from a question's vector and words to what it asks for.

use std::collections::{BTreeMap, BTreeSet};

use rand::SeedableRng;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use crate::bm25::terms;
use crate::vectors::dot;

/// About how many steps training takes, within these numbers of passes. All were chosen on held-out training questions.
const STEPS: usize = 60_000;
const PASSES: (usize, usize) = (6, 30);
const VECTOR_RATE: f32 = 1.5;
const WORD_RATE: f32 = 0.5;
/// A class whose gradient is smaller than this is left as it is.
const NEGLIGIBLE: f32 = 1e-3;

/// A question as the classifier sees it.
pub(crate) struct Features<'a> {
    pub(crate) vector: &'a [f32],
    words: BTreeSet<String>,
}

impl<'a> Features<'a> {
    pub(crate) fn new(text: &str, vector: &'a [f32]) -> Self {
        Self { vector, words: terms(text).into_iter().collect() }
    }

    /// Each word's value, so that together they have length 1, as the vector has.
    fn word_value(&self) -> f32 {
        (self.words.len().max(1) as f32).sqrt().recip()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Classifier {
    /// Each class's position. Position 0 is for all that no example asks for.
    classes: BTreeMap<String, usize>,
    /// For each class, a weight for each dimension.
    of_vector: Vec<Vec<f32>>,
    /// A word has weights only for the classes in whose questions it occurs.
    of_words: BTreeMap<String, Vec<(usize, f32)>>,
}

impl Classifier {
    /// Learns the classes of `asked`. `others` are further texts with their classes, which may be none of those.
    pub(crate) fn train(asked: &[(&Features<'_>, &str)], others: &[(&Features<'_>, &str)]) -> Self {
        let Some((first, _)) = asked.first() else { return Self::default() };
        let names: BTreeSet<_> = asked.iter().map(|example| example.1.to_owned()).collect();
        let of_vector = vec![vec![0.0; first.vector.len()]; names.len() + 1];
        let mut model = Self { classes: names.into_iter().zip(1..).collect(), of_vector, of_words: BTreeMap::new() };
        let mut examples: Vec<_> =
            asked.iter().chain(others).map(|(features, class)| (*features, model.position(class))).collect();
        let pairs: BTreeSet<_> = examples
            .iter()
            .flat_map(|(features, class)| features.words.iter().map(move |word| (word, *class)))
            .collect();
        pairs.into_iter().for_each(|(word, class)| model.of_words.entry(word.clone()).or_default().push((class, 0.0)));

        let passes = (STEPS / examples.len()).clamp(PASSES.0, PASSES.1);
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(0);
        let steps = passes * examples.len();
        let mut step = 0;
        for _ in 0..passes {
            examples.shuffle(&mut rng);
            for &(features, class) in &examples {
                model.improve(features, class, 1.0 - step as f32 / steps as f32);
                step += 1;
            }
        }
        model
    }

    fn improve(&mut self, features: &Features<'_>, class: usize, rate: f32) {
        let mut errors = self.chances(features);
        errors[class] -= 1.0;
        for (weights, error) in self.of_vector.iter_mut().zip(&errors).filter(|(_, error)| error.abs() > NEGLIGIBLE) {
            weights
                .iter_mut()
                .zip(features.vector)
                .for_each(|(weight, value)| *weight -= VECTOR_RATE * rate * error * value);
        }
        for word in &features.words {
            for (class, weight) in self.of_words.get_mut(word).into_iter().flatten() {
                *weight -= WORD_RATE * rate * errors[*class] * features.word_value();
            }
        }
    }

    /// The chance of each class, by its position. It is empty if nothing was learnt.
    pub(crate) fn chances(&self, features: &Features<'_>) -> Vec<f32> {
        let mut logits: Vec<_> = self.of_vector.iter().map(|weights| dot(weights, features.vector)).collect();
        for (class, weight) in features.words.iter().filter_map(|word| self.of_words.get(word)).flatten() {
            logits[*class] += weight * features.word_value();
        }
        let top = logits.iter().copied().fold(f32::MIN, f32::max);
        logits.iter_mut().for_each(|logit| *logit = (*logit - top).exp());
        let total: f32 = logits.iter().sum();
        logits.into_iter().map(|weight| weight / total).collect()
    }

    pub(crate) fn position(&self, class: &str) -> usize {
        self.classes.get(class).copied().unwrap_or(0)
    }

    /// Whether it can be used as it was read.
    pub(crate) fn is_sound(&self, dimensions: usize) -> bool {
        let mut positions = self.classes.values().chain(self.of_words.values().flatten().map(|weight| &weight.0));
        positions.all(|&position| position < self.of_vector.len())
            && self.of_vector.iter().all(|weights| weights.len() == dimensions)
    }
}
