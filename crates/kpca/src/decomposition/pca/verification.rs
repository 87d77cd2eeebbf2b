//! Invariants that every PCA model is checked against before it is returned.
//!
//! They use only the final axes and the column moments, so they cost one pass over the axes and
//! none over the data.

use crate::eigen::{EigenSolution, estimate_roundoff, get_residual_tolerance};
use crate::error::{Error, Result};
use crate::linalg::{Eigenpairs, add_scaled, add_scaled_squares, dot};
use crate::preprocessing::ScalerModel;
use crate::random::Random;

/// A residual may exceed the a priori rounding level by this factor, since rounding errors grow
/// with the length of a sum.
const MAX_ROUNDOFF_FACTOR: f64 = 1e3;

/// The tolerance on each entry of `V Vᵀ - I`. Every solver orthogonalizes in f64.
const ORTHONORMALITY_TOLERANCE: f64 = 1e-8;

fn ensure_invariant(holds: bool, violation: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| {
        Error::Numerical(format!(
            "the PCA solution failed verification: {violation}. Rescale or standardize the columns"
        ))
    })
}

/// Returns the largest absolute error that the eigenpair of `eigenvalue` may have.
fn compute_max_error(eigenvalue: f64, max_eigenvalue: f64, is_f32: bool) -> f64 {
    let roundoff = MAX_ROUNDOFF_FACTOR * estimate_roundoff(max_eigenvalue, false);
    (get_residual_tolerance(is_f32) * eigenvalue)
        .max(roundoff)
        .max(estimate_roundoff(max_eigenvalue, is_f32))
}

/// Returns the largest relative residual among the pairs above the rounding level. Fails if a pair
/// is neither within the tolerance nor at that level.
pub(super) fn verify_residuals(solution: &EigenSolution, is_f32: bool) -> Result<f64> {
    let (eigenvalues, tolerance) = (&solution.pairs.values, get_residual_tolerance(is_f32));
    let mut max_relative_residual = 0.0_f64;
    for (&eigenvalue, &residual) in eigenvalues.iter().zip(&solution.residuals) {
        let max_error =
            compute_max_error(eigenvalue, eigenvalues[0], is_f32).max(solution.roundoff_bound);
        ensure_invariant(residual <= max_error, "a residual exceeds the tolerance")?;
        if tolerance * eigenvalue > residual.max(solution.roundoff_bound) {
            max_relative_residual = max_relative_residual.max(residual / eigenvalue);
        }
    }
    Ok(max_relative_residual)
}

/// Fails unless the score norms, measured on the data, are the square roots of the `eigenvalues`.
pub(super) fn verify_score_norms(eigenvalues: &[f64], norms: &[f64], is_f32: bool) -> Result<()> {
    let agrees = |(&eigenvalue, norm): (&f64, &f64)| {
        (norm * norm - eigenvalue).abs() <= compute_max_error(eigenvalue, eigenvalues[0], is_f32)
    };
    let all_agree = eigenvalues.iter().zip(norms).all(agrees);
    ensure_invariant(all_agree, "an eigenvalue differs from the variance of its scores")
}

