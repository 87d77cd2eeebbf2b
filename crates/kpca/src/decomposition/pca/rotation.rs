//! Varimax and promax rotation of the loadings.
//!
//! With principal axes `V` (k x d) and standard deviations `S`, the loadings are `S V`. A rotation is a
//! matrix `M` (k x k) that gives the loadings `M S V`, and scores that span the same subspace.

use std::array::from_fn;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{PcaModel, invert_deviation};
use crate::data::Matrix;
use crate::decomposition::signs::get_sign;
use crate::error::{Error, Result};
use crate::linalg::{self, complete_orthonormal, dot, matmul, solve_positive_definite};
use crate::runtime::Run;
use crate::simd::vectorized;

/// A pair of components is converged if the criterion's derivative with respect to their angle,
/// per column, is below this value. The loadings then have about ten correct digits.
const GRADIENT_TOLERANCE: f64 = 1e-11;

/// Structured loadings converge in tens of sweeps, and those of pure noise in hundreds.
const MAX_SWEEP_COUNT: usize = 20_000;

/// After this many sweeps, each angle is multiplied by `OVER_RELAXATION`, which shortens slow convergence
/// up to threefold. Any factor below 2 still increases the criterion.
const PLAIN_SWEEP_COUNT: usize = 30;
const OVER_RELAXATION: f64 = 1.5;

/// A column with a smaller fraction of its variance in the components has loadings that are
/// rounding error, which Kaiser normalization would give the weight of any other column's.
const MIN_COMMUNALITY: f64 = 1e-16;

/// The exponent of the promax target, which is the default of R and SPSS.
const PROMAX_POWER: i32 = 4;

/// Above this variance inflation factor, the scores of a component would lose half their digits.
const MAX_VARIANCE_INFLATION: f64 = 1e8;

/// A rotation of the components toward loadings that are either large or near zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rotation {
    /// Kaiser's varimax, with Kaiser normalization. The scores stay uncorrelated.
    Varimax,
    /// Hendrickson and White's promax of power 4, after varimax, as in R. The scores are correlated.
    Promax,
}

impl fmt::Display for Rotation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Rotation {
    type Err = Error;
    fn from_str(name: &str) -> Result<Self> {
        Error::parse_choice("rotation", name, &[Self::Varimax, Self::Promax])
    }
}

/// The rotated components of a model. Those with no variance are not rotated.
#[derive(Clone, Debug)]
pub(crate) struct RotatedComponents {
    pub method: Rotation,
    /// `M` (k x k).
    pub matrix: Matrix,
    /// `M⁻ᵀ` (k x k), which maps whitened principal scores to whitened rotated scores.
    pub dual_matrix: Matrix,
    /// The unit rows (k x k) that are the rotated axes in the basis of the principal axes.
    pub directions: Matrix,
    /// The rotated axes (k x d), which are not orthogonal.
    pub axes: Matrix,
    /// The rows (k x d) whose inner products with a centered and scaled row are its scores.
    pub score_axes: Matrix,
    /// The variance ratio that each component adds to that of the earlier ones.
    pub ratio_increments: Vec<f64>,
}

impl PcaModel {
    /// Returns the rotation of the components, if there is one.
    pub fn rotation(&self) -> Option<Rotation> {
        self.rotated.as_ref().map(|rotated| rotated.method)
    }

    /// Rotates the principal components, and orders them by their sums of squared loadings.
    pub(super) fn rotate(self, method: Rotation, is_f32: bool) -> Result<Self> {
        let (count, rank) = (self.components(), self.spectrum.get_rank());
        let mut loadings = self.loadings();
        loadings.truncate(rank);
        let degrees_of_freedom = self.spectrum.degrees_of_freedom();
        let mut column_variances = self.scaler.compute_scatter_diagonal();
        linalg::scale(&mut column_variances, degrees_of_freedom.recip());
        let mut matrix = compute_varimax(&loadings, &column_variances)?;
        if method == Rotation::Promax && rank > 1 {
            matrix = compute_promax(&matrix, &loadings, &self.explained_variance())?;
        }
        let rotated = matmul(matrix.as_faer(), loadings.as_faer())?;
        let signs: Vec<f64> = rotated.iter_rows().map(|row| get_sign(row, is_f32)).collect();
        let norms: Vec<f64> = rotated.iter_rows().map(linalg::norm).collect();
        let mut order: Vec<usize> = (0..rank).collect();
        order.sort_by(|&a, &b| norms[b].total_cmp(&norms[a]));
        let get_entry = |i: usize, j: usize| match i.max(j) < rank {
            true => signs[order[i]] * matrix[(order[i], j)],
            false => f64::from(i == j),
        };
        self.apply_rotation(method, Matrix::from_fn(count, count, get_entry))
    }

