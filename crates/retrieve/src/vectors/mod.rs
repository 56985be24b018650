//! Finding the nearest unit vectors: exactly among few, and by a graph among many.

mod building;
mod graph;
mod matrix;
mod similarity;

pub(crate) use self::graph::{DEFAULT_EFFORT, Graph};
pub(crate) use self::matrix::{Matrix, best, normalise};
pub(crate) use self::similarity::dot;

/// Up to this many vectors, an exact search takes about as long as the graph's and needs no build.
const EXACT_UP_TO: usize = 1024;
/// A graph is kept until more rows than this have come or gone, which would slow its searches by about a tenth,
const MOST_CHANGES: usize = 512;
/// or more than one row in this many.
const ONE_IN: usize = 16;

#[derive(Clone)]
pub(crate) struct Vectors {
    pub(crate) matrix: Matrix,
    pub(crate) graph: Option<Graph>,
    /// The rows that have come or gone since the graph was built.
    pub(crate) changes: usize,
}

impl Vectors {
    pub(crate) fn new(matrix: Matrix) -> Self {
        let graph = (matrix.rows() > EXACT_UP_TO).then(|| building::graph(&matrix));
        Self { matrix, graph, changes: 0 }
    }

    /// Like [`new`](Self::new), for rows of which most are among these. `was_at` gives each one's position here.
    pub(crate) fn updated(&self, matrix: Matrix, was_at: &[Option<usize>]) -> Self {
        let kept = was_at.iter().flatten().count();
        let changes = self.changes + (matrix.rows() - kept) + (self.matrix.rows() - kept);
        if changes <= MOST_CHANGES.min(matrix.rows() / ONE_IN)
            && matrix.rows() > EXACT_UP_TO
            && let Some(graph) = self.graph.as_ref().and_then(|graph| graph.renumbered(&matrix, was_at))
        {
            return Self { matrix, graph: Some(graph), changes };
        }
        Self::new(matrix)
    }

    /// The rows nearest to a unit vector, with their cosines, best first.
    pub(crate) fn nearest(&self, query: &[f32], count: usize, effort: usize) -> Vec<(usize, f32)> {
        match &self.graph {
            Some(graph) if count < self.matrix.rows() / 4 => {
                best(graph.search(&self.matrix, query, effort.max(count)), count)
            }
            _ => self.matrix.nearest(query, count),
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    const ROWS: usize = 3300;
    const WIDTH: usize = 37;

    fn random(seed: u64, rows: usize) -> Vec<f32> {
        let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
        (0..rows * WIDTH).map(|_| rng.random_range(-1.0..1.0)).collect()
    }

    /// Tight clusters with exact duplicates, in which a graph most easily loses points.
    fn clusters() -> Vectors {
        let centres = random(0, 20);
        let noise = random(1, 3000);
        let values = (0..ROWS * WIDTH).map(|at| centres[at % centres.len()] + 0.2 * noise[at % noise.len()]);
        Vectors::new(Matrix::new(values.collect(), ROWS).unwrap())
    }

    /// One row in `one_in` goes, and a cluster of new ones comes.
    fn changed(old: &Vectors, one_in: usize, seed: u64) -> Vectors {
        let mut was_at: Vec<_> = (0..ROWS).filter(|row| row % one_in != 7).map(Some).collect();
        let mut values: Vec<_> = was_at.iter().flatten().flat_map(|&row| old.matrix.row(row)).copied().collect();
        let centre = random(seed, 1);
        let noise = random(seed + 1, ROWS - was_at.len());
        values.extend(noise.iter().enumerate().map(|(at, noise)| centre[at % WIDTH] + 0.2 * noise));
        was_at.resize(ROWS, None);
        old.updated(Matrix::new(values, ROWS).unwrap(), &was_at)
    }

    fn words(vectors: &Vectors) -> Vec<u32> {
        vectors.graph.as_ref().unwrap().words().collect()
    }

    fn assert_agrees_with_brute_force(vectors: &Vectors) {
        assert!(vectors.graph.is_some());
        let mut agreed = 0;
        for row in 0..ROWS {
            let query = vectors.matrix.row(row);
            let found = vectors.nearest(query, 10, DEFAULT_EFFORT);
            assert_eq!(found.iter().filter(|(other, _)| *other == row).count(), 1, "{row}");
            if row % 33 == 0 {
                let cosine = |other: usize| vectors.matrix.row(other).iter().zip(query).map(|(a, b)| a * b).sum();
                let (_, tenth) = best((0..ROWS).map(|other| (other, cosine(other))), 10)[9];
                agreed += found.iter().filter(|(_, similarity)| *similarity >= tenth - 1e-6).count();
            }
        }
        assert!(agreed >= 980, "{agreed} of 1000");
    }

    #[test]
    fn the_graph_agrees_with_brute_force_finds_every_vector_and_repeats() {
        let vectors = clusters();
        assert_agrees_with_brute_force(&vectors);
        assert_eq!(words(&vectors), words(&clusters()));
    }

    #[test]
    fn changed_rows_are_searched_exactly_until_they_add_up_to_a_new_graph() {
        let once = changed(&clusters(), 50, 2);
        assert_eq!(once.changes, 132);
        assert_agrees_with_brute_force(&once);
        let stored = Vectors { graph: Graph::from_words(&words(&once), ROWS), ..once.clone() };
        assert_agrees_with_brute_force(&stored);

        let twice = changed(&once, 50, 4);
        assert_eq!(twice.changes, 0);
        assert_agrees_with_brute_force(&twice);
    }
}
