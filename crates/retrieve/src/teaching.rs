//! Teaching an index from examples. How much its classifiers count is chosen on examples that they have not seen.

use std::collections::{BTreeSet, HashSet};

use branchwise_input::Record;
use itertools::iproduct;
use rand::SeedableRng;
use rand::seq::{IteratorRandom, SliceRandom};
use rayon::prelude::*;
use serde::Serialize;

use crate::learning::{Example, Features, Learned, read_examples, weighed};
use crate::vectors::best;
use crate::{DocIndex, Document, Query, Result};

/// The weights that are tried for each classifier, beside a cosine's 1. The first is taken where examples are too few.
const WEIGHTS: [f32; 6] = [1.0, 0.5, 2.0, 0.25, 4.0, 0.0];

/// One example in so many is held out, if that makes at least `MIN_HELD_OUT`.
const ONE_IN: usize = 5;

const MIN_HELD_OUT: usize = 20;

/// The documents' own texts stand for the questions that no example asks, up to this many.
const MAX_DOCUMENTS: usize = 5000;

/// How learning went.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Lesson {
    /// All the examples that the index now has.
    pub examples: usize,
    /// The places of the rows that name nothing in the index, and were left out.
    pub unknown: Vec<String>,
    /// The examples that were first held out. The weights were chosen on them, so the gain is a little flattering.
    pub held_out: usize,
    /// For how many of those the first document was in the right group before learning. Without groups, it is the right one.
    pub right_before: usize,
    /// The same after learning from the others.
    pub right_after: usize,
}

impl DocIndex {
    /// Learns from rows that have a `question`, and a `name`, an `api_call` or a `group`, and from its earlier examples.
    /// A question that it had before takes its new answer. This blocks.
    pub async fn learn(&mut self, rows: &[Record]) -> Result<Lesson> {
        let (new, unknown) = read_examples(rows, self.documents())?;
        let asked: HashSet<_> = new.iter().map(|example| example.question.clone()).collect();
        let earlier = self
            .learned
            .iter()
            .flat_map(|learned| &learned.examples)
            .filter(|example| !asked.contains(&example.question));
        let lesson = self.learn_from(earlier.cloned().chain(new).collect()).await?;
        Ok(Lesson { unknown, ..lesson })
    }

    /// Takes over what an older index has learnt. It learns again if the vectors or what can be asked for have changed.
    pub(crate) async fn inherit(
        &mut self,
        learned: Learned,
        old_documents: &[Document],
        has_same_embedder: bool,
    ) -> Result<()> {
        let labels = |documents: &[Document]| {
            BTreeSet::from_iter(documents.iter().map(|document| (document.group.clone(), document.label().to_owned())))
        };
        if has_same_embedder && labels(old_documents) == labels(self.documents()) {
            self.learned = Some(learned);
            return Ok(());
        }
        self.learn_from(learned.examples).await.map(drop)
    }

    async fn learn_from(&mut self, examples: Vec<Example>) -> Result<Lesson> {
        let vectors =
            self.embed_queries(&Vec::from_iter(examples.iter().map(|example| example.question.as_str()))).await?;
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(0);
        let mut asked: Vec<_> = examples
            .iter()
            .zip(&vectors)
            .map(|(example, vector)| (example, Features::new(&example.question, vector)))
            .collect();
        asked.shuffle(&mut rng);
        let sample = self.documents().iter().enumerate().choose_multiple(&mut rng, MAX_DOCUMENTS).into_iter();
        let own: Vec<_> = sample
            .map(|(at, document)| (document, Features::new(&document.searched_text(), self.vectors.matrix.row(at))))
            .collect();

        let held_out = Some(asked.len() / ONE_IN).filter(|&count| count >= MIN_HELD_OUT).unwrap_or(0);
        let mut lesson = Lesson { examples: examples.len(), held_out, ..Lesson::default() };
        let mut weights = [WEIGHTS[0]; 2];
        if held_out > 0 {
            let tests = &asked[..held_out];
            let trained = Learned::train(&asked[held_out..], &own);
            let trials: Vec<_> =
                tests.par_iter().map(|(example, features)| self.trial(&trained, example, features)).collect();
            let hits = |weights: [f32; 2]| {
                trials.iter().map(|trial| trial.hits(weights)).fold([0, 0], |a, b| [a[0] + b[0], a[1] + b[1]])
            };
            // The first of the best, with the right group counting more than the right document.
            let grid = Vec::from_iter(iproduct!(WEIGHTS, WEIGHTS).map(<[f32; 2]>::from));
            weights = grid.into_iter().rev().max_by_key(|&weights| hits(weights)).unwrap_or(weights);
            lesson.right_before = hits([0.0; 2])[0];
            lesson.right_after = hits(weights)[0];
        }
        let learned = Learned { weights, examples: examples.clone(), ..Learned::train(&asked, &own) };
        self.learned = Some(learned);
        Ok(lesson)
    }

    fn trial(&self, trained: &Learned, example: &Example, features: &Features<'_>) -> Trial {
        let opinion = trained.opinion(&example.question, features.vector);
        let candidate = |(position, score): (usize, f32)| {
            let document = &self.documents()[position];
            let is_document = !example.document.is_empty() && document.label() == example.document;
            let is_group = if example.group.is_empty() { is_document } else { document.group == example.group };
            (score, opinion.chances_of(document), [is_group, is_document])
        };
        let ranked = self.blend_alone(&Query::new(&example.question, 1), features.vector, &opinion);
        Trial(ranked.into_iter().map(candidate).collect())
    }
}

/// A held-out question's candidates: each one's score, its chances, and whether its group and it are the right ones.
struct Trial(Vec<(f32, [f32; 2], [bool; 2])>);

impl Trial {
    fn hits(&self, weights: [f32; 2]) -> [usize; 2] {
        let first = best(self.0.iter().map(|&(score, chances, _)| score + weighed(chances, weights)).enumerate(), 1);
        first.first().map_or([0; 2], |first| self.0[first.0].2.map(usize::from))
    }
}
