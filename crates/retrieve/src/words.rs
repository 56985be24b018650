//! What an index knows of its documents' words, names and groups.

use std::collections::HashMap;

use rayon::prelude::*;

use crate::Document;
use crate::bm25::{Bm25, terms};

pub(crate) struct Words {
    pub(crate) of_documents: Bm25,
    pub(crate) of_groups: Bm25,
    /// Each document's group. One that has none is a group of its own.
    pub(crate) groups: Vec<usize>,
    pub(crate) names: HashMap<String, Vec<usize>>,
}

impl Words {
    pub(crate) fn new(documents: &[Document]) -> Self {
        let terms: Vec<_> = documents.par_iter().map(|document| terms(&document.searched_text())).collect();
        let mut numbers = HashMap::new();
        let mut groups = Vec::new();
        let mut names = HashMap::<_, Vec<_>>::new();
        for (position, Document { group, name, .. }) in documents.iter().enumerate() {
            let next = numbers.len();
            groups.push(*numbers.entry((group, group.is_empty().then_some(position))).or_insert(next));
            names.entry(name.to_lowercase()).or_default().push(position);
        }
        names.remove("");
        Self {
            of_documents: Bm25::new(terms.len(), terms.iter().enumerate()),
            of_groups: Bm25::new(numbers.len(), groups.iter().copied().zip(&terms)),
            groups,
            names,
        }
    }
}
