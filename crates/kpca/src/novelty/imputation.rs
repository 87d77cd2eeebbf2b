//! Imputation of missing cells from the observed cells of the same row.
//!
//! A fill is the conditional mean of a Gaussian distribution that is centered on a *donor*: the
//! mean, or a training row. Donors near the row follow clusters and curved structure, which the
//! mean alone would miss.

use super::whitening::{Whitening, add_outer_product_blocks, select_shrinkage};
use crate::data::{Input, Matrix, find_largest_indices};
use crate::error::{Error, Result};
use crate::linalg::{add_scaled, dot, matmul, solve_positive_definite};
use crate::preprocessing::StandardScaler;
use crate::random::Random;
use crate::runtime::Run;

/// This many donors cover a curve or a few dozen clusters, and cost less than the row's kernel values.
pub(super) const MAX_DONOR_COUNT: usize = 512;

/// Each iteration removes a fixed fraction of the error of the initial fills, which are the means.
const TRAINING_ITERATION_COUNT: usize = 12;

/// A training row's donor is drawn from this many. Always taking the nearest would let pairs of rows
/// fill each other and become duplicates, which leak across folds.
const DONOR_POOL_SIZE: usize = 16;

/// The shrinkage changes slowly, and selecting it costs more than an iteration.
const SHRINKAGE_SELECTION_INTERVAL: usize = 3;

/// Returns the indices of the NaN values of `row`.
pub(super) fn find_missing_columns(row: &[f64]) -> Vec<usize> {
    (0..row.len()).filter(|&column| row[column].is_nan()).collect()
}

/// Returns whether more than half of the values of `row` are missing.
pub(super) fn is_outage(row: &[f64]) -> bool {
    2 * row.iter().filter(|value| value.is_nan()).count() > row.len()
}

pub(super) struct Imputer {
    covariance: Whitening,
    is_constant: Vec<bool>,
    /// The inverse covariance matrix, `[column_count, column_count]`.
    precision: Matrix,
    /// Each donor times `precision`. The first donor is the mean.
    donor_products: Matrix,
    /// Each donor's squared Mahalanobis distance from the mean.
    donor_distances: Vec<f64>,
}

/// The fills of one row's missing cells by every donor.
pub(super) struct Fills {
    missing_columns: Vec<usize>,
    /// `[missing_count, donor_count]`, in the units of the input.
    values: Matrix,
    /// Each donor's squared Mahalanobis distance from the row on the observed columns, minus a
    /// constant.
    distances: Vec<f64>,
}

impl Fills {
    /// Returns the `count` nearest donors other than the mean, or the mean if there is no other.
    pub fn find_nearest_donors(&self, count: usize) -> Vec<usize> {
        let similarities = self.distances[1..].iter().map(|distance| -distance);
        let indices = find_largest_indices(similarities, count);
        if indices.is_empty() { vec![0] } else { indices.iter().map(|index| index + 1).collect() }
    }

    /// Writes the fills of `donor` to the missing cells of `row`. With `is_nonnegative`, a negative
    /// fill becomes 0.
    pub fn write(&self, donor: usize, is_nonnegative: bool, row: &mut [f64]) {
        for (values, &column) in self.values.iter_rows().zip(&self.missing_columns) {
            row[column] = if is_nonnegative { values[donor].max(0.0) } else { values[donor] };
        }
    }
}

impl Imputer {
    /// `training_rows` are the donors besides the mean, standardized by `covariance`.
    pub fn new(covariance: Whitening, training_rows: &Matrix) -> Result<Self> {
        let column_count = covariance.scaler.columns();
        let bytes = column_count.saturating_mul(2 * column_count * size_of::<f64>());
        Run::current().check_budget(
            "imputation",
            bytes,
            "raise max_memory, or use fewer columns",
        )?;
        let identity = Matrix::identity(column_count);
        let precision = covariance.multiply_power(identity, -1.0)?;
        let mut donors = Matrix::zeros(1, column_count)?;
        if training_rows.rows() > 0 {
            donors.append(training_rows);
        }
        let donor_products = matmul(donors.as_faer(), precision.as_faer())?;
        let donor_distances =
            donors.iter_rows().zip(donor_products.iter_rows()).map(|(a, b)| dot(a, b)).collect();
        let is_constant = covariance.scaler.variance().iter().map(|it| *it == 0.0).collect();
        Ok(Self { covariance, is_constant, precision, donor_products, donor_distances })
    }

    /// Returns the `X` with `precision[missing, missing] X = rhs`.
    fn solve(&self, missing_columns: &[usize], rhs: Matrix) -> Result<Matrix> {
        let count = missing_columns.len();
        let get_entry =
            |i: usize, j: usize| self.precision[(missing_columns[i], missing_columns[j])];
        solve_positive_definite(Matrix::from_fn(count, count, get_entry), rhs)?.ok_or_else(|| {
            Error::Numerical("imputation needs a positive definite covariance matrix".into())
        })
    }

