//! The numerical rank: components that the rounding of the input values accounts for are null.
//!
//! Columns that are linearly dependent before rounding, such as proportions that sum to 1, leave a
//! component of about one unit in the last place. Whitening would amplify it without bound.

use crate::eigen::estimate_roundoff;
use crate::linalg::Eigenpairs;
use crate::preprocessing::ScalerModel;

/// Only an eigenvalue below this fraction of the largest can be null: the rounding level of f32.
fn get_max_null_fraction() -> f64 {
    estimate_roundoff(1.0, true)
}

/// Returns the norm of the rounding error of each centered and scaled column.
fn compute_column_roundoff(scaler: &ScalerModel, is_f32: bool) -> Vec<f64> {
    let (affine, row_count) = (scaler.affine(), scaler.counts()[0]);
    let compute_roundoff = |(column, diagonal): (usize, f64)| {
        let centered_norm = diagonal.sqrt();
        let mean_norm = affine.shift[column] * affine.factor[column] * row_count.sqrt();
        // A constant column is centered exactly, however large it is.
        let norm = if diagonal > 0.0 { centered_norm.hypot(mean_norm) } else { 0.0 };
        // f32 values far from zero may be exact, so the variation of a single column is never null.
        let max_f32_roundoff = get_max_null_fraction().sqrt() * centered_norm;
        let f32_roundoff = (f64::from(f32::EPSILON) * norm).min(max_f32_roundoff);
        f64::EPSILON * norm + if is_f32 { f32_roundoff } else { 0.0 }
    };
    scaler.compute_scatter_diagonal().into_iter().enumerate().map(compute_roundoff).collect()
}

/// Removes the null components from `pairs` (k x d), and zeroes `remainder`, the sum of the other
/// eigenvalues, if that is null too.
pub(super) fn remove_null_components(
    pairs: &mut Eigenpairs,
    remainder: &mut f64,
    scaler: &ScalerModel,
    is_f32: bool,
) {
    let threshold = get_max_null_fraction() * pairs.values.first().unwrap_or(&0.0);
    let first_candidate = pairs.values.partition_point(|value| *value > threshold);
    let is_remainder_small = *remainder > 0.0 && *remainder <= threshold;
    if first_candidate == pairs.values.len() && !is_remainder_small {
        return;
    }
    let roundoff = compute_column_roundoff(scaler, is_f32);
    if is_remainder_small {
        let mut complement_diagonal: Vec<f64> = vec![1.0; roundoff.len()];
        for axis in pairs.vectors.iter_rows() {
            complement_diagonal
                .iter_mut()
                .zip(axis)
                .for_each(|(entry, value)| *entry -= value * value);
        }
        if *remainder
            <= complement_diagonal
                .iter()
                .zip(&roundoff)
                .map(|(fraction, error)| fraction * error * error)
                .sum()
        {
            *remainder = 0.0;
        }
    }
    let (mut rank, column_count) = (first_candidate, roundoff.len());
    for index in first_candidate..pairs.values.len() {
        // The errors of a row's values can be correlated, so they add linearly.
        let terms = pairs.vectors.row(index).iter().zip(&roundoff);
        let score_roundoff: f64 = terms.map(|(entry, error)| entry.abs() * error).sum();
        if pairs.values[index].sqrt() > score_roundoff {
            pairs.values[rank] = pairs.values[index];
            let source = index * column_count..(index + 1) * column_count;
            pairs.vectors.as_mut_slice().copy_within(source, rank * column_count);
            rank += 1;
        }
    }
    pairs.truncate(rank);
}
