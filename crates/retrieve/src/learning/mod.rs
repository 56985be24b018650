//! Improving an index's ranking from example questions.
//!
//! Two classifiers say which group and which document a question asks for, and their chances are added to the blend.

mod classifier;
mod examples;

use serde::{Deserialize, Serialize};

use self::classifier::Classifier;
pub(crate) use self::classifier::Features;
pub use self::examples::question_of;
pub(crate) use self::examples::{Example, read as read_examples};
use crate::Document;
use crate::vectors::best;

/// The likeliest groups and documents that join a search's candidates.
const SUGGESTED: usize = 5;

/// What an index has learnt. The examples are kept, so that it can learn again when its documents change.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Learned {
    pub(crate) examples: Vec<Example>,
    pub(crate) groups: Classifier,
    pub(crate) documents: Classifier,
    /// Those of the two classifiers.
    pub(crate) weights: [f32; 2],
}

/// What the classifiers make of one question.
pub(crate) struct Opinion<'a> {
    learned: &'a Learned,
    chances: [Vec<f32>; 2],
}

impl Opinion<'_> {
    /// The chances of a document's group and of the document. What no example asks for gets no bonus.
    pub(crate) fn chances_of(&self, document: &Document) -> [f32; 2] {
        let positions =
            [self.learned.groups.position(&document.group), self.learned.documents.position(document.label())];
        [0, 1].map(|kind| if positions[kind] == 0 { 0.0 } else { self.chances[kind][positions[kind]] })
    }

    pub(crate) fn bonus(&self, document: &Document) -> f32 {
        weighed(self.chances_of(document), self.learned.weights)
    }

    /// The documents with the largest bonuses, and among equals the nearest.
    pub(crate) fn suggestions(&self, documents: &[Document], cosine: impl Fn(usize) -> f32) -> Vec<usize> {
        let likely = documents
            .iter()
            .map(|document| self.chances_of(document))
            .enumerate()
            .filter(|(_, [of_group, own])| of_group.max(*own) > 0.05);
        let scored = likely.map(|(position, chances)| (position, weighed(chances, [1.0; 2]) + cosine(position)));
        best(scored, SUGGESTED).into_iter().map(|found| found.0).collect()
    }
}

pub(crate) fn weighed(chances: [f32; 2], weights: [f32; 2]) -> f32 {
    chances[0] * weights[0] + chances[1] * weights[1]
}

impl Learned {
    pub(crate) fn opinion(&self, text: &str, vector: &[f32]) -> Opinion<'_> {
        let features = Features::new(text, vector);
        Opinion { learned: self, chances: [self.groups.chances(&features), self.documents.chances(&features)] }
    }

    pub(crate) fn is_sound(&self, dimensions: usize) -> bool {
        self.groups.is_sound(dimensions) && self.documents.is_sound(dimensions)
    }

    /// Its weights are zero.
    pub(crate) fn train(asked: &[(&Example, Features<'_>)], own: &[(&Document, Features<'_>)]) -> Self {
        let classifier = |of_example: fn(&Example) -> &str, of_document: fn(&Document) -> &str| {
            let asked: Vec<_> = asked
                .iter()
                .map(|(example, features)| (features, of_example(example)))
                .filter(|(_, label)| !label.is_empty())
                .collect();
            Classifier::train(
                &asked,
                &Vec::from_iter(own.iter().map(|(document, features)| (features, of_document(document)))),
            )
        };
        let (groups, documents) = rayon::join(
            || classifier(|item| &item.group, |item| &item.group),
            || classifier(|item| &item.document, Document::label),
        );
        Self { groups, documents, ..Self::default() }
    }
}
