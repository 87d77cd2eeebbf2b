//! Imputation of missing cells by regularized iterative PCA (Josse and Husson 2012).
//!
//! An [`Imputer`] is a probabilistic PCA model, and fills a row's missing cells with their
//! conditional mean given its observed cells. [`iteration`] alternates such fills with PCA of the
//! completed table, and [`rank`] selects the number of components if the caller gives none.

mod conditional_mean;
mod iteration;
mod rank;

pub(super) use iteration::ImputationOptions;

use super::pca::PcaModel;
use crate::data::{Affine, Input, Matrix, Output, Rows, Weights, find_largest_indices};
use crate::error::{Error, Result};
use crate::linalg;
use crate::runtime::{Run, chunk_ranges};
use crate::scalar::Scalar;
use crate::statistics::ColumnMoments;

/// The minimum noise variance, relative to the smallest retained variance. In a table with no
/// noise, it determines the fills of a row with fewer observed cells than components.
const MIN_NOISE_FRACTION: f64 = 1e-12;

/// The minimum noise variance, relative to the smallest variance of a column. It discards the
/// components that would only model the remaining error of the fills.
const MIN_COLUMN_NOISE_FRACTION: f64 = 1e-10;

/// The axes' rounding errors change a fill by up to about 1e-12 standard deviations times the ratio
/// of the columns' scales. The columns that the components span may have this ratio of variances.
const MIN_VARIANCE_FRACTION: f64 = 1e-20;

/// The maximum size of a chunk of completed rows with its results, which amortizes a call of any
/// model.
const MAX_CHUNK_BYTES: usize = 1 << 23;

/// A chunk takes at most one of this many parts of the memory budget.
const BUDGET_PART_COUNT: usize = 8;

pub(super) const MEMORY_ADVICE: &str = "raise max_memory, or use fewer rows";

/// The linear model with which a fitted model fills missing cells.
///
/// ```
/// use kpca::{Matrix, Pca};
///
/// let x = Matrix::new(vec![1.0, 2.0, 2.0, 4.0, 3.0, f64::NAN, 4.0, 8.0, 5.0, 10.0], 5, 2)?;
/// let model = Pca::new().components(1).impute_missing(true).fit(&x)?;
/// let new_row = Matrix::new(vec![f64::NAN, 20.0], 1, 2)?;
/// assert!((model.impute(&x)?[(2, 1)] - 6.0).abs() < 1e-6);
/// assert!((model.impute(&new_row)?[(0, 0)] - 10.0).abs() < 1e-6);
/// # Ok::<(), kpca::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Imputer {
    pub(crate) affine: Affine,
    /// Each principal axis times `sqrt(1 - noise_fraction)`, `[k, d]`.
    pub(crate) shrunk_axes: Matrix,
    /// The noise variance divided by each component's variance.
    pub(crate) noise_fractions: Vec<f64>,
    /// Whether a negative fill becomes 0, as the chi2 kernel requires.
    pub(crate) is_nonnegative: bool,
}

impl Imputer {
    /// Returns the imputer that has the mean and the covariance matrix of `model`.
    pub(crate) fn from_pca(model: &PcaModel) -> Self {
        // The components of an edited model can be in any order.
        let unsorted = model.spectrum.get_principal_variances();
        let order = find_largest_indices(unsorted.iter().copied(), unsorted.len());
        let mut variances: Vec<f64> = order.iter().map(|&index| unsorted[index]).collect();
        variances.retain(|variance| *variance > 0.0);
        let smallest = variances.last().copied().unwrap_or(0.0);
        let scatter_diagonal = model.scaler.compute_scatter_diagonal();
        let min_scatter = scatter_diagonal.iter().filter(|it| **it > 0.0).copied().reduce(f64::min);
        let min_column_variance = min_scatter.unwrap_or(0.0) / model.spectrum.degrees_of_freedom();
        // With all components, the last one serves as the noise, which gives the same covariance.
        let is_full_rank = variances.len() == model.columns();
        let noise_variance = if is_full_rank { smallest } else { model.noise_variance() }
            .max(MIN_NOISE_FRACTION * smallest)
            .max(MIN_COLUMN_NOISE_FRACTION * min_column_variance);
        variances.retain(|variance| *variance > noise_variance);
        let noise_fractions: Vec<f64> = variances.iter().map(|it| noise_variance / it).collect();
        // A rounding error in an axis would make a constant column vary.
        let mut shrunk_axes = Matrix::from_fn(variances.len(), model.columns(), |i, j| {
            if scatter_diagonal[j] > 0.0 { model.axes[(order[i], j)] } else { 0.0 }
        });
        for (index, fraction) in noise_fractions.iter().enumerate() {
            linalg::scale(shrunk_axes.row_mut(index), (1.0 - fraction).sqrt());
        }
        Self { affine: model.affine().clone(), shrunk_axes, noise_fractions, is_nonnegative: false }
    }

