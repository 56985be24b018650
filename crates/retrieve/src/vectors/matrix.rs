//! Unit vectors, as the rows of one matrix.

use ndarray::{Array2, ArrayView1};

use super::similarity::dot;
use crate::{Result, bad_input};

/// Scales a vector to length 1, so that a dot product is a cosine.
pub(crate) fn normalise(vector: &mut [f32]) -> Result<(), &'static str> {
    let length = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    if !length.is_normal() {
        return Err(if length == 0.0 { "is all zeros" } else { "has a NaN or an infinite value" });
    }
    // One that is already of that length stays exactly as it is.
    if (length - 1.0).abs() > 1e-6 {
        vector.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
    }
    Ok(())
}

/// The `count` best of some scored positions, best first. Ties go to the earlier position.
pub(crate) fn best(scored: impl IntoIterator<Item = (usize, f32)>, count: usize) -> Vec<(usize, f32)> {
    let order = |a: &(usize, f32), b: &(usize, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    let mut scored = Vec::from_iter(scored);
    if count < scored.len() {
        scored.select_nth_unstable_by(count, order);
        scored.truncate(count);
    }
    scored.sort_unstable_by(order);
    scored
}

#[derive(Clone)]
pub(crate) struct Matrix(Array2<f32>);

impl Matrix {
    /// Takes `count` rows of equal length, laid end to end, and scales each to length 1.
    pub(crate) fn new(mut values: Vec<f32>, count: usize) -> Result<Self> {
        let misfit = || bad_input(format!("expected a vector for each of {count} documents"));
        if values.is_empty() || !values.len().is_multiple_of(count) {
            return Err(misfit());
        }
        let dimensions = values.len() / count;
        for (row, vector) in values.chunks_mut(dimensions).enumerate() {
            normalise(vector).map_err(|cause| bad_input(format!("vector {row} {cause}")))?;
        }
        Self::of_units(values, count, dimensions).ok_or_else(misfit)
    }

    pub(crate) fn of_units(values: Vec<f32>, count: usize, dimensions: usize) -> Option<Self> {
        Array2::from_shape_vec((count, dimensions), values).ok().map(Self)
    }

    pub(crate) fn rows(&self) -> usize {
        self.0.nrows()
    }

    pub(crate) fn dimensions(&self) -> usize {
        self.0.ncols()
    }

    #[inline]
    pub(crate) fn row(&self, row: usize) -> &[f32] {
        &self.values()[row * self.0.ncols()..][..self.0.ncols()]
    }

    #[inline]
    pub(crate) fn values(&self) -> &[f32] {
        self.0.as_slice().expect("the matrix is in row order")
    }

    #[inline]
    pub(crate) fn similarity(&self, row: usize, query: &[f32]) -> f32 {
        dot(self.row(row), query)
    }

    /// The rows nearest to a unit vector, with their cosines, best first.
    pub(super) fn nearest(&self, query: &[f32], count: usize) -> Vec<(usize, f32)> {
        best(self.0.dot(&ArrayView1::from(query)).into_iter().enumerate(), count)
    }
}
