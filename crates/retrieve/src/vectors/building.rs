//! Has hnsw_rs build the graph, and copies its links into our flat form.

use std::collections::HashMap;

use hnsw_rs::prelude::{Distance, Hnsw};
use rand::SeedableRng;
use rand::seq::SliceRandom;

use super::graph::{Graph, Links};
use super::matrix::Matrix;

/// The links that a row has. In the lowest layer it may have twice as many.
const CONNECTIONS: usize = 16;
/// The candidates among which it chooses them.
const BUILD_EFFORT: usize = 200;
const MOST_LAYERS: usize = 16;

/// The distance between rows. A point is only its row's number, so no vector is copied.
struct BetweenRows<'a>(&'a Matrix);

impl Distance<u32> for BetweenRows<'_> {
    fn eval(&self, first: &[u32], second: &[u32]) -> f32 {
        let similarity = self.0.similarity(first[0] as usize, self.0.row(second[0] as usize));
        // hnsw_rs refuses a negative distance, which rounding can give.
        (1.0 - similarity).max(0.0)
    }
}

pub(super) fn graph(matrix: &Matrix) -> Graph {
    let Copies { mut distinct, repeats } = Copies::among(matrix);
    // Documents come sorted by subject, which makes a worse graph.
    distinct.shuffle(&mut rand_chacha::ChaCha8Rng::seed_from_u64(0));
    let hnsw = Hnsw::new(CONNECTIONS, distinct.len(), MOST_LAYERS, BUILD_EFFORT, BetweenRows(matrix));
    // One at a time, since the graph of its parallel insertion depends on the threads' timing.
    for row in distinct {
        hnsw.insert_slice((&[row], row as usize));
    }

    let top = usize::from(hnsw.get_max_level_observed());
    let mut layers: Vec<Links> = vec![vec![Vec::new(); matrix.rows()]; top + 1];
    let mut entry = None;
    for point in hnsw.get_point_indexation() {
        let row = point.get_origin_id();
        let level = usize::from(point.get_point_id().0);
        for (links, neighbours) in layers[..=level].iter_mut().zip(point.get_neighborhood_id()) {
            links[row] = neighbours.iter().map(|neighbour| neighbour.d_id as u32).collect();
        }
        if level == top {
            entry.get_or_insert(row as u32);
        }
    }
    for Repeat { row, of } in repeats {
        layers[0][row as usize].push(of);
        layers[0][of as usize].push(row);
    }
    Graph::checked(entry.unwrap_or_default(), layers, matrix, &Vec::from_iter(0..matrix.rows()))
}

/// hnsw_rs would link equal vectors only to each other, so it gets one of each, and the others hang on that in a chain.
struct Copies {
    distinct: Vec<u32>,
    repeats: Vec<Repeat>,
}

struct Repeat {
    row: u32,
    /// The last row before it that has the same vector.
    of: u32,
}

impl Copies {
    fn among(matrix: &Matrix) -> Self {
        let mut copies = Self { distinct: Vec::new(), repeats: Vec::new() };
        let mut last_rows = HashMap::new();
        for row in 0..matrix.rows() as u32 {
            let bytes: Vec<u8> = matrix.row(row as usize).iter().flat_map(|value| value.to_le_bytes()).collect();
            match last_rows.insert(blake3::hash(&bytes), row) {
                Some(of) => copies.repeats.push(Repeat { row, of }),
                None => copies.distinct.push(row),
            }
        }
        copies
    }
}
