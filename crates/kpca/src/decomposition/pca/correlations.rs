//! The correlations of PCA's training scores with the fitted columns.
//!
//! The eigenvalue equation gives the products of the scores with the columns. Those of an uncentered
//! fit include the products of the means, and subtracting these cancels if the means are large. Such
//! a fit computes its correlations from centered products, and stores them.

use super::{PcaModel, invert_deviation};
use crate::backend::{DataShape, GramSide, get_backend};
use crate::data::{Matrix, Rows};
use crate::eigen::STAGE;
use crate::error::{Error, Result};
use crate::linalg::{dot, matmul, scale_columns, scale_rows};
use crate::preprocessing::ScalerModel;
use crate::statistics::compute_correlation;

/// A fit stores its correlations if a score or a column has a smaller centered fraction. Otherwise
/// the subtraction loses at most one digit.
const STORAGE_FRACTION: f64 = 0.1;

/// Below this centered fraction, the subtraction leaves fewer than five correct digits.
const MIN_DERIVABLE_FRACTION: f64 = 1e-10;

/// Scores whose standard deviation is below this fraction of their root mean square are constant,
/// apart from rounding error.
const MIN_RELATIVE_DEVIATION: f64 = 8.0 * f64::EPSILON;

impl PcaModel {
    /// Returns the correlations (k x d) of a model whose axes are from a solver.
    pub(crate) fn compute_correlations(&self) -> Result<Matrix> {
        if let Some(correlations) = &self.correlations {
            return correlations.try_clone();
        }
        let (score_axes, means) = (self.compute_whitening_axes()?, self.compute_scaled_means());
        if self.compute_min_centered_fraction(&score_axes) < MIN_DERIVABLE_FRACTION {
            let problem = "the column means are too large to derive the correlations of this uncentered model; pass the training rows as supplementary columns, as in get_correlations(X, X)";
            return Err(Error::Unsupported(problem.into()));
        }
        let variances = self.compute_scaled_variances();
        // These are the mean products of the whitened scores with the scaled columns.
        let mut products = self.apply_dual_rotation(self.get_scaled_axes(f64::sqrt))?;
        for (i, score_axis) in score_axes.iter_rows().enumerate() {
            let score_mean = dot(score_axis, &means);
            let score_variance = 1.0 - score_mean * score_mean;
            for (j, product) in products.row_mut(i).iter_mut().enumerate() {
                let covariance = *product - score_mean * means[j];
                *product = compute_correlation(covariance, score_variance, variances[j]);
            }
        }
        Ok(products)
    }

    /// Stores the correlations of an uncentered fit with large means. They are computed from the
    /// `centered_scatter` matrix (d x d) of the unscaled columns, or else from the training `rows`.
    pub(super) fn store_correlations(
        &mut self,
        centered_scatter: Option<Matrix>,
        rows: Option<Rows<'_>>,
    ) -> Result<()> {
        if self.centers() {
            return Ok(());
        }
        let score_axes = self.compute_whitening_axes()?;
        if self.components() == 0
            || self.compute_min_centered_fraction(&score_axes) >= STORAGE_FRACTION
        {
            return Ok(());
        }
        let mut products = match (centered_scatter, rows) {
            (Some(mut scatter), _) => {
                scale_columns(scatter.as_faer_mut(), &self.affine().factor);
                scale_rows(scatter.as_faer_mut(), &self.affine().factor);
                matmul(score_axes.as_faer(), scatter.as_faer())?
            }
            (None, Some(rows)) => multiply_centered_scatter(&score_axes, rows, &self.scaler)?,
            (None, None) => return Ok(()),
        };
        let (variances, divisor) =
            (self.compute_scaled_variances(), self.spectrum.degrees_of_freedom());
        for (i, score_axis) in score_axes.iter_rows().enumerate() {
            let score_variance = dot(score_axis, products.row(i)) / divisor;
            let is_constant = score_variance < MIN_RELATIVE_DEVIATION.powi(2);
            let score_variance = if is_constant { 0.0 } else { score_variance };
            for (product, variance) in products.row_mut(i).iter_mut().zip(&variances) {
                *product = compute_correlation(*product / divisor, score_variance, *variance);
            }
        }
        self.correlations = Some(products);
        Ok(())
    }

    /// Returns the rows (k x d) that map a scaled row to its whitened scores.
    fn compute_whitening_axes(&self) -> Result<Matrix> {
        self.apply_dual_rotation(self.get_scaled_axes(invert_deviation))
    }

    /// Returns the means of the scaled columns, which are zero unless the fit is uncentered, times
    /// `sqrt(n / (n - 1))`, so that their products are on the scale of the variances.
    fn compute_scaled_means(&self) -> Vec<f64> {
        let moments = &self.scaler.moments;
        let factor = (moments.weight_sums[0] / self.spectrum.degrees_of_freedom()).sqrt();
        let means = moments.mean().into_iter().enumerate();
        means.map(|(j, mean)| factor * self.affine().apply(j, mean)).collect()
    }

    /// Returns the sample variances of the scaled columns.
    fn compute_scaled_variances(&self) -> Vec<f64> {
        let divisor = self.spectrum.degrees_of_freedom();
        let sums = self.scaler.moments.sum_squared_deviations.iter().zip(&self.affine().factor);
        sums.map(|(sum, factor)| sum * factor * factor / divisor).collect()
    }

    /// Returns the smallest *centered fraction*, the variance over the mean square, of the whitened
    /// scores of `score_axes` (k x d) and of the columns that vary.
    fn compute_min_centered_fraction(&self, score_axes: &Matrix) -> f64 {
        let (means, variances) = (self.compute_scaled_means(), self.compute_scaled_variances());
        let score_fractions = score_axes.iter_rows().map(|axis| 1.0 - dot(axis, &means).powi(2));
        let column_fractions = (variances.iter().zip(&means))
            .filter(|(variance, _)| **variance > 0.0)
            .map(|(variance, mean)| variance / (variance + mean * mean));
        score_fractions.chain(column_fractions).fold(1.0, f64::min)
    }
}

/// Returns `vectors` (k x d) times the scatter matrix of `rows`, centered and then scaled by `scaler`.
fn multiply_centered_scatter(
    vectors: &Matrix,
    rows: Rows<'_>,
    scaler: &ScalerModel,
) -> Result<Matrix> {
    let (rows, mut affine) = (rows.normalize_weights()?, scaler.affine().clone());
    affine.shift = scaler.moments.mean();
    let prepare = |side| get_backend().prepare_centered_data(rows, (&affine).into(), side);
    if DataShape::from(rows).gram_side() == GramSide::Rows {
        let scores = prepare(GramSide::Columns).project(vectors.as_faer())?;
        return prepare(GramSide::Rows).project(scores.as_faer());
    }
    let mut products = Matrix::zeros(vectors.rows(), vectors.columns())?;
    prepare(GramSide::Columns).multiply(vectors.as_faer(), products.as_faer_mut(), STAGE)?;
    Ok(products)
}