    /// Applies the rotation `matrix` (k x k) to a model that has none.
    pub(crate) fn apply_rotation(mut self, method: Rotation, matrix: Matrix) -> Result<Self> {
        let (count, principal) = (self.components(), &self.spectrum.eigenvalues);
        let mut directions =
            Matrix::from_fn(count, count, |i, j| matrix[(i, j)] * principal[j].sqrt());
        let eigenvalues: Vec<f64> = directions.iter_rows().map(|row| dot(row, row)).collect();
        let dual_matrix = invert_transpose(&matrix)?;
        let whitening_axes = self.get_scaled_axes(invert_deviation);
        let mut score_axes = matmul(dual_matrix.as_faer(), whitening_axes.as_faer())?;
        for (i, variance) in self.spectrum.to_variances(&eigenvalues).into_iter().enumerate() {
            linalg::normalize(directions.row_mut(i));
            directions[(i, i)] += f64::from(variance == 0.0);
            linalg::scale(score_axes.row_mut(i), if self.whiten { 1.0 } else { variance.sqrt() });
        }
        let axes = matmul(directions.as_faer(), self.axes.as_faer())?;
        let principal_ratios = self.spectrum.get_principal_ratios();
        let compute_ratio = |unit_vector: &[f64]| {
            unit_vector.iter().zip(&principal_ratios).map(|(it, ratio)| it * it * ratio).sum()
        };
        let decorrelated = complete_orthonormal(dual_matrix.as_faer(), count)?;
        let ratio_increments = decorrelated.iter_rows().map(compute_ratio).collect();
        self.spectrum.rotated_eigenvalues = Some(eigenvalues);
        let rotated = RotatedComponents {
            method,
            matrix,
            dual_matrix,
            directions,
            axes,
            score_axes,
            ratio_increments,
        };
        Ok(Self { rotated: Some(Box::new(rotated)), ..self })
    }

    /// Combines `rows` (k x d), one for each principal component, as the whitened scores combine.
    pub(crate) fn apply_dual_rotation(&self, rows: Matrix) -> Result<Matrix> {
        match &self.rotated {
            Some(rotated) => matmul(rotated.dual_matrix.as_faer(), rows.as_faer()),
            None => Ok(rows),
        }
    }
}

/// Returns the orthogonal matrix (k x k) that maximizes the varimax criterion of `loadings`
/// (k x d), by Kaiser's sweeps of optimal plane rotations. Unlike a gradient method, they leave a
/// stationary point that is not a maximum, such as the loadings of two standardized columns.
fn compute_varimax(loadings: &Matrix, column_variances: &[f64]) -> Result<Matrix> {
    let count = loadings.rows();
    let get_column = |(column, variance): (usize, &f64)| {
        let norm = loadings.as_faer().col(column).norm_l2();
        (*variance > 0.0 && norm * norm > MIN_COMMUNALITY * variance).then_some((column, norm))
    };
    let columns: Vec<_> = column_variances.iter().enumerate().filter_map(get_column).collect();
    // Each row holds the normalized loadings, followed by the row of the accumulated rotation.
    let (width, run) = (columns.len(), Run::current());
    let mut rows = Matrix::from_fn(count, width + count, |i, j| match columns.get(j) {
        Some(&(column, norm)) => loadings[(i, column)] / norm,
        None => f64::from(i == j - width),
    });
    for sweep in 0..MAX_SWEEP_COUNT {
        let relaxation = if sweep < PLAIN_SWEEP_COUNT { 1.0 } else { OVER_RELAXATION };
        let mut is_converged = true;
        for second in 1..count {
            run.check()?;
            let (earlier, later) = rows.as_mut_slice().split_at_mut(second * (width + count));
            for first_row in earlier.chunks_exact_mut(width + count) {
                let Some(angle) = find_best_angle(&first_row[..width], &later[..width]) else {
                    continue;
                };
                let (sine, cosine) = (relaxation * angle).sin_cos();
                vectorized!(for (x, y) in first_row.iter_mut().zip(later.iter_mut()) {
                    (*x, *y) = (cosine * *x + sine * *y, cosine * *y - sine * *x);
                });
                is_converged = false;
            }
        }
        if is_converged {
            return Ok(Matrix::from_faer(rows.as_faer().subcols(width, count)));
        }
    }
    Err(Error::Numerical(format!(
        "varimax of {count} components did not converge in {MAX_SWEEP_COUNT} sweeps; lower n_components"
    )))
}

