//! Checks on a fitted model and its training scores, made before either is returned.

use std::ops::Range;

use super::device_check::{CpuKernelRows, check_against_cpu};
use super::{KernelPcaModel, Representation};
use crate::backend::get_backend;
use crate::data::{Matrix, Rows};
use crate::decomposition::Spectrum;
use crate::error::{Error, Result};
use crate::linalg::{self, add_scaled};
use crate::random::Random;
use crate::runtime::{Run, chunk_ranges, get_chunk_row_count};
use crate::scalar::Scalar;

/// The relative tolerances of the checks in f64 and f32: 100 and 10 times the residual tolerance.
const F64_TOLERANCE: f64 = 1e-6;
const F32_TOLERANCE: f64 = 1e-3;

/// The tolerance on an approximate model's score variances, as a multiple of `error_estimate`.
const APPROXIMATION_MARGIN: f64 = 4.0;

/// A model before sign normalization, with its solver's by-products for the training rows.
pub(super) struct Fitted {
    pub model: KernelPcaModel,
    /// The training scores, `[n, k]`, if the solver computed them.
    pub scores: Option<Matrix>,
    /// The diagonal of the centered kernel matrix, if the solver computed it.
    pub centered_diagonal: Option<Vec<f64>>,
    /// The absolute rounding error of an eigenvalue.
    pub roundoff: f64,
    pub cpu_kernel_rows: Option<CpuKernelRows>,
}

fn ensure_invariant(holds: bool, invariant: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| {
        Error::Numerical(format!(
            "the Kernel PCA solution failed its final check ({invariant}); rescale the data, use \
             float64 input, or ask for fewer components"
        ))
    })
}

/// Checks that the eigenvalues are finite and sum to no more than the trace.
pub(super) fn check_spectrum(spectrum: &Spectrum, roundoff: f64) -> Result<()> {
    let (values, trace) = (&spectrum.eigenvalues, spectrum.trace);
    ensure_invariant(linalg::all_finite(values), "finite eigenvalues")?;
    let limit = trace * (1.0 + F32_TOLERANCE) + roundoff * values.len() as f64;
    // The trace is NaN for an indefinite kernel whose positive part is unknown.
    ensure_invariant(
        values.iter().sum::<f64>() <= limit || trace.is_nan(),
        "variances within the total",
    )
}

/// Checks that the norm of each row of `scores`, `[n, k]`, is at most that of its centered feature
/// vector.
pub(super) fn check_score_bounds<T: Scalar>(
    model: &KernelPcaModel,
    rows: Rows<'_>,
    scores: &Matrix<T>,
) -> Result<()> {
    let Representation::Expansion(expansion) = &model.representation else { return Ok(()) };
    let fitted_kernel = &expansion.projection.fitted_kernel;
    if !fitted_kernel.kernel.is_positive() {
        return Ok(());
    }
    // ‖φ(x) - μ‖² ≤ 2 k(x, x) + 2 ‖μ‖², and the last intercept is ‖μ‖² / 2.
    let squared_mean_norm = 2.0 * expansion.projection.offsets()[model.components()].abs();
    Run::current().for_each(
        chunk_ranges(0..rows.rows(), get_chunk_row_count(rows.columns())),
        |range| {
            let chunk = rows.slice(range.clone());
            let bounds = match fitted_kernel.kernel_type().is_distance_based() {
                true => vec![2.0; range.len()],
                false => get_backend()
                    .compute_kernel_diagonal(fitted_kernel, chunk)?
                    .iter()
                    .map(|diagonal| 2.0 * (diagonal + squared_mean_norm))
                    .collect(),
            };
            check_row_norms(scores, range, &bounds, F32_TOLERANCE * squared_mean_norm)
        },
    )
}

fn check_row_norms<T: Scalar>(
    scores: &Matrix<T>,
    range: Range<usize>,
    squared_bounds: &[f64],
    absolute_tolerance: f64,
) -> Result<()> {
    let is_within = |(row, bound): (usize, &f64)| {
        let squared_norm: f64 = scores.row(row).iter().map(|score| score.to_f64().powi(2)).sum();
        squared_norm <= bound * (1.0 + F32_TOLERANCE) + absolute_tolerance
    };
    ensure_invariant(
        range.zip(squared_bounds).all(is_within),
        "scores within the kernel's diagonal",
    )
}

impl Fitted {
    pub fn new(model: KernelPcaModel, scores: Option<Matrix>, roundoff: f64) -> Self {
        Self { model, scores, centered_diagonal: None, roundoff, cpu_kernel_rows: None }
    }