/// Checks the final `pairs` (k x d) and `trace`, the solver's sum of all eigenvalues, against the
/// column moments in `scaler`. NaN and infinity fail every comparison.
pub(super) fn verify_model(
    pairs: &Eigenpairs,
    trace: f64,
    scaler: &ScalerModel,
    is_f32: bool,
) -> Result<()> {
    let (affine, mut residual_diagonal) = (scaler.affine(), scaler.compute_scatter_diagonal());
    let expected_trace: f64 = residual_diagonal.iter().sum();
    // Centering by a rounded mean adds up to `mean_roundoff` per row to the trace, and underflow
    // removes up to `f64::MIN_POSITIVE` per row.
    let columns = affine.shift.iter().zip(&affine.factor).zip(&residual_diagonal);
    let mean_roundoff: f64 = (columns.filter(|(_, diagonal)| **diagonal > 0.0))
        .map(|((mean, factor), _)| (f64::EPSILON * mean * factor).powi(2))
        .sum();
    let tolerance = get_residual_tolerance(is_f32) * expected_trace
        + scaler.counts()[0] * (4.0 * mean_roundoff + f64::MIN_POSITIVE);

    // For orthonormal rows `V` and any vector `p`, `|Vᵀp| = |p|`. Coefficients of magnitude 1/2 to 1
    // make every entry of `V Vᵀ - I` contribute to the difference.
    let (mut combination, mut random) = (vec![0.0; residual_diagonal.len()], Random::new(0));
    let mut expected_squared_norm = 0.0;
    for (axis, &eigenvalue) in pairs.vectors.iter_rows().zip(&pairs.values) {
        let sample = random.centered_uniform();
        let coefficient = sample + 0.5_f64.copysign(sample);
        expected_squared_norm += coefficient * coefficient;
        add_scaled(&mut combination, coefficient, axis);
        add_scaled_squares(&mut residual_diagonal, -eigenvalue, axis);
    }
    let deviation = (dot(&combination, &combination) - expected_squared_norm).abs();
    ensure_invariant(
        deviation <= ORTHONORMALITY_TOLERANCE * expected_squared_norm.sqrt(),
        "the axes are not finite and orthonormal",
    )?;
    ensure_invariant(
        (trace - expected_trace).abs() <= tolerance
            && pairs.values.iter().sum::<f64>() <= expected_trace + tolerance,
        "the variances do not sum to the total variance of the columns",
    )?;
    // For the scatter matrix `S`, `S - Vᵀ Λ V` is positive semidefinite,
    // so its diagonal is not negative.
    ensure_invariant(
        residual_diagonal.iter().all(|value| *value >= -tolerance),
        "the components explain more than the variance of a column",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Matrix, Pca, StandardScaler};

    #[test]
    fn verify_model_rejects_each_corruption() {
        let mut random = Random::new(1);
        let x = Matrix::from_fn(50, 6, |_, column| random.normal() * (1 + column) as f64);
        let model = Pca::new().components(4).fit(&x).unwrap();
        let scaler = StandardScaler::new().with_std(false).fit(&x).unwrap();
        let verify = |corrupt: fn(&mut Eigenpairs, &mut f64)| {
            let (values, vectors) = (model.eigenvalues().to_vec(), model.axes().clone());
            let (mut pairs, mut trace) = (Eigenpairs { values, vectors }, model.spectrum().trace);
            corrupt(&mut pairs, &mut trace);
            verify_model(&pairs, trace, &scaler, false).map_err(|error| error.to_string())
        };
        let assert_rejected = |corrupt, expected: &str| {
            assert!(verify(corrupt).unwrap_err().contains(expected), "{expected}");
        };
        assert_eq!(verify(|_, _| ()), Ok(()));
        assert_rejected(|pairs, _| pairs.vectors[(3, 0)] = f64::NAN, "finite");
        assert_rejected(|pairs, _| pairs.vectors[(2, 3)] += 1e-6, "orthonormal");
        assert_rejected(|pairs, _| pairs.values[0] *= 2.0, "total variance");
        assert_rejected(|pairs, _| pairs.values[1] = f64::NAN, "total variance");
        assert_rejected(|_, trace| *trace *= 1.0 - 1e-6, "total variance");
        assert_rejected(|pairs, _| pairs.values.reverse(), "a column");
    }

    #[test]
    fn residual_is_within_tolerance_or_roundoff_or_rejected() {
        let verify = |residuals: [f64; 2]| {
            let pairs = Eigenpairs { values: vec![1.0, 1e-10], vectors: Matrix::default() };
            let solution = EigenSolution {
                is_indefinite: false,
                pairs,
                residuals: residuals.to_vec(),
                roundoff_bound: 2e-15,
                iteration_count: 1,
            };
            verify_residuals(&solution, false).ok()
        };
        assert_eq!(verify([1e-9, 1e-15]), Some(1e-9));
        assert_eq!(verify([1e-7, 1e-15]), None);
        assert_eq!(verify([1e-9, 1e-11]), None);
        assert_eq!(verify([f64::NAN, 0.0]), None);
        assert!(verify_score_norms(&[4.0, 1.0], &[2.0, 1.0], false).is_ok());
        assert!(verify_score_norms(&[4.0, 1.0], &[2.0, 1.001], false).is_err());
    }
}
