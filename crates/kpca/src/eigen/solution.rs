//! The result of an eigensolver, and the tolerances that it must meet.

use crate::linalg::Eigenpairs;

/// Converged eigenpairs, with their residuals and iteration count.
pub(crate) struct EigenSolution {
    /// The requested pairs, followed by the block's unconverged guard vectors.
    pub pairs: Eigenpairs,
    /// The residual norm of each requested pair.
    pub residuals: Vec<f64>,
    /// The absolute residual that was accepted for pairs too small to meet the relative tolerance.
    pub roundoff_bound: f64,
    pub iteration_count: usize,
    /// Whether a Ritz value was below `-NEGATIVE_FRACTION` times the largest magnitude.
    pub is_indefinite: bool,
}

impl EigenSolution {
    pub fn without_guard_vectors(mut self) -> Self {
        self.pairs.truncate(self.residuals.len());
        self
    }

    /// Returns the largest relative residual among the eigenvalues above `roundoff_bound /
    /// tolerance`.
    pub fn compute_max_residual(&self, tolerance: f64) -> f64 {
        compute_relative_residual(
            &self.pairs.values,
            &self.residuals,
            self.roundoff_bound / tolerance,
        )
    }
}

/// Kernel eigenvalues below this fraction of the largest count as zero, as in scikit-learn.
pub(crate) const ZERO_FRACTION: f64 = 1e-12;

/// A negative eigenvalue beyond this fraction of the largest is not rounding, even in f32.
pub(crate) const NEGATIVE_FRACTION: f64 = 1e-5;

/// Returns the residual norm below which pair `index` of a block with Ritz `values` is a leading
/// pair.
///
/// Inside a cluster that is larger than the block, any vector has a small residual, even if an
/// eigenvalue just above the cluster is still missing. The residual must therefore also be small
/// relative to the gap to the block's last Ritz value, down to a fixed fraction of `tolerance`.
pub(crate) fn get_cluster_tolerance(values: &[f64], index: usize, tolerance: f64) -> f64 {
    const GAP_FRACTION: f64 = 1e-2;
    const MIN_TOLERANCE_FRACTION: f64 = 1e-4;
    let limit = tolerance * values[index].abs();
    let gap = values[index] - values[values.len() - 1];
    (GAP_FRACTION * gap).max(MIN_TOLERANCE_FRACTION * limit).min(limit)
}

/// Returns the largest ratio of residual to eigenvalue, among eigenvalues above `min_eigenvalue`.
pub(crate) fn compute_relative_residual(
    values: &[f64],
    residuals: &[f64],
    min_eigenvalue: f64,
) -> f64 {
    values
        .iter()
        .zip(residuals)
        .filter(|(value, _)| **value > min_eigenvalue)
        .map(|(value, residual)| residual / value)
        .fold(0.0, f64::max)
}

/// Returns the largest residual of an exact result, relative to the pair's eigenvalue.
pub(crate) fn get_residual_tolerance(is_f32: bool) -> f64 {
    if is_f32 { 1e-4 } else { 1e-8 }
}

/// Returns the rounding error of the product of a unit vector with a matrix of this `norm`.
pub(crate) fn estimate_roundoff(norm: f64, is_f32: bool) -> f64 {
    8.0 * norm * if is_f32 { f32::EPSILON.into() } else { f64::EPSILON }
}
