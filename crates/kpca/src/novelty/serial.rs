//! The dependence between neighboring rows, which decides how rows are held out.

use crate::data::{Matrix, Rows};
use crate::linalg::{self, dot};

/// The rows on each side of a step whose means are compared.
const WINDOW_ROW_COUNT: usize = 4;

/// The ratio of the standard deviation to the median absolute value of a centered Gaussian variable.
const DEVIATION_PER_MEDIAN: f64 = 1.48;

/// Group boundaries lower the fraction of turning points by at most this, for groups of ten rows.
const MAX_BOUNDARY_BIAS: f64 = 0.035;

/// The standard errors from which an autocorrelation, or a lack of turning points, is significant.
const MIN_SIGNIFICANT_DEVIATIONS: f64 = 3.0;

/// Rows count as independent from the lag at which the mean autocorrelation of the whitened columns
/// is below this.
const MAX_AUTOCORRELATION: f64 = 0.1;

/// Returns whether the rows are independent samples that are sorted by group: their mean jumps, and
/// no column is autocorrelated between the jumps. `whitened` has the same shape as `rows`.
pub(super) fn is_sorted_by_group(rows: Rows<'_>, whitened: &Matrix) -> bool {
    has_level_shift(whitened) && !has_autocorrelated_column(rows)
}

/// Returns whether some step between consecutive rows is both an outlier and persistent.
///
/// Each step is projected on the shift between the windows before and after it. Without a level
/// shift the projections are nearly Gaussian, also for a random walk.
fn has_level_shift(rows: &Matrix) -> bool {
    let (mut shift, mut max_jump) = (vec![0.0; rows.columns()], 0.0_f64);
    let mut step_sizes = Vec::with_capacity(rows.rows());
    for row in WINDOW_ROW_COUNT + 1..rows.rows().saturating_sub(WINDOW_ROW_COUNT) {
        shift.fill(0.0);
        for offset in 1..=WINDOW_ROW_COUNT {
            let weight = (WINDOW_ROW_COUNT as f64).recip();
            linalg::add_scaled(&mut shift, weight, rows.row(row + offset));
            linalg::add_scaled(&mut shift, -weight, rows.row(row - 1 - offset));
        }
        let shift_size = linalg::norm(&shift);
        linalg::normalize(&mut shift);
        let step = dot(rows.row(row), &shift) - dot(rows.row(row - 1), &shift);
        max_jump = max_jump.max(step.min(shift_size));
        step_sizes.push(step.abs());
    }
    let count = step_sizes.len();
    count > 0 && {
        let median = *step_sizes.select_nth_unstable_by(count / 2, f64::total_cmp).1;
        // The maximum of `count` Gaussian values is below √(2 ln count) standard deviations.
        max_jump > ((2.0 * (count as f64).ln()).sqrt() + 1.0) * DEVIATION_PER_MEDIAN * median
    }
}

/// Applies the turning point test to each column, without ties. Of three consecutive independent
/// values, the middle one is the largest or the smallest with probability 2/3.
pub(super) fn has_autocorrelated_column(rows: Rows<'_>) -> bool {
    let mut window = [(); 3].map(|()| vec![0.0; rows.columns()]);
    let mut counts = vec![[0.0; 2]; rows.columns()];
    for row in 0..rows.rows() {
        window.rotate_left(1);
        window[2].fill(0.0);
        rows.for_each_stored(row, |column, value| window[2][column] = value);
        for (column, [turning_count, triple_count]) in counts.iter_mut().enumerate() {
            let [first, middle, last] = window.each_ref().map(|values| values[column]);
            if row >= 2 && first != middle && middle != last {
                *turning_count += f64::from((first < middle) != (middle < last));
                *triple_count += 1.0;
            }
        }
    }
    counts.into_iter().any(|[turning_count, triple_count]: [f64; 2]| {
        let deficit = (2.0 / 3.0 - MAX_BOUNDARY_BIAS) * triple_count - turning_count;
        deficit > MIN_SIGNIFICANT_DEVIATIONS * (8.0 / 45.0 * triple_count).sqrt()
    })
}

/// Returns the number of following rows with which a row of `whitened` is correlated.
pub(super) fn estimate_correlation_length(whitened: &Matrix) -> usize {
    let (values, column_count) = (whitened.as_slice(), whitened.columns());
    let sampling_error = MIN_SIGNIFICANT_DEVIATIONS / (values.len() as f64).sqrt();
    let threshold = MAX_AUTOCORRELATION.max(sampling_error) * dot(values, values);
    let is_correlated = |lag: usize| {
        let later_values = &values[lag * column_count..];
        dot(&values[..later_values.len()], later_values) > threshold
    };
    // The lags grow geometrically, which bounds the number of passes.
    let lags = std::iter::successors(Some(1), |lag| Some(lag + 1 + lag / 8));
    lags.take_while(|&lag| lag < whitened.rows() && is_correlated(lag)).last().unwrap_or(0)
}