    /// Returns the number of components, which need not be that of the model.
    pub fn components(&self) -> usize {
        self.shrunk_axes.rows()
    }

    /// Returns a dense copy of `x` (n x d) with each NaN filled, and the other cells unchanged.
    pub fn impute<I: Input>(&self, x: I) -> Result<Matrix<I::Scalar>> {
        x.as_rows().check_feature_count(self.affine.shift.len())?;
        let copy = |rows: Rows<'_>| rows.map_to_matrix(&Affine::identity(rows.columns()));
        map_imputed(Some(self), x.as_rows(), x.as_rows().columns(), copy)
    }

    /// Returns `rows` with each NaN filled, in the precision of `rows`.
    fn complete(&self, rows: Rows<'_>) -> Result<Output> {
        rows.check_feature_count(self.affine.shift.len())?;
        let mut table = rows.to_matrix()?;
        check_rows(&table, Weights::unit(table.rows()))?;
        self.fill_in_place(&mut table)?;
        round_to_input(table, rows)
    }
}

/// Returns whether f64 resolves `rank` components and their noise, in columns of these `variances`.
fn is_rank_resolved(rank: usize, variances: &[f64]) -> bool {
    let order = find_largest_indices(variances.iter().copied(), rank.saturating_add(1));
    order.iter().all(|&column| {
        variances[column] == 0.0 || variances[column] >= MIN_VARIANCE_FRACTION * variances[order[0]]
    })
}

/// Fails if the components of `model` cannot give accurate fills.
pub(super) fn check_components(model: &PcaModel) -> Result<()> {
    model.check_orthonormal("imputation")?;
    if is_rank_resolved(model.components(), &model.scaler.compute_scatter_diagonal()) {
        return Ok(());
    }
    Err(Error::Unsupported(
        "the model's components cannot impute, because its columns' scales differ by a factor of \
         over 1e10; fit it again with standardization or with imputation"
            .into(),
    ))
}

/// Fails if `table` has an infinity, or a row of positive weight with no observed cell.
fn check_rows(table: &Matrix, weights: Weights<'_>) -> Result<()> {
    if let Some((row, column, value)) = table.as_rows().find(f64::is_infinite) {
        return Err(Error::NotFinite { row, column, value });
    }
    let is_empty = |&row: &usize| table.row(row).iter().all(|value| value.is_nan());
    weights.iter_positive().find(is_empty).map_or(Ok(()), |row| Err(Error::EmptyRow { row }))
}

/// Converts the completed `table` to the scalar type of `input`.
fn round_to_input(table: Matrix, input: Rows<'_>) -> Result<Output> {
    let table = if input.is_f32() { Output::F32(table.convert()) } else { Output::F64(table) };
    match table.as_rows().find(|value| !value.is_finite()) {
        Some(_) => Err(Error::overflow("an imputed cell")),
        None => Ok(table),
    }
}

/// Returns the size of a dense copy of `row_count` of `rows` in f64, and of one in f32 if `rows`
/// are.
pub(super) fn estimate_copy_bytes(rows: Rows<'_>, row_count: usize) -> usize {
    let cell_bytes = size_of::<f64>() + usize::from(rows.is_f32()) * size_of::<f32>();
    row_count.saturating_mul(rows.columns()).saturating_mul(cell_bytes)
}