    /// For each donor `b`, minimizes `(u - b)ᵀ precision (u - b)` over the missing cells of the
    /// standardized row `u`. `row` must have a missing cell.
    pub fn compute_fills(&self, row: &[f64]) -> Result<Fills> {
        let missing_columns = find_missing_columns(row);
        let mut standardized =
            self.covariance.standardize(Matrix::new(row.to_vec(), 1, row.len())?.as_rows())?;
        missing_columns.iter().for_each(|&column| standardized[(0, column)] = 0.0);
        let (standardized, products) = (standardized.row(0), &self.donor_products);
        let row_products: Vec<f64> =
            missing_columns.iter().map(|&it| dot(self.precision.row(it), standardized)).collect();
        let rhs = Matrix::from_fn(missing_columns.len(), products.rows(), |index, donor| {
            products[(donor, missing_columns[index])] - row_products[index]
        });
        let mut values = self.solve(&missing_columns, rhs.clone())?;
        let mut distances: Vec<f64> = (products.iter_rows().zip(&self.donor_distances))
            .map(|(product, distance)| distance - 2.0 * dot(product, standardized))
            .collect();
        let affine = self.covariance.scaler.affine();
        for (index, &column) in missing_columns.iter().enumerate() {
            for (donor, value) in values.row_mut(index).iter_mut().enumerate() {
                distances[donor] -= rhs[(index, donor)] * *value;
                // A rounding error would make a constant column vary.
                let fill = if self.is_constant[column] { 0.0 } else { *value };
                *value = affine.apply_inverse(column, fill);
            }
        }
        Ok(Fills { missing_columns, values, distances })
    }

    /// Converts `gradient`, which is `precision` times a residual, and `blocks`, those of
    /// `precision`, to those of the observed columns' marginal distribution (a Schur complement).
    pub fn marginalize(
        &self,
        missing_columns: &[usize],
        gradient: &mut [f64],
        blocks: &mut Matrix,
    ) -> Result<()> {
        let coupling = self.precision.as_rows().gather(missing_columns)?;
        let coefficients = self.solve(missing_columns, coupling.clone())?;
        let missing_gradient: Vec<f64> = missing_columns.iter().map(|&it| gradient[it]).collect();
        for (index, missing_entry) in missing_gradient.into_iter().enumerate() {
            add_scaled(gradient, -missing_entry, coefficients.row(index));
            add_outer_product_blocks(blocks, -1.0, coefficients.row(index), coupling.row(index));
        }
        Ok(())
    }
}

/// Fills the missing cells of training rows by stochastic expectation-maximization.
///
/// A row's donor is another row, whose residual then stands for the noise of the missing cells.
/// Conditional means have no noise, and would make the limits too narrow for complete rows.
pub(super) fn impute_training_rows(rows: &mut Matrix, is_nonnegative: bool) -> Result<()> {
    let (incomplete, means) = (rows.try_clone()?, StandardScaler::new().fit(&*rows)?.mean());
    for (value, mean) in rows.as_mut_slice().iter_mut().zip(means.iter().cycle()) {
        *value = if value.is_nan() { *mean } else { *value };
    }
    let has_missing_cell = |row: &usize| incomplete.row(*row).iter().any(|value| value.is_nan());
    let incomplete_rows: Vec<usize> = (0..rows.rows()).filter(has_missing_cell).collect();
    let (mut random, mut shrinkage) = (Random::new(0), 0.0);
    for iteration in 0..TRAINING_ITERATION_COUNT {
        if iteration % SHRINKAGE_SELECTION_INTERVAL == 0 {
            shrinkage = select_shrinkage(rows.as_rows(), true, false)?.shrinkage;
        }
        let covariance = Whitening::fit(rows.as_rows(), true, shrinkage)?;
        let donor_rows = random.sample_indices(rows.rows(), MAX_DONOR_COUNT);
        let donors = covariance.standardize(rows.as_rows().gather(&donor_rows)?.as_rows())?;
        let imputer = Imputer::new(covariance, &donors)?;
        let completed_rows = Run::current().map(incomplete_rows.iter(), |&row| {
            let mut values = incomplete.row(row).to_vec();
            let fills = imputer.compute_fills(&values)?;
            // Donors that observe more of the missing columns come first, and then nearer ones.
            let mut donors = fills.find_nearest_donors(donor_rows.len());
            donors.retain(|&donor| donor > 0 && donor_rows[donor - 1] != row);
            donors.sort_by_cached_key(|donor| {
                let donor_values = incomplete.row(donor_rows[donor - 1]);
                fills.missing_columns.iter().filter(|&&it| donor_values[it].is_nan()).count()
            });
            let draw = Random::new((iteration * incomplete.rows() + row) as u64).uniform();
            let rank = (draw * donors.len().min(DONOR_POOL_SIZE) as f64) as usize;
            fills.write(donors.get(rank).copied().unwrap_or(0), is_nonnegative, &mut values);
            Ok(values)
        })?;
        for (&row, values) in incomplete_rows.iter().zip(completed_rows) {
            rows.row_mut(row).copy_from_slice(&values);
        }
    }
    Ok(())
}