/// Returns the angle that maximizes the criterion of two components, or `None` if it is zero.
fn find_best_angle(first: &[f64], second: &[f64]) -> Option<f64> {
    // These are the sums of `w` and `w²` for the complex numbers `w = (x + iy)²`.
    const LANE_COUNT: usize = 4;
    let ((first_blocks, first_tail), (second_blocks, second_tail)) =
        (first.as_chunks::<LANE_COUNT>(), second.as_chunks::<LANE_COUNT>());
    let compute_terms = |x: f64, y: f64| {
        let (u, v) = (x * x - y * y, 2.0 * x * y);
        [u, v, u * u - v * v, 2.0 * u * v]
    };
    let sums = vectorized!({
        let mut sums = [[0.0; LANE_COUNT]; 4];
        for (x, y) in first_blocks.iter().zip(second_blocks) {
            for (index, sums) in sums.iter_mut().enumerate() {
                *sums = from_fn(|lane| sums[lane] + compute_terms(x[lane], y[lane])[index]);
            }
        }
        sums
    });
    let [real, imaginary, square_real, square_imaginary] = from_fn(|index| {
        let tail = first_tail.iter().zip(second_tail).map(|(x, y)| compute_terms(*x, *y)[index]);
        tail.chain(sums[index]).sum::<f64>()
    });
    let count = first.len() as f64;
    let gradient = (square_imaginary - 2.0 * real * imaginary / count) / count;
    let curvature = (square_real - (real * real - imaginary * imaginary) / count) / count;
    (gradient.abs() > GRADIENT_TOLERANCE || curvature < -GRADIENT_TOLERANCE)
        .then(|| gradient.atan2(curvature) / 4.0)
}

/// Returns the matrix (k x k) that maps the principal `loadings` (k x d) nearest to a power of
/// their `varimax` rotation, scaled so that the whitened scores keep variance 1.
fn compute_promax(varimax: &Matrix, loadings: &Matrix, variances: &[f64]) -> Result<Matrix> {
    let mut target = matmul(varimax.as_faer(), loadings.as_faer())?;
    for row in target.as_mut_slice().chunks_exact_mut(loadings.columns()) {
        linalg::normalize(row);
        row.iter_mut().for_each(|value| *value *= value.abs().powi(PROMAX_POWER - 1));
    }
    // The principal loadings are orthogonal, so least squares is a projection on each.
    let mut matrix = matmul(target.as_faer(), loadings.as_faer().transpose())?;
    for row in matrix.as_mut_slice().chunks_exact_mut(loadings.rows()) {
        row.iter_mut().zip(variances).for_each(|(value, variance)| *value /= variance);
        linalg::normalize(row);
    }
    for (index, dual_row) in invert_transpose(&matrix)?.iter_rows().enumerate() {
        linalg::scale(matrix.row_mut(index), linalg::norm(dual_row));
    }
    Ok(matrix)
}

/// Returns the transposed inverse of `matrix` (k x k), or an error if it is nearly singular.
fn invert_transpose(matrix: &Matrix) -> Result<Matrix> {
    let gram = matmul(matrix.as_faer(), matrix.as_faer().transpose())?;
    let is_well_conditioned = |inverse: &Matrix| {
        let mut rows = inverse.iter_rows().zip(matrix.iter_rows());
        rows.all(|(dual, row)| dot(dual, dual) * dot(row, row) < MAX_VARIANCE_INFLATION)
    };
    solve_positive_definite(gram, matrix.clone())?.filter(is_well_conditioned).ok_or_else(|| {
        Error::Numerical(
            "the rotated components are collinear; standardize the columns, lower n_components, or use varimax"
                .into(),
        )
    })
}