/// Returns the memory that fitting an imputer needs besides a copy of `rows` and PCA's own.
pub(super) fn estimate_iteration_bytes(rows: Rows<'_>) -> Result<usize> {
    let observed_count: f64 =
        ColumnMoments::from_rows(rows.without_weights())?.weight_sums.iter().sum();
    let cell_count = rows.rows() as f64 * rows.columns() as f64;
    let missing_count = cell_count - observed_count;
    let search_bytes =
        rank::estimate_bytes(rows.rows(), rows.columns(), missing_count / cell_count);
    Ok(search_bytes.max(missing_count as usize * iteration::MISSING_CELL_BYTES))
}

/// Returns `imputer`, unless all of `rows` are finite.
fn select_imputer<'a>(imputer: Option<&'a Imputer>, rows: Rows<'_>) -> Option<&'a Imputer> {
    imputer.filter(|_| rows.check_finite().is_err())
}

/// Calls `compute` on all of `rows`, after any `imputer` has filled their missing cells.
pub(crate) fn with_imputed<T>(
    imputer: Option<&Imputer>,
    rows: Rows<'_>,
    compute: impl FnOnce(Rows<'_>) -> Result<T>,
) -> Result<T> {
    let Some(imputer) = select_imputer(imputer, rows) else { return compute(rows) };
    let bytes = estimate_copy_bytes(rows, rows.rows());
    Run::current().with_reserved_memory("imputation", bytes, MEMORY_ADVICE, || {
        let completed = imputer.complete(rows)?;
        rows.run_on_device(true, || compute(completed.as_rows().with_weights_of(rows)))
    })
}

/// As [`with_imputed`], in chunks, for a `compute` that gives each row `output_count` values.
pub(crate) fn map_imputed<T: RowResults>(
    imputer: Option<&Imputer>,
    rows: Rows<'_>,
    output_count: usize,
    mut compute: impl FnMut(Rows<'_>) -> Result<T>,
) -> Result<T> {
    let Some(imputer) = select_imputer(imputer, rows) else { return compute(rows) };
    let row_bytes = estimate_copy_bytes(rows, 1) + output_count * size_of::<f64>();
    let chunk_bytes = MAX_CHUNK_BYTES.min(Run::current().budget() / BUDGET_PART_COUNT);
    let chunk_row_count = (chunk_bytes / row_bytes).clamp(1, rows.rows());
    let mut compute_chunk = |range: std::ops::Range<usize>| {
        with_imputed(Some(imputer), rows.slice(range.clone()), &mut compute)
            .map_err(|error| error.with_row_offset(range.start))
    };
    let mut results = compute_chunk(0..chunk_row_count)?;
    for range in chunk_ranges(chunk_row_count..rows.rows(), chunk_row_count) {
        results.append_results(compute_chunk(range.clone())?, range.start);
    }
    Ok(results)
}

/// A result that has an entry for each input row.
pub(crate) trait RowResults {
    /// Appends the results of the next chunk, which starts at the row index `first_row`.
    fn append_results(&mut self, other: Self, first_row: usize);
}

impl RowResults for () {
    fn append_results(&mut self, (): Self, _: usize) {}
}

impl RowResults for Vec<f64> {
    fn append_results(&mut self, other: Self, _: usize) {
        self.extend(other);
    }
}

impl<T: Scalar> RowResults for Matrix<T> {
    fn append_results(&mut self, other: Self, _: usize) {
        self.append(&other);
    }
}

impl RowResults for Output {
    fn append_results(&mut self, other: Self, _: usize) {
        match self {
            Self::F32(matrix) => matrix.append(&other.into_matrix()),
            Self::F64(matrix) => matrix.append(&other.into_matrix()),
        }
    }
}

/// Pre-images, and the indices of those that did not converge.
impl RowResults for (Output, Vec<usize>) {
    fn append_results(&mut self, (rows, indices): Self, first_row: usize) {
        self.0.append_results(rows, first_row);
        self.1.extend(indices.into_iter().map(|index| first_row + index));
    }
}