    /// Checks the model against its final training `scores`, `[n, k]`: they are finite, bounded, and
    /// under the weights of `rows` orthogonal and centered if the kernel is. Each column's weighted
    /// sum of squares is its eigenvalue.
    pub fn check<T: Scalar>(&self, rows: Rows<'_>, scores: &Matrix<T>) -> Result<()> {
        let (spectrum, count) = (self.model.spectrum(), scores.columns());
        let (values, report) = (&spectrum.eigenvalues, &spectrum.report);
        check_against_cpu(&self.model, rows, scores, self.roundoff, self.cpu_kernel_rows.as_ref())?;
        check_spectrum(spectrum, self.roundoff)?;
        let tolerance = match (report.exact, T::IS_F32 || rows.is_f32()) {
            (true, false) => F64_TOLERANCE,
            (true, true) => F32_TOLERANCE,
            (false, _) => F32_TOLERANCE.max(APPROXIMATION_MARGIN * report.error_estimate),
        };
        // Each column is measured against its eigenvalue, or against roundoff if that is larger.
        let get_scale = |value: &f64| value.max(self.roundoff / tolerance).max(f64::MIN_POSITIVE);
        let mut random = Random::new(0);
        let probe: Vec<f64> =
            values.iter().map(|v| random.centered_uniform() / get_scale(v).sqrt()).collect();

        // The sum of squares of each column, then the sum of squares and the sum of `scores * probe`.
        let mut totals = vec![0.0; count + 2];
        let accumulate = |(): &mut (), range: Range<usize>| {
            let (mut sums, mut probe_sums) = (vec![0.0; count], [0.0; 2]);
            for row in range {
                let (weight, mut projection) = (rows.weights().get(row), 0.0);
                for ((sum, score), factor) in sums.iter_mut().zip(scores.row(row)).zip(&probe) {
                    *sum += weight * score.to_f64() * score.to_f64();
                    projection += score.to_f64() * factor;
                }
                let term = weight * projection;
                probe_sums = [probe_sums[0] + term * projection, probe_sums[1] + term];
            }
            sums.extend(probe_sums);
            Ok(sums)
        };
        let chunks = chunk_ranges(0..scores.rows(), get_chunk_row_count(count));
        Run::current().fold(
            chunks.clone(),
            || Ok(()),
            accumulate,
            |sums| add_scaled(&mut totals, 1.0, &sums),
        )?;
        if !linalg::all_finite(&totals) {
            return Err(Error::overflow(if T::IS_F32 { "a float32 score" } else { "a score" }));
        }
        let matches =
            |(sum, value): (&f64, &f64)| (sum - value).abs() <= tolerance * get_scale(value);
        ensure_invariant(
            totals.iter().zip(values).all(matches),
            "score variances equal to the eigenvalues",
        )?;
        let expected: f64 = values.iter().zip(&probe).map(|(value, p)| value * p * p).sum();
        ensure_invariant(
            (totals[count] - expected).abs() <= tolerance * count as f64,
            "orthogonal scores",
        )?;
        let squared_mean = totals[count + 1].powi(2) / spectrum.row_count as f64;
        ensure_invariant(
            !spectrum.is_centered || squared_mean <= tolerance * count as f64,
            "centered scores",
        )?;

        match &self.centered_diagonal {
            Some(diagonal) if self.model.kernel().is_positive() => {
                let absolute_tolerance = tolerance * values.first().unwrap_or(&0.0) + self.roundoff;
                Run::current().for_each(chunks, |range| {
                    check_row_norms(scores, range.clone(), &diagonal[range], absolute_tolerance)
                })
            }
            _ => check_score_bounds(&self.model, rows, scores),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Input, Kernel, KernelPca, datasets};

    #[test]
    fn corrupted_scores_fail_the_matching_check() {
        let x = datasets::moons(200, 0).unwrap().rows;
        let settings = KernelPca::new(Kernel::rbf(15.0)).components(2);
        let (model, scores) = settings.fit_transform(&x).unwrap();
        let ratio = (model.eigenvalues()[1] / model.eigenvalues()[0]).sqrt();
        let mut fitted = Fitted::new(model, None, 1e-12);
        let get_message = |fitted: &Fitted, entry: &dyn Fn(usize, usize) -> f64| {
            fitted.check(x.as_rows(), &Matrix::from_fn(200, 2, entry)).unwrap_err().to_string()
        };
        assert!(fitted.check(x.as_rows(), &scores).is_ok());
        assert!(get_message(&fitted, &|_, _| f64::NAN).contains("overflowed"));
        assert!(get_message(&fitted, &|i, j| 1.001 * scores[(i, j)]).contains("score variances"));
        let parallel = |i, j| scores[(i, 0)] * if j == 0 { 1.0 } else { ratio };
        assert!(get_message(&fitted, &parallel).contains("orthogonal"));
        fitted.centered_diagonal = Some(vec![0.01; 200]);
        assert!(get_message(&fitted, &|i, j| scores[(i, j)]).contains("diagonal"));
    }
}
